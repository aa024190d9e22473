//! Warnings about the server, which the operator turns into events.

use std::time::Duration;

use jiff::Timestamp;
use quorate_protocol::Warning;
use tokio::time::Instant;

use crate::member::Member;
use crate::state::Published;

/// How long a warning stays in the observations, so that an operator which reconnects still gets it.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// Observations have a size limit, so they hold only this many warnings.
const MOST_KEPT: usize = 20;

/// Observations have a size limit, so a warning's message is cut to this many bytes.
const LONGEST_MESSAGE: usize = 1000;

pub(crate) struct Warnings(Published<Vec<(Instant, Warning)>>);

impl Warnings {
    pub(super) fn new(member: &Member) -> Self {
        Self(member.published())
    }

    /// Logs a warning, and has it recorded as an event with that reason.
    pub(crate) fn add(&self, reason: &str, mut message: String) {
        tracing::warn!("{message}");
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        let warning = Warning { at: Timestamp::now(), reason: reason.to_owned(), message };
        self.0.update(|warnings| {
            warnings.push((Instant::now(), warning));
            warnings.drain(..warnings.len().saturating_sub(MOST_KEPT));
        });
    }

    pub(super) fn recent(&self) -> Vec<Warning> {
        let all = self.0.get();
        let recent = all.iter().filter(|(at, _)| at.elapsed() < KEPT_FOR);
        recent.map(|(_, warning)| warning.clone()).collect()
    }
}

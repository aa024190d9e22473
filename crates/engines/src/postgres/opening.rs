//! A standby that has replayed all of its WAL and still takes no connections.
//!
//! It opens only once it knows which transactions were open, and the WAL does not say that while
//! one has more than 64 subtransactions. Only more WAL helps.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use quorate_api::Address;
use rustix::process::{Signal, kill_process};

use super::config::{Config, Source, Terms};
use super::folder;
use crate::Error;

/// One that can open does so as it reaches the end.
const GRACE: Duration = Duration::from_secs(1);

/// A primary says four times a minute which transactions are open.
const PATIENCE: Duration = Duration::from_secs(20);

const WHY: &str = "its WAL ends within a transaction of more than 64 subtransactions, and it opens \
    once a primary has sent it the end of that";

/// What is known of the present life of the server.
#[derive(Default)]
pub(super) struct Opening {
    at_end_since: Cell<Option<Instant>>,
    /// Whether the next life is to recover as a primary, which ends all that was open.
    must_recover: Cell<bool>,
}

fn lead_of(data: &Path, timeline: u32) -> io::Result<String> {
    Ok(format!("{timeline} {}", fs::metadata(data)?.ino()))
}

/// Notes that this very data, and so no copy of it, is the one to write that timeline.
pub(super) fn note_lead(data: &Path, timeline: u32) -> io::Result<()> {
    crate::files::replace_private(&data.with_extension("led"), &lead_of(data, timeline)?)
}

fn has_led(data: &Path) -> io::Result<bool> {
    let own = folder::newest_timeline(data)?.map(|it| lead_of(data, it)).transpose()?;
    Ok(own.is_some() && own == fs::read_to_string(data.with_extension("led")).ok())
}

impl Opening {
    /// Begins a life, and says whether that is to recover as a primary.
    pub(super) fn begin(&self, data: &Path) -> io::Result<bool> {
        self.at_end_since.set(None);
        Ok(self.must_recover.take() && has_led(data)?)
    }

    pub(super) fn on_log_line(&self, line: &str) {
        if line.contains("LOG:  waiting for WAL to become available") {
            self.at_end_since.update(|since| since.or(Some(Instant::now())));
        }
    }

    pub(super) fn assist_startup(
        &self,
        config: &Config,
        data: &Path,
        primary: Option<&Address>,
    ) -> Result<Option<String>, Error> {
        let waited = self.at_end_since.get().map_or(Duration::ZERO, |since| since.elapsed());
        let Some(postmaster) =
            folder::postmaster(data).filter(|_| waited > GRACE && folder::is_starting(data))
        else {
            return Ok(None);
        };
        let signal = |signal| kill_process(postmaster, signal).map_err(io::Error::from);
        if has_led(data)? {
            self.must_recover.set(true);
            return Ok(signal(Signal::INT).map(|()| None)?);
        }
        // With no slot and no vote, so nothing counts on what it receives.
        let password = config.setup.keys().peer_password.clone();
        let source = primary.map(|it| Source {
            address: it.clone(),
            slot: None,
            acknowledge: false,
            password,
        });
        if config.terms.borrow().source != source {
            tracing::warn!("{WHY}");
            let terms = Terms { source, ..config.terms.borrow().clone() };
            config.write(data, &terms)?;
            config.terms.replace(terms);
            signal(Signal::HUP)?;
        }
        Ok((primary.is_none() || waited > PATIENCE).then(|| WHY.to_owned()))
    }
}

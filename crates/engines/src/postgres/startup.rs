//! Helps a standby that has replayed all of its WAL and still accepts no connections.
//!
//! A standby accepts connections only once it knows which transactions were open. The WAL does not
//! say that while a transaction has more than 64 subtransactions, and only more WAL helps.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use quorate_api::Address;
use rustix::process::{Signal, kill_process};

use super::config::{Config, ConfigState, ReplicationSource};
use super::folder;
use crate::Error;

/// How long to wait after the end of the WAL. A standby that can accept connections does so at
/// once.
const GRACE: Duration = Duration::from_secs(1);

/// How long to wait for a primary's WAL before reporting the problem. A primary logs its open
/// transactions every 15 seconds.
const TIMEOUT: Duration = Duration::from_secs(20);

const REASON: &str = "it accepts connections once a primary has sent it more WAL, because its own \
    is cut short or ends within a transaction of more than 64 subtransactions";

/// What is known about the start-up of the current server process.
#[derive(Default)]
pub(super) struct Startup {
    /// When the server first reported that it has replayed all of its WAL.
    at_end_since: Cell<Option<Instant>>,
    /// Whether the next start is to run crash recovery as a primary, which aborts all open
    /// transactions.
    must_recover_as_primary: Cell<bool>,
}

fn promotion_record(data: &Path, timeline: u32) -> io::Result<String> {
    Ok(format!("{timeline} {}", fs::metadata(data)?.ino()))
}

/// Records that this data folder writes `timeline`. The record includes the folder's inode, so it
/// does not apply to a copy.
pub(super) fn record_promotion(data: &Path, timeline: u32) -> io::Result<()> {
    crate::files::replace_private(&data.with_extension("led"), &promotion_record(data, timeline)?)
}

/// Whether this data folder is the one that wrote its newest timeline.
fn was_promoted_here(data: &Path) -> io::Result<bool> {
    let own = folder::newest_timeline(data)?
        .map(|timeline| promotion_record(data, timeline))
        .transpose()?;
    Ok(own.is_some() && own == fs::read_to_string(data.with_extension("led")).ok())
}

impl Startup {
    /// Resets the state for a new server process, and returns whether that process is to recover as
    /// a primary.
    pub(super) fn begin(&self, data: &Path) -> io::Result<bool> {
        self.at_end_since.set(None);
        Ok(self.must_recover_as_primary.take() && was_promoted_here(data)?)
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
        if was_promoted_here(data)? {
            self.must_recover_as_primary.set(true);
            return Ok(signal(Signal::INT).map(|()| None)?);
        }
        // The standby has no slot and does not acknowledge, so no commit depends on what it
        // receives.
        let password = config.setup.keys().peer_password.clone();
        let source = primary.map(|address| ReplicationSource {
            address: address.clone(),
            slot: None,
            acknowledge: false,
            password,
        });
        if config.state.borrow().source != source {
            tracing::warn!("{REASON}");
            let state = ConfigState { source, ..config.state.borrow().clone() };
            config.write(data, &state)?;
            config.state.replace(state);
            signal(Signal::HUP)?;
        }
        Ok((primary.is_none() || waited > TIMEOUT).then(|| REASON.to_owned()))
    }
}

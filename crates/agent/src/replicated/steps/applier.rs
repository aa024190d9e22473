//! Restarts an applier that has stopped, and tells a passing failure from a lasting one.

use std::time::Duration;

use quorate_engines::{Error, Reading, Session};
use quorate_protocol::ReplicationFailure;
use tokio::time::Instant;

/// How often an applier that fails is started again.
const RETRY: Duration = Duration::from_secs(1);

/// An error is reported only after this many starts at one place. One failure may be a lock or a kill.
const STARTS_UNTIL_FAILED: u32 = 2;

/// An applier that was started this often at one place will not get past it.
const STARTS_UNTIL_STUCK: u32 = 12;

#[derive(Clone, Copy)]
struct Starts {
    last_at: Instant,
    /// How many transactions were applied at each of these starts.
    applied: u64,
    count: u32,
}

#[derive(Default)]
pub(super) struct Applier(Option<Starts>);

impl Applier {
    /// Starts the applier if it has stopped. Returns its error once it keeps failing at one place.
    pub(super) async fn keep_running(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
    ) -> Result<Option<String>, Error> {
        let Some(upstream) = reading.upstream.as_ref().filter(|upstream| !upstream.applying) else {
            return Ok(None);
        };
        let applied = reading.position.applied.count();
        let has_work = reading.has_backlog() || !reading.settled;
        let starts_here = self.0.filter(|starts| starts.applied == applied && has_work);
        let count = starts_here.map_or(0, |starts| starts.count);
        let keeps_failing = count >= STARTS_UNTIL_FAILED;
        let failure = upstream.applier_error.clone().filter(|_| keeps_failing);
        if failure.is_none() || starts_here.is_some_and(|starts| starts.last_at.elapsed() >= RETRY)
        {
            self.0 = Some(Starts { last_at: Instant::now(), applied, count: count + 1 });
            match session.start_applying().await {
                Err(Error::Statement { message, .. }) if keeps_failing => return Ok(Some(message)),
                outcome => outcome?,
            }
        }
        Ok(failure)
    }

    /// How serious the error is that [`Applier::keep_running`] has returned.
    pub(super) fn failure(&self) -> ReplicationFailure {
        match self.0 {
            Some(starts) if starts.count >= STARTS_UNTIL_STUCK => ReplicationFailure::ApplierStuck,
            _ => ReplicationFailure::ApplierFailed,
        }
    }
}

//! Makes sure that a server commits nothing for clients and receives nothing.

use std::cell::Cell;
use std::time::Duration;

use quorate_engines::{Error, Link, Reading, ServerMode, Session};
use quorate_protocol::{Assignment, ReplicationFailure, Role};
use tokio::time::Instant;

use crate::agent::{Agent, Finding};
use crate::duty::{Duty, Progress};
use crate::lead;

/// How long a primary has to become read-only. Its commits may be waiting for ever.
const FENCE_DEADLINE: Duration = Duration::from_millis(500);

/// The same while its replicas still acknowledge, so that the commits can end.
const PAUSE_DEADLINE: Duration = Duration::from_secs(2);

/// Whether a server may commit. It is raised before the statement that allows it, and lowered only
/// by a reading, so it is right even when the server does not answer.
#[derive(Default)]
pub(crate) struct Exposure {
    /// The epoch in which it was allowed to.
    epoch: Cell<Option<u64>>,
    /// Whether that includes clients.
    open: Cell<bool>,
    /// Why it has to be restarted to get on.
    wedged: Cell<Option<&'static str>>,
}

impl Exposure {
    pub(crate) fn raise(&self, epoch: u64) {
        self.epoch.set(Some(epoch));
    }

    pub(crate) fn open(&self, epoch: u64) {
        self.raise(epoch);
        self.open.set(true);
    }

    pub(crate) fn wedge(&self, reason: &'static str) {
        self.wedged.set(Some(reason));
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.epoch.get().is_none()
    }

    /// The time that the server has to stop committing, if it has to.
    fn allowance(&self, agent: &Agent) -> Option<Duration> {
        let epoch = self.epoch.get()?;
        let assignment = agent.assignment().filter(|assignment| assignment.order.epoch == epoch);
        match assignment.as_deref().map(|assignment| (assignment, &assignment.role)) {
            Some((_, Role::Primary(terms))) if terms.paused || agent.winds_down() => {
                Some(PAUSE_DEADLINE)
            }
            Some((assignment, Role::Primary(terms))) => {
                let cut_off = self.open.get() && lead::is_cut_off(agent, assignment, terms);
                cut_off.then_some(FENCE_DEADLINE)
            }
            _ => Some(FENCE_DEADLINE),
        }
    }
}

/// Returns, with the reason, when the server has to be killed.
pub(crate) async fn overdue(agent: &Agent, exposure: &Exposure) -> &'static str {
    let mut since = None;
    agent
        .when(|| {
            let allowance = exposure.allowance(agent);
            since = allowance.map(|_| since.unwrap_or_else(Instant::now));
            let late = since.zip(allowance).is_some_and(|(since, limit)| since.elapsed() >= limit);
            exposure.wedged.get().or(late.then_some("it did not stop committing in time"))
        })
        .await
}

impl Duty {
    /// Ends all writing, without releasing a commit that waits. Says whether this reading shows
    /// that it has ended.
    pub(crate) async fn seal(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
    ) -> Result<bool, Error> {
        if reading.writable {
            session.shut_out_clients().await?;
            session.make_read_only().await?;
            // An administrator may have come in between the two.
            session.shut_out_clients().await?;
            return Ok(false);
        }
        // A marker passes read-only, and one that waits is in the log but not in the position.
        let marking = self.reign.as_mut().is_some_and(lead::Reign::is_marking);
        if !self.exposure.is_sealed() && (marking || reading.committing) {
            return Ok(false);
        }
        self.exposure.epoch.set(None);
        self.exposure.open.set(false);
        Ok(true)
    }

    /// Ends a server that can only lead. Its next life is a replica.
    pub(crate) async fn step_down(
        &self,
        session: &mut dyn Session,
        cleanly: bool,
    ) -> Result<(), Error> {
        // So that it is killed if it takes too long, and is not stopped in another way meanwhile.
        if self.exposure.is_sealed() {
            self.exposure.raise(self.agent.assignment().map_or(0, |it| it.order.epoch));
        }
        tracing::info!("ending the server, which starts again as a replica");
        session.step_down(cleanly).await?;
        std::future::pending().await
    }

    /// Undoes what belongs to a primary. Says whether this reading shows none of it.
    pub(crate) async fn stand_down(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
    ) -> Result<bool, Error> {
        if reading.mode == ServerMode::Primary {
            // What a clean end writes would be a tail, unless it is still the one that leads.
            let last =
                self.agent.assignment().and_then(|it| Some(it.order.last_primary.as_ref()?.member));
            let was_told = self.reign.is_none() || self.agent.winds_down();
            self.step_down(session, was_told && last == Some(self.agent.member)).await?;
        }
        if !self.seal(session, reading).await? {
            return Ok(false);
        }
        if self.reign.take().is_some() {
            session.set_online(false).await?;
        }
        // An applier's commits would wait for replicas too. Ending that is safe only now that no
        // client's can be waiting, and it can take a second, which a failover should not wait for.
        let waits =
            reading.acks > 0 && (reading.has_backlog() || reading.link() == Link::Connected);
        if waits {
            session.require_acks(0).await?;
        }
        Ok(!waits)
    }

    pub(crate) async fn fence(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        assignment: Option<&Assignment>,
    ) -> Result<Progress, Error> {
        let epoch = assignment.map(|assignment| assignment.order.epoch);
        // Even a link that reads as stopped: it may have ended after the position was read.
        let unsure = std::mem::replace(&mut self.detached_in, epoch) != epoch;
        if reading.link() != Link::Stopped || (unsure && reading.upstream.is_some()) {
            session.stop_receiving().await?;
            return Ok(Progress::Acted);
        }
        if !self.stand_down(session, reading).await? {
            return Ok(Progress::Acted);
        }
        let failure = if reading.has_backlog() || !reading.settled {
            self.keep_applying(session, reading).await?
        } else {
            None
        };
        let current = failure.as_ref().map(|_| false);
        let ready = self.serve_reads(session, reading, assignment, current).await?;
        let confirmed = match assignment.map(|assignment| &assignment.role) {
            _ if !reading.settled => false,
            Some(Role::Fenced | Role::Initialise) => {
                self.fenced_in = epoch;
                true
            }
            Some(Role::Copy(order)) => self.agent.volume.borrow().has_copied(order.number),
            _ => false,
        };
        let progress = if reading.settled { Progress::Settled } else { Progress::Waiting };
        Ok(progress(Finding {
            confirmed,
            activity: None,
            breakage: failure.as_ref().map(|_| ReplicationFailure::ApplierFailed),
            ready,
            problem: failure,
        }))
    }
}

//! What every part of a SQL controller is given, and the questions about the server that several of them ask.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use quorate_engines::{Backups, Error, SqlServer};
use quorate_protocol::{Position, Role};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::readings::{Report, Status};
use super::warnings::Warnings;
use crate::clock::idle_interval;
use crate::member::Member;
use crate::server::ServerProcess;
use crate::state::Reader;

/// The time between two steps while nothing is awaited.
pub(crate) const STEP_INTERVAL: Duration = Duration::from_millis(250);

/// The longest time between two steps while something is awaited.
pub(crate) const FAST_STEP_INTERVAL: Duration = Duration::from_millis(50);

/// How long after an assignment the agent does not idle. It is longer than any deadline of a fence.
const ACTIVE_AFTER_ASSIGNMENT: Duration = Duration::from_secs(3);

pub(crate) struct Context {
    pub member: Rc<Member>,
    pub engine: Rc<dyn SqlServer>,
    pub server: Reader<Status>,
    pub warnings: Warnings,
    /// Whether the agent has been told to stop, and waits for a switchover first.
    pub awaits_handover: Cell<bool>,
    step_requested: Notify,
    assigned_at: Cell<Instant>,
}

impl Context {
    pub(super) fn new(
        member: Rc<Member>,
        engine: Rc<dyn SqlServer>,
        server: Reader<Status>,
    ) -> Self {
        Self {
            warnings: Warnings::new(&member),
            member,
            engine,
            server,
            awaits_handover: Cell::new(false),
            step_requested: Notify::new(),
            assigned_at: Instant::now().into(),
        }
    }

    pub(crate) fn backups(&self) -> Result<&dyn Backups, Error> {
        self.engine.backups().ok_or(Error::Unsupported("backups"))
    }

    pub(super) fn on_assignment(&self) {
        self.assigned_at.set(Instant::now());
        self.request_step();
    }

    /// Makes the next step toward the assigned role, which begins with a reading, happen now.
    pub(crate) fn request_step(&self) {
        self.step_requested.notify_one();
    }

    /// Waits for `pause`, or until a step is requested.
    pub(crate) async fn wait_for_next_step(&self, pause: Duration) {
        let _ = timeout(pause, self.step_requested.notified()).await;
    }

    /// The slower pace for a member that is confirmed and ready, unless a deadline may be running.
    pub(crate) fn idle_interval(&self) -> Option<Duration> {
        let assignment = self.member.assignment()?;
        // The successor of an asynchronous primary relies on it to fence itself in time.
        let must_fence_itself =
            matches!(&assignment.role, Role::Primary(leadership) if !leadership.quorum.synchronous);
        let is_settled = self.assigned_at.get().elapsed() > ACTIVE_AFTER_ASSIGNMENT;
        (is_settled && !must_fence_itself && !self.member.is_stopping())
            .then(|| idle_interval(assignment.detect_after))
    }

    /// Whether the server is to be fenced and then stopped: for good, or for a rolling restart.
    pub(crate) fn must_stop_server(&self) -> bool {
        let assignment = self.member.assignment();
        let restart_below = assignment.and_then(|assignment| assignment.order.restart_below);
        let started_under =
            self.server.get().process.as_ref().map(|process| process.started_with.revision);
        let must_restart =
            started_under.zip(restart_below).is_some_and(|(revision, below)| revision < below);
        self.member.is_stopping() || must_restart
    }

    /// Whether the server runs and has been read at least once.
    pub(crate) fn has_report(&self) -> bool {
        self.server.get().report().is_some()
    }

    /// Whether there is a report, and it meets the condition.
    pub(crate) fn report_is(&self, condition: impl FnOnce(&Report) -> bool) -> bool {
        self.server.get().report().is_some_and(condition)
    }

    /// The server process, once it accepts connections.
    pub(crate) fn running_process(&self) -> Option<Rc<ServerProcess>> {
        self.server.get().process.clone().filter(|_| self.has_report())
    }

    /// Waits until that process, which [`Context::running_process`] returned, has exited.
    pub(crate) async fn wait_for_exit(&self, process: &ServerProcess) {
        self.member.wait_until(|| self.server.get().process_number() != Some(process.number)).await;
    }

    /// The epoch, while this member is the primary and takes clients' writes.
    pub(crate) fn serving_epoch(&self) -> Option<u64> {
        let assignment = self.member.assignment()?;
        let order = &assignment.order;
        let is_primary = order.primary() == Some(self.member.ordinal) && !order.pauses_writes;
        (is_primary && self.report_is(Report::takes_writes)).then_some(order.epoch)
    }

    /// The position in a suitable report whose reading began after this call.
    pub(crate) async fn fresh_position(&self, is_suitable: impl Fn(&Report) -> bool) -> Position {
        let next = async || {
            let since = Instant::now();
            self.request_step();
            let position = || {
                let server = self.server.get();
                let report =
                    server.report().filter(|report| report.at > since && is_suitable(report));
                report.map(|report| report.position.clone())
            };
            self.member.wait_for(position).await
        };
        // The reading of the first report may have begun before this call.
        next().await;
        next().await
    }
}

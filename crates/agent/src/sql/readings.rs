//! What the steps have read from a SQL server.

use std::rc::Rc;
use std::time::Duration;

use quorate_engines::Error;
use quorate_protocol::{Activity, Assignment, Position, ReplicationFailure};
use tokio::time::Instant;

use crate::server::ServerStatus;

/// How long a report counts as the present state of the server.
pub(crate) const FRESH_FOR: Duration = Duration::from_millis(1250);

pub(crate) type Status = ServerStatus<Readings>;

/// What was read from the running server process.
#[derive(Default)]
pub(crate) struct Readings {
    /// Absent until the server accepts connections.
    pub report: Option<Report>,
    /// Why the last step toward the assigned role failed.
    pub step_error: Option<String>,
}

/// What a reading of the server says about its assigned role.
#[derive(Clone)]
pub(crate) struct Finding {
    pub confirmed: bool,
    /// Absent for a member that neither leads nor follows.
    pub activity: Option<Activity>,
    pub failure: Option<ReplicationFailure>,
    pub ready: bool,
    pub problem: Option<String>,
}

/// A finding, with the position that it was read at and the assignment that it was made under. The
/// planner relies on these belonging together, so a report is only ever replaced whole.
pub(crate) struct Report {
    pub assignment: Option<Rc<Assignment>>,
    pub at: Instant,
    pub position: Position,
    pub finding: Finding,
}

impl Report {
    pub(crate) fn new(
        assignment: Option<Rc<Assignment>>,
        position: Position,
        finding: Finding,
    ) -> Self {
        Self { assignment, at: Instant::now(), position, finding }
    }

    /// Whether the server is the primary, whether or not it is open for writes.
    pub(crate) fn is_leading(&self) -> bool {
        matches!(self.finding.activity, Some(Activity::Leading { .. }))
    }

    /// Whether the server is the primary, is open for writes, and has enough voters to commit them.
    pub(crate) fn takes_writes(&self) -> bool {
        self.finding.activity == Some(Activity::Leading { serving: true, starved: false })
    }
}

impl Status {
    /// The latest report, while the server runs.
    pub(crate) fn report(&self) -> Option<&Report> {
        self.readings.report.as_ref()
    }

    /// The latest report, unless the server counts as silent. A slow answer is no reason to move
    /// clients away, but no answer for `detect_after` is.
    pub(crate) fn recent_report(
        &self,
        assignment: Option<&Assignment>,
        now: Instant,
    ) -> Option<&Report> {
        let detect_after = assignment.map_or(Duration::ZERO, |assignment| assignment.detect_after);
        self.report().filter(|report| now - report.at < FRESH_FOR + detect_after)
    }

    pub(crate) fn record_report(&mut self, version: String, report: Report) {
        self.version = Some(version);
        self.problem = None;
        self.readings = Readings { report: Some(report), step_error: None };
    }

    /// Withdraws the last confirmation, for a server that is about to be stopped.
    pub(crate) fn withdraw_readiness(&mut self) {
        if let Some(report) = &mut self.readings.report {
            report.finding.confirmed = false;
            report.finding.ready = false;
        }
    }

    /// Records and logs why a step failed.
    pub(crate) fn record_step_error(&mut self, error: &Error) {
        let message = Some(error.to_string());
        if self.readings.step_error != message {
            tracing::warn!("{error}");
            if self.report().is_none() {
                self.problem.clone_from(&message);
            }
            self.readings.step_error = message;
        }
    }
}

/// Whether an error says only that the server is starting or exiting, and so has no socket. That is
/// not worth recording: if the server exits, its exit message is reported.
pub(crate) fn is_server_absent(error: &Error) -> bool {
    matches!(error, Error::Refused | Error::Connect(_) | Error::Files(_))
}

/// Whether two assignments ask for the same kind of role in the same epoch.
pub(crate) fn same_role_and_epoch(old: Option<&Assignment>, new: Option<&Assignment>) -> bool {
    let key = |assignment: &Assignment| {
        (assignment.order.epoch, std::mem::discriminant(&assignment.role))
    };
    old.map(key) == new.map(key)
}

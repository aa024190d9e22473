//! The status of an operation that moves the primary role: a switchover or a recovery.

use quorate_api::{DiskId, OperationPhase, OperationStatus, Ordinal};
use quorate_protocol::Server;

use super::report::ClusterReport;
use super::view::{Request, View};

/// The steps of such an operation: catch up, choose, serve.
const STEPS: u8 = 3;

/// The status of an operation that has done `steps_done` of its [`STEPS`].
pub(crate) fn status(phase: OperationPhase, steps_done: u8, message: String) -> OperationStatus {
    let progress = format!("{steps_done}/{STEPS}");
    OperationStatus { phase, progress, message, ..Default::default() }
}

pub(crate) fn succeeded(message: String) -> OperationStatus {
    status(OperationPhase::Succeeded, STEPS, message)
}

pub(crate) fn failed(message: String) -> OperationStatus {
    status(OperationPhase::Failed, 0, message)
}

pub(crate) fn pending(report: &ClusterReport) -> OperationStatus {
    status(OperationPhase::Pending, 0, format!("Not begun yet. {}", report.message))
}

/// The status of a request that the record has not accepted, if the user has cancelled it.
pub(crate) fn cancelled_before_start(request: &Request) -> Option<OperationStatus> {
    request.cancelled.then(|| status(OperationPhase::Cancelled, 0, "Nothing was changed.".into()))
}

/// Why a cluster cannot be recovered from a member.
#[derive(Clone, Copy)]
pub(crate) enum UnusableSource {
    NoAnswer,
    NoData,
}

impl UnusableSource {
    pub fn explain(self, cluster: &str, member: Ordinal) -> String {
        let name = member.name(cluster);
        match self {
            Self::NoAnswer => format!("{name} does not answer. Name a member that does."),
            Self::NoData => format!("{name} has no data. Name a member that has."),
        }
    }
}

/// The disk of the member that a recovery is to continue from.
pub(crate) fn recovery_source(view: &View, from: Ordinal) -> Result<DiskId, UnusableSource> {
    let seen = view.observations.get(&from).ok_or(UnusableSource::NoAnswer)?;
    if seen.server == Server::Empty { Err(UnusableSource::NoData) } else { Ok(seen.disk) }
}

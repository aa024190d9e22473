//! How far the recovery of an ensemble has come.

use quorate_api::{OperationPhase, OperationStatus, Ordinal};

use super::context::Context;
use super::membership::{Unrecoverable, recovery_disks};
use crate::shared::facts::Facts;
use crate::shared::outcome::{
    cancelled_before_start, failed, pending, recovery_source, status, succeeded,
};
use crate::shared::report::ClusterReport;
use crate::shared::view::{Request, RequestedAction, View};

/// The status of a switchover or a recovery. Returns `None` for any other request.
pub(crate) fn outcome(
    cluster: &str,
    view: &View,
    request: &Request,
    report: &ClusterReport,
) -> Option<OperationStatus> {
    let status = match request.action {
        RequestedAction::Recover(from) => match Facts::of(view).as_ref().and_then(Context::of) {
            Some(context) => Some(recovery(cluster, &context, from, report)),
            None => cancelled_before_start(request).or_else(|| {
                Some(failed(recovery_source(view, from).err()?.explain(cluster, from)))
            }),
        },
        // The servers elect their own leaders, so a switchover never begins.
        RequestedAction::Switchover(_) => cancelled_before_start(request),
        _ => return None,
    };
    Some(status.unwrap_or_else(|| pending(report)))
}

fn recovery(
    cluster: &str,
    context: &Context,
    from: Ordinal,
    report: &ClusterReport,
) -> OperationStatus {
    let is_accepted = context.view.accepted_member().is_some();
    if is_accepted
        && report.available
        && let Some(leader) = context.leader()
    {
        return succeeded(format!("{} had the newest data, and leads.", leader.name(cluster)));
    }
    if context.view.request.is_some_and(|request| request.cancelled) {
        let message = "The operation no longer waits for the recovery.";
        return status(OperationPhase::Cancelled, 0, message.to_owned());
    }
    match recovery_disks(context, from).err().filter(|_| !is_accepted) {
        None => status(OperationPhase::Running, 0, report.message.clone()),
        Some(Unrecoverable::NotNeeded) => {
            failed("A majority has its data, so there is nothing to recover from.".to_owned())
        }
        Some(Unrecoverable::NoData) => failed(format!(
            "{} has no data, or does not answer. Name another member.",
            from.name(cluster)
        )),
        Some(Unrecoverable::TooFewMembers) => failed(
            "Too few members run to make a majority. Bring the others back with their volumes. \
             One whose volume is already destroyed has to run too, on a new and empty one."
                .to_owned(),
        ),
    }
}

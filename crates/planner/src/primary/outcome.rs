//! How far a switchover or a recovery has come.

use std::time::Duration;

use quorate_api::{OperationPhase, OperationStatus, Ordinal, Stage, Step, Vote};

use super::context::{Context, Rules};
use super::{origin, switchover};
use crate::shared::certificate;
use crate::shared::outcome::{
    cancelled_before_start, failed, pending, recovery_source, status, succeeded,
};
use crate::shared::report::ClusterReport;
use crate::shared::view::{Request, RequestedAction, View};

/// How long success waits for the other members to follow the new primary.
const SETTLE_LIMIT: Duration = Duration::from_secs(10);

/// The status of a switchover or a recovery. Returns `None` for any other request.
pub(crate) fn outcome(
    cluster: &str,
    view: &View,
    rules: &dyn Rules,
    request: &Request,
    report: &ClusterReport,
) -> Option<OperationStatus> {
    let accepted_or_cancelled = || match view.accepted_member().zip(Context::of(view, rules)) {
        Some((member, context)) => Some(accepted(cluster, &context, member, report)),
        None => cancelled_before_start(request),
    };
    let status = match request.action {
        RequestedAction::Recover(from) => {
            accepted_or_cancelled().or_else(|| refuse_recovery(cluster, view, rules, from))
        }
        RequestedAction::Switchover(to) => accepted_or_cancelled()
            .or_else(|| refuse_switchover(cluster, &Context::of(view, rules)?, to, report)),
        _ => return None,
    };
    Some(status.unwrap_or_else(|| pending(report)))
}

/// Fails a recovery that the planner will not accept.
fn refuse_recovery(
    cluster: &str,
    view: &View,
    rules: &dyn Rules,
    from: Ordinal,
) -> Option<OperationStatus> {
    if let Err(reason) = recovery_source(view, from) {
        return Some(failed(reason.explain(cluster, from)));
    }
    Some(failed(format!(
        "{} takes writes, so there is nothing to recover from. \"quorate switchover {cluster} \
         --to {}\" moves the primary with no loss.",
        origin::healthy_primary(view, rules)?.name(cluster),
        from.name(cluster)
    )))
}

/// Ends a switchover that the planner will not accept. Returns `None` if it still may.
fn refuse_switchover(
    cluster: &str,
    context: &Context,
    to: Option<Ordinal>,
    report: &ClusterReport,
) -> Option<OperationStatus> {
    // A member that is down for an update will be back, so the request waits for that.
    if !context.is_steady() || !context.is_serving() || context.record.rollout.update.is_some() {
        return None;
    }
    if let Some(to) = to.filter(|to| context.is_primary(*to)) {
        return Some(succeeded(format!("{} is the primary already.", to.name(cluster))));
    }
    let goal = context.view.goal;
    Some(failed(match to {
        _ if certificate::blocks_connections(context.view) => {
            "The servers' certificate has expired, so no replica could follow a new primary. Renew \
             it first."
                .to_owned()
        }
        Some(to) if !goal.members.contains(&to) => {
            format!("{} is not a member of {cluster}.", to.name(cluster))
        }
        Some(to) if !goal.may_lead(to) => format!(
            "{} is about to be stopped: its pod is being deleted, or its node is cordoned.",
            to.name(cluster)
        ),
        Some(to) => {
            let trouble = context.rules.member_trouble(cluster, context, to)?;
            format!("{} cannot take over. {}", to.name(cluster), trouble.message)
        }
        None if goal.members.len() == 1 => {
            format!("{cluster} has one member, so there is none to take over.")
        }
        None => format!("No replica can take over. {}", report.message),
    }))
}

/// The status of an accepted request to make `member` the primary.
fn accepted(
    cluster: &str,
    context: &Context,
    member: Ordinal,
    report: &ClusterReport,
) -> OperationStatus {
    let running = |steps_done| status(OperationPhase::Running, steps_done, report.message.clone());
    let name = member.name(cluster);
    match (&context.record.stage, context.record.primary()) {
        (Stage::Serving { step: Some(Step::CatchUp { .. } | Step::Pause { .. }) }, _) => running(0),
        (Stage::Serving { .. }, Some(primary)) if primary != member => {
            let primary = primary.name(cluster);
            if context.view.request.is_some_and(|request| request.cancelled) {
                return status(OperationPhase::Cancelled, 0, format!("{primary} is the primary."));
            }
            failed(format!(
                "{name} did not take over: it failed, did not catch up within {} minutes, or did not \
                 get the last writes within a pause of {} s. {primary} is the primary. {}",
                switchover::CATCH_UP_LIMIT.as_secs() / 60,
                switchover::PAUSE_LIMIT.as_secs(),
                report.message
            ))
        }
        (Stage::Serving { .. }, _) if context.is_serving() && has_settled(context) => {
            succeeded(format!("{name} is the primary and takes writes."))
        }
        // The operation has to end, or it would block a recovery from another member.
        (_, None) if context.record.voters().all(|(_, entry)| entry.vote == Vote::Lost) => {
            failed(format!("{name} has lost its data. {}", report.message))
        }
        (_, Some(_)) => running(2),
        (_, None) => running(1),
    }
}

/// Whether every voter that answers follows the new primary, or has had its time to.
fn has_settled(context: &Context) -> bool {
    let mut voters = context.replicas().filter(|(_, entry)| entry.vote == Vote::Counted);
    let follows_or_is_silent = |member| {
        context.observation(member).is_none_or(|seen| seen.ready && context.is_receiving(member))
    };
    context.view.stage_age > SETTLE_LIMIT
        || voters.all(|(member, entry)| {
            !context.may_acknowledge(member, entry) || follows_or_is_silent(member)
        })
}

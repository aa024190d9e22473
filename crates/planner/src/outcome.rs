//! How far the operation at the head of the queue has come.

mod change;

use std::time::Duration;

use quorate_api::{OperationPhase, OperationStatus, Ordinal, Stage, Step, Vote};

use crate::primary::origin::{self, Unrecoverable};
use crate::shared::facts::Facts;
use crate::{
    ClusterReport, RequestedAction, View, keys, primary::report, primary::switchover, self_managed,
};

/// How long success waits for the other members to follow the new primary.
const SETTLE_LIMIT: Duration = Duration::from_secs(10);

/// Catch up, choose, serve.
const STEPS: u8 = 3;

fn status(phase: OperationPhase, done: u8, message: String) -> OperationStatus {
    OperationStatus { phase, progress: format!("{done}/{STEPS}"), message, ..Default::default() }
}

/// How far the platform is with its part of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Precondition {
    /// It has done it.
    Done,
    /// It is at work, or waits, for this reason.
    Pending(String),
    /// It cannot go on without a user, for this reason.
    Blocked(String),
}

/// The status of the view's request. The view must be one for which there is nothing to plan.
pub fn outcome(
    cluster: &str,
    view: &View,
    report: &ClusterReport,
    precondition: &Precondition,
) -> Option<OperationStatus> {
    let request = view.request?;
    if let (RequestedAction::Recover(from), Some(facts)) = (request.action, Facts::of(view))
        && let Some(context) = self_managed::Context::of(&facts)
    {
        let (phase, message) = self_managed::recovery(cluster, &context, from, report);
        return Some(status(
            phase,
            if phase == OperationPhase::Succeeded { STEPS } else { 0 },
            message,
        ));
    }
    Some(match (view.accepted_member().zip(Facts::of(view)), request.action) {
        (Some((member, facts)), RequestedAction::Switchover(_) | RequestedAction::Recover(_)) => {
            begun(cluster, &facts, member, report)
        }
        (_, RequestedAction::Switchover(_) | RequestedAction::Recover(_)) if request.cancelled => {
            status(OperationPhase::Cancelled, 0, "Nothing was changed.".into())
        }
        (_, RequestedAction::Recover(from)) => unrecovered(cluster, view, from, report),
        (_, RequestedAction::Switchover(to)) => unswitched(cluster, view, to, report),
        _ => change::outcome(cluster, view, request, report, precondition),
    })
}

fn pending(report: &ClusterReport) -> OperationStatus {
    status(OperationPhase::Pending, 0, format!("Not begun yet. {}", report.message))
}

fn unrecovered(
    cluster: &str,
    view: &View,
    from: Ordinal,
    report: &ClusterReport,
) -> OperationStatus {
    let name = from.name(cluster);
    let message = match origin::recoverable(view, from) {
        Ok(_) => return pending(report),
        Err(Unrecoverable::NoAnswer) => format!("{name} does not answer. Name a member that does."),
        Err(Unrecoverable::NoData) => format!("{name} has no data. Name a member that has."),
        Err(Unrecoverable::NotNeeded { primary }) => format!(
            "{} takes writes, so there is nothing to recover from. \"quorate switchover {cluster} \
             --to {name}\" moves the primary with no loss.",
            primary.name(cluster)
        ),
    };
    status(OperationPhase::Failed, 0, message)
}

fn unswitched(
    cluster: &str,
    view: &View,
    to: Option<Ordinal>,
    report: &ClusterReport,
) -> OperationStatus {
    // A member that is away for its turn will be back.
    let settled = |facts: &Facts| {
        facts.is_steady() && facts.is_serving() && facts.record.rollout.update.is_none()
    };
    let Some(facts) = Facts::of(view).filter(settled) else { return pending(report) };
    let message = match to {
        Some(to) if Some(to) == facts.record.primary() => {
            let message = format!("{} is the primary already.", to.name(cluster));
            return status(OperationPhase::Succeeded, STEPS, message);
        }
        _ if keys::bars_connections(view) => {
            "The servers' certificate has expired, so no replica could follow a new primary. Renew \
             it first."
                .to_owned()
        }
        Some(to) if !view.goal.members.contains(&to) => {
            format!("{} is not a member of {cluster}.", to.name(cluster))
        }
        Some(to) if !view.goal.may_lead(to) => {
            format!(
                "{} is about to be stopped: its pod is being deleted, or its node is cordoned.",
                to.name(cluster)
            )
        }
        Some(to) => match report::trouble(cluster, &facts, to) {
            Some(trouble) => format!("It cannot take over. {}", trouble.message),
            None => return pending(report),
        },
        None if view.goal.members.len() == 1 => {
            format!("{cluster} has one member, so there is none to take over.")
        }
        None => format!("No replica can take over. {}", report.message),
    };
    status(OperationPhase::Failed, 0, message)
}

fn begun(cluster: &str, facts: &Facts, member: Ordinal, report: &ClusterReport) -> OperationStatus {
    let running = |done| status(OperationPhase::Running, done, report.message.clone());
    let name = member.name(cluster);
    match (&facts.record.stage, facts.record.primary()) {
        (Stage::Serving { step: Some(Step::CatchUp { .. } | Step::Pause { .. }) }, _) => running(0),
        (Stage::Serving { .. }, Some(primary)) if primary != member => {
            let leads = primary.name(cluster);
            if facts.view.request.is_some_and(|request| request.cancelled) {
                return status(OperationPhase::Cancelled, 0, format!("{leads} is the primary."));
            }
            let message = format!(
                "{name} did not take over: it failed, did not catch up within {} minutes, or did not \
                 get the last writes within a pause of {} s. {leads} is the primary. {}",
                switchover::CATCH_UP_LIMIT.as_secs() / 60,
                switchover::PAUSE_LIMIT.as_secs(),
                report.message
            );
            status(OperationPhase::Failed, 0, message)
        }
        (Stage::Serving { .. }, _) if facts.is_serving() && has_settled(facts) => {
            let message = format!("{name} is the primary and takes writes.");
            status(OperationPhase::Succeeded, STEPS, message)
        }
        // Or it would stand in the way of a recovery from another member.
        (_, None) if facts.record.voters().all(|(_, seat)| seat.vote == Vote::Lost) => {
            let message = format!("{name} has lost its data. {}", report.message);
            status(OperationPhase::Failed, 0, message)
        }
        (_, Some(_)) => running(2),
        (_, None) => running(1),
    }
}

/// Whether every voter that answers follows the new primary, or has had its time to.
fn has_settled(facts: &Facts) -> bool {
    let mut voters = facts.replicas().filter(|(_, seat)| seat.vote == Vote::Counted);
    let settled = |member| {
        facts.observation(member).is_none_or(|seen| seen.ready && facts.is_receiving(member))
    };
    facts.view.stage_age > SETTLE_LIMIT
        || voters.all(|(member, seat)| !facts.may_acknowledge(member, seat) || settled(member))
}

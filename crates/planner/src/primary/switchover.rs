//! Handing the primary role over: catch up, pause, then the steps of a failover.

use std::time::Duration;

use quorate_api::{Accepted, Cause, Ordinal, Record, Stage, Step};
use quorate_protocol::GroupState;

use crate::shared::facts::Facts;
use crate::{RequestedAction, keys, primary::failover, primary::rollout};

/// How long a successor gets to catch up while writes go on.
pub(crate) const CATCH_UP_LIMIT: Duration = Duration::from_secs(300);

/// How long writes may pause before the old primary takes them again.
pub(crate) const PAUSE_LIMIT: Duration = Duration::from_secs(5);

/// Starts one that was asked for, or one that frees the primary to leave, or to be stopped or changed.
pub(crate) fn begin(facts: &Facts) -> Option<Record> {
    let primary = facts.record.primary()?;
    let is_calm = facts.record.stage == (Stage::Serving { step: None }) && facts.is_serving();
    if !is_calm || keys::bars_connections(facts.view) {
        return None;
    }
    let mut next = facts.next_revision();
    let to = match facts.view.pending_request().map(|request| (request, request.action)) {
        Some((request, RequestedAction::Switchover(to))) => {
            let to = to.or_else(|| facts.successor()).filter(|to| facts.can_succeed(*to))?;
            next.request = Some(Accepted { id: request.id.clone(), member: to });
            to
        }
        // Until a cancelled request leaves the queue, it would cancel this one too.
        _ if is_cancelled(facts) => return None,
        _ if must_hand_over(facts, primary) || rollout::is_primarys_turn(facts) => {
            facts.successor()?
        }
        _ => return None,
    };
    let step = if facts.has_caught_up(to) { Step::Pause { to } } else { Step::CatchUp { to } };
    next.stage = Stage::Serving { step: Some(step) };
    Some(next)
}

fn must_hand_over(facts: &Facts, primary: Ordinal) -> bool {
    let goal = facts.view.goal;
    facts.current_observation(primary).and(facts.group_state(primary)) == Some(GroupState::Donor)
        || goal.draining.contains(&primary)
        || !goal.members.contains(&primary) && !facts.has_quarantine()
}

fn is_cancelled(facts: &Facts) -> bool {
    facts.view.cancelled().is_some()
}

pub(crate) fn advance(facts: &Facts) -> Option<Record> {
    let with_step = |step| Some(Record { stage: Stage::Serving { step }, ..facts.next_revision() });
    let (to, limit) = match *facts.record.step()? {
        Step::CatchUp { to } => (to, CATCH_UP_LIMIT),
        Step::Pause { to } => (to, PAUSE_LIMIT),
        Step::Barrier(_) => return None,
    };

    let failed = facts.record.members.get(&to).is_none_or(|seat| !facts.may_acknowledge(to, seat))
        || facts.observation_in_epoch(to).is_some_and(|seen| seen.replication.failure.is_some());
    if is_cancelled(facts) || failed || keys::bars_connections(facts.view) {
        return with_step(None);
    }
    match facts.record.step()? {
        Step::CatchUp { .. } if facts.has_caught_up(to) => with_step(Some(Step::Pause { to })),
        Step::Pause { .. } if has_everything(facts, to) => {
            Some(failover::open(facts.record, Cause::Switchover { to }))
        }
        _ if facts.view.stage_age > limit => with_step(None),
        _ => None,
    }
}

/// Whether it has received the paused primary's last write, and is alive to say so.
pub(crate) fn has_everything(facts: &Facts, to: Ordinal) -> bool {
    let last = facts.record.primary().and_then(|primary| facts.confirmed_position(primary));
    last.zip(facts.confirmed_position(to))
        .is_some_and(|(last, next)| next.held().contains(&last.held()))
}

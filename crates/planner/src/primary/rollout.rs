//! One rollout for every cause: members that are down first, then the replicas one at a time, then
//! a switchover, then the old primary.

use std::cmp::Reverse;

use quorate_api::{DesiredState, Durability, MemberUpdate, Ordinal, Record, UpdateAction, Vote};
use quorate_protocol::Server;

use super::context::Context;
use crate::shared::certificate;
use crate::shared::facts::cannot_start;
use crate::shared::updates::{self, due};

/// Why a member's update may not begin, however healthy the other members are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Blocker {
    ExpiredCertificate,
    Quarantine,
    /// Another member is still trying new settings.
    Canary,
}

/// The members in the order of their updates. The successor is the last of the replicas.
pub(super) fn order(context: &Context) -> Vec<Ordinal> {
    let mut members: Vec<_> = context.view.goal.members.iter().copied().collect();
    members.sort_by_key(|&member| {
        (context.is_primary(member), context.is_receiving(member), Reverse(member))
    });
    members
}

/// Begins the update of the first member that needs one and that the others can do without.
pub(crate) fn begin_update(context: &Context) -> Option<Record> {
    if !context.is_steady() || context.record.rollout.update.is_some() {
        return None;
    }
    let (member, mut action) = order(context).into_iter().find_map(|member| {
        let action = due(context, member)?;
        let may_begin = blocker(context, member).is_none() && can_be_spared(context, member);
        may_begin.then_some((member, action))
    })?;
    let mut next = context.next_revision();
    if must_lower_quorum(context)
        && !is_idle(context, member)
        && !restarts_as_primary(context, member)
    {
        // Like everything that weakens the quorum, this is recorded before it is acted on.
        next.quorum.acks = 0;
        action = UpdateAction::Prepare;
    }
    next.rollout.update = Some(MemberUpdate { member, action });
    Some(next)
}

/// Ends the update in progress, or changes its action if the member now needs another.
pub(crate) fn advance_update(context: &Context) -> Option<Record> {
    let update = context.record.rollout.update.as_ref().filter(|_| context.is_steady())?;
    let (member, action) = (update.member, &update.action);
    let with_update = |update| {
        let mut next = context.next_revision();
        next.rollout.update = update;
        Some(next)
    };
    let still_due = due(context, member);
    if is_obsolete(context, update, still_due.as_ref()) {
        return with_update(None);
    }
    let is_done = match action {
        UpdateAction::Prepare | UpdateAction::Rebuild | UpdateAction::Remove => true,
        UpdateAction::Restart(after) | UpdateAction::RestartAsPrimary(after) => {
            updates::has_restarted(context, member, *after)
        }
        UpdateAction::Replace(old) => updates::is_replaced(context, member, old),
    };
    if let Some(due) = still_due {
        if !is_done && matches!(due, UpdateAction::Restart(_) | UpdateAction::RestartAsPrimary(_)) {
            return None;
        }
        // A member that is still down takes nothing more out of service by being updated again.
        if due != *action && (can_be_spared(context, member) || !context.is_running(member)) {
            return with_update(Some(MemberUpdate { member, action: due }));
        }
        // A rebuild stays due until it is over, and a preparation waits for the action that is due.
        if due == *action || *action == UpdateAction::Prepare {
            return None;
        }
    }
    // The update ends even if the member is due again. While it lasts, the quorum cannot be
    // restored to the strength that sparing the member once more would take.
    if is_done && is_back(context, member) { with_update(None) } else { None }
}

/// Whether the cluster has changed so that the update in progress no longer applies.
fn is_obsolete(context: &Context, update: &MemberUpdate, due: Option<&UpdateAction>) -> bool {
    let (member, action) = (update.member, &update.action);
    let is_leaving = !context.view.goal.members.contains(&member);
    let must_hand_over_first = context.is_primary(member)
        && !is_primary_alone(context)
        && !matches!(action, UpdateAction::RestartAsPrimary(_));
    let quorum_was_raised = *action == UpdateAction::Prepare && must_lower_quorum(context);
    let is_rebuild = *action == UpdateAction::Rebuild && due == Some(&UpdateAction::Rebuild);
    let is_quarantined = context.errant(member).is_some() && !is_rebuild;
    is_leaving || must_hand_over_first || quorum_was_raised || is_quarantined
}

/// Whether the primary is the next member to update, so that it has to hand over.
pub(super) fn is_primary_next(context: &Context) -> bool {
    let Some(primary) = context.record.primary() else { return false };
    let Some(action) = due(context, primary) else { return false };
    let is_last = are_replicas_done(context) && !restarts_as_primary(context, primary);
    context.is_steady()
        && context.record.rollout.update.is_none()
        && blocker(context, primary).is_none()
        && (is_last && has_full_quorum(context) || action == UpdateAction::Rebuild)
}

pub(super) fn blocker(context: &Context, member: Ordinal) -> Option<Blocker> {
    let canary = context.record.rollout.canary.as_ref().filter(|canary| canary.refusal.is_none());
    if certificate::blocks_connections(context.view) && !is_idle(context, member) {
        Some(Blocker::ExpiredCertificate)
    } else if due(context, member) == Some(UpdateAction::Rebuild) {
        // A rebuild may be what ends the quarantine, or what lets the canary start.
        None
    } else if context.has_quarantine() {
        Some(Blocker::Quarantine)
    } else {
        canary.filter(|canary| canary.member != member).map(|_| Blocker::Canary)
    }
}

/// Whether the member is due to restart without handing the primary role over.
pub(super) fn restarts_as_primary(context: &Context, member: Ordinal) -> bool {
    matches!(due(context, member), Some(UpdateAction::RestartAsPrimary(_)))
}

/// Whether every replica is in service, and none needs an update.
fn are_replicas_done(context: &Context) -> bool {
    wanted_replicas(context)
        .all(|member| due(context, member).is_none() && is_back(context, member))
}

/// Whether the primary has nobody to hand over to, and no replica is on the way.
pub(super) fn is_primary_alone(context: &Context) -> bool {
    let is_stuck = |member| context.view.observations.get(&member).is_some_and(cannot_start);
    context.record.voters().count() == 1 && wanted_replicas(context).all(is_stuck)
}

fn wanted_replicas(context: &Context) -> impl Iterator<Item = Ordinal> {
    context.view.goal.members.iter().copied().filter(|member| !context.is_primary(*member))
}

/// Whether the member is in service in its role, and has reported the state of its settings.
pub(super) fn is_back(context: &Context, member: Ordinal) -> bool {
    let is_in_service = if context.is_primary(member) {
        context.is_serving() && context.confirmed_position(member).is_some()
    } else {
        context.has_caught_up(member) && context.is_ready(member)
    };
    is_in_service && context.settings_state(member).is_some()
}

/// Whether stopping the member takes nothing from the quorum.
pub(crate) fn is_idle(context: &Context, member: Ordinal) -> bool {
    let is_meant_to_acknowledge = context.record.members.get(&member).is_some_and(|entry| {
        entry.vote.acknowledges()
            && matches!(entry.desired_state, DesiredState::Follow | DesiredState::Hold)
    });
    let is_broken = context.observation(member).is_some_and(|seen| {
        cannot_start(seen) || seen.server == Server::Empty || seen.replication.failure.is_some()
    });
    !context.is_primary(member) && (!is_meant_to_acknowledge || is_broken)
}

/// Whether commits wait for as many replicas as the number of voters calls for.
fn has_full_quorum(context: &Context) -> bool {
    context.record.quorum.acks >= context.record.voters().count() / 2
}

/// Whether the other members can do without this one for the time of its update.
fn can_be_spared(context: &Context, member: Ordinal) -> bool {
    let record = context.record;
    if context.is_primary(member) {
        return is_primary_alone(context)
            || restarts_as_primary(context, member) && are_replicas_done(context);
    }
    if is_idle(context, member) {
        return true;
    }
    // Nobody can stand in for an only replica. The primary goes on alone, or else writes wait.
    if record.voters().count() == 2 {
        let primary_has_record =
            record.primary().is_some_and(|primary| context.confirmed_position(primary).is_some());
        return primary_has_record
            && (!must_lower_quorum(context) || record.rollout.update.is_none());
    }
    let others = context.replicas().filter(|(other, entry)| {
        *other != member && entry.vote == Vote::Counted && is_back(context, *other)
    });
    has_full_quorum(context) && others.count() >= record.quorum.acks
}

/// Whether the primary has to stop waiting for its only replica before that replica is updated.
fn must_lower_quorum(context: &Context) -> bool {
    context.record.voters().count() == 2
        && context.record.quorum.acks > 0
        && context.view.goal.durability != Durability::Required
}

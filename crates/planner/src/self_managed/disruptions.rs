//! Each member's way out of service and back: prepare, drain, update.

use std::collections::BTreeSet;

use quorate_api::{
    CoordinatorTask, Disruption, DisruptionPhase, Ordinal, Record, SelfManaged, UpdateAction,
};
use quorate_protocol::Topology;

use super::context::{Context, has_replica_on, holds_nothing};
use super::limits::{self, Blocker, blocks_beginning, blocks_stopping};
use crate::shared::updates;

/// Begins the disruption of every member that needs an update and that the limits let go.
pub(super) fn begin(context: &Context) -> Option<Record> {
    let waiting =
        limits::order(context).into_iter().filter(|member| !context.has_disruption(*member));
    let due = waiting.filter_map(|member| Some((member, context.due(member)?)));
    context.amend(|_, state| {
        let mut going = BTreeSet::new();
        for (member, action) in due {
            if let Some(phase) = first_phase(context, member, &action, &going) {
                going.insert(member);
                state.disruptions.insert(member, Disruption { action, phase });
            }
        }
    })
}

fn first_phase(
    context: &Context,
    member: Ordinal,
    action: &UpdateAction,
    going: &BTreeSet<Ordinal>,
) -> Option<DisruptionPhase> {
    if can_update_at_once(context, member, action) {
        return Some(DisruptionPhase::Updating);
    }
    let topology = context.fresh_topology().filter(|_| !context.is_backing_up())?;
    if limits::awaits_canary(context, member, action)
        || blocks_beginning(context, member, action, going).is_some()
    {
        return None;
    }
    let Some(blocker) = blocks_stopping(context, topology, member, action, going) else {
        return (!is_needed_by_task(context, topology, member))
            .then_some(DisruptionPhase::Draining);
    };
    // A copy needs a member that stays.
    let stays =
        |other| other != member && !going.contains(&other) && !context.has_disruption(other);
    (blocker.needs_copy() && context.members().any(stays)).then_some(DisruptionPhase::Preparing)
}

/// Whether the member's instance can be replaced at once, because it serves nobody and loses nothing.
fn can_update_at_once(context: &Context, member: Ordinal, action: &UpdateAction) -> bool {
    let is_empty =
        || context.fresh_topology().is_some_and(|topology| holds_nothing(topology, member));
    matches!(action, UpdateAction::Replace(_))
        && context.is_down(member)
        && (!context.loses_data(action) || !context.record.bootstrapped || is_empty())
}

/// Whether one of the coordinator's tasks needs the member to stay in service.
fn is_needed_by_task(context: &Context, topology: &Topology, member: Ordinal) -> bool {
    context.state.tasks.values().any(|task| match task {
        CoordinatorTask::Copy { to, .. } if *to == member => true,
        CoordinatorTask::Copy { shard: id, .. } | CoordinatorTask::Drop { shard: id, .. } => {
            topology.shards.iter().any(|shard| shard.id == *id && has_replica_on(shard, member))
        }
        CoordinatorTask::AddVoter(_) | CoordinatorTask::RemoveVoter(_) => true,
    })
}

/// Moves each disruption to its next phase, and removes those that are over or called off.
pub(super) fn advance(context: &Context) -> Option<Record> {
    context.amend(|next, state| {
        let mut going = BTreeSet::new();
        for (&member, current) in &context.state.disruptions {
            let advanced = match current.phase {
                DisruptionPhase::Preparing | DisruptionPhase::Draining => {
                    advance_toward_update(context, member, current, &going, next)
                }
                DisruptionPhase::Updating => advance_update(context, member, current, next, state),
            };
            let Some(advanced) = advanced else {
                state.disruptions.remove(&member);
                let stays_emptied =
                    context.loses_data(&current.action) && current.action != UpdateAction::Remove;
                state.rebalances |= stays_emptied && !context.is_ensemble();
                continue;
            };
            if advanced.phase != DisruptionPhase::Preparing {
                going.insert(member);
            }
            state.disruptions.insert(member, advanced);
        }
    })
}

/// The next state of a disruption whose member still runs, or `None` to call it off. The limits are
/// checked again at each phase, because another member may have failed since the last.
fn advance_toward_update(
    context: &Context,
    member: Ordinal,
    current: &Disruption,
    going: &BTreeSet<Ordinal>,
    next: &mut Record,
) -> Option<Disruption> {
    use DisruptionPhase::{Draining, Preparing, Updating};
    let action = context.due(member)?;
    if can_update_at_once(context, member, &action) {
        return Some(Disruption { action, phase: Updating });
    }
    // A removal was never counted against the limit, so it cannot turn into another action.
    if current.action == UpdateAction::Remove && action != UpdateAction::Remove {
        return None;
    }
    let Some(topology) = context.fresh_topology() else { return Some(current.clone()) };
    let is_needed = is_needed_by_task(context, topology, member);
    let status = context.current_observation(member).and(context.status(member));
    let has_no_clients = status.is_some_and(|status| status.drained) || !context.is_live(member);
    let phase = match (blocks_stopping(context, topology, member, &action, going), current.phase) {
        // The member frees its place under the limit, which the member that it waits for may need.
        (Some(Blocker::Replicas(_) | Blocker::Majority), _) if !is_needed => return None,
        (Some(_), _) => Preparing,
        (None, Preparing) if is_needed => Preparing,
        (None, Draining) if has_no_clients => Updating,
        (None, _) => Draining,
    };
    let action = match (action, &current.action) {
        // The revision in a restart rises with every record, which alone must not make a new one.
        (UpdateAction::Restart(_), UpdateAction::Restart(_)) if phase != Updating => {
            current.action.clone()
        }
        (UpdateAction::Rebuild, _) if phase == Updating => delete_data(context, member, next)?,
        (action, _) => action,
    };
    Some(Disruption { action, phase })
}

/// Orders the member's volume to be deleted. A member with no volume has its instance replaced.
fn delete_data(context: &Context, member: Ordinal, next: &mut Record) -> Option<UpdateAction> {
    let resources = context.view.existing.get(&member)?;
    next.rollout.rebuild.as_mut()?.volume.clone_from(&resources.volume);
    if resources.volume.is_some() {
        Some(UpdateAction::Rebuild)
    } else {
        resources.instance.clone().map(UpdateAction::Replace)
    }
}

/// The next state of a disruption whose action is being carried out, or `None` once it is over.
fn advance_update(
    context: &Context,
    member: Ordinal,
    current: &Disruption,
    next: &mut Record,
    state: &mut SelfManaged,
) -> Option<Disruption> {
    let due = context.due(member);
    let is_removal = current.action == UpdateAction::Remove;
    // The spec has since taken the member out, or put it back.
    if is_removal != (due == Some(UpdateAction::Remove)) {
        return None;
    }
    if is_removal {
        let has_no_vote =
            context.fresh_topology().is_some_and(|topology| !topology.voters.contains(&member));
        if !has_no_vote {
            return Some(current.clone());
        }
        remove_member(member, next, state);
        return None;
    }
    let is_done = match &current.action {
        UpdateAction::Replace(old) => {
            updates::is_replaced(context, member, old)
                && (!context.is_being_rebuilt(member) || context.is_live(member))
        }
        UpdateAction::Restart(after) => updates::has_restarted(context, member, *after),
        _ => due != Some(UpdateAction::Rebuild),
    };
    let has_volume =
        context.view.existing.get(&member).is_some_and(|resources| resources.volume.is_some());
    match due {
        // A newer spec may be the fix for a member that does not come back.
        Some(action)
            if action != current.action && can_update_at_once(context, member, &action) =>
        {
            Some(Disruption { action, phase: DisruptionPhase::Updating })
        }
        Some(UpdateAction::Rebuild) if has_volume => {
            (current.action == UpdateAction::Rebuild).then(|| current.clone())
        }
        Some(action) if is_done && context.is_live(member) && !context.is_back(member) => {
            Some(Disruption { action, phase: DisruptionPhase::Draining })
        }
        _ if is_done && context.is_back(member) && context.fresh_topology().is_some() => None,
        _ => Some(current.clone()),
    }
}

/// Takes the member out of the record, which has the platform stop it.
fn remove_member(member: Ordinal, next: &mut Record, state: &mut SelfManaged) {
    next.members.remove(&member);
    next.rollout.rebuild.take_if(|rebuild| rebuild.member == member);
    state.coordinator.take_if(|coordinator| *coordinator == member);
}

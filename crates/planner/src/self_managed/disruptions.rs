//! Each member's way out and back. Who is due is read from the members each time, so a newer spec
//! simply changes the answer.

use std::collections::BTreeSet;

use quorate_api::{
    CoordinatorTask, Disruption, DisruptionPhase, Ordinal, Record, SelfManaged, UpdateAction,
};
use quorate_protocol::Topology;

use super::choice::{self, Hold, hold_stop, hold_turn};
use super::{Context, held_by};

/// Whether a trial on another member comes first.
pub(super) fn awaits_trial(context: &Context, member: Ordinal, measure: &UpdateAction) -> bool {
    let (now, goal) = (&context.record.rollout, context.view.goal);
    let is_open = now.canary.as_ref().map_or(now.settings != goal.settings, |trial| {
        trial.refusal.is_none() && trial.member != member
    });
    is_open && matches!(measure, UpdateAction::Restart(_) | UpdateAction::Replace(_))
}

/// Whether a chore needs it.
pub(super) fn is_busy(context: &Context, chart: &Topology, member: Ordinal) -> bool {
    context.fleet.tasks.values().any(|chore| match chore {
        CoordinatorTask::Copy { to, .. } if *to == member => true,
        CoordinatorTask::Copy { shard, .. } | CoordinatorTask::Drop { shard, .. } => {
            (chart.shards.iter())
                .any(|it| it.id == *shard && it.replicas.iter().any(|it| it.member == Some(member)))
        }
        CoordinatorTask::AddVoter(_) | CoordinatorTask::RemoveVoter(_) => true,
    })
}

/// Whether it can go at once, because it serves nobody and loses nothing.
fn is_idle(context: &Context, member: Ordinal, measure: &UpdateAction) -> bool {
    let holds_nothing =
        || context.fresh_chart().is_some_and(|it| held_by(it, member).next().is_none());
    matches!(measure, UpdateAction::Replace(_))
        && context.is_down(member)
        && (!context.empties(measure) || !context.record.bootstrapped || holds_nothing())
}

pub(super) fn begin(context: &Context) -> Option<Record> {
    let waiting = choice::order(context).into_iter().filter(|member| !context.is_absent(*member));
    let due = waiting.filter_map(|member| Some((member, context.due(member)?)));
    context.amend(|_, fleet| {
        let mut going = BTreeSet::new();
        for (member, measure) in due {
            let leg = match is_idle(context, member, &measure) {
                true => Some(DisruptionPhase::Updating),
                false => first_leg(context, member, &measure, &going),
            };
            going.extend(leg.map(|_| member));
            fleet
                .disruptions
                .extend(leg.map(|leg| (member, Disruption { action: measure, phase: leg })));
        }
    })
}

fn first_leg(
    context: &Context,
    member: Ordinal,
    measure: &UpdateAction,
    going: &BTreeSet<Ordinal>,
) -> Option<DisruptionPhase> {
    let chart = context.fresh_chart().filter(|_| !context.is_backing_up())?;
    if awaits_trial(context, member, measure)
        || hold_turn(context, member, measure, going).is_some()
    {
        return None;
    }
    match hold_stop(context, chart, member, measure, going) {
        None => (!is_busy(context, chart, member)).then_some(DisruptionPhase::Draining),
        Some(hold) => {
            // Copies need a member that stays.
            let stays = |it| it != member && !going.contains(&it) && !context.is_absent(it);
            (hold.is_curable() && context.members().any(stays))
                .then_some(DisruptionPhase::Preparing)
        }
    }
}

pub(super) fn advance(context: &Context) -> Option<Record> {
    context.amend(|next, fleet| {
        let mut going = BTreeSet::new();
        for (&member, was) in &context.fleet.disruptions {
            let is = match was.phase {
                DisruptionPhase::Preparing | DisruptionPhase::Draining => {
                    go_out(context, member, was, &going, next)
                }
                DisruptionPhase::Updating => come_back(context, member, was, next, fleet),
            };
            let Some(is) = is else {
                fleet.disruptions.remove(&member);
                fleet.rebalances |= !context.is_ensemble()
                    && context.empties(&was.action)
                    && was.action != UpdateAction::Remove;
                continue;
            };
            going.extend((is.phase != DisruptionPhase::Preparing).then_some(member));
            fleet.disruptions.insert(member, is);
        }
    })
}

/// Each leg is judged afresh: another member may have failed since the last.
fn go_out(
    context: &Context,
    member: Ordinal,
    was: &Disruption,
    going: &BTreeSet<Ordinal>,
    next: &mut Record,
) -> Option<Disruption> {
    let measure = context.due(member)?;
    if is_idle(context, member, &measure) {
        return Some(Disruption { action: measure, phase: DisruptionPhase::Updating });
    }
    // One that was to leave was never counted against the limit.
    if was.action == UpdateAction::Remove && measure != UpdateAction::Remove {
        return None;
    }
    let Some(chart) = context.fresh_chart() else { return Some(was.clone()) };
    let is_drained = context
        .current_observation(member)
        .and(context.post(member))
        .is_some_and(|post| post.drained);
    let leg = match (hold_stop(context, chart, member, &measure, going), was.phase) {
        // It gives its turn up, which the member that it waits for may need.
        (Some(Hold::Replicas(_) | Hold::Majority), _) if !is_busy(context, chart, member) => {
            return None;
        }
        (Some(_), _) => DisruptionPhase::Preparing,
        (None, DisruptionPhase::Preparing) if is_busy(context, chart, member) => {
            DisruptionPhase::Preparing
        }
        (None, DisruptionPhase::Draining) if is_drained || !context.is_live(member) => {
            DisruptionPhase::Updating
        }
        (None, _) => DisruptionPhase::Draining,
    };
    let measure = match (measure, &was.action) {
        (UpdateAction::Restart(_), UpdateAction::Restart(_))
            if leg != DisruptionPhase::Updating =>
        {
            was.action.clone()
        }
        (UpdateAction::Rebuild, _) if leg == DisruptionPhase::Updating => {
            give_up_data(context, member, next)?
        }
        (measure, _) => measure,
    };
    Some(Disruption { action: measure, phase: leg })
}

/// Data that has no volume goes with its instance.
fn give_up_data(context: &Context, member: Ordinal, next: &mut Record) -> Option<UpdateAction> {
    let held = context.view.existing.get(&member)?;
    next.rollout.rebuild.as_mut()?.volume.clone_from(&held.volume);
    held.volume
        .as_ref()
        .map(|_| UpdateAction::Rebuild)
        .or(held.instance.clone().map(UpdateAction::Replace))
}

fn come_back(
    context: &Context,
    member: Ordinal,
    was: &Disruption,
    next: &mut Record,
    fleet: &mut SelfManaged,
) -> Option<Disruption> {
    let due = context.due(member);
    let is_done = match &was.action {
        UpdateAction::Remove if due != Some(UpdateAction::Remove) => return None,
        UpdateAction::Remove => {
            return leave(context, member, next, fleet).map_or(Some(was.clone()), |()| None);
        }
        _ if due == Some(UpdateAction::Remove) => return None,
        UpdateAction::Replace(old) => {
            context
                .view
                .existing
                .get(&member)
                .is_none_or(|held| held.instance.as_ref() != Some(old))
                && context
                    .record
                    .rollout
                    .rebuild
                    .as_ref()
                    .is_none_or(|it| it.member != member || context.is_live(member))
        }
        UpdateAction::Restart(after) => {
            context.observation(member).is_some_and(|it| it.started_under >= *after)
        }
        _ => due != Some(UpdateAction::Rebuild),
    };
    match due {
        // A newer spec may be the cure for one that does not come back.
        Some(measure) if measure != was.action && is_idle(context, member, &measure) => {
            Some(Disruption { action: measure, phase: DisruptionPhase::Updating })
        }
        Some(UpdateAction::Rebuild)
            if context.view.existing.get(&member).is_some_and(|it| it.volume.is_some()) =>
        {
            Some(was.clone()).filter(|was| was.action == UpdateAction::Rebuild)
        }
        Some(measure) if is_done && context.is_live(member) && !context.is_back(member) => {
            Some(Disruption { action: measure, phase: DisruptionPhase::Draining })
        }
        _ if is_done && context.is_back(member) && context.fresh_chart().is_some() => None,
        _ => Some(was.clone()),
    }
}

/// The platform stops a member that has no seat.
fn leave(
    context: &Context,
    member: Ordinal,
    next: &mut Record,
    fleet: &mut SelfManaged,
) -> Option<()> {
    if context.fresh_chart()?.voters.contains(&member) {
        return None;
    }
    next.members.remove(&member);
    next.rollout.rebuild.take_if(|it| it.member == member);
    fleet.coordinator.take_if(|it| *it == member);
    Some(())
}

//! What the record notes of a fleet as a whole: its members, its steward, and what was asked of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_api::{
    Accepted, Cause, DesiredState, DiskId, Kind, MemberRecord, Ordinal, Rebuild, Record,
    SelfManaged, Stage, Vote,
};
use quorate_protocol::Server;

use super::{Context, protection};
use crate::{
    RequestedAction, View, Wait, primary::origin, shared::platform_actions, shared::requests,
};

/// How long members that were stopped on purpose may take to start, before that is a fault.
const START_TIME: Duration = Duration::from_secs(120);

const STARTING: Stage = Stage::Fencing { cause: Cause::Restart };
const SERVING: Stage = Stage::Serving { step: None };

fn seat(disk: DiskId, votes: bool) -> MemberRecord {
    MemberRecord { desired_state: DesiredState::Follow, ..origin::unjudged(disk, votes) }
}

/// Makes the first record, or goes on from the agents' when it was lost. Nothing in it protects a
/// write, so the highest that anybody has is good enough.
pub(super) fn establish(view: &View) -> Result<Record, Wait> {
    if let Some(highest) = origin::highest_stored(view) {
        let mut next =
            Record { epoch: highest.epoch + 1, revision: highest.revision + 1, ..highest.clone() };
        if let Some(fleet) = &mut next.self_managed {
            (fleet.disruptions, fleet.tasks) = Default::default();
        }
        return Ok(next);
    }
    let silent = origin::unknown(view, platform_actions::members(view));
    let first = view.goal.members.first().filter(|_| silent.is_empty());
    let first = *first.ok_or(Wait::ForAgents(silent))?;
    let is_new = view.observations.values().all(|seen| seen.server == Server::Empty);
    let votes = view.goal.kind == Kind::Ensemble;
    let seen =
        view.observations.values().filter(|it| !is_new || view.goal.members.contains(&it.member));
    let seats: BTreeMap<_, _> = seen.map(|seen| (seen.member, seat(seen.disk, votes))).collect();
    let founders = seats.values().map(|seat| seat.disk).filter(|_| is_new && votes).collect();
    let fleet = SelfManaged {
        bootstrap_disks: founders,
        startup_config: protection::first_outfit(view),
        ..SelfManaged::default()
    };
    Ok(Record {
        epoch: 1,
        stage: if is_new { Stage::Creating { first } } else { STARTING },
        origin: seats.get(&first).map(|seat| seat.disk),
        members: seats,
        bootstrapped: !is_new,
        self_managed: Some(fleet.into()),
        restored: view.goal.restore.clone().filter(|_| is_new),
        ..origin::blank(view, first)
    })
}

/// What was on its way is begun afresh after the start, if it is still due.
pub(super) fn stop(context: &Context) -> Option<Record> {
    context.amend(|next, fleet| {
        (next.rollout.stopped, next.rollout.canary) = (true, None);
        fleet.rebalances |= !context.is_ensemble()
            && fleet.disruptions.values().any(|it| context.empties(&it.action));
        fleet.disruptions.clear();
        if next.bootstrapped {
            next.stage = STARTING;
        }
    })
}

pub(super) fn review(context: &Context) -> Option<Record> {
    context.amend(|next, fleet| {
        let goal = context.view.goal;
        if std::mem::take(&mut next.rollout.stopped) {
            // The time to start counts from the epoch. Every server starts anyway, so none needs a trial.
            next.epoch += 1;
            next.rollout.skipped_canary = next.rollout.settings != goal.settings;
            next.rollout.settings = goal.settings.clone();
        }
        fleet.startup_config = fleet.startup_config.revised(&goal.self_managed.startup_config);
        review_seats(context, next, fleet);
        fleet.coordinator = steward(context);
        if context.fresh_chart().is_some() {
            fleet.bootstrap_disks.clear();
        }
        review_stage(context, next);
    })
}

fn review_seats(context: &Context, next: &mut Record, fleet: &mut SelfManaged) {
    for seen in context.view.observations.values() {
        match next.members.get_mut(&seen.member) {
            Some(seat) if seat.disk != seen.disk => {
                let was_founder = fleet.bootstrap_disks.remove(&seat.disk);
                seat.disk = seen.disk;
                fleet
                    .bootstrap_disks
                    .extend((was_founder && !next.bootstrapped).then_some(seen.disk));
                fleet.wiped.insert(seen.member);
                next.rollout.rebuild.take_if(|it| it.member == seen.member);
            }
            None if context.view.goal.members.contains(&seen.member) => {
                next.members.insert(seen.member, seat(seen.disk, false));
                fleet.rebalances |= next.bootstrapped && !context.is_ensemble();
            }
            _ => {}
        }
    }
    let Some(chart) = context.fresh_chart() else { return };
    fleet.wiped.retain(|member| next.members.contains_key(member) && !context.is_whole(*member));
    for (member, seat) in &mut next.members {
        seat.vote = if chart.voters.contains(member) { Vote::Counted } else { Vote::None };
    }
}

/// It stays while it can, and otherwise goes to one that has its turn behind it.
fn steward(context: &Context) -> Option<Ordinal> {
    let live = context.record.members.keys().copied().filter(|member| context.is_live(*member));
    let best = live.min_by_key(|&member| {
        let is_new = context.fleet.coordinator != Some(member);
        (context.is_absent(member), is_new, context.due(member).is_some(), member)
    });
    best.or(context.fleet.coordinator)
}

fn review_stage(context: &Context, next: &mut Record) {
    let is_whole = || context.members().all(|member| context.is_whole(member));
    let steward = context.fleet.coordinator.and_then(|member| context.current_observation(member));
    let has_restored =
        steward.and_then(|it| it.self_managed.as_ref()).is_some_and(|post| post.restored);
    let is_restoring =
        steward.and_then(|it| it.tasks.as_ref()).is_some_and(|it| it.restore.is_some());
    let wanted = &context.view.goal.restore;
    match next.stage {
        Stage::Creating { .. }
            if context.fresh_chart().is_some() && (next.restored.is_none() || has_restored) =>
        {
            (next.stage, next.bootstrapped) = (STARTING, true);
        }
        Stage::Creating { .. } if !is_restoring && !has_restored => {
            next.restored.clone_from(wanted)
        }
        STARTING
            if next.epoch == context.record.epoch
                && (is_whole() || context.view.stage_age > START_TIME) =>
        {
            next.stage = SERVING;
        }
        _ => {}
    }
}

/// Takes up the operations that the record has to know of.
pub(super) fn accept(context: &Context) -> Option<Record> {
    let request = context.view.pending_request().filter(|_| context.record.bootstrapped)?;
    let (mut next, mut member) = (context.next_revision(), context.members().next()?);
    match request.action {
        RequestedAction::Restart => next.rollout.restart_after = Some(next.revision),
        RequestedAction::Reconfigure => {
            drop(next.rollout.canary.take_if(|trial| trial.refusal.is_some()))
        }
        RequestedAction::Rebuild(asked)
            if next.rollout.rebuild.is_none() && requests::can_rebuild(context, asked) =>
        {
            member = asked;
            let disk = next.members.get(&member)?.disk;
            next.rollout.rebuild = Some(Rebuild { member, disk, volume: None, automatic: false });
        }
        RequestedAction::Recover(from) => {
            member = from;
            next.self_managed.as_mut()?.bootstrap_disks = founders(context, from).ok()?;
        }
        _ => return None,
    }
    next.request = Some(Accepted { id: request.id.clone(), member });
    Some(next)
}

/// Why an ensemble is not recovered.
pub(super) enum Unrecoverable {
    NotNeeded,
    NoData,
    TooFew,
}

/// Just enough empty disks to make a majority with the members that have data. They are too few to
/// elect one of themselves, so the newest data wins.
pub(super) fn founders(
    context: &Context,
    from: Ordinal,
) -> Result<BTreeSet<DiskId>, Unrecoverable> {
    let present =
        context.record.voters().filter(|(member, _)| context.observation(*member).is_some());
    let (empty, holders): (Vec<_>, Vec<_>) =
        present.partition(|(it, _)| context.fleet.wiped.contains(it));
    let lacking = (context.record.voters().count() / 2 + 1).saturating_sub(holders.len());
    match () {
        () if lacking == 0 || context.leader().is_some() => Err(Unrecoverable::NotNeeded),
        () if holders.iter().all(|(member, _)| *member != from) => Err(Unrecoverable::NoData),
        () if empty.len() < lacking => Err(Unrecoverable::TooFew),
        () => Ok(empty.iter().take(lacking).map(|(_, seat)| seat.disk).collect()),
    }
}

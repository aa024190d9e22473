//! Each member's way out and back. Who is due is read from the members each time, so a newer spec
//! simply changes the answer.

use std::collections::BTreeSet;

use quorate_api::{Absence, Chore, Fleet, Leg, Measure, Ordinal, Record};
use quorate_protocol::Chart;

use super::choice::{self, Hold, hold_stop, hold_turn};
use super::{Scene, held_by};

/// Whether a trial on another member comes first.
pub(super) fn awaits_trial(scene: &Scene, member: Ordinal, measure: &Measure) -> bool {
    let (now, goal) = (&scene.record.rollout, scene.view.goal);
    let is_open = now.trial.as_ref().map_or(now.settings != goal.settings, |trial| {
        trial.refusal.is_none() && trial.member != member
    });
    is_open && matches!(measure, Measure::Restart(_) | Measure::Replace(_))
}

/// Whether a chore needs it.
pub(super) fn is_busy(scene: &Scene, chart: &Chart, member: Ordinal) -> bool {
    scene.fleet.chores.values().any(|chore| match chore {
        Chore::Copy { to, .. } if *to == member => true,
        Chore::Copy { shard, .. } | Chore::Drop { shard, .. } => (chart.shards.iter())
            .any(|it| it.id == *shard && it.replicas.iter().any(|it| it.member == Some(member))),
        Chore::Admit(_) | Chore::Dismiss(_) => true,
    })
}

/// Whether it can go at once, because it serves nobody and loses nothing.
fn is_idle(scene: &Scene, member: Ordinal, measure: &Measure) -> bool {
    let holds_nothing =
        || scene.fresh_chart().is_some_and(|it| held_by(it, member).next().is_none());
    matches!(measure, Measure::Replace(_))
        && scene.is_down(member)
        && (!scene.empties(measure) || !scene.record.formed || holds_nothing())
}

pub(super) fn begin(scene: &Scene) -> Option<Record> {
    let waiting = choice::order(scene).into_iter().filter(|member| !scene.is_absent(*member));
    let due = waiting.filter_map(|member| Some((member, scene.due(member)?)));
    scene.amend(|_, fleet| {
        let mut going = BTreeSet::new();
        for (member, measure) in due {
            let leg = match is_idle(scene, member, &measure) {
                true => Some(Leg::Away),
                false => first_leg(scene, member, &measure, &going),
            };
            going.extend(leg.map(|_| member));
            fleet.absences.extend(leg.map(|leg| (member, Absence { measure, leg })));
        }
    })
}

fn first_leg(
    scene: &Scene,
    member: Ordinal,
    measure: &Measure,
    going: &BTreeSet<Ordinal>,
) -> Option<Leg> {
    let chart = scene.fresh_chart().filter(|_| !scene.is_backing_up())?;
    if awaits_trial(scene, member, measure) || hold_turn(scene, member, measure, going).is_some() {
        return None;
    }
    match hold_stop(scene, chart, member, measure, going) {
        None => (!is_busy(scene, chart, member)).then_some(Leg::Draining),
        Some(hold) => {
            // Copies need a member that stays.
            let stays = |it| it != member && !going.contains(&it) && !scene.is_absent(it);
            (hold.is_curable() && scene.members().any(stays)).then_some(Leg::Preparing)
        }
    }
}

pub(super) fn advance(scene: &Scene) -> Option<Record> {
    scene.amend(|next, fleet| {
        let mut going = BTreeSet::new();
        for (&member, was) in &scene.fleet.absences {
            let is = match was.leg {
                Leg::Preparing | Leg::Draining => go_out(scene, member, was, &going, next),
                Leg::Away => come_back(scene, member, was, next, fleet),
            };
            let Some(is) = is else {
                fleet.absences.remove(&member);
                fleet.rebalances |= !scene.is_ensemble()
                    && scene.empties(&was.measure)
                    && was.measure != Measure::Remove;
                continue;
            };
            going.extend((is.leg != Leg::Preparing).then_some(member));
            fleet.absences.insert(member, is);
        }
    })
}

/// Each leg is judged afresh: another member may have failed since the last.
fn go_out(
    scene: &Scene,
    member: Ordinal,
    was: &Absence,
    going: &BTreeSet<Ordinal>,
    next: &mut Record,
) -> Option<Absence> {
    let measure = scene.due(member)?;
    if is_idle(scene, member, &measure) {
        return Some(Absence { measure, leg: Leg::Away });
    }
    // One that was to leave was never counted against the limit.
    if was.measure == Measure::Remove && measure != Measure::Remove {
        return None;
    }
    let Some(chart) = scene.fresh_chart() else { return Some(was.clone()) };
    let is_drained = scene.current(member).and(scene.post(member)).is_some_and(|post| post.drained);
    let leg = match (hold_stop(scene, chart, member, &measure, going), was.leg) {
        // It gives its turn up, which the member that it waits for may need.
        (Some(Hold::Replicas(_) | Hold::Majority), _) if !is_busy(scene, chart, member) => {
            return None;
        }
        (Some(_), _) => Leg::Preparing,
        (None, Leg::Preparing) if is_busy(scene, chart, member) => Leg::Preparing,
        (None, Leg::Draining) if is_drained || !scene.is_live(member) => Leg::Away,
        (None, _) => Leg::Draining,
    };
    let measure = match (measure, &was.measure) {
        (Measure::Restart(_), Measure::Restart(_)) if leg != Leg::Away => was.measure.clone(),
        (Measure::Rebuild, _) if leg == Leg::Away => give_up_data(scene, member, next)?,
        (measure, _) => measure,
    };
    Some(Absence { measure, leg })
}

/// Data that has no volume goes with its instance.
fn give_up_data(scene: &Scene, member: Ordinal, next: &mut Record) -> Option<Measure> {
    let held = scene.view.existing.get(&member)?;
    next.rollout.rebuild.as_mut()?.volume.clone_from(&held.volume);
    held.volume.as_ref().map(|_| Measure::Rebuild).or(held.instance.clone().map(Measure::Replace))
}

fn come_back(
    scene: &Scene,
    member: Ordinal,
    was: &Absence,
    next: &mut Record,
    fleet: &mut Fleet,
) -> Option<Absence> {
    let due = scene.due(member);
    let is_done = match &was.measure {
        Measure::Remove if due != Some(Measure::Remove) => return None,
        Measure::Remove => {
            return leave(scene, member, next, fleet).map_or(Some(was.clone()), |()| None);
        }
        _ if due == Some(Measure::Remove) => return None,
        Measure::Replace(old) => {
            scene.view.existing.get(&member).is_none_or(|held| held.instance.as_ref() != Some(old))
                && scene
                    .record
                    .rollout
                    .rebuild
                    .as_ref()
                    .is_none_or(|it| it.member != member || scene.is_live(member))
        }
        Measure::Restart(after) => {
            scene.seated(member).is_some_and(|it| it.started_under >= *after)
        }
        _ => due != Some(Measure::Rebuild),
    };
    match due {
        // A newer spec may be the cure for one that does not come back.
        Some(measure) if measure != was.measure && is_idle(scene, member, &measure) => {
            Some(Absence { measure, leg: Leg::Away })
        }
        Some(Measure::Rebuild)
            if scene.view.existing.get(&member).is_some_and(|it| it.volume.is_some()) =>
        {
            Some(was.clone()).filter(|was| was.measure == Measure::Rebuild)
        }
        Some(measure) if is_done && scene.is_live(member) && !scene.is_back(member) => {
            Some(Absence { measure, leg: Leg::Draining })
        }
        _ if is_done && scene.is_back(member) && scene.fresh_chart().is_some() => None,
        _ => Some(was.clone()),
    }
}

/// The platform stops a member that has no seat.
fn leave(scene: &Scene, member: Ordinal, next: &mut Record, fleet: &mut Fleet) -> Option<()> {
    if scene.fresh_chart()?.voters.contains(&member) {
        return None;
    }
    next.seats.remove(&member);
    next.rollout.rebuild.take_if(|it| it.member == member);
    fleet.steward.take_if(|it| *it == member);
    Some(())
}

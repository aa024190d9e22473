//! What each member other than the primary is to do: follow, copy, or stay apart.

use quorate_api::{
    CopyOrder, DesiredState, History, MemberRecord, Ordinal, Record, Stage, Step, Vote,
};
use quorate_protocol::{Observation, ReplicationFailure, Server};

use crate::primary::origin;
use crate::replicated::divergence::{Verdict, covering, judge};
use crate::shared::facts::Facts;

/// Seats new members and new disks, and gives each the duty that its history calls for.
pub(crate) fn review(facts: &Facts) -> Option<Record> {
    let goal = &facts.view.goal.members;
    let mut next = facts.next_revision();
    next.members.retain(|member, seat| {
        seat.vote != Vote::None || goal.contains(member) || facts.errant(*member).is_some()
    });
    for seen in facts.view.observations.values().filter(|seen| goal.contains(&seen.member)) {
        next.members.entry(seen.member).or_insert(origin::unjudged(seen.disk, false));
    }
    for (member, seat) in facts.replicas() {
        let changed =
            match (facts.view.observations.get(&member), facts.current_observation(member)) {
                (Some(seen), _) if seen.disk != seat.disk => {
                    // A barrier that is under way says nothing about this disk.
                    if matches!(next.step(), Some(Step::Barrier(_))) && seat.vote != Vote::None {
                        next.stage = Stage::Serving { step: None };
                    }
                    let vote = if seat.vote == Vote::None { Vote::None } else { Vote::Lost };
                    Some(MemberRecord { disk: seen.disk, vote, desired_state: DesiredState::Hold })
                }
                (_, Some(seen)) => duty(facts, &next, seat, seen)
                    .map(|duty| MemberRecord { desired_state: duty, ..*seat }),
                _ => None,
            };
        if let (Some(changed), Some(seat)) = (changed, next.members.get_mut(&member)) {
            *seat = changed;
        }
    }
    note_cures(facts, &mut next);
    (next.members != facts.record.members || next.rollout != facts.record.rollout).then_some(next)
}

/// Keeps track of what empty transactions have covered, and of who has the changes all the same.
fn note_cures(facts: &Facts, next: &mut Record) {
    let source =
        |member| Some(&facts.view.observations.get(&member)?.replication.position.as_ref()?.source);
    next.rollout
        .differing
        .retain(|member, kept| source(*member).is_none_or(|source| source == kept));
    for (member, was) in facts.replicas() {
        let Some(is) = next
            .members
            .get(&member)
            .filter(|is| is.disk == was.disk && is.desired_state != was.desired_state)
        else {
            continue;
        };
        let differs = match &was.desired_state {
            // Whoever wrote them on the primary, nothing shows that they have the same changes.
            DesiredState::Quarantine { errant } => !facts.harmless().contains(errant),
            DesiredState::Copy(order) => facts.may_differ(order.donor),
            _ => false,
        };
        if let Some(source) =
            source(member).filter(|_| differs && is.desired_state == DesiredState::Follow)
        {
            next.rollout.differing.insert(member, source.clone());
        }
        // They are the primary's now, though their source never led. A failover has to know that.
        if let (Some(errant), Some((_, primary)), Some(reign)) =
            (facts.errant(member), facts.primary_history(), next.terms.last_mut())
        {
            reign.base = reign.base.union(&errant.shared_with(&primary));
        }
    }
}

fn duty(
    facts: &Facts,
    next: &Record,
    seat: &MemberRecord,
    seen: &Observation,
) -> Option<DesiredState> {
    let breakage = seen.replication.failure;
    let rebuild = facts.record.rollout.rebuild.as_ref().filter(|it| it.member == seen.member);
    let is_rebuilt = rebuild.is_some();
    // A rebuild waits for a primary that serves, and a new one may need this member for its marker.
    let is_promoting = matches!(facts.record.stage, Stage::Promoting { .. });
    let rebuild = rebuild.filter(|it| it.volume.is_some() || !is_promoting);
    match &seat.desired_state {
        DesiredState::Hold | DesiredState::Quarantine { .. }
            if rebuild.is_some_and(|it| it.volume.is_some()) =>
        {
            None
        }
        DesiredState::Hold if rebuild.is_some() => match verdict(facts, seen, false)? {
            Verdict::Errant(errant) if seen.confirmed => Some(DesiredState::Quarantine { errant }),
            _ => None,
        },
        DesiredState::Hold if seen.confirmed && seen.server == Server::Empty => {
            copy(facts, next, seen, History::default())
        }
        DesiredState::Hold | DesiredState::Copy(_) if seen.confirmed => {
            match verdict(facts, seen, false)? {
                Verdict::Clean => Some(DesiredState::Follow),
                Verdict::Tail(tail) => copy(facts, next, seen, tail),
                Verdict::Errant(errant) => Some(DesiredState::Quarantine { errant }),
            }
        }
        // A primary that reports late is no reason to begin again. One that is gone is replaced.
        DesiredState::Copy(order) if Some(order.donor) == facts.record.primary() => None,
        DesiredState::Copy(order) if seen.problem.is_some() && !can_donate(facts, order.donor) => {
            Some(DesiredState::Hold)
        }
        DesiredState::Follow => {
            match verdict(facts, seen, breakage != Some(ReplicationFailure::Diverged))? {
                Verdict::Errant(errant) => Some(DesiredState::Quarantine { errant }),
                Verdict::Tail(_) => Some(DesiredState::Hold),
                Verdict::Clean => match breakage? {
                    // A copy would not fit either.
                    ReplicationFailure::ApplierStuck if seen.volume_filling.is_some() => None,
                    ReplicationFailure::LogGone | ReplicationFailure::ApplierStuck => {
                        copy(facts, next, seen, History::default())
                    }
                    ReplicationFailure::Diverged | ReplicationFailure::ApplierFailed => None,
                },
            }
        }
        DesiredState::Quarantine { .. } if seen.confirmed => match verdict(facts, seen, false)? {
            // Only a quarantined member has its transactions saved before it is rebuilt.
            Verdict::Clean if is_rebuilt => None,
            Verdict::Clean => Some(DesiredState::Follow),
            // While it is covered the set shrinks with every reading, which is no news.
            // A rebuild saves all of it.
            Verdict::Tail(errant) | Verdict::Errant(errant) => {
                let is_kept = is_rebuilt || facts.record.rollout.inject_empty.is_some();
                let known = facts.errant(seen.member).filter(|_| is_kept);
                Some(DesiredState::Quarantine {
                    errant: known.map_or(errant.clone(), |it| it.union(&errant)),
                })
            }
        },
        _ => None,
    }
}

/// While a member is `attached`, what it receives comes from the primary, reported yet or not.
pub(crate) fn verdict(facts: &Facts, seen: &Observation, attached: bool) -> Option<Verdict> {
    let position = seen.replication.position.as_ref()?;
    let (reign, mut primary) = facts.primary_history()?;
    if attached {
        primary = primary.union(&position.received);
    }
    let empty = covering(facts, seen.member, position);
    let held = position.held().without(&facts.harmless());
    Some(match judge(facts.record, reign, &primary, &held, &empty) {
        // The primary may have come to hold those numbers, but for other transactions.
        Verdict::Clean if !seen.conflicting.is_empty() => Verdict::Errant(seen.conflicting.clone()),
        Verdict::Tail(more) | Verdict::Errant(more) if !seen.conflicting.is_empty() => {
            Verdict::Errant(more.union(&seen.conflicting))
        }
        // An earlier record judged it, and may have known more than this one.
        Verdict::Tail(errant) if seen.has_quarantine_file => Verdict::Errant(errant),
        verdict => verdict,
    })
}

/// Whether a copy of it holds every write that was acknowledged before this epoch.
fn can_donate(facts: &Facts, donor: Ordinal) -> bool {
    let (Some(reign), Some(position)) = (facts.record.term(), facts.position(donor)) else {
        return false;
    };
    let sound = || {
        let ready = facts.observation_in_epoch(donor).is_some_and(|seen| seen.ready);
        ready && facts.is_receiving(donor) && position.applied.last_marker() == reign.epoch
    };
    position.applied.contains(&reign.base) && (donor == reign.member || sound())
}

pub(crate) fn copy(
    facts: &Facts,
    next: &Record,
    seen: &Observation,
    tail: History,
) -> Option<DesiredState> {
    let held = seen.replication.position.as_ref().map(|position| position.held());
    let is_spare =
        held.as_ref().is_some_and(|held| others_hold(facts, seen.member, &held.without(&tail)));
    if facts.view.goal.log.rewinds && !tail.is_empty() && facts.errant(seen.member).is_none() {
        // A rewind that fails is an erasure, so it waits for what an erasure would.
        if is_spare && facts.is_serving() {
            let (number, donor) = (next.revision, facts.record.primary()?);
            return Some(DesiredState::Copy(CopyOrder { number, donor, tail, rewind: true }));
        }
        if will_be_spare(facts, seen.member) {
            return None;
        }
    }
    if !seen.room_for_copy && is_spare {
        return Some(DesiredState::Erase { tail });
    }
    // Only the primary is sure to hold what this member acknowledged in this epoch.
    let any_will_do = held.is_none() || !tail.is_empty();
    let replicas = facts.replicas().map(|(member, _)| member).filter(|_| any_will_do);
    let is_busy = |donor: Ordinal| {
        let mut others = next.members.iter().filter(|(member, _)| **member != seen.member);
        others.any(|(_, seat)| matches!(&seat.desired_state, DesiredState::Copy(order) if order.donor == donor))
    };
    let donors = replicas.chain(facts.record.primary()).filter(|donor| can_donate(facts, *donor));
    // It is worth waiting for a busy donor, rather than spread what one member alone has.
    let has_alike = donors.clone().any(|donor| !facts.may_differ(donor));
    let donor = donors.clone().find(|it| !(is_busy(*it) || has_alike && facts.may_differ(*it)))?;
    Some(DesiredState::Copy(CopyOrder { number: next.revision, donor, tail, rewind: false }))
}

/// Whether enough other replicas are on their way to holding all that `member` does.
fn will_be_spare(facts: &Facts, member: Ordinal) -> bool {
    let is_well = |other| {
        facts
            .observation_in_epoch(other)
            .is_some_and(|it| it.replication.failure.is_none() && it.problem.is_none())
    };
    let others = facts.acknowledgers().filter(|(other, seat)| {
        *other != member && seat.desired_state == DesiredState::Follow && is_well(*other)
    });
    !facts.is_starved() && others.count() >= facts.record.quorum.acks
}

/// Whether W other replicas hold the current marker and `history`, so that `member` can be spared.
pub(crate) fn others_hold(facts: &Facts, member: Ordinal, history: &History) -> bool {
    let others = facts.acknowledgers().filter(|(other, _)| *other != member);
    let holders = others
        .filter(|(other, _)| facts.is_receiving(*other))
        .filter_map(|(other, _)| Some(facts.position(other)?.held()))
        .filter(|held| held.last_marker() == facts.record.epoch && held.contains(history));
    holders.count() >= facts.record.quorum.acks
}

/// Once every member holds the current marker, none can have a tail.
pub(crate) fn forget_old_reigns(facts: &Facts) -> Option<Record> {
    let old = facts.record.terms.len().checked_sub(1).filter(|old| *old > 0)?;
    let settled = |member: &Ordinal| {
        let position = facts.position(*member);
        position.is_some_and(|position| position.applied.last_marker() == facts.record.epoch)
    };
    let mut members = facts.record.members.keys().chain(&facts.view.goal.members);
    (facts.record.stage == Stage::Serving { step: None } && members.all(settled)).then(|| {
        let mut next = facts.next_revision();
        next.terms.drain(..old);
        next
    })
}

//! Changing who votes and what a commit needs, one change at a time.
//!
//! The record must never promise more than the primary enforces. So what weakens the quorum is
//! recorded first, and what strengthens it is recorded only after a barrier.

use std::time::Duration;

use quorate_api::{Change, Durability, Ordinal, Quorum, Record, Source, Stage, Step, Vote};

use crate::Goal;
use crate::shared::facts::Facts;

/// A barrier that takes longer is given up, so that it blocks no other change.
const BARRIER_LIMIT: Duration = Duration::from_secs(30);

/// W = ⌊N/2⌋: with the primary, a majority.
pub(crate) fn quorum_for(goal: &Goal, voters: usize) -> Quorum {
    Quorum { acks: voters / 2, synchronous: goal.durability != Durability::Async }
}

/// Drops W to 0 when the primary lacks replicas, unless R of them stand by to replace it.
pub(crate) fn go_on_alone(facts: &Facts) -> Option<Record> {
    let acks = facts.record.quorum.acks;
    if facts.view.goal.durability == Durability::Required || acks == 0 {
        return None;
    }
    // A primary that is not heard from may be dead, and W = 0 would bar its replacement.
    facts.position(facts.record.primary()?)?;
    let standing_by = facts.acknowledgers().filter(|(member, seat)| {
        facts.may_acknowledge(*member, seat)
            && seat.vote == Vote::Counted
            && facts.position(*member).is_some()
    });
    // Only its own word shows that it outlived its replicas: its last report may be from before.
    (facts.is_starved() && standing_by.count() < facts.record.read_quorum()).then(|| {
        let mut next = facts.next_revision();
        next.quorum.acks = 0;
        if let Stage::Serving { step } = &mut next.stage {
            *step = None;
        }
        next
    })
}

/// Records a change once the new W of the remaining replicas hold its barrier, or gives it up.
pub(crate) fn finish_change(facts: &Facts) -> Option<Record> {
    let Some(Step::Barrier(change)) = facts.record.step() else { return None };
    let holds = |member: Ordinal| {
        let position = facts.position(member);
        position.is_some_and(|position| position.held().holds(&Source::Barriers, change.barrier))
    };
    let remaining = || facts.acknowledgers().filter(|(member, _)| Some(*member) != change.leaver);
    let holders = remaining().filter(|(member, _)| holds(*member)).count();
    let mut next = Record { stage: Stage::Serving { step: None }, ..facts.next_revision() };
    let primary = facts.record.primary()?;
    let held = holders >= change.quorum.acks && (holders > 0 || holds(primary));
    // A primary that is not heard from may be dead, and its replacement may need the leaver.
    if held && facts.position(primary).is_some() {
        next.quorum = change.quorum;
        next.members.retain(|member, _| Some(*member) != change.leaver);
        for seat in next.members.values_mut().filter(|seat| seat.vote == Vote::Probation) {
            seat.vote = Vote::Counted;
        }
        return Some(next);
    }
    let hopeful = remaining().filter(|(member, seat)| facts.may_acknowledge(*member, seat)).count();
    let hopeless = hopeful < change.quorum.acks || facts.view.stage_age > BARRIER_LIMIT;
    let stalls_writes = facts.is_starved() && facts.current_observation(primary).is_some();
    (hopeless || stalls_writes).then_some(next)
}

pub(crate) fn begin_change(facts: &Facts) -> Option<Record> {
    let refill = || give_vote(facts, Vote::Lost, Vote::Probation);
    match facts.record.stage {
        Stage::Serving { step: None } => {}
        // The marker may have nobody to acknowledge it but voters with new disks.
        Stage::Promoting { .. } => return refill(),
        _ => return None,
    }
    form(facts)
        .or_else(|| stop_waiting_for_replicas(facts))
        .or_else(refill)
        .or_else(|| strengthen(facts))
        // One more voter raises R by one, so any R of them still hold every acknowledged write.
        .or_else(|| give_vote(facts, Vote::None, Vote::Counted))
        .or_else(|| remove_voter(facts))
}

/// With `required`, clients first come when a majority of the members that were asked for vote.
pub(crate) fn form(facts: &Facts) -> Option<Record> {
    let goal = facts.view.goal;
    let durable = facts.record.quorum.acks >= quorum_for(goal, goal.members.len()).acks;
    let due = durable || goal.durability != Durability::Required;
    (due && !facts.record.bootstrapped)
        .then(|| Record { bootstrapped: true, ..facts.next_revision() })
}

fn stop_waiting_for_replicas(facts: &Facts) -> Option<Record> {
    let quorum = facts.record.quorum;
    (quorum.synchronous && facts.view.goal.durability == Durability::Async).then(|| Record {
        quorum: Quorum { synchronous: false, ..quorum },
        ..facts.next_revision()
    })
}

fn give_vote(facts: &Facts, from: Vote, to: Vote) -> Option<Record> {
    let mut waiting = facts.replicas().filter(|(_, seat)| seat.vote == from);
    let (member, _) = waiting.find(|(member, _)| facts.keeps_up(*member))?;
    let mut next = facts.next_revision();
    next.members.get_mut(&member)?.vote = to;
    Some(next)
}

fn able_without(facts: &Facts, leaver: Option<Ordinal>) -> usize {
    let others = facts.acknowledgers().filter(|(member, _)| Some(*member) != leaver);
    others.filter(|(member, _)| facts.keeps_up(*member) && !facts.is_disrupted(*member)).count()
}

fn barrier(facts: &Facts, quorum: Quorum, leaver: Option<Ordinal>) -> Option<Record> {
    let mut next = facts.next_revision();
    let change = Change { barrier: next.revision, quorum, leaver };
    next.stage = Stage::Serving { step: Some(Step::Barrier(change)) };
    let can_be_met = able_without(facts, leaver) >= quorum.acks;
    (can_be_met && facts.is_serving() && !facts.is_starved()).then_some(next)
}

/// The voter to remove next: one that is down before one that helps.
pub(crate) fn leaver(facts: &Facts) -> Option<Ordinal> {
    let voters =
        facts.replicas().filter(|(_, seat)| seat.vote != Vote::None && !facts.has_quarantine());
    let leavers = voters.map(|(member, _)| member).filter(|m| !facts.view.goal.members.contains(m));
    leavers.max_by_key(|member| (!facts.is_receiving(*member), *member))
}

/// Raises W, makes commits wait, or ends a probation.
fn strengthen(facts: &Facts) -> Option<Record> {
    let now = facts.record.quorum;
    // Not above what will hold once a leaver has left, or the two would undo each other.
    let staying = facts.record.voters().count() - usize::from(leaver(facts).is_some());
    let wanted = quorum_for(facts.view.goal, staying);
    let wanted = Quorum { acks: wanted.acks.max(now.acks), ..wanted };
    let stronger = (wanted != now).then(|| barrier(facts, wanted, None)).flatten();
    let on_probation = facts.record.voters().any(|(_, seat)| seat.vote == Vote::Probation);
    stronger.or_else(|| on_probation.then(|| barrier(facts, now, None)).flatten())
}

fn remove_voter(facts: &Facts) -> Option<Record> {
    let leaver = leaver(facts)?;
    let now = facts.record.quorum;
    let acks = quorum_for(facts.view.goal, facts.record.voters().count() - 1).acks;
    if acks >= now.acks {
        return barrier(facts, now, Some(leaver));
    }
    (able_without(facts, Some(leaver)) >= acks)
        .then(|| Record { quorum: Quorum { acks, ..now }, ..facts.next_revision() })
}

//! Changing who votes and what a commit waits for, one change at a time.
//!
//! The record must never promise more than the primary enforces. So what weakens the quorum is
//! recorded first, and what strengthens it is recorded only after a barrier.

use std::time::Duration;

use quorate_api::{
    Change, DesiredState, Durability, Ordinal, Quorum, Record, Source, Stage, Step, Vote,
};

use crate::primary::Context;
use crate::primary::voters::{finish_bootstrap, next_leaver, quorum_for};

/// A barrier that takes longer is abandoned, so that it blocks no other change.
const BARRIER_LIMIT: Duration = Duration::from_secs(30);

/// Lowers W to 0 when the primary lacks replicas, unless R of them stand by to replace it.
pub(super) fn go_on_alone(context: &Context) -> Option<Record> {
    if context.view.goal.durability == Durability::Required || context.record.quorum.acks == 0 {
        return None;
    }
    // A primary that does not report may be dead, and W = 0 would bar its replacement.
    context.position(context.record.primary()?)?;
    let standing_by = context.acknowledgers().filter(|(member, entry)| {
        context.may_acknowledge(*member, entry)
            && entry.vote == Vote::Counted
            && context.position(*member).is_some()
    });
    // Only the primary's own report of starving shows that it outlived its replicas. Any other
    // report may be from before they all failed together.
    (context.is_starved() && standing_by.count() < context.record.read_quorum()).then(|| {
        let mut next = context.next_revision();
        next.quorum.acks = 0;
        if let Stage::Serving { step } = &mut next.stage {
            *step = None;
        }
        next
    })
}

/// Records a change once the new W of the remaining replicas hold its barrier, or abandons it.
pub(super) fn finish_change(context: &Context) -> Option<Record> {
    let Some(Step::Barrier(change)) = context.record.step() else { return None };
    let primary = context.record.primary()?;
    let has_barrier = |member: Ordinal| {
        let position = context.position(member);
        position.is_some_and(|position| position.held().holds(&Source::Barriers, change.barrier))
    };
    let remaining = || context.acknowledgers().filter(|(member, _)| Some(*member) != change.leaver);
    let holders = remaining().filter(|(member, _)| has_barrier(*member)).count();
    let is_held = holders >= change.quorum.acks && (holders > 0 || has_barrier(primary));
    let mut next = context.with_step(None);
    // A primary that does not report may be dead, and its replacement may need the leaver.
    if is_held && context.position(primary).is_some() {
        next.quorum = change.quorum;
        next.members.retain(|member, _| Some(*member) != change.leaver);
        for entry in next.members.values_mut().filter(|entry| entry.vote == Vote::Probation) {
            entry.vote = Vote::Counted;
        }
        return Some(next);
    }
    let able =
        remaining().filter(|(member, entry)| context.may_acknowledge(*member, entry)).count();
    let cannot_succeed = able < change.quorum.acks || context.view.stage_age > BARRIER_LIMIT;
    let stalls_writes = context.is_starved() && context.current_observation(primary).is_some();
    (cannot_succeed || stalls_writes).then_some(next)
}

/// Begins the next change that brings the voters and the quorum closer to the goal.
pub(super) fn begin_change(context: &Context) -> Option<Record> {
    let begin_probation = || change_vote(context, Vote::Lost, Vote::Probation);
    match context.record.stage {
        Stage::Serving { step: None } => {}
        // Voters with new disks may be the only ones that can acknowledge the marker.
        Stage::Promoting { .. } => return begin_probation(),
        _ => return None,
    }
    finish_bootstrap(context)
        .or_else(|| become_asynchronous(context))
        .or_else(begin_probation)
        .or_else(|| strengthen(context))
        // One more voter raises R by one, so any R of them still hold every acknowledged write.
        .or_else(|| change_vote(context, Vote::None, Vote::Counted))
        .or_else(|| remove_voter(context))
}

fn become_asynchronous(context: &Context) -> Option<Record> {
    let quorum = context.record.quorum;
    (quorum.synchronous && context.view.goal.durability == Durability::Async).then(|| Record {
        quorum: Quorum { synchronous: false, ..quorum },
        ..context.next_revision()
    })
}

/// Changes the vote of one replica that keeps up with the primary.
fn change_vote(context: &Context, from: Vote, to: Vote) -> Option<Record> {
    let mut waiting = context.replicas().filter(|(_, entry)| entry.vote == from);
    let (member, _) = waiting.find(|(member, _)| context.keeps_up(*member))?;
    let mut next = context.next_revision();
    next.members.get_mut(&member)?.vote = to;
    Some(next)
}

/// How many replicas other than `leaver` could acknowledge commits from now on.
fn able_replicas(context: &Context, leaver: Option<Ordinal>) -> usize {
    let others = context.acknowledgers().filter(|(member, _)| Some(*member) != leaver);
    others.filter(|(member, _)| context.keeps_up(*member) && !context.is_disrupted(*member)).count()
}

/// Has the primary enforce a change and then write a barrier, if that will not stall writes.
fn begin_barrier(context: &Context, quorum: Quorum, leaver: Option<Ordinal>) -> Option<Record> {
    let change = Change { barrier: context.record.revision + 1, quorum, leaver };
    let can_be_met = able_replicas(context, leaver) >= quorum.acks;
    (can_be_met && context.is_serving() && !context.is_starved())
        .then(|| context.with_step(Some(Step::Barrier(change))))
}

/// Raises W, makes commits wait for replicas, or ends a probation.
fn strengthen(context: &Context) -> Option<Record> {
    let current = context.record.quorum;
    // W is not raised above its value after the next removal, or the two would undo each other.
    let staying = context.record.voters().count() - usize::from(next_leaver(context).is_some());
    let wanted = quorum_for(context.view.goal, staying);
    let wanted = Quorum { acks: wanted.acks.max(current.acks), ..wanted };
    if wanted != current
        && let Some(next) = begin_barrier(context, wanted, None)
    {
        return Some(next);
    }
    let has_probation = context.record.voters().any(|(_, entry)| entry.vote == Vote::Probation);
    if has_probation { begin_barrier(context, current, None) } else { None }
}

/// Removes a voter through a barrier, after lowering W if fewer voters call for that.
fn remove_voter(context: &Context) -> Option<Record> {
    let leaver = next_leaver(context)?;
    let current = context.record.quorum;
    let acks = quorum_for(context.view.goal, context.record.voters().count() - 1).acks;
    if acks >= current.acks {
        return begin_barrier(context, current, Some(leaver));
    }
    (able_replicas(context, Some(leaver)) >= acks)
        .then(|| Record { quorum: Quorum { acks, ..current }, ..context.next_revision() })
}

/// Assumes that a lost record had lowered W and added every follower as a voter. Both are recorded
/// before any agent hears of them, and that record's assignments may still arrive. The assumption is
/// safe because it only raises R.
pub(super) fn allow_for_lost_changes(mut record: Record) -> Record {
    let voters = record.voters().count();
    if voters > 2 {
        record.quorum.acks = record.quorum.acks.min((voters - 1) / 2);
    }
    let entries = record.members.values_mut();
    for entry in entries.filter(|entry| entry.desired_state == DesiredState::Follow) {
        entry.vote = match entry.vote {
            Vote::None | Vote::Counted => Vote::Counted,
            Vote::Lost | Vote::Probation => Vote::Probation,
        };
    }
    record
}

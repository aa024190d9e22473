//! The desired state of each member other than the primary: follow, copy, or quarantine.

use quorate_api::{DesiredState, History, MemberRecord, Ordinal, Record, Stage, Step, Vote};
use quorate_protocol::{Observation, ReplicationFailure, Server};

use super::copy;
use super::divergence::{Verdict, verdict};
use crate::primary::Context;
use crate::shared::facts::Facts;
use crate::shared::origin::{held_member, vote_after_disk_loss};

/// Records new members and new disks, and gives each replica the state that its history calls for.
pub(super) fn review(context: &Context) -> Option<Record> {
    let (wanted, observations) = (&context.view.goal.members, context.view.observations);
    let mut next = context.next_revision();
    // A voter leaves only through a barrier, and a quarantined member only once it is resolved.
    next.members.retain(|member, entry| {
        entry.vote != Vote::None || wanted.contains(member) || context.errant(*member).is_some()
    });
    for seen in observations.values().filter(|seen| wanted.contains(&seen.member)) {
        next.members.entry(seen.member).or_insert(held_member(seen.disk, Vote::None));
    }
    for (member, entry) in context.replicas() {
        let changed = match (observations.get(&member), context.current_observation(member)) {
            (Some(seen), _) if seen.disk != entry.disk => {
                // A barrier that is in progress says nothing about this disk, so it is abandoned.
                if matches!(next.step(), Some(Step::Barrier(_))) && entry.vote != Vote::None {
                    next.stage = Stage::Serving { step: None };
                }
                Some(held_member(seen.disk, vote_after_disk_loss(entry.vote)))
            }
            (_, Some(seen)) => next_state(context, &next, &entry.desired_state, seen)
                .map(|desired_state| MemberRecord { desired_state, ..*entry }),
            _ => None,
        };
        if let (Some(changed), Some(entry)) = (changed, next.members.get_mut(&member)) {
            *entry = changed;
        }
    }
    track_differences(context, &mut next);
    let has_changed =
        next.members != context.record.members || next.rollout != context.record.rollout;
    has_changed.then_some(next)
}

/// Records which members keep changes that the others have only as empty transactions.
fn track_differences(facts: &Facts, next: &mut Record) {
    let source_of =
        |member| Some(&facts.view.observations.get(&member)?.replication.position.as_ref()?.source);
    // A member with another source has had a fresh copy since.
    let differing = &mut next.rollout.differing;
    differing.retain(|member, noted| source_of(*member).is_none_or(|source| source == noted));
    for (member, before) in facts.replicas() {
        let Some(after) = next.members.get(&member) else { continue };
        if after.disk != before.disk || after.desired_state == before.desired_state {
            continue;
        }
        let may_differ = match &before.desired_state {
            // The primary now has the same transaction IDs, but nothing shows the same changes.
            DesiredState::Quarantine { errant } => !facts.harmless().contains(errant),
            DesiredState::Copy(order) => facts.may_differ(order.donor),
            _ => false,
        };
        if may_differ
            && after.desired_state == DesiredState::Follow
            && let Some(source) = source_of(member)
        {
            next.rollout.differing.insert(member, source.clone());
        }
        // The primary holds these transactions now, though their source never led. They go into the
        // term's base, or a failover would take them for errant.
        if let (Some(errant), Some((_, primary)), Some(term)) =
            (facts.errant(member), facts.primary_history(), next.terms.last_mut())
        {
            term.base = term.base.union(&errant.shared_with(&primary));
        }
    }
}

/// The state that a replica is to move to from `state`, if any.
fn next_state(
    context: &Context,
    next: &Record,
    state: &DesiredState,
    seen: &Observation,
) -> Option<DesiredState> {
    let rebuild =
        context.record.rollout.rebuild.as_ref().filter(|order| order.member == seen.member);
    let is_volume_going = rebuild.is_some_and(|order| order.volume.is_some());
    // A rebuild waits for a primary that serves, and a new primary may need this member to
    // acknowledge its marker. So the rebuild does not hold the member back during a promotion.
    let is_held_for_rebuild = rebuild.is_some() && !context.is_promoting();
    match state {
        DesiredState::Hold | DesiredState::Quarantine { .. } if is_volume_going => None,
        DesiredState::Hold if is_held_for_rebuild => match verdict(context, seen, false)? {
            Verdict::Errant(errant) if seen.confirmed => Some(DesiredState::Quarantine { errant }),
            _ => None,
        },
        DesiredState::Hold if seen.confirmed && seen.server == Server::Empty => {
            copy::order(context, next, seen, History::default())
        }
        DesiredState::Hold | DesiredState::Copy(_) if seen.confirmed => {
            match verdict(context, seen, false)? {
                Verdict::Clean => Some(DesiredState::Follow),
                Verdict::Tail(tail) => copy::order(context, next, seen, tail),
                Verdict::Errant(errant) => Some(DesiredState::Quarantine { errant }),
            }
        }
        // A copy from the primary is never begun again here: a primary that only reports late is
        // still a good donor, and one that is gone is replaced by a failover.
        DesiredState::Copy(order) if !context.is_primary(order.donor) => {
            let has_lost_donor = seen.problem.is_some() && !copy::can_donate(context, order.donor);
            has_lost_donor.then_some(DesiredState::Hold)
        }
        DesiredState::Follow => review_follower(context, next, seen),
        DesiredState::Quarantine { .. } if seen.confirmed => review_quarantined(context, seen),
        _ => None,
    }
}

fn review_follower(facts: &Facts, next: &Record, seen: &Observation) -> Option<DesiredState> {
    let failure = seen.replication.failure;
    let is_attached = failure != Some(ReplicationFailure::Diverged);
    match verdict(facts, seen, is_attached)? {
        Verdict::Errant(errant) => Some(DesiredState::Quarantine { errant }),
        Verdict::Tail(_) => Some(DesiredState::Hold),
        Verdict::Clean => match failure? {
            // The applier is stuck on a full volume, where a copy would not fit either.
            ReplicationFailure::ApplierStuck if seen.volume_filling.is_some() => None,
            ReplicationFailure::LogGone | ReplicationFailure::ApplierStuck => {
                copy::order(facts, next, seen, History::default())
            }
            ReplicationFailure::Diverged | ReplicationFailure::ApplierFailed => None,
        },
    }
}

fn review_quarantined(facts: &Facts, seen: &Observation) -> Option<DesiredState> {
    let is_being_rebuilt = facts.is_being_rebuilt(seen.member);
    match verdict(facts, seen, false)? {
        // The member stays quarantined, because only then does a rebuild save its transactions.
        Verdict::Clean if is_being_rebuilt => None,
        Verdict::Clean => Some(DesiredState::Follow),
        Verdict::Tail(found) | Verdict::Errant(found) => {
            // While empty transactions are injected, the set shrinks with every observation, which
            // is not worth a revision. And a rebuild has to save the whole set.
            let keeps_recorded = is_being_rebuilt || facts.record.rollout.inject_empty.is_some();
            let errant = match facts.errant(seen.member).filter(|_| keeps_recorded) {
                Some(recorded) => recorded.union(&found),
                None => found,
            };
            Some(DesiredState::Quarantine { errant })
        }
    }
}

/// Drops the earlier terms once every member holds the current marker, since none can have a tail.
pub(super) fn forget_old_terms(facts: &Facts) -> Option<Record> {
    let old_terms = facts.record.terms.len().checked_sub(1).filter(|count| *count > 0)?;
    let has_marker = |member: &Ordinal| {
        let position = facts.position(*member);
        position.is_some_and(|position| position.applied.last_marker() == facts.record.epoch)
    };
    let mut members = facts.record.members.keys().chain(&facts.view.goal.members);
    (facts.record.stage == Stage::Serving { step: None } && members.all(has_marker)).then(|| {
        let mut next = facts.next_revision();
        next.terms.drain(..old_terms);
        next
    })
}

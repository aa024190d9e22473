//! Ending a quarantine, by the cluster's policy or on request.

use quorate_api::{
    DesiredState, Durability, ErrantPolicy, History, InjectEmpty, Ordinal, Rebuild, Record, Source,
    Vote,
};

use crate::primary::rebuild;
use crate::shared::facts::Facts;

/// Each is a commit on every member, so more would take longer than any copy.
pub(crate) const MOST_COVERED: u64 = 1_000_000;

/// Why empty transactions cannot stand in for a set.
#[derive(Clone, Copy)]
pub(crate) enum Uncoverable {
    Engine,
    TooMany,
    /// The primary has used some of its numbers for other transactions, or is about to.
    Clash,
    /// It holds a marker or a barrier that is still to be written, and would pass for that.
    FromTheFuture,
    /// Commits wait for more replicas than are out of quarantine.
    NoQuorum,
}

pub(crate) fn uncoverable(facts: &Facts, errant: &History) -> Option<Uncoverable> {
    let Record { epoch, revision, quorum, .. } = *facts.record;
    let free = facts
        .replicas()
        .filter(|(it, seat)| seat.vote != Vote::None && facts.errant(*it).is_none());
    let mut clashes = facts.view.observations.values().map(|seen| &seen.conflicting);
    match () {
        () if !facts.view.goal.log.injects_empty => Some(Uncoverable::Engine),
        () if clashes.any(|it| !it.shared_with(errant).is_empty()) => Some(Uncoverable::Clash),
        () if errant.count() > MOST_COVERED => Some(Uncoverable::TooMany),
        () if errant.last_marker() > epoch || errant.last(&Source::Barriers) > revision => {
            Some(Uncoverable::FromTheFuture)
        }
        () if facts.view.goal.durability == Durability::Required && free.count() < quorum.acks => {
            Some(Uncoverable::NoQuorum)
        }
        () => None,
    }
}

/// Whether the record knows that the primary has all of it, so that its member is about to rejoin.
pub(crate) fn is_covered(facts: &Facts, errant: &History) -> bool {
    facts.record.terms.last().is_some_and(|reign| reign.base.contains(errant))
}

/// Whether a quarantined member has transactions that no log holds. Only a user may discard those.
pub(crate) fn is_unlogged(facts: &Facts, member: Ordinal) -> bool {
    let both = facts.errant(member).zip(facts.observation(member));
    both.is_some_and(|(errant, seen)| !seen.unlogged.shared_with(errant).is_empty())
}

/// Whether its own volume has all that the policy would discard.
pub(crate) fn is_saved(facts: &Facts, member: Ordinal) -> bool {
    let both = facts.errant(member).zip(facts.observation(member));
    both.is_some_and(|(errant, seen)| seen.saved.contains(errant)) && !is_unlogged(facts, member)
}

/// Orders the cure of a quarantined member, unless one is under way that has to end first. An
/// operation adopts what the policy has begun.
pub(crate) fn cure(
    facts: &Facts,
    member: Ordinal,
    policy: ErrantPolicy,
    automatic: bool,
) -> Option<Record> {
    let (errant, mut next) =
        (facts.errant(member).filter(|_| facts.can_resolve_quarantine())?, facts.next_revision());
    if policy == ErrantPolicy::Rebuild {
        rebuild::make_way(facts, &mut next);
    }
    let rollout = &mut next.rollout;
    let is_free = |busy: Option<Ordinal>| busy.is_none_or(|busy| busy == member && !automatic);
    match policy {
        ErrantPolicy::Rebuild if is_free(rollout.rebuild.as_ref().map(|it| it.member)) => {
            let disk = facts.record.members.get(&member)?.disk;
            let order = Rebuild { member, disk, volume: None, automatic };
            rollout.rebuild.get_or_insert(order).automatic = automatic;
        }
        ErrantPolicy::InjectEmpty
            if is_free(rollout.inject_empty.as_ref().map(|it| it.member))
                && !facts.is_disrupted(member)
                && uncoverable(facts, errant).is_none() =>
        {
            let begun =
                rollout.inject_empty.take().map(|cover| cover.transactions).unwrap_or_default();
            rollout.inject_empty =
                Some(InjectEmpty { member, transactions: begun.union(errant), automatic });
        }
        _ => return None,
    }
    Some(next)
}

/// Applies the policy, one member at a time. One that is away would keep the others waiting.
pub(crate) fn begin(facts: &Facts) -> Option<Record> {
    let policy = facts.view.goal.policy;
    let mut members = facts.quarantined().filter(|member| {
        let is_due = |errant| match policy {
            ErrantPolicy::Rebuild => is_saved(facts, *member),
            _ => !is_covered(facts, errant),
        };
        facts.position(*member).is_some() && facts.errant(*member).is_some_and(is_due)
    });
    members.find_map(|member| cure(facts, member, policy, true))
}

/// Has the primary commit empty transactions in the place of a replica's harmless ones, whatever the
/// policy. Otherwise that replica would one day lead with transactions whose logs are long gone.
pub(crate) fn cover_harmless(facts: &Facts) -> Option<Record> {
    let base = &facts.record.term()?.base;
    if facts.record.rollout.inject_empty.is_some() || !facts.can_resolve_quarantine() {
        return None;
    }
    let mut following =
        facts.replicas().filter(|(_, seat)| seat.desired_state == DesiredState::Follow);
    let cover = following.find_map(|(member, _)| {
        let transactions = facts.observation_in_epoch(member)?.harmless.without(base);
        (!transactions.is_empty()).then_some(InjectEmpty { member, transactions, automatic: true })
    })?;
    let mut next = facts.next_revision();
    next.rollout.inject_empty = Some(cover);
    Some(next)
}

/// Ends a cover once the primary has all of it, and never before: a failover would take empty
/// transactions that the record does not know of for errant ones, on every replica.
pub(crate) fn end_cover(facts: &Facts) -> Option<Record> {
    let mut next = facts.record.rollout.inject_empty.as_ref().map(|_| facts.next_revision())?;
    let covered = next.rollout.inject_empty.take()?.transactions;
    facts.primary_history().filter(|(_, primary)| primary.contains(&covered))?;
    let reign = next.terms.last_mut()?;
    reign.base = reign.base.union(&covered);
    Some(next)
}

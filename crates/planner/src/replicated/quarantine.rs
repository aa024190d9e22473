//! Resolving a quarantine, by the cluster's policy or on request.

use quorate_api::{
    DesiredState, Durability, ErrantPolicy, History, InjectEmpty, Ordinal, Rebuild, Record, Source,
    Vote,
};

use crate::primary::{self, Context};
use crate::shared::facts::Facts;
use crate::shared::requests;
use crate::shared::view::RequestedAction;

/// Each empty transaction is a commit on every member, so more would take longer than any copy.
pub(super) const MAX_INJECTED: u64 = 1_000_000;

/// Why empty transactions cannot stand in for a set of errant ones.
#[derive(Clone, Copy)]
pub(super) enum InjectionObstacle {
    /// The engine has no empty transactions.
    Unsupported,
    /// The set is larger than [`MAX_INJECTED`].
    TooMany,
    /// The primary has used some of the set's numbers for other transactions, or is about to.
    Conflict,
    /// The set holds a marker or a barrier that is still to be written, and would pass for it.
    ReservedNumbers,
    /// Commits wait for more replicas than are out of quarantine.
    NoQuorum,
}

pub(super) fn injection_obstacle(facts: &Facts, errant: &History) -> Option<InjectionObstacle> {
    let Record { epoch, revision, quorum, .. } = *facts.record;
    let goal = facts.view.goal;
    let mut conflicts = facts.view.observations.values().map(|seen| &seen.conflicting);
    let free_voters = (facts.replicas())
        .filter(|(member, entry)| entry.vote != Vote::None && facts.errant(*member).is_none());
    if !goal.log.injects_empty {
        Some(InjectionObstacle::Unsupported)
    } else if conflicts.any(|conflict| !conflict.shared_with(errant).is_empty()) {
        Some(InjectionObstacle::Conflict)
    } else if errant.count() > MAX_INJECTED {
        Some(InjectionObstacle::TooMany)
    } else if errant.last_marker() > epoch || errant.last(&Source::Barriers) > revision {
        Some(InjectionObstacle::ReservedNumbers)
    } else if goal.durability == Durability::Required && free_voters.count() < quorum.acks {
        Some(InjectionObstacle::NoQuorum)
    } else {
        None
    }
}

/// Whether the record says that the primary has all of `errant`, so that its member is about to rejoin.
pub(super) fn is_injected(facts: &Facts, errant: &History) -> bool {
    facts.record.terms.last().is_some_and(|term| term.base.contains(errant))
}

/// Whether all of the member's errant transactions are saved on its own volume.
pub(super) fn is_saved(facts: &Facts, member: Ordinal) -> bool {
    let both = facts.errant(member).zip(facts.observation(member));
    both.is_some_and(|(errant, seen)| seen.saved.contains(errant))
        && !facts.has_unlogged_errant(member)
}

/// Accepts an operation. One that resolves a quarantine does not wait for the primary to serve.
pub(super) fn accept_request(context: &Context) -> Option<Record> {
    let request = context.view.pending_request()?;
    let (member, policy) = match request.action {
        RequestedAction::Resolve(member, policy) => (member, policy),
        RequestedAction::Rebuild(member) if context.errant(member).is_some() => {
            (member, ErrantPolicy::Rebuild)
        }
        _ => return primary::accept_request(context),
    };
    Some(requests::mark_accepted(resolve(context, member, policy, false)?, request, member))
}

/// Applies the policy to one quarantined member. A member that does not report is skipped, because
/// it would keep the others waiting.
pub(super) fn apply_policy(context: &Context) -> Option<Record> {
    let policy = context.view.goal.policy;
    let mut members = context.quarantined().filter(|&member| {
        let is_due = |errant| match policy {
            ErrantPolicy::Rebuild => is_saved(context, member),
            _ => !is_injected(context, errant),
        };
        context.position(member).is_some() && context.errant(member).is_some_and(is_due)
    });
    members.find_map(|member| resolve(context, member, policy, true))
}

/// Orders a rebuild or an injection for a quarantined member, unless another has to end first.
/// The order is `automatic` if it comes from the policy. An operation adopts the policy's order.
fn resolve(
    context: &Context,
    member: Ordinal,
    policy: ErrantPolicy,
    automatic: bool,
) -> Option<Record> {
    let errant = context.errant(member).filter(|_| context.can_resolve_quarantine())?;
    let mut next = context.next_revision();
    if policy == ErrantPolicy::Rebuild {
        postpone_other_rebuild(context, &mut next);
    }
    let rollout = &mut next.rollout;
    let is_free = |busy: Option<Ordinal>| busy.is_none_or(|busy| busy == member && !automatic);
    match policy {
        ErrantPolicy::Rebuild if is_free(rollout.rebuild.as_ref().map(|order| order.member)) => {
            let disk = context.record.members.get(&member)?.disk;
            let order = Rebuild { member, disk, volume: None, automatic };
            rollout.rebuild.get_or_insert(order).automatic = automatic;
        }
        ErrantPolicy::InjectEmpty
            if is_free(rollout.inject_empty.as_ref().map(|order| order.member))
                && !context.is_disrupted(member)
                && injection_obstacle(context, errant).is_none() =>
        {
            let begun = rollout.inject_empty.take().map(|order| order.transactions);
            let transactions = begun.unwrap_or_default().union(errant);
            rollout.inject_empty = Some(InjectEmpty { member, transactions, automatic });
        }
        _ => return None,
    }
    Some(next)
}

/// Postpones the rebuild of a healthy member if it has not begun. That rebuild may be waiting for
/// the quarantined member to rejoin, and only one can be ordered at a time.
fn postpone_other_rebuild(context: &Context, next: &mut Record) {
    let has_not_begun = |Rebuild { member, volume, .. }: &mut Rebuild| {
        let state = context.record.members.get(member).map(|entry| &entry.desired_state);
        volume.is_none()
            && matches!(state, Some(DesiredState::Follow | DesiredState::Hold))
            && context.observation(*member).is_none_or(|seen| !seen.has_quarantine_file)
    };
    if let Some(rebuild) = next.rollout.rebuild.take_if(has_not_begun) {
        primary::rebuild::requeue_request(context, next, rebuild.member);
    }
}

/// Has the primary inject empty transactions for a replica's harmless ones, whatever the policy.
/// Otherwise that replica would one day lead with transactions whose logs are long gone.
pub(super) fn inject_for_harmless(facts: &Facts) -> Option<Record> {
    let base = &facts.record.term()?.base;
    if facts.record.rollout.inject_empty.is_some() || !facts.can_resolve_quarantine() {
        return None;
    }
    let mut followers =
        facts.replicas().filter(|(_, entry)| entry.desired_state == DesiredState::Follow);
    let order = followers.find_map(|(member, _)| {
        let transactions = facts.observation_in_epoch(member)?.harmless.without(base);
        (!transactions.is_empty()).then_some(InjectEmpty { member, transactions, automatic: true })
    })?;
    let mut next = facts.next_revision();
    next.rollout.inject_empty = Some(order);
    Some(next)
}

/// Ends an injection once the primary has every empty transaction. An injection is never cancelled:
/// a failover would take empty transactions that the record does not know of for errant ones, on
/// every replica.
pub(super) fn finish_inject_empty(facts: &Facts) -> Option<Record> {
    let injected = &facts.record.rollout.inject_empty.as_ref()?.transactions;
    facts.primary_history().filter(|(_, primary)| primary.contains(injected))?;
    let mut next = facts.next_revision();
    next.rollout.inject_empty = None;
    let term = next.terms.last_mut()?;
    term.base = term.base.union(injected);
    Some(next)
}

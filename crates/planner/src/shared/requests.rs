//! Accepting and cancelling the operations that every kind of cluster has.

use quorate_api::{Accepted, ErrantPolicy, Ordinal, Rebuild, Record};

use super::facts::Facts;
use super::view::{Request, RequestedAction};

/// Accepts a restart, a reconfiguration or a rebuild. The record names a member for every accepted
/// operation, and `default_member` stands in where the operation has none of its own.
pub(crate) fn accept(facts: &Facts, request: &Request, default_member: Ordinal) -> Option<Record> {
    let mut next = facts.next_revision();
    match request.action {
        RequestedAction::Restart => next.rollout.restart_after = Some(next.revision),
        // A user who asks again may have fixed the cause of a refusal.
        RequestedAction::Reconfigure => {
            next.rollout.canary.take_if(|canary| canary.refusal.is_some());
        }
        RequestedAction::Rebuild(member)
            if next.rollout.rebuild.is_none() && can_rebuild(facts, member) =>
        {
            let disk = next.members.get(&member)?.disk;
            next.rollout.rebuild = Some(Rebuild { member, disk, volume: None, automatic: false });
            return Some(mark_accepted(next, request, member));
        }
        _ => return None,
    }
    Some(mark_accepted(next, request, default_member))
}

/// Notes in the record that `request` was accepted for `member`.
pub(crate) fn mark_accepted(record: Record, request: &Request, member: Ordinal) -> Record {
    Record { request: Some(Accepted { id: request.id.clone(), member }), ..record }
}

/// Whether the member stays in the cluster and has another to copy from. A quarantined member
/// always qualifies, because it cannot leave until its quarantine is resolved.
pub(crate) fn can_rebuild(facts: &Facts, member: Ordinal) -> bool {
    let members = &facts.view.goal.members;
    members.contains(&member) && members.len() > 1 || facts.errant(member).is_some()
}

/// Drops a rebuild that is no longer wanted, unless its volume is already being deleted.
pub(crate) fn cancel_rebuild(facts: &Facts) -> Option<Record> {
    let rebuild = facts.record.rollout.rebuild.as_ref().filter(|order| order.volume.is_none())?;
    let member = rebuild.member;
    let is_unwanted = if rebuild.automatic {
        facts.view.goal.policy != ErrantPolicy::Rebuild
            || facts.errant(member).is_none()
            || facts.has_unlogged_errant(member)
    } else {
        facts.view.cancelled_action().is_some_and(|action| {
            action == RequestedAction::Rebuild(member)
                || action == RequestedAction::Resolve(member, ErrantPolicy::Rebuild)
        })
    };
    is_unwanted.then(|| without_rebuild(facts))
}

/// The next record, with no order to rebuild.
pub(crate) fn without_rebuild(facts: &Facts) -> Record {
    let mut next = facts.next_revision();
    next.rollout.rebuild = None;
    next
}

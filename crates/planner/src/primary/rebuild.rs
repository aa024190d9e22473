//! The beginning and the end of a rebuild, which replaces one member's data.

use quorate_api::{DesiredState, DiskId, History, Ordinal, Rebuild, Record};
use quorate_protocol::Server;

use super::context::Context;
use crate::shared::origin::vote_after_disk_loss;
use crate::shared::requests::{can_rebuild, without_rebuild};
use crate::shared::view::RequestedAction;

/// Ends a rebuild that is done or no longer possible. Otherwise, once its member is not the primary,
/// `replace_data` takes the kind's next step.
pub(crate) fn advance(
    context: &Context,
    replace_data: fn(&Context, &Rebuild) -> Option<Record>,
) -> Option<Record> {
    let rebuild = context.record.rollout.rebuild.as_ref()?;
    let member = rebuild.member;
    if !can_rebuild(context, member) {
        let mut next = without_rebuild(context);
        requeue_request(context, &mut next, member);
        return Some(next);
    }
    let Some(entry) = context.record.members.get(&member) else {
        return Some(without_rebuild(context));
    };
    if entry.disk != rebuild.disk {
        return review_other_disk(context, member, entry.disk);
    }
    if matches!(entry.desired_state, DesiredState::Copy(_))
        && context.confirmed_position(member).is_some()
    {
        return finish_copy(context, member);
    }
    if context.is_primary(member) { None } else { replace_data(context, rebuild) }
}

fn finish_copy(context: &Context, member: Ordinal) -> Option<Record> {
    let mut next = without_rebuild(context);
    if let DesiredState::Copy(order) = &mut next.members.get_mut(&member)?.desired_state {
        // The transactions that the copy saved were errant, so no event may call them a tail.
        order.tail = History::default();
    }
    Some(next)
}

/// Makes the operation pending again whose rebuild of `member` was dropped before it was done.
pub(crate) fn requeue_request(context: &Context, next: &mut Record, member: Ordinal) {
    let request = context.view.request;
    if request.is_some_and(|request| request.action == RequestedAction::Rebuild(member)) {
        next.request = None;
    }
}

/// Orders the platform to delete the member's volume.
pub(crate) fn delete_volume(context: &Context, member: Ordinal) -> Option<Record> {
    let volume = context.view.existing.get(&member)?.volume.clone()?;
    let mut next = context.next_revision();
    next.rollout.rebuild.as_mut()?.volume = Some(volume);
    // From here on the disk may go at any moment, so nothing may count on it.
    let entry = next.members.get_mut(&member)?;
    entry.vote = vote_after_disk_loss(entry.vote);
    Some(next)
}

/// Handles a member whose disk is not the one that the rebuild was ordered for. An empty disk ends
/// the rebuild. A disk with data is not new: a stale observation had put an earlier disk in the
/// record, and the rebuild was accepted for that one, so it goes on with the present disk.
fn review_other_disk(context: &Context, member: Ordinal, disk: DiskId) -> Option<Record> {
    let mut next = context.next_revision();
    let rebuild = next.rollout.rebuild.as_mut()?;
    let volume = context.view.existing.get(&member).map(|resources| &resources.volume);
    let is_replaced = rebuild.volume.is_some() && volume != Some(&rebuild.volume);
    if is_replaced || context.current_observation(member)?.server == Server::Empty {
        return Some(without_rebuild(context));
    }
    rebuild.disk = disk;
    Some(next)
}

//! Replacing one member's data: on a new volume if the others can do without the old one, and
//! otherwise by a copy beside it.

use quorate_api::{
    DesiredState, DiskId, ErrantPolicy, History, MemberRecord, Ordinal, Rebuild, Record,
    UpdateAction, Vote,
};
use quorate_protocol::Server;

use crate::replicated::divergence::Verdict;
use crate::shared::facts::Facts;
use crate::{
    RequestedAction, group, primary::rollout, replicated::members, replicated::quarantine,
    shared::requests,
};

/// Drops a rebuild that is no longer wanted, unless the volume is given up already.
pub(crate) fn call_off(facts: &Facts) -> Option<Record> {
    let rebuild = facts.record.rollout.rebuild.as_ref().filter(|it| it.volume.is_none())?;
    let (member, policy) = (rebuild.member, ErrantPolicy::Rebuild);
    let withdrawn = match rebuild.automatic {
        true => {
            facts.view.goal.policy != policy
                || facts.errant(member).is_none()
                || quarantine::is_unlogged(facts, member)
        }
        false => (facts.view.cancelled()).is_some_and(|action| {
            action == RequestedAction::Rebuild(member)
                || action == RequestedAction::Resolve(member, policy)
        }),
    };
    withdrawn.then(|| without_rebuild(facts))
}

fn without_rebuild(facts: &Facts) -> Record {
    let mut next = facts.next_revision();
    next.rollout.rebuild = None;
    next
}

/// Puts off the rebuild of a sound member, which may be waiting for a quarantined one to return.
pub(crate) fn make_way(facts: &Facts, next: &mut Record) {
    let has_not_begun = |Rebuild { member, volume, .. }: &mut Rebuild| {
        let duty = facts.record.members.get(member).map(|seat| &seat.desired_state);
        volume.is_none()
            && matches!(duty, Some(DesiredState::Follow | DesiredState::Hold))
            && facts.observation(*member).is_none_or(|seen| !seen.has_quarantine_file)
    };
    if let Some(rebuild) = next.rollout.rebuild.take_if(has_not_begun) {
        ask_again(facts, next, rebuild.member);
    }
}

/// A rebuild that is dropped undone has to be taken up again.
fn ask_again(facts: &Facts, next: &mut Record, member: Ordinal) {
    next.request.take_if(|_| {
        facts.view.request.is_some_and(|it| it.action == RequestedAction::Rebuild(member))
    });
}

pub(crate) fn advance(facts: &Facts) -> Option<Record> {
    let Rebuild { member, disk, volume, automatic } = facts.record.rollout.rebuild.clone()?;
    let stays = requests::can_rebuild(facts, member);
    let seat = facts.record.members.get(&member).filter(|_| stays);
    if let Some(other) = seat.map(|seat| seat.disk).filter(|it| *it != disk) {
        return judge_other_disk(facts, member, other);
    }
    let has_copied = |seat: &MemberRecord| {
        matches!(seat.desired_state, DesiredState::Copy(_))
            && facts.confirmed_position(member).is_some()
    };
    let Some(seat) = seat.filter(|seat| !has_copied(seat)) else {
        let mut next = without_rebuild(facts);
        if !stays {
            ask_again(facts, &mut next, member);
        } else if let Some(DesiredState::Copy(order)) =
            next.members.get_mut(&member).map(|it| &mut it.desired_state)
        {
            // They were errant, and are not to be announced as a tail.
            order.tail = History::default();
        }
        return Some(next);
    };
    if facts.record.primary() == Some(member) {
        return None;
    }
    if facts.record.group.is_some() {
        return group::discard(facts, member);
    }
    let has_turn = facts.record.rollout.action_of(member) == Some(&UpdateAction::Rebuild);
    let mut next = facts.next_revision();
    let may_go_on =
        facts.is_steady() || facts.errant(member).is_some() && facts.can_resolve_quarantine();
    let duty = match &seat.desired_state {
        DesiredState::Follow if volume.is_some() => DesiredState::Hold,
        _ if volume.is_some() || !may_go_on => return None,
        DesiredState::Follow if has_turn || rollout::is_idle(facts, member) => DesiredState::Hold,
        DesiredState::Hold | DesiredState::Quarantine { .. } => {
            let errant = facts.errant(member).cloned().unwrap_or_default();
            if !is_judged(facts, member, &errant)
                || automatic && !quarantine::is_saved(facts, member)
            {
                return None;
            }
            if can_discard(facts, member) {
                return discard(facts, member);
            }
            // A copy saves them on its own volume, which goes when the member leaves.
            if !facts.view.goal.members.contains(&member) && unsaved(facts).is_some() {
                return None;
            }
            members::copy(facts, &next, facts.observation(member)?, errant)?
        }
        DesiredState::Follow | DesiredState::Copy(_) | DesiredState::Erase { .. } => return None,
    };
    next.members.get_mut(&member)?.desired_state = duty;
    Some(next)
}

/// Whether `errant` is all that it is known to have and the primary lacks, tails apart. One whose
/// server does not run cannot be asked, and a rebuild may be its only cure.
fn is_judged(facts: &Facts, member: Ordinal, errant: &History) -> bool {
    // If it answers with another disk, its volume may be the new one already. If it is quarantined,
    // somebody may have written more to it.
    let Some(seen) = facts.observation(member) else {
        return !facts.view.observations.contains_key(&member) && errant.is_empty();
    };
    let verdict =
        facts.confirmed_position(member).and_then(|_| members::verdict(facts, seen, false));
    match verdict {
        Some(Verdict::Errant(found)) => errant.contains(&found),
        Some(Verdict::Clean | Verdict::Tail(_)) => true,
        // A copy that was given up leaves the marker, and a seat that does not say what for.
        None if seen.has_quarantine_file && errant.is_empty() => false,
        None => seen.server == Server::Empty || seen.problem.is_some(),
    }
}

/// The primary's only copy is kept while it is of use: not if it is errant, or cannot be reached.
fn can_discard(facts: &Facts, member: Ordinal) -> bool {
    let others = facts.acknowledgers().filter(|(it, _)| *it != member && facts.is_receiving(*it));
    let is_of_use = facts.observation(member).is_some() && facts.errant(member).is_none();
    others.count() >= facts.record.quorum.acks.max(usize::from(is_of_use))
}

/// The errant transactions of the member to rebuild, while the primary's volume lacks them.
pub(crate) fn unsaved<'a>(facts: &Facts<'a>) -> Option<(Ordinal, &'a History)> {
    let member = facts.record.rollout.rebuild.as_ref().filter(|it| it.volume.is_none())?.member;
    let (errant, primary) = (facts.errant(member)?, facts.record.primary()?);
    facts
        .observation(primary)
        .is_none_or(|seen| !seen.saved.contains(errant))
        .then_some((member, errant))
}

/// Gives the volume up, once W others hold all that the member can have acknowledged.
fn discard(facts: &Facts, member: Ordinal) -> Option<Record> {
    // Under this record the primary has disconnected it.
    let last = facts.confirmed_position(facts.record.primary()?)?.held();
    if unsaved(facts).is_some() || !members::others_hold(facts, member, &last) {
        return None;
    }
    give_up_volume(facts, member)
}

/// Orders the member's volume to be deleted.
pub(crate) fn give_up_volume(facts: &Facts, member: Ordinal) -> Option<Record> {
    let mut next = facts.next_revision();
    next.rollout.rebuild.as_mut()?.volume = Some(facts.view.existing.get(&member)?.volume.clone()?);
    // From here on the disk may go at any moment, so nothing may count on it.
    let seat = next.members.get_mut(&member)?;
    if seat.vote != Vote::None {
        seat.vote = Vote::Lost;
    }
    Some(next)
}

/// An empty disk ends the rebuild. One with data is not new: a stale observation had put an earlier
/// disk in the seat, and the rebuild was taken up for that.
fn judge_other_disk(facts: &Facts, member: Ordinal, disk: DiskId) -> Option<Record> {
    let mut next = facts.next_revision();
    let rebuild = next.rollout.rebuild.as_mut()?;
    let volume = facts.view.existing.get(&member).map(|held| &held.volume);
    let is_replaced = rebuild.volume.is_some() && volume != Some(&rebuild.volume);
    if is_replaced || facts.current_observation(member)?.server == Server::Empty {
        return Some(without_rebuild(facts));
    }
    rebuild.disk = disk;
    Some(next)
}

//! Who is in a group: joins and departures, each one at a time, and what the writer needs.

use std::collections::BTreeSet;

use quorate_api::{
    DesiredState, Durability, MemberRecord, Ordinal, Record, Source, UpdateAction, Vote,
};
use quorate_protocol::{GroupState, Server};

use crate::shared::facts::Facts;
use crate::{primary::origin, primary::rebuild, primary::rollout, replicated::voters};

/// Seats new members and new disks, lets the next one join, and gives a vote to those that have.
pub(super) fn review(facts: &Facts) -> Option<Record> {
    let goal = &facts.view.goal.members;
    let mut next = facts.next_revision();
    next.members.retain(|member, seat| seat.vote != Vote::None || goal.contains(member));
    for seen in facts.view.observations.values() {
        match next.members.get_mut(&seen.member) {
            // A writer with another disk is first replaced.
            Some(seat) if seat.disk != seen.disk => {
                let vote = if seat.vote == Vote::None { Vote::None } else { Vote::Lost };
                *seat = MemberRecord { disk: seen.disk, vote, desired_state: DesiredState::Hold };
            }
            Some(seat) if has_earned_vote(facts, seen.member, seat) => seat.vote = Vote::Counted,
            None if goal.contains(&seen.member) => {
                next.members.insert(seen.member, origin::unjudged(seen.disk, false));
            }
            _ => {}
        }
    }
    if let Some(seat) = next_joiner(facts).and_then(|member| next.members.get_mut(&member)) {
        seat.desired_state = DesiredState::Follow;
    }
    expel(facts, &mut next);
    (next.members != facts.record.members || next.group != facts.record.group).then_some(next)
}

/// Only once there is a writer, because a founding that is begun again must find its one voter.
fn has_earned_vote(facts: &Facts, member: Ordinal, seat: &MemberRecord) -> bool {
    seat.vote != Vote::Counted && facts.record.primary().is_some() && facts.is_receiving(member)
}

fn is_discarded(facts: &Facts, member: Ordinal) -> bool {
    let rebuild = facts.record.rollout.rebuild.as_ref();
    rebuild.is_some_and(|it| it.member == member && it.volume.is_some())
}

/// Each joiner takes a donor out of service. Those with data are quickest, and so go first.
fn next_joiner(facts: &Facts) -> Option<Ordinal> {
    let with = |duty: DesiredState| {
        let seats = facts.record.members.iter().filter(move |(_, seat)| seat.desired_state == duty);
        seats.filter_map(|(member, seat)| Some((*member, seat, facts.observation(*member)?)))
    };
    let is_busy = with(DesiredState::Follow).any(|(member, _, seen)| {
        let standing = facts.group_state(member);
        // What it said before it heard of its turn is no word on how the turn went.
        let stored = seen.record.as_ref().and_then(|record| record.members.get(&member));
        let has_heard = stored.is_some_and(|seat| seat.desired_state == DesiredState::Follow);
        seen.problem.is_none()
            && (!has_heard
                || matches!(standing, None | Some(GroupState::Joining | GroupState::Halted)))
    });
    if is_busy || !facts.record.voters().any(|(member, _)| facts.is_inside(member)) {
        return None;
    }
    let waiting = with(DesiredState::Hold).filter(|(member, ..)| !is_discarded(facts, *member));
    let first = waiting.min_by_key(|(member, seat, seen)| {
        let is_writer = facts.last_writer() == Some(*member);
        (!is_writer, seen.server == Server::Empty, seat.vote == Vote::None, *member)
    });
    first.map(|(member, ..)| member)
}

/// Names the servers that have exited and that a component still waits for.
pub(super) fn expel(facts: &Facts, next: &mut Record) {
    let all = || facts.view.observations.values().filter_map(|seen| seen.membership.as_ref());
    let listed: BTreeSet<&Source> = all().flat_map(|it| it.component.keys()).collect();
    let ended = all().filter_map(|it| it.ended.as_ref()).filter(|it| listed.contains(it));
    if let Some(group) = &mut next.group {
        group.expelled = ended.cloned().collect();
    }
}

fn synced_without(facts: &Facts, leaver: Option<Ordinal>) -> usize {
    let others = facts.acknowledgers().map(|(member, _)| member).filter(|it| Some(*it) != leaver);
    others.filter(|it| facts.is_receiving(*it) && !facts.is_disrupted(*it)).count()
}

/// Members that leave gracefully shrink the majority that the servers ask for, down to one. So the
/// writer itself insists on W other voters, unless `preferred` lets it go on alone.
pub(super) fn adjust_quorum(facts: &Facts) -> Option<Record> {
    let (goal, acks) = (facts.view.goal, facts.record.quorum.acks);
    let (full, is_required) =
        (facts.record.voters().count() / 2, goal.durability == Durability::Required);
    let is_starved =
        facts.is_starved() && facts.current_observation(facts.record.primary()?).is_some();
    let mut next = facts.next_revision();
    next.quorum.acks = match () {
        () if is_starved && !is_required => 0,
        () if is_required || synced_without(facts, None) >= full => full,
        () => acks.min(full),
    };
    (next.quorum.acks != acks).then_some(next).or_else(|| voters::form(facts))
}

/// The platform stops a member that has no seat, and its server says goodbye.
pub(super) fn remove_voter(facts: &Facts) -> Option<Record> {
    let (view, seats) = (facts.view, &facts.record.members);
    let is_leaving = view.existing.iter().any(|(member, held)| {
        held.instance.is_some()
            && !seats.contains_key(member)
            && !view.goal.members.contains(member)
    });
    if is_leaving || !facts.is_steady() {
        return None;
    }
    let leaver = voters::leaver(facts)?;
    let acks = ((facts.record.voters().count() - 1) / 2).min(facts.record.quorum.acks);
    let mut next = facts.next_revision();
    next.members.remove(&leaver);
    next.quorum.acks = acks;
    (synced_without(facts, Some(leaver)) >= acks).then_some(next)
}

/// Gives up the volume of a member that is to be rebuilt. The writer has all that it has.
pub(crate) fn discard(facts: &Facts, member: Ordinal) -> Option<Record> {
    let has_turn = facts.record.rollout.action_of(member) == Some(&UpdateAction::Rebuild);
    let is_sound = facts.is_steady() && facts.is_inside(facts.record.primary()?);
    if !is_sound || is_discarded(facts, member) || !(has_turn || rollout::is_idle(facts, member)) {
        return None;
    }
    let mut next = rebuild::give_up_volume(facts, member)?;
    next.members.get_mut(&member)?.desired_state = DesiredState::Hold;
    Some(next)
}

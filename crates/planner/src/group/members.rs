//! Who is in a group: members join and leave one at a time, and the writer's quorum follows.

use std::collections::BTreeSet;

use quorate_api::{
    DesiredState, Durability, MemberRecord, Ordinal, Rebuild, Record, Source, UpdateAction, Vote,
};
use quorate_protocol::{DiskFaultKind, GroupState, Observation, Server};

use crate::primary::{Context, disks, rebuild, rollout, voters};
use crate::shared::facts::Facts;
use crate::shared::origin::{held_member, vote_after_disk_loss};

/// Records new members and new disks, lets the next member join, and gives those that have a vote.
pub(super) fn review(facts: &Facts) -> Option<Record> {
    let wanted = &facts.view.goal.members;
    let mut next = facts.next_revision();
    next.members.retain(|member, entry| entry.vote != Vote::None || wanted.contains(member));
    for seen in facts.view.observations.values() {
        match next.members.get_mut(&seen.member) {
            // This is never the writer: one with another disk has been deposed by an earlier step.
            Some(entry) if entry.disk != seen.disk => {
                *entry = held_member(seen.disk, vote_after_disk_loss(entry.vote));
            }
            Some(entry) if is_due_a_vote(facts, seen.member, entry) => entry.vote = Vote::Counted,
            None if wanted.contains(&seen.member) => {
                next.members.insert(seen.member, held_member(seen.disk, Vote::None));
            }
            _ => {}
        }
    }
    if let Some(entry) = next_joiner(facts).and_then(|member| next.members.get_mut(&member)) {
        entry.desired_state = DesiredState::Follow;
    }
    expel_servers(facts, &mut next);
    (next.members != facts.record.members || next.group != facts.record.group).then_some(next)
}

/// A member gets its vote only once there is a writer. Until then the bootstrap may have to be
/// repeated, and that must find the same voters.
fn is_due_a_vote(facts: &Facts, member: Ordinal, entry: &MemberRecord) -> bool {
    entry.vote != Vote::Counted && facts.record.primary().is_some() && facts.is_receiving(member)
}

fn is_losing_volume(facts: &Facts, member: Ordinal) -> bool {
    let rebuild = facts.record.rollout.rebuild.as_ref();
    rebuild.is_some_and(|order| order.member == member && order.volume.is_some())
}

/// The member that may join now. Each joiner takes a donor out of service, so they join one at a
/// time. Those with data are quickest, and go first.
fn next_joiner(facts: &Facts) -> Option<Ordinal> {
    let answering = |state: DesiredState| {
        let entries = facts.record.members.iter();
        entries
            .filter(move |(_, entry)| entry.desired_state == state)
            .filter_map(|(member, entry)| Some((entry, facts.observation(*member)?)))
    };
    if answering(DesiredState::Follow).any(|(_, seen)| is_joining(facts, seen))
        || !facts.has_component()
    {
        return None;
    }
    let waiting =
        answering(DesiredState::Hold).filter(|(_, seen)| !is_losing_volume(facts, seen.member));
    let first = waiting.min_by_key(|(entry, seen)| {
        let is_last_writer = facts.last_writer() == Some(seen.member);
        (!is_last_writer, seen.server == Server::Empty, entry.vote == Vote::None, seen.member)
    });
    first.map(|(_, seen)| seen.member)
}

/// Whether a member that was told to join has neither joined nor failed yet.
fn is_joining(facts: &Facts, seen: &Observation) -> bool {
    // A report from before the agent stored the order says nothing about how the join went.
    let stored = seen.record.as_ref().and_then(|record| record.members.get(&seen.member));
    let has_order = stored.is_some_and(|entry| entry.desired_state == DesiredState::Follow);
    let is_on_its_way = matches!(
        facts.group_state(seen.member),
        None | Some(GroupState::Joining | GroupState::Halted)
    );
    seen.problem.is_none() && (!has_order || is_on_its_way)
}

/// Records the servers that a component waits for in vain: those that have exited, and those whose
/// disk is hung. The latter stay in the group, and make every commit wait until they have applied.
pub(super) fn expel_servers(facts: &Facts, next: &mut Record) {
    let reports = || facts.view.observations.values().filter_map(|seen| seen.membership.as_ref());
    let listed: BTreeSet<&Source> = reports().flat_map(|report| report.component.keys()).collect();
    let exited = reports().filter_map(|report| report.ended.as_ref());
    let hung = (reports().flat_map(|report| &report.component))
        .filter(|(_, member)| disks::should_leave_out(facts, **member, DiskFaultKind::Hung))
        .map(|(server, _)| server);
    if let Some(group) = &mut next.group {
        group.expelled =
            exited.chain(hung).filter(|server| listed.contains(server)).cloned().collect();
    }
}

/// How many voters other than the writer and `leaver` are synced, and are not being updated.
fn synced_voters(facts: &Facts, leaver: Option<Ordinal>) -> usize {
    let others = facts.acknowledgers().filter(|(member, _)| Some(*member) != leaver);
    others.filter(|(member, _)| facts.is_receiving(*member) && !facts.is_disrupted(*member)).count()
}

/// Members that leave gracefully shrink the majority that the servers ask for, down to one. So the
/// writer itself insists on W other voters, unless `preferred` lets it go on alone.
pub(super) fn adjust_quorum(facts: &Facts) -> Option<Record> {
    let current = facts.record.quorum.acks;
    let full = facts.record.voters().count() / 2;
    let is_required = facts.view.goal.durability == Durability::Required;
    let is_starved =
        facts.is_starved() && facts.current_observation(facts.record.primary()?).is_some();
    let acks = if is_starved && !is_required {
        0
    } else if is_required || synced_voters(facts, None) >= full {
        full
    } else {
        current.min(full)
    };
    if acks == current {
        return voters::finish_bootstrap(facts);
    }
    let mut next = facts.next_revision();
    next.quorum.acks = acks;
    Some(next)
}

/// Takes one voter out of the record. The platform then stops it, and its server leaves the group
/// gracefully.
pub(super) fn remove_voter(facts: &Facts) -> Option<Record> {
    let (view, record) = (facts.view, facts.record);
    let another_is_leaving = view.existing.iter().any(|(member, resources)| {
        resources.instance.is_some()
            && !record.members.contains_key(member)
            && !view.goal.members.contains(member)
    });
    if another_is_leaving || !facts.is_steady() {
        return None;
    }
    let leaver = voters::next_leaver(facts)?;
    let acks = ((record.voters().count() - 1) / 2).min(record.quorum.acks);
    let mut next = facts.next_revision();
    next.members.remove(&leaver);
    next.quorum.acks = acks;
    (synced_voters(facts, Some(leaver)) >= acks).then_some(next)
}

/// Deletes the volume of a member that is to be rebuilt. That is safe because a writer in a
/// component has all that the member has.
pub(super) fn replace_data(context: &Context, order: &Rebuild) -> Option<Record> {
    let member = order.member;
    let is_spared = context.record.rollout.action_of(member) == Some(&UpdateAction::Rebuild)
        || rollout::is_idle(context, member);
    let has_writer = context.is_steady() && context.is_in_component(context.record.primary()?);
    if !has_writer || !is_spared || order.volume.is_some() {
        return None;
    }
    let mut next = rebuild::delete_volume(context, member)?;
    next.members.get_mut(&member)?.desired_state = DesiredState::Hold;
    Some(next)
}

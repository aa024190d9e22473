//! Starting a group when no component is left. Time never changes who does it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use quorate_api::{Cause, DesiredState, Group, History, Ordinal, Record};
use quorate_protocol::{GroupState, Server};

use crate::shared::facts::Facts;
use crate::{Wait, primary::failover};

/// Servers that all still run unite again by themselves when the network lets them.
const REUNION: Duration = Duration::from_secs(5);

pub(super) fn advance(facts: &Facts, cause: Cause) -> Result<Record, Wait> {
    match &facts.record.group {
        Some(group) if group.bootstrap_disk.is_none() => found(facts, group),
        group => halt(facts, cause, group.as_ref().is_some_and(|group| group.starts_new_history)),
    }
}

/// The voters whose word on this very record does not pass the test.
fn awaited(facts: &Facts, passes: impl Fn(GroupState) -> bool) -> BTreeSet<Ordinal> {
    let voters = facts.record.voters().map(|(member, _)| member);
    voters
        .filter(|it| {
            !facts.current_observation(*it).and(facts.group_state(*it)).is_some_and(&passes)
        })
        .collect()
}

/// Opens the next era. A voter that is not heard from may be in a component, and keeps the old one.
fn halt(facts: &Facts, cause: Cause, anew: bool) -> Result<Record, Wait> {
    let mut voters = facts.record.voters().map(|(member, _)| member);
    if let Some(founder) =
        voters.find(|it| facts.group_state(*it) == Some(GroupState::Bootstrapping))
    {
        return Err(Wait::ForFounder(founder));
    }
    let silent = awaited(facts, |_| true);
    if !silent.is_empty() {
        return Err(Wait::ForPositions(silent));
    }
    let runs =
        |member| facts.observation(member).is_some_and(|seen| seen.server == Server::Running);
    if facts.view.stage_age < REUNION && facts.record.voters().all(|(member, _)| runs(member)) {
        return Err(Wait::ForReunion);
    }
    let mut next = failover::open(facts.record, cause);
    next.group = Some(Group::halted(next.epoch, anew));
    next.members.values_mut().for_each(|seat| seat.desired_state = DesiredState::Hold);
    Ok(next)
}

fn found(facts: &Facts, group: &Group) -> Result<Record, Wait> {
    let silent = awaited(facts, |standing| standing == GroupState::Halted);
    if !silent.is_empty() {
        return Err(Wait::ForPositions(silent));
    }
    let held = |(member, _)| Some((member, facts.position(member)?.held()));
    let mut holders: Vec<(Ordinal, History)> = facts.record.voters().filter_map(held).collect();
    // An only voter may have crashed before the first number of its new history was flushed.
    let may_be_blank = group.starts_new_history || facts.record.voters().count() == 1;
    holders.retain(|(_, held)| may_be_blank || !held.is_empty());
    // A commit is flushed on the writer before it is acknowledged, and on the others soon after.
    let is_writer = |member: &Ordinal| facts.last_writer() == Some(*member);
    let is_enough = holders.len() * 2 >= facts.record.voters().count()
        || holders.iter().any(|(member, _)| is_writer(member));
    let rank = |(member, held): &&(Ordinal, History)| {
        (held.count(), facts.view.goal.may_lead(*member), is_writer(member), Reverse(*member))
    };
    let best = holders.iter().max_by_key(rank);
    let Some((founder, most)) = best.filter(|_| is_enough) else {
        return Err(Wait::DisksLost(best.map(|(member, _)| *member)));
    };
    if let Some((rival, _)) = holders.iter().find(|(_, held)| !most.contains(held)) {
        return Err(Wait::Unordered(*founder, *rival));
    }
    let mut next = facts.next_revision();
    let seat = next.members.get_mut(founder).ok_or(Wait::ForFounder(*founder))?;
    seat.desired_state = DesiredState::Follow;
    next.group = Some(Group { bootstrap_disk: Some(seat.disk), ..group.clone() });
    Ok(next)
}

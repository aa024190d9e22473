//! Bootstrapping a group when no component is left. No timeout ever changes which member does it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use quorate_api::{Cause, DesiredState, Group, History, Ordinal, Record};
use quorate_protocol::GroupState;

use crate::primary::Context;
use crate::shared::facts::Facts;
use crate::shared::wait::Wait;

/// How long servers that all still run get to reconnect by themselves, before they are halted.
const RECONNECT_TIME: Duration = Duration::from_secs(5);

/// Halts every server, and once they are halted chooses the member that bootstraps the group.
pub(super) fn advance(context: &Context, cause: Cause) -> Result<Record, Wait> {
    match &context.record.group {
        Some(group) if group.bootstrap_disk.is_none() => choose_member(context, group),
        group => halt(context, cause, group.as_ref().is_some_and(|group| group.starts_new_history)),
    }
}

/// Waits until every voter has stored this revision of the record, and reports a state that `passes`.
fn await_voters(facts: &Facts, passes: impl Fn(GroupState) -> bool) -> Result<(), Wait> {
    let voters = facts.record.voters().map(|(member, _)| member);
    let missing: BTreeSet<_> =
        voters.filter(|member| !facts.current_group_state(*member).is_some_and(&passes)).collect();
    if missing.is_empty() { Ok(()) } else { Err(Wait::ForPositions(missing)) }
}

/// Opens the next generation, which stops every server of the present one.
fn halt(context: &Context, cause: Cause, starts_new_history: bool) -> Result<Record, Wait> {
    let voters = || context.record.voters().map(|(member, _)| member);
    let is_bootstrapping =
        |member: &Ordinal| context.group_state(*member) == Some(GroupState::Bootstrapping);
    if let Some(member) = voters().find(is_bootstrapping) {
        return Err(Wait::ForBootstrap(member));
    }
    // A voter that does not report may be in a component, so the generation stays until it does.
    await_voters(context, |_| true)?;
    if context.view.stage_age < RECONNECT_TIME && voters().all(|member| context.is_running(member))
    {
        return Err(Wait::ForReconnect);
    }
    let mut next = context.open_epoch(cause);
    next.group = Some(Group::halted(next.epoch, starts_new_history));
    next.members.values_mut().for_each(|entry| entry.desired_state = DesiredState::Hold);
    Ok(next)
}

/// Chooses the voter with the most data, once every voter has halted and reported its position.
fn choose_member(facts: &Facts, group: &Group) -> Result<Record, Wait> {
    await_voters(facts, |state| state == GroupState::Halted)?;
    let voters = facts.record.voters().count();
    let history_of = |(member, _)| Some((member, facts.position(member)?.held()));
    let mut holders: Vec<(Ordinal, History)> =
        facts.record.voters().filter_map(history_of).collect();
    // An only voter may have crashed before the first number of its new history was flushed.
    let may_be_blank = group.starts_new_history || voters == 1;
    holders.retain(|(_, held)| may_be_blank || !held.is_empty());
    // A commit is flushed on the writer before it is acknowledged, and on the others soon after.
    let is_writer = |member: &Ordinal| facts.last_writer() == Some(*member);
    let are_enough =
        holders.len() * 2 >= voters || holders.iter().any(|(member, _)| is_writer(member));
    let best = holders.iter().max_by_key(|(member, held)| {
        (held.count(), facts.view.goal.may_lead(*member), is_writer(member), Reverse(*member))
    });
    let Some((chosen, most)) = best.filter(|_| are_enough) else {
        return Err(Wait::DisksLost(best.map(|(member, _)| *member)));
    };
    if let Some((rival, _)) = holders.iter().find(|(_, held)| !most.contains(held)) {
        return Err(Wait::Unordered(*chosen, *rival));
    }
    let mut next = facts.next_revision();
    let entry = next.members.get_mut(chosen).ok_or(Wait::ForBootstrap(*chosen))?;
    entry.desired_state = DesiredState::Follow;
    next.group = Some(Group { bootstrap_disk: Some(entry.disk), ..group.clone() });
    Ok(next)
}

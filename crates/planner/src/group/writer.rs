//! Choosing the member of a component that gets the writes. Any could commit, so the next writer is
//! chosen only once the last has closed its clients or is out of the component.

use std::time::Duration;

use quorate_api::{Cause, History, Ordinal, Record, Stage, Term, Vote};
use quorate_protocol::{DiskFaultKind, GroupState, Position};

use super::members;
use crate::primary::{Context, disks, failover};
use crate::shared::facts::{Facts, cannot_start};
use crate::shared::wait::Wait;

/// How long the preferred candidate may take to confirm its fence, before the next one is chosen.
const GRACE: Duration = Duration::from_secs(2);

/// How long a cluster that was stopped waits for the writer that it had.
const GRACE_AFTER_STOP: Duration = Duration::from_secs(30);

/// Opens the next epoch if the writer has stopped, its disk is hung, or its component has gone on without it.
pub(super) fn replace(context: &Context) -> Option<Record> {
    let term = context.record.term()?;
    let is_cut_off = context.is_running(term.member) && !context.is_in_component(term.member);
    let is_dropped =
        || context.replicas().any(|(member, _)| has_dropped_writer(context, member, term));
    let cause = match failover::suspect(context) {
        Some(Cause::Stopped) if is_cut_off => Cause::Silent,
        Some(cause) => cause,
        None if is_dropped() => Cause::Silent,
        None if disks::should_leave_out(context, term.member, DiskFaultKind::Hung) => {
            disks::cause(context)
        }
        None => return None,
    };
    let mut next = context.open_epoch(cause);
    members::expel_servers(context, &mut next);
    Some(next)
}

/// Whether the member is in a component without the writer of `term`. A member that lacks the term's
/// base does not count, because it may be listing a component from before that writer joined.
fn has_dropped_writer(facts: &Facts, member: Ordinal, term: &Term) -> bool {
    facts.membership(member).zip(facts.position(member)).is_some_and(|(membership, position)| {
        !membership.component.is_empty()
            && !membership.component.contains_key(&term.source)
            && position.applied.contains(&term.base)
    })
}

/// Chooses the writer of this epoch, or says what the choice waits for.
pub(super) fn choose(facts: &Facts, cause: Cause) -> Result<Record, Wait> {
    let last = facts.last_writer();
    let favourite = match cause {
        Cause::Switchover { to } => Some(to),
        Cause::Restart | Cause::RecordLost => last,
        _ => None,
    };
    let can_write =
        |member| matches!(facts.group_state(member), Some(GroupState::Synced | GroupState::Donor));
    let is_starting = |member: &Ordinal| {
        !can_write(*member) && facts.observation(*member).is_some_and(|seen| !cannot_start(seen))
    };
    if cause == Cause::Restart
        && facts.view.stage_age < GRACE_AFTER_STOP
        && let Some(member) = favourite.filter(is_starting)
    {
        return Err(Wait::ForMember(member));
    }
    let voters = facts.record.voters().map(|(member, _)| member);
    let mut candidates: Vec<_> = voters.filter(|member| can_write(*member)).collect();
    candidates.sort_by_key(|&member| {
        let is_about_to_stop = !facts.view.goal.may_lead(member) || facts.is_disrupted(member);
        let rank = facts.succession_rank(member);
        let has_disk_fault = facts.disk_fault(member).is_some();
        (has_disk_fault, is_about_to_stop, Some(member) != favourite, Some(member) == last, rank)
    });
    let preferred = *candidates.first().ok_or(Wait::ForReconnect)?;
    if facts.view.stage_age < GRACE {
        candidates.truncate(1);
    }
    let confirmed = |member| Some((member, facts.confirmed_position(member)?));
    let (member, position) =
        candidates.into_iter().find_map(confirmed).ok_or(Wait::ForMember(preferred))?;
    let last_writes = last_writes(facts, member)?;
    promote(facts, cause, member, position, &last_writes).ok_or(Wait::ForMember(member))
}

/// What `member` has to apply before it takes over. This waits while the old writer may still write.
fn last_writes(facts: &Facts, member: Ordinal) -> Result<History, Wait> {
    let generation = facts.record.group.as_ref().map_or(0, |group| group.generation);
    // A writer of an earlier generation was halted before this one was bootstrapped.
    let Some(last) = facts.record.terms.last().filter(|term| term.epoch >= generation) else {
        return Ok(History::default());
    };
    if has_dropped_writer(facts, member, last) {
        return Ok(History::default());
    }
    let fenced =
        facts.confirmed_position(last.member).filter(|fenced| fenced.source == last.source);
    fenced.map(Position::held).ok_or(Wait::ForOldWriter(last.member))
}

fn promote(
    facts: &Facts,
    cause: Cause,
    member: Ordinal,
    position: &Position,
    last_writes: &History,
) -> Option<Record> {
    let mut next = facts.next_revision();
    let entry = next.members.get_mut(&member)?;
    entry.vote = Vote::Counted;
    next.terms = vec![Term {
        epoch: next.epoch,
        member,
        disk: entry.disk,
        source: position.source.clone(),
        base: position.held().union(last_writes),
        lossy: false,
    }];
    next.stage = Stage::Promoting { cause };
    next.group.as_mut()?.starts_new_history = false;
    Some(next)
}

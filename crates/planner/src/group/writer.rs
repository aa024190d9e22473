//! Which member of a component gets the writes. Any could commit, so the next is chosen only once
//! the last has closed its clients or is out of the component.

use std::time::Duration;

use quorate_api::{Cause, History, Ordinal, Record, Stage, Term, Vote};
use quorate_protocol::{GroupState, Position, Server};

use super::members;
use crate::shared::facts::{Facts, cannot_start};
use crate::{Wait, primary::failover};

/// How long the one whose turn it is may take to confirm, before the next in line is taken.
const PATIENCE: Duration = Duration::from_secs(2);

/// How long a cluster that was stopped waits for the writer that it had.
const PATIENCE_AFTER_STOP: Duration = Duration::from_secs(30);

/// Opens the next epoch if the writer has stopped, or its component has gone on without it.
pub(super) fn replace(facts: &Facts) -> Option<Record> {
    let reign = facts.record.term()?;
    let is_dropped = || facts.replicas().any(|(member, _)| has_dropped(facts, member, reign));
    let runs = facts.observation(reign.member).is_some_and(|seen| seen.server == Server::Running);
    let cause = match failover::suspect(facts) {
        Some(Cause::Stopped) if runs && !facts.is_inside(reign.member) => Cause::Silent,
        cause => cause.or_else(|| is_dropped().then_some(Cause::Silent))?,
    };
    let mut next = failover::open(facts.record, cause);
    members::expel(facts, &mut next);
    Some(next)
}

/// One that lacks the reign's base may be listing a component from before that writer joined.
fn has_dropped(facts: &Facts, member: Ordinal, reign: &Term) -> bool {
    facts.membership(member).zip(facts.position(member)).is_some_and(|(it, position)| {
        !it.component.is_empty()
            && !it.component.contains_key(&reign.source)
            && position.applied.contains(&reign.base)
    })
}

pub(super) fn choose(facts: &Facts, cause: Cause) -> Result<Record, Wait> {
    let last = facts.last_writer();
    let favourite = match cause {
        Cause::Switchover { to } => Some(to),
        Cause::Restart | Cause::RecordLost => last,
        _ => None,
    };
    let is_able =
        |member| matches!(facts.group_state(member), Some(GroupState::Synced | GroupState::Donor));
    let is_coming = |member: &Ordinal| {
        !is_able(*member) && facts.observation(*member).is_some_and(|seen| !cannot_start(seen))
    };
    if let Some(member) = favourite.filter(|_| cause == Cause::Restart).filter(is_coming)
        && facts.view.stage_age < PATIENCE_AFTER_STOP
    {
        return Err(Wait::ForMember(member));
    }
    let voters = facts.record.voters().map(|(member, _)| member);
    let mut line: Vec<_> = voters.filter(|member| is_able(*member)).collect();
    line.sort_by_key(|&member| {
        let is_due_to_go = !facts.view.goal.may_lead(member) || facts.is_disrupted(member);
        (
            is_due_to_go,
            Some(member) != favourite,
            Some(member) == last,
            facts.succession_rank(member),
        )
    });
    let first = *line.first().ok_or(Wait::ForReunion)?;
    if facts.view.stage_age < PATIENCE {
        line.truncate(1);
    }
    let confirmed = |member| Some((member, facts.confirmed_position(member)?));
    let (member, position) = line.into_iter().find_map(confirmed).ok_or(Wait::ForMember(first))?;
    let writes = last_writes(facts, member).map_err(Wait::ForOldWriter)?;
    crown(facts, cause, member, position, &writes).ok_or(Wait::ForMember(member))
}

/// What `member` has to apply before it takes over, or the old writer if that may still write.
fn last_writes(facts: &Facts, member: Ordinal) -> Result<History, Ordinal> {
    let era = facts.record.group.as_ref().map_or(0, |group| group.generation);
    let Some(last) = facts.record.terms.last().filter(|reign| reign.epoch >= era) else {
        return Ok(History::default());
    };
    match facts.confirmed_position(last.member).filter(|it| it.source == last.source) {
        _ if has_dropped(facts, member, last) => Ok(History::default()),
        Some(fenced) => Ok(fenced.held()),
        None => Err(last.member),
    }
}

fn crown(
    facts: &Facts,
    cause: Cause,
    member: Ordinal,
    position: &Position,
    last_writes: &History,
) -> Option<Record> {
    let mut next = facts.next_revision();
    let seat = next.members.get_mut(&member)?;
    seat.vote = Vote::Counted;
    next.terms.push(Term {
        epoch: next.epoch,
        member,
        disk: seat.disk,
        source: position.source.clone(),
        base: position.held().union(last_writes),
        lossy: false,
    });
    next.terms.drain(..next.terms.len() - 1);
    next.stage = Stage::Promoting { cause };
    next.group.as_mut()?.starts_new_history = false;
    Some(next)
}

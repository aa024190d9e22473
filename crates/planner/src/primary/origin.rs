//! Where a record comes from when there is none to go on from: creation, rebuilding and recovery.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{
    Accepted, Cause, DesiredState, DiskId, Durability, Group, Kind, MemberRecord, Ordinal, Quorum,
    Record, Rollout, Source, Stage, Vote,
};
use quorate_protocol::{Observation, Position, Server};

use crate::shared::facts::Facts;
use crate::{RequestedAction, View, Wait, primary::failover, shared::platform_actions};

/// The highest record that any agent has stored.
pub(crate) fn highest_stored<'a>(view: &View<'a>) -> Option<&'a Record> {
    let stored = view.observations.values().filter_map(|seen| seen.record.as_ref());
    stored.max_by_key(|record| record.stamp())
}

pub(crate) fn newer_format(view: &View) -> Option<u32> {
    let formats = view.record.into_iter().chain(highest_stored(view)).map(|record| record.format);
    formats.max().filter(|format| *format > Record::FORMAT)
}

/// Makes the first record of a new cluster, or rebuilds one that was lost or rolled back.
pub(crate) fn establish(view: &View) -> Result<Record, Wait> {
    match highest_stored(view) {
        Some(highest) => rebuild(view, highest),
        None => create(view),
    }
}

pub(crate) fn unknown(
    view: &View,
    members: impl IntoIterator<Item = Ordinal>,
) -> BTreeSet<Ordinal> {
    members.into_iter().filter(|member| !view.observations.contains_key(member)).collect()
}

/// Only a cluster whose every member is seen to be empty is new.
fn create(view: &View) -> Result<Record, Wait> {
    let silent = unknown(view, platform_actions::members(view));
    let first = view.goal.members.first().filter(|_| silent.is_empty());
    let first = *first.ok_or(Wait::ForAgents(silent))?;
    let with_data = view.observations.values().filter(|seen| seen.server != Server::Empty);
    let with_data: BTreeSet<_> = with_data.map(|seen| seen.member).collect();
    if !with_data.is_empty() {
        return Err(Wait::DataWithoutRecord(with_data));
    }
    let mut record = Record { restored: view.goal.restore.clone(), ..blank(view, first) };
    for seen in view.observations.values().filter(|seen| view.goal.members.contains(&seen.member)) {
        record.members.insert(seen.member, unjudged(seen.disk, seen.member == first));
    }
    Ok(record)
}

/// Starts over when the first data was lost before any client came, and nobody has a copy.
pub(crate) fn create_again(facts: &Facts) -> Option<Record> {
    // A group seats a new disk even while it has no writer.
    let is_group = facts.record.group.is_some();
    let mut voters = facts.record.voters().filter(|(_, it)| !is_group || it.vote != Vote::Lost);
    if facts.record.bootstrapped || voters.any(|(member, _)| facts.observation(member).is_some()) {
        return None;
    }
    let Record { epoch, revision, request, .. } = facts.next_revision();
    Some(Record { epoch: epoch + 1, revision, request, ..create(facts.view).ok()? })
}

pub(crate) fn blank(view: &View, first: Ordinal) -> Record {
    Record {
        format: Record::FORMAT,
        epoch: 0,
        revision: 1,
        stage: Stage::Creating { first },
        quorum: Quorum { acks: 0, synchronous: view.goal.durability != Durability::Async },
        members: BTreeMap::new(),
        terms: Vec::new(),
        bootstrapped: false,
        request: None,
        rollout: Rollout { settings: view.goal.settings.clone(), ..Rollout::default() },
        group: (view.goal.kind == Kind::Group).then(|| Group::halted(0, true)),
        self_managed: None,
        origin: view.observations.get(&first).map(|seen| seen.disk),
        restored: None,
    }
}

pub(crate) fn unjudged(disk: DiskId, votes: bool) -> MemberRecord {
    MemberRecord {
        disk,
        vote: if votes { Vote::Counted } else { Vote::None },
        desired_state: DesiredState::Hold,
    }
}

pub(crate) fn await_first_data(facts: &Facts, first: Ordinal) -> Result<Record, Wait> {
    if let Some(position) = facts.confirmed_position(first) {
        // Restored data has the markers and barriers of the cluster that it came from.
        return Ok(failover::open(&beyond(facts.record.clone(), position), Cause::Creation));
    }
    let wanted = &facts.view.goal.restore;
    match facts.view.observations.get(&first) {
        Some(seen) if facts.observation(first).is_none() => {
            let mut next = facts.next_revision();
            next.members.insert(first, unjudged(seen.disk, true));
            Ok(next)
        }
        Some(seen) if facts.record.restored != *wanted && has_not_begun(facts.record, seen) => {
            Ok(Record { restored: wanted.clone(), ..facts.next_revision() })
        }
        _ if facts.record.restored.is_some() => Err(Wait::ForRestore(first)),
        _ => Err(Wait::ForFirstData(first)),
    }
}

/// Data that is about to be finished would not be what the next record says it is.
fn has_not_begun(record: &Record, seen: &Observation) -> bool {
    let is_restoring = seen.tasks.as_ref().is_some_and(|tasks| tasks.restore.is_some());
    seen.server == Server::Empty
        && if record.restored.is_some() { !is_restoring } else { seen.problem.is_some() }
}

/// A later record that mattered is stored on one of these voters, so all of them must answer.
fn rebuild(view: &View, highest: &Record) -> Result<Record, Wait> {
    let was_wiped = |(member, seat): (Ordinal, &MemberRecord)| {
        view.observations.get(&member).is_some_and(|seen| seen.disk != seat.disk)
    };
    // A wiped voter may have been the only one to know of a newer voter.
    let silent = match highest.voters().any(was_wiped) {
        true => unknown(view, platform_actions::members(view)),
        false => unknown(view, highest.voters().map(|(member, _)| member)),
    };
    if !silent.is_empty() {
        return Err(Wait::ForStoredRecords(silent));
    }
    let base = beyond_all(view, highest.clone());
    Ok(match base.stage {
        Stage::Creating { .. } => base,
        _ if base.group.is_some() => {
            allow_for_lost_founder(failover::open(&base, Cause::RecordLost))
        }
        _ => failover::open(&allow_for_lost_changes(base), Cause::RecordLost),
    })
}

/// The lost record may have named a founder, whose assignment may still arrive. A new era ends
/// the server that this starts, which nobody could join.
fn allow_for_lost_founder(mut record: Record) -> Record {
    if let Some(group) = record.group.as_mut().filter(|group| group.bootstrap_disk.is_none()) {
        *group = Group::halted(record.epoch, group.starts_new_history);
    }
    record
}

/// What weakens the quorum is recorded first, so the lost record may have done it, and its
/// assignments may still arrive. Assuming that it did only raises R.
fn allow_for_lost_changes(mut record: Record) -> Record {
    let voters = record.voters().count();
    if voters > 2 {
        record.quorum.acks = record.quorum.acks.min((voters - 1) / 2);
    }
    for seat in
        record.members.values_mut().filter(|seat| seat.desired_state == DesiredState::Follow)
    {
        seat.vote = match seat.vote {
            Vote::None | Vote::Counted => Vote::Counted,
            Vote::Lost | Vote::Probation => Vote::Probation,
        };
    }
    record
}

/// Moves a record past every epoch and barrier that the members know of.
fn beyond_all(view: &View, mut record: Record) -> Record {
    // The lost record may have opened one more epoch than any agent heard of.
    record.epoch += 1;
    record.revision += 1;
    view.observations
        .values()
        .filter_map(|it| it.replication.position.as_ref())
        .fold(record, beyond)
}

fn beyond(mut record: Record, position: &Position) -> Record {
    let held = position.held();
    record.epoch = record.epoch.max(held.last_marker());
    record.revision = record.revision.max(held.last(&Source::Barriers));
    record
}

/// Why `recover` is not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unrecoverable {
    NoAnswer,
    NoData,
    NotNeeded { primary: Ordinal },
}

pub(crate) fn recoverable(view: &View, from: Ordinal) -> Result<DiskId, Unrecoverable> {
    let seen = view.observations.get(&from).ok_or(Unrecoverable::NoAnswer)?;
    if seen.server == Server::Empty {
        return Err(Unrecoverable::NoData);
    }
    let healthy = |facts: &Facts| {
        let with_it = facts.acknowledgers().filter(|(member, _)| facts.is_receiving(*member));
        let has_quorum =
            facts.record.group.is_some() || with_it.count() >= facts.record.quorum.acks;
        facts.is_serving() && !facts.is_starved() && has_quorum
    };
    match Facts::of(view).filter(healthy).and_then(|facts| facts.record.primary()) {
        Some(primary) => Err(Unrecoverable::NotNeeded { primary }),
        None => Ok(seen.disk),
    }
}

/// Makes one member the only voter, on a user's word that losing writes is acceptable.
pub(crate) fn recover(view: &View) -> Option<Record> {
    let request = view.pending_request()?;
    let RequestedAction::Recover(from) = request.action else { return None };
    let disk = recoverable(view, from).ok()?;
    let base = match (Facts::of(view), highest_stored(view)) {
        (Some(facts), _) => facts.record.clone(),
        (None, Some(highest)) => beyond_all(view, highest.clone()),
        (None, None) => beyond_all(view, blank(view, from)),
    };
    let mut next = failover::open(&base, Cause::Recovery);
    next.members.values_mut().for_each(|seat| seat.vote = Vote::None);
    if let Some(group) = &mut next.group {
        // The others may have used its next numbers for other writes.
        *group = Group::halted(next.epoch, true);
        next.members.values_mut().for_each(|seat| seat.desired_state = DesiredState::Hold);
    }
    next.members.insert(from, unjudged(disk, true));
    // What the others hold beyond it may have been acknowledged, so none of it is a tail.
    next.terms.iter_mut().for_each(|reign| reign.lossy = true);
    next.quorum.acks = 0;
    next.bootstrapped = true;
    next.request = Some(Accepted { id: request.id.clone(), member: from });
    Some(next)
}

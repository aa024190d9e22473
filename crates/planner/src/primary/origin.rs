//! Where a record comes from when there is none to continue: creation, a lost record, and recovery.

use std::collections::BTreeSet;

use quorate_api::{Cause, MemberRecord, Ordinal, Record, Source, Stage, Vote};
use quorate_protocol::{Observation, Position, Server};

use super::context::{Context, Rules, open_epoch};
use crate::shared::facts::Facts;
use crate::shared::origin::{blank, first_member, held_member, highest_stored, silent};
use crate::shared::outcome::recovery_source;
use crate::shared::view::{RequestedAction, View};
use crate::shared::wait::Wait;
use crate::shared::{platform_actions, requests};

/// Makes the first record of a new cluster, or rebuilds one that was lost or rolled back.
pub(super) fn establish(view: &View, rules: &dyn Rules) -> Result<Record, Wait> {
    match highest_stored(view) {
        Some(highest) => rebuild_record(view, rules, highest),
        None => create(view),
    }
}

/// Makes the first record. A cluster is new only if every member is seen to be empty.
fn create(view: &View) -> Result<Record, Wait> {
    let first = first_member(view, platform_actions::members(view))?;
    let with_data = view.observations.values().filter(|seen| seen.server != Server::Empty);
    let with_data: BTreeSet<_> = with_data.map(|seen| seen.member).collect();
    if !with_data.is_empty() {
        return Err(Wait::DataWithoutRecord(with_data));
    }
    let mut record = Record { restored: view.goal.restore.clone(), ..blank(view, first) };
    for seen in view.observations.values().filter(|seen| view.goal.members.contains(&seen.member)) {
        let vote = if seen.member == first { Vote::Counted } else { Vote::None };
        record.members.insert(seen.member, held_member(seen.disk, vote));
    }
    Ok(record)
}

/// Starts over when the first data was lost before any client came, and nobody has a copy.
/// `holders` are the voters whose recorded disk would have that data.
pub(crate) fn create_again(
    facts: &Facts,
    mut holders: impl Iterator<Item = Ordinal>,
) -> Option<Record> {
    if facts.record.bootstrapped || holders.any(|member| facts.observation(member).is_some()) {
        return None;
    }
    let Record { epoch, revision, request, .. } = facts.next_revision();
    Some(Record { epoch: epoch + 1, revision, request, ..create(facts.view).ok()? })
}

/// Opens the first epoch once the member `first` has created or restored the data.
pub(crate) fn await_first_data(context: &Context, first: Ordinal) -> Result<Record, Wait> {
    let record = context.record;
    if let Some(position) = context.confirmed_position(first) {
        // Restored data has the markers and barriers of the cluster that it came from.
        let base = skip_used_numbers(record.clone(), position);
        return Ok(open_epoch(context.rules, base, Cause::Creation));
    }
    let wanted = &context.view.goal.restore;
    match context.view.observations.get(&first) {
        Some(seen) if context.observation(first).is_none() => {
            let mut next = context.next_revision();
            next.members.insert(first, held_member(seen.disk, Vote::Counted));
            Ok(next)
        }
        Some(seen) if record.restored != *wanted && may_change_source(record, seen) => {
            Ok(Record { restored: wanted.clone(), ..context.next_revision() })
        }
        _ if record.restored.is_some() => Err(Wait::ForRestore(first)),
        _ => Err(Wait::ForFirstData(first)),
    }
}

/// Whether no first data is being made just now. Data that is about to be finished would not come
/// from the source that the next record names.
fn may_change_source(record: &Record, seen: &Observation) -> bool {
    let is_restoring = seen.tasks.as_ref().is_some_and(|tasks| tasks.restore.is_some());
    let is_at_work = if record.restored.is_some() { is_restoring } else { seen.problem.is_none() };
    seen.server == Server::Empty && !is_at_work
}

/// Rebuilds the record from the `highest` that an agent has stored. Any later record that took effect
/// is stored on one of that record's voters, so all of them must answer first.
fn rebuild_record(view: &View, rules: &dyn Rules, highest: &Record) -> Result<Record, Wait> {
    let was_wiped = |(member, entry): (Ordinal, &MemberRecord)| {
        view.observations.get(&member).is_some_and(|seen| seen.disk != entry.disk)
    };
    // A wiped voter may have been the only one to know of a newer voter, so then all must answer.
    let missing = if highest.voters().any(was_wiped) {
        silent(view, platform_actions::members(view))
    } else {
        silent(view, highest.voters().map(|(member, _)| member))
    };
    if !missing.is_empty() {
        return Err(Wait::ForStoredRecords(missing));
    }
    let rebuilt = skip_all_used_numbers(view, highest.clone());
    Ok(match rebuilt.stage {
        Stage::Creating { .. } => rebuilt,
        _ => rules.reopen_after_record_loss(rebuilt),
    })
}

/// Moves a record past every epoch and barrier that any member knows of.
fn skip_all_used_numbers(view: &View, mut record: Record) -> Record {
    // The lost record may have opened one more epoch than any agent heard of.
    record.epoch += 1;
    record.revision += 1;
    let positions =
        view.observations.values().filter_map(|seen| seen.replication.position.as_ref());
    positions.fold(record, skip_used_numbers)
}

/// Moves a record up to the last marker and the last barrier that `position` holds.
fn skip_used_numbers(mut record: Record, position: &Position) -> Record {
    let held = position.held();
    record.epoch = record.epoch.max(held.last_marker());
    record.revision = record.revision.max(held.last(&Source::Barriers));
    record
}

/// The primary, if it takes writes with its quorum. There is then nothing to recover from.
pub(super) fn healthy_primary(view: &View, rules: &dyn Rules) -> Option<Ordinal> {
    let context = Context::of(view, rules)?;
    let is_healthy =
        context.is_serving() && !context.is_starved() && rules.has_write_quorum(&context);
    context.record.primary().filter(|_| is_healthy)
}

/// Makes one member the only voter, after a user has accepted that writes may be lost.
pub(super) fn recover(view: &View, rules: &dyn Rules) -> Option<Record> {
    let request = view.pending_request()?;
    let RequestedAction::Recover(from) = request.action else { return None };
    let disk = recovery_source(view, from).ok()?;
    if healthy_primary(view, rules).is_some() {
        return None;
    }
    let base = match (Facts::of(view), highest_stored(view)) {
        (Some(facts), _) => facts.record.clone(),
        (None, Some(highest)) => skip_all_used_numbers(view, highest.clone()),
        (None, None) => skip_all_used_numbers(view, blank(view, from)),
    };
    let mut next = open_epoch(rules, base, Cause::Recovery);
    next.members.values_mut().for_each(|entry| entry.vote = Vote::None);
    rules.begin_recovery(&mut next);
    next.members.insert(from, held_member(disk, Vote::Counted));
    // Whatever the others hold beyond this member may have been acknowledged, so none of it may be
    // treated as an unacknowledged tail.
    next.terms.iter_mut().for_each(|term| term.lossy = true);
    next.quorum.acks = 0;
    next.bootstrapped = true;
    Some(requests::mark_accepted(next, request, from))
}

//! Choosing a primary among the fenced voters.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use quorate_api::{Cause, DesiredState, History, Ordinal, Record, Source, Stage, Term, Vote};
use quorate_protocol::{
    Activity, DiskFaultKind, Observation, Position, ReplicationFailure, Server,
};

use super::divergence;
use crate::shared::facts::{Facts, cannot_start};
use crate::shared::wait::Wait;

/// How long to wait for a member that might be a better primary, once a safe choice is possible.
const GRACE: Duration = Duration::from_secs(2);

/// The longer grace after a stop, so that a cluster usually comes back whole and with the primary
/// that it had.
const GRACE_AFTER_STOP: Duration = Duration::from_secs(15);

/// How long an asynchronous cluster that starts as a whole waits for its last primary, which may be
/// in crash recovery.
const GRACE_AT_START: Duration = Duration::from_secs(60);

/// Bounds the size of the record. Without its term, a member's unacknowledged tail cannot be told
/// from errant transactions, so the member is quarantined instead of getting a fresh copy.
const MAX_TERMS: usize = 16;

/// A voter that has stopped receiving, and what it held then.
#[derive(Clone)]
struct FencedVoter<'a> {
    member: Ordinal,
    seen: &'a Observation,
    position: &'a Position,
    /// Whether it counts toward R.
    counts: bool,
    /// The [`comparable`] part of the history that this voter received from primaries. The voter
    /// counts toward R with this part, even if it also has errant transactions.
    replicated: History,
    can_lead: bool,
}

/// Chooses the primary of this epoch, or says what the choice waits for.
pub(super) fn choose(facts: &Facts, cause: Cause) -> Result<Record, Wait> {
    let mut fenced = fenced_voters(facts, cause);
    let last_term = facts.record.terms.last();
    let is_last_primary = |voter: &FencedVoter| {
        last_term.is_some_and(|term| term.member == voter.member && term.disk == voter.seen.disk)
    };
    let has_last_primary = fenced.iter().any(is_last_primary);
    require_enough_voters(facts, cause, &fenced, has_last_primary)?;
    if !has_last_primary {
        await_self_fence(facts, &fenced)?;
    }

    // A primary that its peers cannot reach, or that cannot commit, is passed over, even if it holds the most.
    let peers_saw_it =
        || fenced.iter().any(|voter| !is_last_primary(voter) && voter.seen.replication.saw_primary);
    let was_cut_off = matches!(cause, Cause::Silent | Cause::DiskFault)
        || cause == Cause::Refused && peers_saw_it();
    match was_cut_off.then(|| quorum_without(facts, &fenced, is_last_primary)).flatten() {
        Some(others) => fenced = others,
        None => await_late_members(facts, cause, was_cut_off)?,
    }
    // A deposed primary must not win a second choice through its unacknowledged tail.
    if let (Cause::Backlog { .. }, Some(term)) = (cause, last_term) {
        let has_more = |voter: &FencedVoter| !term.base.contains(&voter.position.held());
        fenced = quorum_without(facts, &fenced, has_more).unwrap_or(fenced);
    }
    if most_advanced(&fenced).is_err() {
        fenced = quorum_without(facts, &fenced, |voter| !voter.can_lead).unwrap_or(fenced);
    }
    let equals = most_advanced(&fenced)?;
    let winner = equals.into_iter().min_by_key(|voter| tie_break(facts, cause, voter));
    let winner = winner.ok_or_else(|| too_few_voters(facts, &fenced))?;
    Ok(promote(facts, cause, winner))
}

/// Orders voters that hold the same writes. The lowest wins.
fn tie_break(facts: &Facts, cause: Cause, voter: &FencedVoter) -> impl Ord + use<> {
    let (member, held) = (voter.member, voter.position.held());
    let favourite = match cause {
        Cause::Switchover { to } | Cause::Backlog { to } => Some(to),
        _ => last_primary(facts),
    };
    // These voters differ only in empty transactions, and one that has more of them than the winner
    // could not follow the winner.
    let missing_from_base = facts.record.terms.last().map(|term| term.base.without(&held).count());
    let is_about_to_stop = !facts.view.goal.may_lead(member) || facts.is_disrupted(member);
    let backlog = voter.position.received.without(&voter.position.applied).count();
    (
        missing_from_base,
        voter.seen.disk_fault.is_some(),
        is_about_to_stop,
        Some(member) != favourite,
        facts.may_differ(member),
        Reverse(held.count()),
        backlog,
        member,
    )
}

fn last_primary(facts: &Facts) -> Option<Ordinal> {
    facts.record.terms.last().map(|term| term.member)
}

/// The fenced voters that are not `excluded`, if a primary can be chosen among them alone. That is
/// safe because any R voters hold every acknowledged write.
fn quorum_without<'a>(
    facts: &Facts,
    fenced: &[FencedVoter<'a>],
    excluded: impl Fn(&FencedVoter) -> bool,
) -> Option<Vec<FencedVoter<'a>>> {
    let others: Vec<_> = fenced.iter().filter(|voter| !excluded(voter)).cloned().collect();
    (is_read_quorum(facts, &others) && most_advanced(&others).is_ok()).then_some(others)
}

fn is_read_quorum(facts: &Facts, fenced: &[FencedVoter]) -> bool {
    fenced.iter().filter(|voter| voter.counts).count() >= facts.record.read_quorum()
}

fn fenced_voters<'a>(facts: &Facts<'a>, cause: Cause) -> Vec<FencedVoter<'a>> {
    // At a creation or a recovery, the only voter's data is the cluster's by definition.
    let has_only_voter = matches!(cause, Cause::Creation | Cause::Recovery);
    // The last primary, or the member that was named to lead, cannot have been quarantined since
    // then. So a quarantine file on its volume is out of date, and does not bar it from leading.
    let exempt = if has_only_voter {
        facts.record.voters().next().map(|(member, _)| member)
    } else {
        last_primary(facts)
    };
    let voters = facts.record.voters().filter(|(_, entry)| entry.vote.acknowledges());
    let fenced = voters.filter_map(|(member, entry)| {
        let seen = facts.current_observation(member)?;
        let position = facts.confirmed_position(member)?;
        let errant = match &entry.desired_state {
            _ if has_only_voter => History::default(),
            DesiredState::Quarantine { errant } => {
                errant.union(&divergence::unexplained(facts, member, position))
            }
            _ => divergence::unexplained(facts, member, position),
        };
        let replicated = if divergence::is_in_doubt(facts, position) {
            position.held()
        } else {
            position.held().without(&errant)
        };
        let is_barred = seen.has_quarantine_file && exempt != Some(member);
        let cannot_apply = matches!(
            seen.replication.failure,
            Some(ReplicationFailure::ApplierFailed | ReplicationFailure::ApplierStuck)
        );
        Some(FencedVoter {
            member,
            seen,
            position,
            counts: entry.vote == Vote::Counted,
            replicated: comparable(facts, replicated),
            can_lead: errant.is_empty() && !is_barred && !cannot_apply,
        })
    });
    fenced.collect()
}

/// The part of a history that shows how far a member has replicated.
///
/// Injected empty transactions are left out, because a member may have had their originals long
/// before their place in the log. Those of a finished injection are in their term's base. Leaving
/// the whole base out loses nothing, because a member with the term's marker has the rest of it.
fn comparable(facts: &Facts, replicated: History) -> History {
    let marker = replicated.last_marker();
    let base = facts.record.terms.iter().filter(|term| term.epoch == marker).map(|term| &term.base);
    let injected = facts.record.rollout.inject_empty.iter().map(|order| &order.transactions);
    base.chain(injected)
        .map(|part| part.clone().only(|source| *source != Source::Markers))
        .fold(replicated.without(&facts.harmless()), |rest, part| rest.without(&part))
}

/// Any R counted voters hold every acknowledged write, and leave the old primary too few replicas to
/// commit. The last chosen primary holds every such write by itself.
fn require_enough_voters(
    facts: &Facts,
    cause: Cause,
    fenced: &[FencedVoter],
    has_last_primary: bool,
) -> Result<(), Wait> {
    if cause == Cause::RecordLost {
        // Only a voter that accepts the fence proves that it had stored no later record.
        let missing = unfenced(facts, fenced);
        if !missing.is_empty() {
            return Err(Wait::ForStoredRecords(missing));
        }
    }
    // After a lost record, the lost disks may have been the only ones to know of a later primary.
    let no_later_primary = cause != Cause::RecordLost || facts.record.quorum.acks == 0;
    if has_last_primary && no_later_primary || is_read_quorum(facts, fenced) {
        return Ok(());
    }
    Err(too_few_voters(facts, fenced))
}

/// The voters that may still be fenced. Those whose disk is known to be gone are not among them.
fn unfenced(facts: &Facts, fenced: &[FencedVoter]) -> BTreeSet<Ordinal> {
    let has_new_disk = |member: &Ordinal| {
        facts.view.observations.contains_key(member) && facts.observation(*member).is_none()
    };
    let voters = facts.record.voters().filter(|(_, entry)| entry.vote.acknowledges());
    voters
        .map(|(member, _)| member)
        .filter(|member| {
            !has_new_disk(member) && fenced.iter().all(|voter| voter.member != *member)
        })
        .collect()
}

fn too_few_voters(facts: &Facts, fenced: &[FencedVoter]) -> Wait {
    let missing = unfenced(facts, fenced);
    Wait::ForFencedVoters {
        have: fenced.iter().filter(|voter| voter.counts).map(|voter| voter.member).collect(),
        needed: facts.record.read_quorum(),
        last_primary: last_primary(facts).filter(|member| missing.contains(member)),
        missing,
    }
}

/// Waits until an asynchronous old primary that cannot be reached must have fenced itself. Its
/// commits wait for no replica, so fencing the replicas does not stop it.
fn await_self_fence(facts: &Facts, fenced: &[FencedVoter]) -> Result<(), Wait> {
    let Some(old_primary) = last_primary(facts) else { return Ok(()) };
    if facts.record.quorum.synchronous || facts.record.quorum.acks == 0 {
        return Ok(());
    }
    // When the whole cluster starts, nothing has failed, and the newest writes are on the old
    // primary's disk.
    let all_are_starting = fenced.iter().all(|voter| !voter.seen.replication.saw_primary);
    if all_are_starting && facts.view.stage_age < GRACE_AT_START {
        return Err(Wait::ForMember(old_primary));
    }
    let has_exited =
        facts.observation_in_epoch(old_primary).is_some_and(|seen| seen.server != Server::Running);
    let quiet = fenced.iter().filter(|voter| {
        voter.counts && voter.seen.replication.activity == Activity::Detached { quiet: true }
    });
    if has_exited || quiet.count() >= facts.record.read_quorum() {
        return Ok(());
    }
    Err(Wait::ForSelfFence(old_primary))
}

/// Waits a moment for running members whose fence would change the choice, or would let them be
/// attached in the same revision. Safety does not depend on this wait.
fn await_late_members(facts: &Facts, cause: Cause, was_cut_off: bool) -> Result<(), Wait> {
    let is_last_primary = |member| Some(member) == last_primary(facts);
    // The last primary's newest writes may be on no other member: it has shut down to pause for a
    // switchover, or the whole cluster is just starting.
    let needs_last_primary = match cause {
        Cause::Switchover { .. } => !facts.record.quorum.is_lossless(),
        Cause::Stopped | Cause::Refused => {
            facts.view.observations.values().all(|seen| !seen.replication.saw_primary)
        }
        _ => false,
    };
    let is_needed = |member| {
        needs_last_primary && is_last_primary(member) && facts.observation(member).is_some()
    };
    let matters = |member: Ordinal| match cause {
        Cause::Switchover { to } | Cause::Backlog { to } => member == to || is_last_primary(member),
        Cause::Recovery => is_last_primary(member),
        Cause::Restart => facts.record.members[&member].vote == Vote::Counted,
        _ => was_cut_off || is_needed(member),
    };
    let is_late = |member: Ordinal| {
        let is_starting = (cause == Cause::Restart || is_needed(member))
            && !facts.observation(member).is_some_and(cannot_start);
        let is_hung =
            facts.disk_fault(member).is_some_and(|fault| fault.kind == DiskFaultKind::Hung);
        !is_hung
            && (facts.is_running(member) || is_starting)
            && facts.confirmed_position(member).is_none()
    };
    let grace =
        if cause == Cause::Restart || needs_last_primary { GRACE_AFTER_STOP } else { GRACE };
    match facts.record.members.keys().find(|&&member| matters(member) && is_late(member)) {
        Some(&member) if facts.view.stage_age < grace => Err(Wait::ForMember(member)),
        _ => Ok(()),
    }
}

/// The voters that can lead and hold the most: by their last marker, then by what they received.
fn most_advanced<'a, 'b>(fenced: &'a [FencedVoter<'b>]) -> Result<Vec<&'a FencedVoter<'b>>, Wait> {
    let rank = |voter: &&FencedVoter| (voter.replicated.last_marker(), voter.replicated.count());
    let Some(best) = fenced.iter().max_by_key(rank) else { return Ok(Vec::new()) };
    let marker = best.replicated.last_marker();
    let rivals = fenced.iter().filter(|voter| voter.replicated.last_marker() == marker);
    if let Some(rival) = rivals.clone().find(|voter| !best.replicated.contains(&voter.replicated)) {
        return Err(Wait::Unordered(best.member, rival.member));
    }
    let equals = rivals.filter(|voter| voter.can_lead && voter.replicated == best.replicated);
    let equals: Vec<_> = equals.collect();
    if equals.is_empty() { Err(Wait::BestCannotLead(best.member)) } else { Ok(equals) }
}

/// Records the choice, and attaches every member that is known to hold nothing that the winner lacks.
fn promote(facts: &Facts, cause: Cause, winner: &FencedVoter) -> Record {
    let base = winner.position.held();
    let mut next = facts.next_revision();
    next.stage = Stage::Promoting { cause };
    for (member, entry) in &mut next.members {
        let position = facts.confirmed_position(*member);
        let has_nothing_more = position.is_some_and(|position| base.contains(&position.held()));
        // A quarantine is not lifted here. `members::review` does that, because it also records
        // whose data may differ.
        if has_nothing_more && (facts.errant(*member).is_none() || cause == Cause::Recovery) {
            entry.desired_state = DesiredState::Follow;
        }
    }
    next.terms.push(Term {
        epoch: next.epoch,
        member: winner.member,
        disk: winner.seen.disk,
        source: winner.position.source.clone(),
        base,
        lossy: false,
    });
    next.terms.drain(..next.terms.len().saturating_sub(MAX_TERMS));
    next
}

//! Choosing a primary among the fenced voters.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use quorate_api::{Cause, DesiredState, History, Ordinal, Record, Source, Stage, Term, Vote};
use quorate_protocol::{Activity, Observation, Position, ReplicationFailure, Server};

use crate::shared::facts::{Facts, cannot_start};
use crate::{Wait, replicated::divergence};

/// How long a choice that is already safe waits for a member that would make it better.
const PATIENCE: Duration = Duration::from_secs(2);

/// The same after a stop, so that a cluster usually comes back whole and with the primary it had.
const PATIENCE_AFTER_STOP: Duration = Duration::from_secs(15);

/// The same after a start of the whole cluster, when that member may be in crash recovery.
const PATIENCE_AT_START: Duration = Duration::from_secs(60);

/// Bounds the record. A member whose reign was dropped is quarantined rather than copied over.
const MAX_REIGNS: usize = 16;

/// A voter that has stopped receiving, and what it held then.
#[derive(Clone)]
struct FencedVoter<'a> {
    member: Ordinal,
    seen: &'a Observation,
    position: &'a Position,
    counts: bool,
    /// What came from primaries, as far as it is [`ranked`]. A diverged voter still vouches for this much.
    replicated: History,
    can_lead: bool,
}

pub(crate) fn choose(facts: &Facts, cause: Cause) -> Result<Record, Wait> {
    let mut fenced = fenced_voters(facts, cause);
    let last = facts.record.terms.last();
    let is_last = |voter: &FencedVoter| {
        last.is_some_and(|reign| reign.member == voter.member && reign.disk == voter.seen.disk)
    };
    let has_last = fenced.iter().any(is_last);
    enough(facts, cause, &fenced, has_last)?;
    if !has_last {
        outwait_old_primary(facts, &fenced)?;
    }
    let cut_off = cause == Cause::Silent
        || cause == Cause::Refused
            && fenced.iter().any(|voter| !is_last(voter) && voter.seen.replication.saw_primary);

    // It may hold the most, but its peers cannot reach it.
    match cut_off.then(|| without(facts, &fenced, is_last)).flatten() {
        Some(others) => fenced = others,
        None => be_patient(facts, cause, cut_off)?,
    }
    if most_advanced(&fenced).is_err() {
        fenced = without(facts, &fenced, |voter| !voter.can_lead).unwrap_or(fenced);
    }
    let favourite = match cause {
        Cause::Switchover { to } => Some(to),
        _ => last.map(|reign| reign.member),
    };
    let winner = most_advanced(&fenced)?.into_iter().min_by_key(|voter| {
        let leaves = !facts.view.goal.may_lead(voter.member) || facts.is_disrupted(voter.member);
        // Equals differ only in empty transactions, and who has more than the winner cannot follow.
        let held = voter.position.held();
        let lacks_base = last.map(|reign| reign.base.without(&held).count());
        let must_apply = !voter.position.applied.contains(&voter.position.received);
        (
            lacks_base,
            leaves,
            Some(voter.member) != favourite,
            facts.may_differ(voter.member),
            Reverse(held.count()),
            must_apply,
            voter.member,
        )
    });
    let winner = winner.ok_or_else(|| too_few(facts, &fenced))?;
    Ok(crown(facts, cause, winner))
}

/// The others, if one of them can be chosen: any R hold all that counts.
fn without<'a>(
    facts: &Facts,
    fenced: &[FencedVoter<'a>],
    spare: impl Fn(&FencedVoter) -> bool,
) -> Option<Vec<FencedVoter<'a>>> {
    let others: Vec<_> = fenced.iter().filter(|voter| !spare(voter)).cloned().collect();
    let counted = others.iter().filter(|voter| voter.counts).count();
    (counted >= facts.record.read_quorum() && most_advanced(&others).is_ok()).then_some(others)
}

fn fenced_voters<'a>(facts: &Facts<'a>, cause: Cause) -> Vec<FencedVoter<'a>> {
    // Whatever its marker says, nobody can have judged it since it led or was named to.
    let last = match cause {
        Cause::Creation | Cause::Recovery => facts.record.voters().next().map(|(member, _)| member),
        _ => facts.record.terms.last().map(|reign| reign.member),
    };
    let voters = facts.record.voters().filter(|(_, seat)| seat.vote.acknowledges());
    let fenced = voters.filter_map(|(member, seat)| {
        let (seen, position) =
            (facts.current_observation(member)?, facts.confirmed_position(member)?);
        let errant = match (&seat.desired_state, cause) {
            (_, Cause::Creation | Cause::Recovery) => History::default(),
            (DesiredState::Quarantine { errant }, _) => {
                errant.union(&divergence::unexplained(facts, member, position))
            }
            _ => divergence::unexplained(facts, member, position),
        };
        let replicated = match divergence::is_in_doubt(facts, position) {
            true => position.held(),
            false => position.held().without(&errant),
        };
        Some(FencedVoter {
            member,
            seen,
            position,
            counts: seat.vote == Vote::Counted,
            replicated: ranked(facts, replicated),
            can_lead: errant.is_empty()
                && (!seen.has_quarantine_file || last == Some(member))
                && !matches!(
                    seen.replication.failure,
                    Some(ReplicationFailure::ApplierFailed | ReplicationFailure::ApplierStuck)
                ),
        })
    });
    fenced.collect()
}

/// Leaves out covers, whose originals a member may have had long before their place in the log.
/// One that has ended is in its reign's base, and whoever has that marker has the rest of the base.
fn ranked(facts: &Facts, replicated: History) -> History {
    let marker = replicated.last_marker();
    let base = facts.record.terms.iter().filter(|it| it.epoch == marker).map(|it| &it.base);
    let cover = facts.record.rollout.inject_empty.iter().map(|cover| &cover.transactions);
    let parts = base.chain(cover).map(|it| it.clone().only(|source| *source != Source::Markers));
    parts.fold(replicated.without(&facts.harmless()), |rest, part| rest.without(&part))
}

/// Any R counted voters hold every acknowledged write, and leave the old primary too few to commit.
/// The last chosen primary holds them all by itself.
fn enough(facts: &Facts, cause: Cause, fenced: &[FencedVoter], has_last: bool) -> Result<(), Wait> {
    if cause == Cause::RecordLost {
        // Only a voter that accepts the fence proves that it had stored no later record.
        let missing = unfenced(facts, fenced);
        if !missing.is_empty() {
            return Err(Wait::ForStoredRecords(missing));
        }
    }
    // After a lost record, the lost disks may have been the only ones to know of a later primary.
    let is_latest = cause != Cause::RecordLost || facts.record.quorum.acks == 0;
    if has_last && is_latest
        || fenced.iter().filter(|voter| voter.counts).count() >= facts.record.read_quorum()
    {
        return Ok(());
    }
    Err(too_few(facts, fenced))
}

/// The voters that may yet be fenced: not those whose disk is known to be gone.
fn unfenced(facts: &Facts, fenced: &[FencedVoter]) -> BTreeSet<Ordinal> {
    let voters = facts.record.voters().filter(|(_, seat)| seat.vote.acknowledges());
    voters
        .map(|(member, _)| member)
        .filter(|member| fenced.iter().all(|voter| voter.member != *member))
        .filter(|m| !facts.view.observations.contains_key(m) || facts.observation(*m).is_some())
        .collect()
}

fn too_few(facts: &Facts, fenced: &[FencedVoter]) -> Wait {
    let missing = unfenced(facts, fenced);
    let last = facts.record.terms.last().map(|reign| reign.member);
    Wait::ForFencedVoters {
        have: fenced.iter().filter(|voter| voter.counts).map(|voter| voter.member).collect(),
        needed: facts.record.read_quorum(),
        last_primary: last.filter(|member| missing.contains(member)),
        missing,
    }
}

/// Without acknowledgements to cut, only time stops an old primary that cannot be reached.
fn outwait_old_primary(facts: &Facts, fenced: &[FencedVoter]) -> Result<(), Wait> {
    let Some(last) = facts.record.terms.last() else { return Ok(()) };
    if facts.record.quorum.synchronous || facts.record.quorum.acks == 0 {
        return Ok(());
    }
    // After a start of the whole cluster nothing has failed, and its newest writes are on its disk.
    let starting = fenced.iter().all(|voter| !voter.seen.replication.saw_primary);
    if starting && facts.view.stage_age < PATIENCE_AT_START {
        return Err(Wait::ForMember(last.member));
    }
    let exited =
        facts.observation_in_epoch(last.member).is_some_and(|seen| seen.server != Server::Running);
    let quiet = fenced.iter().filter(|voter| {
        voter.counts && voter.seen.replication.activity == Activity::Detached { quiet: true }
    });
    if exited || quiet.count() >= facts.record.read_quorum() {
        return Ok(());
    }
    Err(Wait::ForSelfFence(last.member))
}

/// Waits a moment for running members whose fence would change the choice, or spare a revision.
fn be_patient(facts: &Facts, cause: Cause, cut_off: bool) -> Result<(), Wait> {
    let last = facts.record.terms.last().map(|reign| reign.member);
    // Its last writes may be on no other member: it has ended to pause, or all are just starting.
    let awaits_last = match cause {
        Cause::Switchover { .. } => !facts.record.quorum.is_lossless(),
        Cause::Stopped | Cause::Refused => {
            facts.view.observations.values().all(|seen| !seen.replication.saw_primary)
        }
        _ => false,
    };
    let is_awaited =
        |member| awaits_last && Some(member) == last && facts.observation(member).is_some();
    let matters = |member: Ordinal| match cause {
        Cause::Switchover { to } => member == to || Some(member) == last,
        Cause::Recovery => Some(member) == last,
        Cause::Restart => facts.record.members[&member].vote == Vote::Counted,
        _ => cut_off || is_awaited(member),
    };
    let late = facts.record.members.keys().copied().filter(|m| matters(*m)).find(|member| {
        let runs = facts.observation(*member).is_some_and(|seen| seen.server == Server::Running);
        let starts = (cause == Cause::Restart || is_awaited(*member))
            && !facts.observation(*member).is_some_and(cannot_start);
        (runs || starts) && facts.confirmed_position(*member).is_none()
    });
    let patience =
        if cause == Cause::Restart || awaits_last { PATIENCE_AFTER_STOP } else { PATIENCE };
    match late {
        Some(member) if facts.view.stage_age < patience => Err(Wait::ForMember(member)),
        _ => Ok(()),
    }
}

/// Those that can lead and hold the most: by last marker, then by what they received.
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

/// Records the choice, and attaches every member that is already known to be behind the winner.
fn crown(facts: &Facts, cause: Cause, winner: &FencedVoter) -> Record {
    let base = winner.position.held();
    let mut next = facts.next_revision();
    next.stage = Stage::Promoting { cause };
    for (member, seat) in &mut next.members {
        let behind = facts.confirmed_position(*member).is_some_and(|p| base.contains(&p.held()));
        // The review of the seats ends a quarantine, because it notes whose data may differ.
        if behind && (facts.errant(*member).is_none() || cause == Cause::Recovery) {
            seat.desired_state = DesiredState::Follow;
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
    next.terms.drain(..next.terms.len().saturating_sub(MAX_REIGNS));
    next
}

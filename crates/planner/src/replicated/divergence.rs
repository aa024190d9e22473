//! Tells apart a member that is behind, one with an unacknowledged tail, and one that is errant.

use quorate_api::{DesiredState, History, Ordinal, Record, Source, Term};
use quorate_protocol::{Observation, Position};

use crate::shared::facts::Facts;

/// How a member's history compares with the primary's.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The primary holds everything that the member does.
    Clean,
    /// The member has these writes of a deposed primary, which no client saw acknowledged.
    Tail(History),
    /// The member has these transactions that the primary lacks, and they are not just a tail.
    Errant(History),
}

/// Compares a member with the primary, once both have reported a position. What a member receives
/// while it `is_attached` comes from the primary, even if the primary has not reported it yet.
pub(super) fn verdict(facts: &Facts, seen: &Observation, is_attached: bool) -> Option<Verdict> {
    let position = seen.replication.position.as_ref()?;
    let (term, mut primary) = facts.primary_history()?;
    if is_attached {
        primary = primary.union(&position.received);
    }
    let injected = being_injected(facts, seen.member, position);
    let held = position.held().without(&facts.harmless());
    Some(match compare(facts.record, term, &primary, &held, &injected) {
        // The primary may have come to hold the same numbers, but for other transactions.
        Verdict::Clean if !seen.conflicting.is_empty() => Verdict::Errant(seen.conflicting.clone()),
        Verdict::Tail(extra) | Verdict::Errant(extra) if !seen.conflicting.is_empty() => {
            Verdict::Errant(extra.union(&seen.conflicting))
        }
        // An earlier record quarantined the member, and may have known more than this one does.
        Verdict::Tail(extra) if seen.has_quarantine_file => Verdict::Errant(extra),
        verdict => verdict,
    })
}

fn is_server(source: &Source) -> bool {
    matches!(source, Source::Server(_))
}

/// Compares what a member has `held` with `primary`, the least that the primary of `term` holds.
/// `injected` are the empty transactions that this primary or an earlier one may have sent it.
fn compare(
    record: &Record,
    term: &Term,
    primary: &History,
    held: &History,
    injected: &History,
) -> Verdict {
    let mut extra = held.without(primary);
    let follows_this_primary = held.last_marker() == term.epoch;
    if follows_this_primary {
        // The member can be ahead of the primary's last report, but not of the primary itself.
        extra = extra.only(|source| is_server(source) && *source != term.source).without(injected);
    }
    if extra.is_empty() {
        return Verdict::Clean;
    }
    let diverged_in = held.without(&extra).last_marker();
    let followed_since: Vec<_> = (record.terms.iter())
        .filter(|past| past.epoch >= diverged_in && held.holds(&Source::Markers, past.epoch))
        .collect();
    // A write that a lossless primary acknowledged would be on the present primary. So the extra
    // writes of such a primary were never acknowledged.
    let is_unacknowledged = |source: &Source| {
        let mut authors = followed_since.iter().filter(|past| past.source == *source).peekable();
        let is_explained = authors.peek().is_some() || extra.without(injected).last(source) == 0;
        !is_server(source) || is_explained && authors.all(|past| !past.lossy)
    };
    if !follows_this_primary && extra.sources().all(|(source, _)| is_unacknowledged(source)) {
        Verdict::Tail(extra)
    } else {
        Verdict::Errant(extra)
    }
}

/// Whether the primary that a member last followed was chosen by a record that was then lost.
fn followed_unknown_primary(facts: &Facts, position: &Position) -> bool {
    facts.record.terms.last().is_some_and(|last| last.epoch < position.held().last_marker())
}

fn all_voters_are_fenced(facts: &Facts) -> bool {
    facts.record.voters().all(|(member, _)| facts.confirmed_position(member).is_some())
}

/// Whether a member's [`unexplained`] transactions may be acknowledged writes after all, whose other
/// holders are gone.
pub(super) fn is_in_doubt(facts: &Facts, position: &Position) -> bool {
    followed_unknown_primary(facts, position) && !all_voters_are_fenced(facts)
}

/// The empty transactions that a primary is injecting, except those whose originals the member has.
fn being_injected(facts: &Facts, member: Ordinal, position: &Position) -> History {
    let Some(order) = &facts.record.rollout.inject_empty else { return History::default() };
    let injected = order.transactions.clone().only(|source| *source != position.source);
    match facts.errant(member) {
        Some(originals) => injected.without(originals),
        None => injected,
    }
}

/// What a member holds that no primary can have sent it. This needs no primary to compare with, so
/// it works during a failover.
pub(super) fn unexplained(facts: &Facts, member: Ordinal, position: &Position) -> History {
    let terms = &facts.record.terms;
    let marker = position.held().last_marker();
    let followed = terms.iter().find(|term| term.epoch == marker);
    // The member was the last primary itself, or there has been none.
    if followed == terms.last() && followed.is_none_or(|term| term.source == position.source) {
        return History::default();
    }
    let is_foreign =
        |source: &Source| is_server(source) && followed.is_none_or(|term| term.source != *source);
    let mut suspect = position.applied.without(&position.received).only(is_foreign);
    suspect = terms.iter().fold(suspect, |rest, term| rest.without(&term.base));
    suspect = suspect.without(&being_injected(facts, member, position)).without(&facts.harmless());
    if suspect.is_empty() {
        return suspect;
    }
    let positions = || {
        let all = facts.view.observations.values();
        all.filter_map(|seen| Some((seen.member, seen.replication.position.as_ref()?)))
    };
    let others = || positions().filter(|(other, _)| *other != member);
    let mut written_on_replicas = History::default();
    if followed_unknown_primary(facts, position) {
        // Any member may have been that primary. If this one alone holds the marker, it was.
        let was_primary = all_voters_are_fenced(facts)
            && others().all(|(_, other)| other.held().last_marker() != marker);
        suspect = suspect.only(|source| !was_primary && *source == position.source);
    } else {
        // A copy takes its donor's errant transactions along, so a second holder does not clear
        // transactions that have a member's own source.
        let is_a_member = |source: &Source| positions().any(|(_, any)| any.source == *source);
        written_on_replicas = suspect.clone().only(is_a_member);
    }
    // A primary can commit under any source, and a copy does not show what was received. So a
    // transaction that another voter in good standing holds too is taken to be replicated.
    let witnesses = others().filter(|(other, _)| {
        facts.record.members.get(other).is_some_and(|entry| {
            entry.vote.acknowledges()
                && !matches!(entry.desired_state, DesiredState::Quarantine { .. })
        })
    });
    witnesses
        .fold(suspect, |rest, (_, other)| rest.without(&other.held()))
        .union(&written_on_replicas)
}

//! Telling a member that is behind from one with a tail, and both from one that is errant.

use quorate_api::{DesiredState, History, Ordinal, Record, Source, Term};
use quorate_protocol::Position;

use crate::shared::facts::Facts;

/// How a member's history stands to the primary's.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The primary holds all of it.
    Clean,
    /// It has writes of a deposed primary that no client saw acknowledged.
    Tail(History),
    /// It has something else that the primary lacks.
    Errant(History),
}

fn is_server(source: &Source) -> bool {
    matches!(source, Source::Server(_))
}

/// Compares `held` with `primary`, the least that the primary of `reign` holds. `empty` is what
/// this primary or an earlier one may have given the member as a cover.
pub(crate) fn judge(
    record: &Record,
    reign: &Term,
    primary: &History,
    held: &History,
    empty: &History,
) -> Verdict {
    let mut extra = held.without(primary);
    let in_this_epoch = held.last_marker() == reign.epoch;
    if in_this_epoch {
        // It can be ahead of the primary's last report, but not of the primary.
        extra = extra.only(|source| is_server(source) && *source != reign.source).without(empty);
    }
    if extra.is_empty() {
        return Verdict::Clean;
    }
    let parted_in = held.without(&extra).last_marker();
    let followed_since: Vec<_> = (record.terms.iter())
        .filter(|past| past.epoch >= parted_in && held.holds(&Source::Markers, past.epoch))
        .collect();
    let unacknowledged = |source: &Source| {
        let mut authors = followed_since.iter().filter(|past| past.source == *source).peekable();
        let is_explained = authors.peek().is_some() || extra.without(empty).last(source) == 0;
        !is_server(source) || is_explained && authors.all(|past| !past.lossy)
    };
    if !in_this_epoch && extra.sources().all(|(source, _)| unacknowledged(source)) {
        Verdict::Tail(extra)
    } else {
        Verdict::Errant(extra)
    }
}

/// Whether the primary that it last followed was chosen by a record that was then lost.
fn has_lost_reign(facts: &Facts, position: &Position) -> bool {
    facts.record.terms.last().is_some_and(|last| last.epoch < position.held().last_marker())
}

fn all_voters_are_fenced(facts: &Facts) -> bool {
    facts.record.voters().all(|(member, _)| facts.confirmed_position(member).is_some())
}

/// Whether what is [`unexplained`] may yet be acknowledged writes, whose other holders are gone.
pub(crate) fn is_in_doubt(facts: &Facts, position: &Position) -> bool {
    has_lost_reign(facts, position) && !all_voters_are_fenced(facts)
}

/// The empty transactions that a primary is writing, but for those whose originals this member has.
pub(crate) fn covering(facts: &Facts, member: Ordinal, position: &Position) -> History {
    let Some(cover) = &facts.record.rollout.inject_empty else { return History::default() };
    let empty = cover.transactions.clone().only(|source| *source != position.source);
    facts.errant(member).into_iter().fold(empty, |empty, own| empty.without(own))
}

/// What a member holds that no primary can have given it. This needs no primary to compare with.
pub(crate) fn unexplained(facts: &Facts, member: Ordinal, position: &Position) -> History {
    let reigns = &facts.record.terms;
    let marker = position.held().last_marker();
    let followed = reigns.iter().find(|reign| reign.epoch == marker);
    if followed == reigns.last() && followed.is_none_or(|reign| reign.source == position.source) {
        return History::default();
    }
    let mut own = position.applied.without(&position.received);
    own = own.only(|source| is_server(source) && followed.is_none_or(|r| r.source != *source));
    own = reigns.iter().fold(own, |rest, reign| rest.without(&reign.base));
    own = own.without(&covering(facts, member, position)).without(&facts.harmless());
    if own.is_empty() {
        return own;
    }
    let positions = || {
        let seen = facts.view.observations.values();
        seen.filter_map(|seen| Some((seen.member, seen.replication.position.as_ref()?)))
    };
    let others = || positions().filter(|(other, _)| *other != member);
    let mut on_replicas = History::default();
    if has_lost_reign(facts, position) {
        // Any member may have led then. One that alone holds the marker did.
        let led = all_voters_are_fenced(facts)
            && others().all(|(_, other)| other.held().last_marker() != marker);
        own = own.only(|source| !led && *source == position.source);
    } else {
        // A copy takes its donor's errant transactions along, so two holders prove nothing.
        on_replicas = own.clone().only(|source| positions().any(|(_, it)| it.source == *source));
    }
    // A primary can commit under any source, and a copy does not show what was received.
    let witnesses = others().filter(|(other, _)| {
        let seat = facts.record.members.get(other);
        seat.is_some_and(|it| {
            it.vote.acknowledges() && !matches!(it.desired_state, DesiredState::Quarantine { .. })
        })
    });
    witnesses.fold(own, |rest, (_, other)| rest.without(&other.held())).union(&on_replicas)
}

//! Telling a member that is behind from one with a tail, and both from one that is errant.

use quorate_api::{History, Ordinal, Position, Record, Reign, Source};

use crate::facts::Facts;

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

/// Compares `held` with `primary`, the least that the primary of `reign` holds.
pub(crate) fn judge(record: &Record, reign: &Reign, primary: &History, held: &History) -> Verdict {
    let mut extra = held.without(primary);
    let in_this_epoch = held.last_marker() == reign.epoch;
    if in_this_epoch {
        // It can be ahead of the primary's last report, but not of the primary.
        extra = extra.only(|source| is_server(source) && *source != reign.source);
    }
    if extra.is_empty() {
        return Verdict::Clean;
    }
    let parted_in = held.without(&extra).last_marker();
    let followed_since: Vec<_> = (record.reigns.iter())
        .filter(|past| past.epoch >= parted_in && held.holds(&Source::Markers, past.epoch))
        .collect();
    let unacknowledged = |source: &Source| {
        let mut authors = followed_since.iter().filter(|past| past.source == *source).peekable();
        !is_server(source) || authors.peek().is_some() && authors.all(|past| !past.lossy)
    };
    if !in_this_epoch && extra.sources().all(|(source, _)| unacknowledged(source)) {
        Verdict::Tail(extra)
    } else {
        Verdict::Errant(extra)
    }
}

/// What a member holds that no primary can have given it. This needs no primary to compare with.
pub(crate) fn unexplained(facts: &Facts, member: Ordinal, position: &Position) -> History {
    let reigns = &facts.record.reigns;
    let marker = position.held().last_marker();
    let followed = reigns.iter().find(|reign| reign.epoch == marker);
    if followed == reigns.last() && followed.is_none_or(|reign| reign.source == position.source) {
        return History::default();
    }
    let own = position.applied.without(&position.received);
    let own = own.only(|source| is_server(source) && followed.is_none_or(|r| r.source != *source));
    let own = reigns.iter().fold(own, |rest, reign| rest.without(&reign.base));
    // A primary can commit under any source, and a copy does not show what was received.
    let others = facts.view.observations.values().filter(|seen| seen.member != member);
    let others = others.filter_map(|seen| seen.replication.position.as_ref());
    others.fold(own, |rest, other| if rest.is_empty() { rest } else { rest.without(&other.held()) })
}

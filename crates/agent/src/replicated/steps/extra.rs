//! What a replica may conclude by itself from transactions that its source lacks.
//!
//! The replica's assignment may be out of date. Its source may then have been deposed, and have
//! dropped a tail that the replica received from it. Such a tail is not errant.

use quorate_api::{History, Source, Term};
use quorate_engines::Offer;

/// The part of `extra` that has the numbers of the primary's own writes. A primary holds all of its
/// writes, so these were written elsewhere, and will conflict with the next ones that it writes.
pub(super) fn conflicting(
    extra: &History,
    held: &History,
    term: Option<&Term>,
    offer: &Offer,
) -> History {
    let still_leads = |term: &&Term| {
        offer.is_primary
            && offer.held.last_marker() <= term.epoch
            && held.last_marker() == term.epoch
    };
    let term = term.filter(still_leads);
    extra.clone().only(|source| term.is_some_and(|term| term.source == *source))
}

/// Whether the replica, whose own writes would have the source `own`, wrote any of `extra`. Those can
/// never reach its source, which may lack other transactions merely because it is behind.
pub(super) fn has_own_writes(extra: &History, own: &Source, term: Option<&Term>) -> bool {
    // On PostgreSQL every member would write the same timeline in one epoch, and the primary does.
    extra.last(own) > 0 && term.is_none_or(|term| term.source != *own)
}

#[cfg(test)]
mod tests {
    use quorate_api::{DiskId, Ordinal};

    use super::*;

    fn timeline() -> Source {
        Source::Server("timeline-7".into())
    }

    fn term() -> Term {
        let (member, disk, base) = (Ordinal(1), DiskId(1), History::default());
        Term { epoch: 3, member, disk, source: timeline(), base, lossy: false }
    }

    fn history(last_marker: u64, first: u64, last: u64) -> History {
        History::from_iter([(Source::Markers, 1, last_marker), (timeline(), first, last)])
    }

    #[test]
    fn a_tail_on_the_primarys_timeline_was_not_written_by_the_replica() {
        let tail = History::from_iter([(timeline(), 11, 12)]);
        assert!(!has_own_writes(&tail, &timeline(), Some(&term())));
        let other = Term { source: Source::Server("other".into()), ..term() };
        assert!(has_own_writes(&tail, &timeline(), Some(&other)));
    }

    #[test]
    fn a_tail_conflicts_only_while_its_primary_leads_in_the_same_epoch() {
        let held = history(3, 1, 12);
        for (last_marker, expected) in [(3, 2), (5, 0)] {
            let offer = Offer {
                held: history(last_marker, 1, 10),
                purged: History::default(),
                is_primary: true,
                admitted: true,
            };
            let extra = held.without(&offer.held);
            assert_eq!(conflicting(&extra, &held, Some(&term()), &offer).count(), expected);
        }
    }
}

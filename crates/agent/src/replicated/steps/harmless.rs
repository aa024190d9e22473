//! Finds a replica's own transactions that change no row, such as a reader's `FLUSH TABLES`.
//!
//! Such transactions do not count as divergence. The replica stays attached, and the primary commits an empty
//! transaction with the ID of each.

use quorate_api::History;
use quorate_engines::{Error, Session};
use quorate_protocol::{Assignment, Position};

/// More transactions than this are not read, and count as a divergence.
const MOST_EXAMINED: u64 = 1000;

/// The last verdict on the server's own transactions.
#[derive(Default)]
pub(super) struct Harmless {
    examined: History,
    are_harmless: bool,
}

impl Harmless {
    /// Brings the verdict up to date with that position.
    pub(super) async fn examine(
        &mut self,
        session: &mut dyn Session,
        position: &Position,
        assignment: Option<&Assignment>,
    ) -> Result<(), Error> {
        let own = own_transactions(position, assignment);
        if own != self.examined {
            let is_worth_reading = (1..=MOST_EXAMINED).contains(&own.count());
            self.are_harmless = is_worth_reading && session.are_harmless(&own).await?;
            self.examined = own;
        }
        Ok(())
    }

    /// The server's own transactions that the record does not know, if none of them changes a row.
    pub(super) fn transactions(&self) -> History {
        if self.are_harmless { self.examined.clone() } else { History::default() }
    }
}

/// What the server has committed by itself, unless it did so as the latest primary.
fn own_transactions(position: &Position, assignment: Option<&Assignment>) -> History {
    let latest = assignment.and_then(|assignment| assignment.order.last_primary.as_ref());
    match latest.filter(|term| term.source != position.source) {
        Some(term) => {
            position.applied.clone().only(|source| *source == position.source).without(&term.base)
        }
        None => History::default(),
    }
}

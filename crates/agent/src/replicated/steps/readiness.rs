//! Decides whether a member that is not the primary may serve reads.

use std::time::Duration;

use quorate_engines::{Error, Reading, Session};
use quorate_protocol::{Assignment, Contact};
use tokio::time::Instant;

use crate::member::Member;
use crate::replicated::contacts::Contacts;
use crate::sql::quarantine;

/// How long a replica stays ready while it attaches again.
const REATTACH_GRACE: Duration = Duration::from_secs(5);

/// How a member's data compares with the primary's.
#[derive(Clone, Copy)]
pub(super) enum Freshness {
    /// The member is attached, and within `max_lag`.
    Current,
    /// The member lags too far, or its replication has failed.
    Stale,
    /// The member is not attached, or has not measured its lag yet.
    Unknown,
}

pub(super) struct Readiness {
    /// When the data was last known to be within `max_lag` of the primary's.
    current_at: Instant,
    /// While the member is ready: when it last was current, or had no primary to attach to.
    ready_at: Option<Instant>,
}

impl Readiness {
    pub(super) fn new() -> Self {
        Self { current_at: Instant::now(), ready_at: None }
    }

    /// Makes the member not ready until it is current again.
    pub(super) fn reset(&mut self) {
        self.ready_at = None;
    }

    /// Decides whether the member is ready now.
    pub(super) fn decide(
        &mut self,
        member: &Member,
        contacts: &Contacts,
        assignment: Option<&Assignment>,
        freshness: Freshness,
    ) -> bool {
        let allowing = assignment.filter(|assignment| {
            assignment.order.may_serve_reads && !quarantine::is_marked(member)
        });
        self.ready_at = match (allowing, freshness) {
            (None, _) | (_, Freshness::Stale) => None,
            (_, Freshness::Current) => {
                self.current_at = Instant::now();
                Some(self.current_at)
            }
            (Some(assignment), Freshness::Unknown) => {
                self.while_detached(assignment, contacts.with_primary(assignment))
            }
        };
        self.ready_at.is_some()
    }

    /// The next value of `ready_at` for a member that is not attached. It stays ready while its
    /// primary is replaced, but not once its data may be older than `max_lag`.
    fn while_detached(&mut self, assignment: &Assignment, contact: Contact) -> Option<Instant> {
        let ready_at = self.ready_at?;
        let order = &assignment.order;
        // There is no primary, so there is no newer data either.
        if order.is_fencing {
            self.current_at = Instant::now();
        }
        // A primary may have been unreachable for `detect_after` before that was noticed.
        let allowed =
            assignment.max_lag.saturating_sub(assignment.detect_after).max(REATTACH_GRACE);
        if self.current_at.elapsed() > allowed {
            return None;
        }
        let awaits_primary =
            !order.has_served || matches!(contact, Contact::Refused | Contact::Silent);
        if awaits_primary {
            Some(Instant::now())
        } else {
            (ready_at.elapsed() < REATTACH_GRACE).then_some(ready_at)
        }
    }
}

/// Lets clients log in exactly while the member is ready.
pub(super) async fn admit_readers(
    session: &mut dyn Session,
    reading: &Reading,
    ready: bool,
) -> Result<(), Error> {
    if reading.online != ready {
        session.set_online(ready).await?;
    }
    Ok(())
}

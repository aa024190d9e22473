//! Keeps a rebuild from waiting for ever for a server that hangs, or never finishes starting.
//!
//! Before it replaces a member's data, the planner compares the member's final position with the
//! primary's. It goes on without that only if the member reports a problem.

use std::cell::RefCell;
use std::time::Duration;

use quorate_protocol::{Assignment, Role};
use tokio::time::Instant;

use crate::clock::track;

const PATIENCE: Duration = Duration::from_secs(20);

pub(super) const UNCONFIRMED: &str = "its server has not confirmed which transactions it holds";

/// Since when a rebuild has waited for this member's server, with no break.
#[derive(Default)]
pub(super) struct RebuildWait(RefCell<Option<Instant>>);

impl RebuildWait {
    /// Call this for every observation. A quarantined member is never overdue, because it may have
    /// further transactions that have to be saved.
    pub(super) fn is_overdue(&self, assignment: Option<&Assignment>, is_confirmed: bool) -> bool {
        let is_awaited = assignment.is_some_and(|Assignment { role, order, .. }| {
            *role == Role::Fenced && order.is_rebuilt && order.errant.is_none()
        });
        track(&mut self.0.borrow_mut(), is_awaited && !is_confirmed)
            .is_some_and(|since| since.elapsed() > PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use quorate_api::{DiskId, History};
    use tokio::time::advance;

    use super::*;
    use crate::volume::tests::assignment;

    #[tokio::test(start_paused = true)]
    async fn only_an_unbroken_wait_for_a_member_that_is_not_quarantined_ends() {
        let (wait, mut rebuilt) = (RebuildWait::default(), assignment(DiskId(1), 2, 5));
        rebuilt.order.is_rebuilt = true;
        for (is_confirmed, expected) in [(true, false), (false, false), (false, true)] {
            assert_eq!(wait.is_overdue(Some(&rebuilt), is_confirmed), expected);
            advance(PATIENCE * 2).await;
        }
        rebuilt.order.errant = Some(History::default());
        assert!(!wait.is_overdue(Some(&rebuilt), false));
    }
}

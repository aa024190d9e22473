//! Tracks for how long the member has been closed to clients, which happens before it is stopped.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::cluster_of;
use crate::clock::track;
use crate::member::Member;
use crate::state::Published;

/// How long routes take to change, and requests to end, when clients connect on this machine.
const LOCAL_DRAIN: Duration = Duration::from_secs(1);

/// How long routes take to change, and requests to end, when clients connect through a Service.
const SERVICE_DRAIN: Duration = Duration::from_secs(6);

pub(super) struct Drain {
    member: Rc<Member>,
    /// Whether the agent was told to stop.
    is_leaving: Cell<bool>,
    closed_since: Published<Option<Instant>>,
}

impl Drain {
    pub(super) fn new(member: Rc<Member>) -> Self {
        Self { closed_since: member.published(), member, is_leaving: Cell::new(false) }
    }

    /// Closes or opens the member, as the stored assignment says.
    pub(super) fn follow_assignment(&self) {
        let assignment = self.member.assignment();
        let cluster = assignment.as_deref().and_then(cluster_of);
        let is_closed = self.is_leaving.get()
            || cluster.is_some_and(|cluster| cluster.is_closed(self.member.ordinal));
        self.closed_since.update(|since| {
            track(since, is_closed);
        });
    }

    /// Closes the member whatever its assignments say, because the agent is about to stop.
    pub(super) fn close_for_good(&self) {
        self.is_leaving.set(true);
        self.follow_assignment();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed_since.get().is_some()
    }

    /// Whether the member has been closed for long enough to have no clients.
    pub(super) fn is_drained(&self) -> bool {
        let needed = if self.member.launch.hands_over { SERVICE_DRAIN } else { LOCAL_DRAIN };
        self.closed_since.get().is_some_and(|since| since.elapsed() >= needed)
    }
}

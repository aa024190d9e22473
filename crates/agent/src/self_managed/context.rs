//! What every part of the self-managed controller is given.

use std::rc::Rc;

use quorate_api::SelfManaged;
use quorate_engines::SelfManagedEngine;
use quorate_protocol::Assignment;
use tokio::time::Instant;

use super::readings::Status;
use crate::member::Member;
use crate::state::Reader;

pub(super) struct Context {
    pub member: Rc<Member>,
    pub engine: Rc<dyn SelfManagedEngine>,
    pub server: Reader<Status>,
}

impl Context {
    /// Whether a fresh reading says that the server is part of the cluster.
    pub(super) fn is_live(&self) -> bool {
        self.server.get().fresh_health(Instant::now()).is_some_and(|health| health.live)
    }
}

/// The state of the whole cluster, as an assignment carries it.
pub(super) fn cluster_of(assignment: &Assignment) -> Option<&SelfManaged> {
    assignment.order.self_managed.as_deref()
}

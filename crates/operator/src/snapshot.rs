//! What the planner's [`View`] of a cluster is made from.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorate_api::{DatabaseCluster, Ordinal};
use quorate_planner::{Goal, MemberResources, Request, View};
use tokio::time::Instant;

use crate::link::Observations;

/// All of a [`View`] but the observations, which change far more often. The cluster reconciler
/// takes a snapshot at each step, and shares it with the backup reconciler.
#[derive(PartialEq)]
pub(crate) struct Snapshot {
    /// The cluster, with its admitted spec and its stored status.
    pub cluster: Arc<DatabaseCluster>,
    pub goal: Goal,
    pub existing: BTreeMap<Ordinal, MemberResources>,
    pub request: Option<Request>,
    /// When the record came to its present epoch and stage.
    pub stage_began: Instant,
}

impl Snapshot {
    pub fn view<'a>(&'a self, observations: &'a Observations) -> View<'a> {
        View {
            goal: &self.goal,
            record: self.cluster.record(),
            observations,
            existing: &self.existing,
            request: self.request.as_ref(),
            stage_age: self.stage_began.elapsed(),
        }
    }
}

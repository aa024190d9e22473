//! The route reconciler: keeps a cluster's endpoints on its latest routes.

use std::sync::Arc;

use quorate_api::{DatabaseCluster, EngineProfile};
use quorate_planner::{Obstacle, Routes};

use crate::worker::Reconciler;
use crate::{Placement, Platform};

/// Where clients are to go.
#[derive(PartialEq)]
pub(super) struct DesiredRoutes {
    /// The cluster, without the parts of its status that change.
    pub cluster: Arc<DatabaseCluster>,
    pub routes: Routes,
    /// A change on the platform may have undone the routes, so it starts a new pass.
    pub placement: Arc<Placement>,
    /// Only the leader creates the endpoints, so becoming the leader starts a new pass.
    pub is_leader: bool,
}

pub(super) struct RouteReconciler {
    pub platform: Arc<dyn Platform>,
    pub profile: &'static EngineProfile,
}

impl Reconciler for RouteReconciler {
    type Desired = DesiredRoutes;

    async fn reconcile(&mut self, desired: &DesiredRoutes) -> Result<(), Obstacle> {
        Ok(self.platform.set_routes(&desired.cluster, self.profile, &desired.routes).await?)
    }
}

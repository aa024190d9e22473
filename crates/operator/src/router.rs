//! Keeps a cluster's endpoints on its latest routes.

use std::sync::Arc;

use quorate_api::{DatabaseCluster, EngineProfile};

use crate::dispatch::Context;
use crate::worker::Worker;
use crate::{Placement, Routes};

/// Where clients are to go. A new placement may have undone that, so it is a new wish.
#[derive(Clone, PartialEq)]
pub(crate) struct Routing {
    /// Without what changes with its status.
    pub cluster: Arc<DatabaseCluster>,
    pub routes: Routes,
    pub placement: Arc<Placement>,
    /// A platform leaves all but the routes themselves to the operator that leads.
    pub leads: bool,
}

pub(crate) fn start(context: Context, profile: &'static EngineProfile) -> Worker<Routing> {
    Worker::start(move |routing: Routing| {
        let platform = context.platform.clone();
        async move { Ok(platform.set_routes(&routing.cluster, profile, &routing.routes).await?) }
    })
}

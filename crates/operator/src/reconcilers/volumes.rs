//! The volume reconciler: grows each member's volume to the spec's size. It is separate from the
//! member reconciler, so that a size which the storage refuses blocks nothing else.

use std::sync::Arc;

use futures::future::join_all;
use quorate_planner::Obstacle;

use super::members::{DesiredMembers, most_serious};
use crate::Platform;
use crate::worker::Reconciler;

pub(super) struct VolumeReconciler {
    pub platform: Arc<dyn Platform>,
}

impl Reconciler for VolumeReconciler {
    type Desired = DesiredMembers;

    async fn reconcile(&mut self, desired: &DesiredMembers) -> Result<(), Obstacle> {
        if !desired.may_act {
            return Ok(());
        }
        let members = desired.actions.members.iter();
        let calls = members.map(|member| self.platform.grow_volume(&desired.cluster, *member));
        most_serious(join_all(calls).await.into_iter().map(|progress| progress?.finished()))
    }
}

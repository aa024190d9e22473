//! The ensemble reconciler: writes the spec of the ensemble that a cluster creates for itself. That
//! ensemble is a cluster like any other, with a cluster reconciler of its own.

use quorate_api::{DatabaseCluster, EngineProfile, Patch, Resource};
use quorate_planner::ensemble::{self, OwnEnsemble};
use quorate_planner::{Admitted, Obstacle, View};
use serde_json::json;

use crate::context::Context;
use crate::events::EventRecorder;
use crate::worker::{Reconciler, Worker};
use crate::{Progress, StoreError};

/// The cluster reconciler's handle on the ensemble reconciler.
pub(super) struct Ensemble {
    context: Context,
    worker: Worker<DesiredEnsemble>,
    /// This is `None` for a cluster that needs no ensemble, or uses somebody else's.
    own: Option<OwnEnsemble>,
}

impl Ensemble {
    pub fn start(context: &Context) -> Self {
        let worker = Worker::start(EnsembleReconciler { context: context.clone() });
        Self { context: context.clone(), worker, own: None }
    }

    /// Takes the reading of the ensemble that the other methods answer from.
    pub fn refresh(&mut self, Admitted { cluster, profile, .. }: &Admitted) {
        self.own = cluster.own_ensemble(profile).map(|wanted| OwnEnsemble {
            wanted: wanted.into(),
            stored: self.context.ensemble_of(cluster),
        });
    }

    /// How the cluster's servers reach the ensemble, while that is Ready as wanted. The cluster
    /// keeps its state under a path that is named after its engine.
    pub fn connection_string(&self, profile: &EngineProfile) -> Option<String> {
        Some(format!("{}/{}", self.own.as_ref()?.hosts()?, profile.name))
    }

    pub fn set_desired(&self, view: &View, may_act: bool) {
        let Some(own) = &self.own else { return };
        let stored = own.stored.as_ref().map(|stored| &stored.metadata);
        let desired = own.desired(view).filter(|_| may_act).map(|ensemble| DesiredEnsemble {
            ensemble,
            stored_spec: stored.map(|metadata| (metadata.uid.clone(), metadata.generation)),
        });
        self.worker.set_desired(desired);
    }

    /// What keeps the ensemble from being as its owner needs it.
    pub fn obstacle(&self, is_owner_stopped: bool) -> Option<Obstacle> {
        let write_failure = self.worker.current_outcome().and_then(Result::err);
        self.own.as_ref()?.obstacle(is_owner_stopped, write_failure)
    }
}

#[derive(PartialEq)]
struct DesiredEnsemble {
    ensemble: Box<DatabaseCluster>,
    /// The stored ensemble's UID and generation, so that somebody else's edit starts a new pass.
    stored_spec: Option<(String, Option<i64>)>,
}

struct EnsembleReconciler {
    context: Context,
}

impl Reconciler for EnsembleReconciler {
    type Desired = DesiredEnsemble;

    async fn reconcile(&mut self, desired: &DesiredEnsemble) -> Result<(), Obstacle> {
        let store = &self.context.store;
        let wanted = &*desired.ensemble;
        let Some(stored) = store.get::<DatabaseCluster>(&wanted.metadata.key()).await? else {
            store.apply(&Resource::Cluster(wanted.clone())).await?;
            return Ok(());
        };
        if stored.owner() != wanted.owner() {
            return Err(Obstacle::Blocked(format!(
                "Cluster {} exists, and is not this one's ensemble. Name it in \
                 spec.solr.zookeeper.connectionString, or give this cluster another name.",
                stored.metadata.name
            )));
        }
        let patch = ensemble::patch(&stored.spec, &wanted.spec);
        if !patch.is_empty() && stored.metadata.deletion_timestamp.is_none() {
            store.swap_spec(&stored, &patch).await?;
            let event = wanted.owner().and_then(|owner| ensemble::patch_event(&owner.name, &patch));
            EventRecorder::start(&self.context, &stored).record(event);
        }
        Ok(())
    }
}

/// Takes one step toward deleting the ensemble of a deleted cluster.
pub(super) async fn delete(
    context: &Context,
    owner: &DatabaseCluster,
) -> Result<Progress, StoreError> {
    let stored = context.store.get::<DatabaseCluster>(&owner.ensemble_key()).await?;
    let Some(ensemble) = stored.filter(|stored| stored.owner() == Some(owner.metadata.key()))
    else {
        return Ok(Progress::Done);
    };
    // While its owner lives, an ensemble keeps its data whoever deletes it. Only now does it get the
    // owner's policy.
    if ensemble.spec.deletes_data() != owner.spec.deletes_data() {
        let patch =
            Patch::from_iter([("deletionPolicy".to_owned(), json!(owner.spec.deletion_policy))]);
        context.store.swap_spec(&ensemble, &patch).await?;
    } else if ensemble.metadata.deletion_timestamp.is_none() {
        context.store.delete(&ensemble).await?;
    }
    Ok(Progress::Pending(format!("Waiting for its ensemble {} to go.", ensemble.metadata.name)))
}

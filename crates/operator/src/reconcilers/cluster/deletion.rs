//! Removes what a deleted cluster has, and then releases its finalizer.

use std::time::Duration;

use jiff::Timestamp;
use quorate_api::DatabaseCluster;
use quorate_planner::{Obstacle, status};

use crate::context::Context;
use crate::reconcilers::ensemble;
use crate::reconcilers::members::{MemberRemoval, is_current, remove_members};
use crate::{Progress, Removal, secrets};

const PAUSE: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

/// Returns once the cluster is gone from the store.
pub(super) async fn run(context: &Context, cluster: &DatabaseCluster) {
    loop {
        context.await_leadership().await;
        let pause = match step(context, cluster).await {
            Ok(Progress::Done) => return,
            Ok(Progress::Pending(_)) => PAUSE,
            Err(error) => {
                tracing::warn!(cluster = cluster.metadata.name, %error, "cannot delete the cluster");
                PAUSE_AFTER_ERROR
            }
        };
        tokio::time::sleep(pause).await;
    }
}

async fn step(context: &Context, deleted: &DatabaseCluster) -> Result<Progress, Obstacle> {
    let stored = context.store.get::<DatabaseCluster>(&deleted.metadata.key()).await?;
    let Some(cluster) = stored.filter(|stored| stored.metadata.uid == deleted.metadata.uid) else {
        return Ok(Progress::Done);
    };
    let outcome = remove_all(context, &cluster).await;
    let why = match &outcome {
        Ok(Progress::Done) => {
            context.store.release(&cluster).await?;
            return outcome;
        }
        Ok(Progress::Pending(why)) => why,
        Err(obstacle) => obstacle.message(),
    };
    let status = Some(status::deleting(&cluster, why, Timestamp::now()));
    if cluster.status != status {
        // If this write is lost, the next step repeats it.
        context.store.swap_status(&DatabaseCluster { status, ..cluster }).await.ok();
    }
    outcome
}

/// Removes the routes, the members, the ensemble and the Secrets, each once the one before is gone.
async fn remove_all(context: &Context, cluster: &DatabaseCluster) -> Result<Progress, Obstacle> {
    if cluster.is_paused() {
        let annotation = DatabaseCluster::RECONCILE_ANNOTATION;
        return Ok(Progress::Pending(format!("Nothing is done while {annotation} is false.")));
    }
    context.platform.remove_routes(cluster).await?;
    let placement = context.platform.observe(cluster).await?;
    let removals = (placement.members.iter()).map(|(&member, placed)| MemberRemoval {
        member,
        placed,
        why: Removal::Left,
    });
    let are_members_gone = remove_members(context, cluster, removals.collect()).await?;
    if !are_members_gone {
        let obstacle =
            placement.members.values().filter_map(|placed| placed.problem.as_ref()).min();
        let why = obstacle.map_or("Waiting for its members to go.", Obstacle::message);
        return Ok(Progress::Pending(why.to_owned()));
    }
    if let pending @ Progress::Pending(_) = ensemble::delete(context, cluster).await? {
        return Ok(pending);
    }
    if cluster.spec.deletes_data() {
        delete_secrets(context, cluster).await?;
    }
    Ok(Progress::Done)
}

async fn delete_secrets(context: &Context, cluster: &DatabaseCluster) -> Result<(), Obstacle> {
    // The CA goes last: a certificate that it signed must not outlive it.
    for key in [
        cluster.generated_secret(),
        cluster.generated_ensemble_secret(),
        cluster.agent_secret(),
        cluster.authority_secret(),
    ] {
        if let Some(secret) = context.store.secret(&key).await?
            && secrets::belongs_to(cluster, &secret)
            && is_current(context, cluster).await?
        {
            context.store.delete_secret(&secret).await?;
        }
    }
    Ok(())
}

//! Removing members, and whole clusters.

use std::time::Duration;

use quorate_api::{DatabaseCluster, Ordinal};

use crate::dispatch::Context;
use crate::{Obstacle, PlacedMember, Removal, credentials, ensemble, status};

const RETRY: Duration = Duration::from_millis(200);
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(2);

/// Whether the store itself, and no cache, still has this cluster with this spec. A stale view of
/// a deleted cluster would otherwise remove the members of a new one with its name.
async fn is_current(context: &Context, cluster: &DatabaseCluster) -> Result<bool, Obstacle> {
    let stored = context.store.get::<DatabaseCluster>(&cluster.metadata.key()).await?;
    Ok(stored.is_some_and(|stored| {
        stored.metadata.uid == cluster.metadata.uid
            && stored.metadata.generation == cluster.metadata.generation
    }))
}

/// A member that is to lose its instance, and perhaps its volume.
pub(crate) struct Doomed<'a> {
    pub member: Ordinal,
    pub placed: &'a PlacedMember,
    pub why: Removal,
}

/// Takes one step toward the removal of each: the agent first, then the volume if it is to go.
/// Returns whether nothing was left to do. `members` must have been observed before this call.
pub(crate) async fn remove_members(
    context: &Context,
    cluster: &DatabaseCluster,
    mut members: Vec<Doomed<'_>>,
) -> Result<bool, Obstacle> {
    members.retain(|Doomed { placed, why, .. }| {
        let deletes_data =
            *why == Removal::Rebuilt || *why == Removal::Left && cluster.spec.deletes_data();
        placed.instance.is_some() || deletes_data && placed.volume.is_some()
    });
    if members.is_empty() {
        return Ok(true);
    }
    if !is_current(context, cluster).await? {
        return Ok(false);
    }
    let platform = &context.platform;
    let removals = members.into_iter().map(|Doomed { member, placed, why }| async move {
        match (&placed.instance, &placed.volume) {
            (Some(instance), _) => platform.remove_member(cluster, member, instance, why).await,
            (None, Some(volume)) => platform.remove_volume(cluster, member, volume).await,
            (None, None) => Ok(()),
        }
    });
    Ok(futures::future::try_join_all(removals).await.map(|_| false)?)
}

/// Removes a deleted cluster, and lets it go once that is seen to be done.
pub(crate) async fn run(context: &Context, cluster: &DatabaseCluster) {
    loop {
        context.leads.clone().wait_for(|leads| *leads).await.ok();
        let pause = match step(context, cluster).await {
            Ok(true) => return,
            Ok(false) => RETRY,
            Err(error) => {
                tracing::warn!(cluster = cluster.metadata.name, %error, "cannot delete");
                RETRY_AFTER_ERROR
            }
        };
        tokio::time::sleep(pause).await;
    }
}

async fn step(context: &Context, deleted: &DatabaseCluster) -> Result<bool, Obstacle> {
    let stored = context.store.get::<DatabaseCluster>(&deleted.metadata.key()).await?;
    let Some(cluster) = stored.filter(|stored| stored.metadata.uid == deleted.metadata.uid) else {
        return Ok(true);
    };
    let waiting = remove_all(context, &cluster).await;
    let why = match &waiting {
        Ok(None) => {
            return context.store.release(&cluster).await.map(|()| true).map_err(Into::into);
        }
        Ok(Some(why)) => why.clone(),
        Err(error) => error.to_string(),
    };
    let status = Some(status::deleting(&cluster, &why));
    if cluster.status != status {
        // The next step says it again if this write is lost.
        context.store.swap_status(&DatabaseCluster { status, ..cluster }).await.ok();
    }
    waiting.map(|_| false)
}

/// Removes what it can, and says what is still to go.
async fn remove_all(
    context: &Context,
    cluster: &DatabaseCluster,
) -> Result<Option<String>, Obstacle> {
    if cluster.is_paused() {
        return Ok(Some(format!(
            "Nothing is done while {} is false.",
            DatabaseCluster::RECONCILE_ANNOTATION
        )));
    }
    context.platform.remove_routes(cluster).await?;
    let placement = context.platform.observe(cluster).await?;
    let all = placement.members.iter().map(|(&member, placed)| Doomed {
        member,
        placed,
        why: Removal::Left,
    });
    if !remove_members(context, cluster, all.collect()).await? {
        let problem = placement.members.values().filter_map(|placed| placed.problem.as_ref()).min();
        return Ok(Some(
            problem.map_or("Waiting for its members to go.".to_owned(), ToString::to_string),
        ));
    }
    if let Some(name) = ensemble::remove(context, cluster).await? {
        return Ok(Some(format!("Waiting for its ensemble {name} to go.")));
    }
    if cluster.spec.deletes_data() {
        // The authority goes last: a Secret that it signed must not outlive it.
        for key in [
            cluster.generated_secret(),
            cluster.generated_ensemble_secret(),
            cluster.agent_secret(),
            cluster.authority_secret(),
        ] {
            let secret = context.store.secret(&key).await?;
            let secret = secret.filter(|secret| credentials::is_ours(cluster, secret));
            if let Some(secret) = secret
                && is_current(context, cluster).await?
            {
                context.store.delete_secret(&secret).await?;
            }
        }
    }
    Ok(None)
}

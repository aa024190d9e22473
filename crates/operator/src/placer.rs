//! Gives a cluster its Secrets, members and volumes, and takes away those that it no longer has.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use quorate_api::{DatabaseCluster, EngineProfile, Ordinal};
use quorate_planner::PlatformActions;
use tokio::sync::{Mutex, SetOnce};
use tokio_rustls::TlsConnector;

use crate::credentials::{self, Credentials};
use crate::dispatch::Context;
use crate::teardown::Doomed;
use crate::worker::Worker;
use crate::{Obstacle, Placement, Removal, teardown};

/// What is to exist, and what did when that was planned.
#[derive(Clone, PartialEq)]
pub(crate) struct Layout {
    /// Without what changes with its status.
    pub cluster: Arc<DatabaseCluster>,
    pub platform_actions: PlatformActions,
    pub placement: Arc<Placement>,
    /// If not, nothing is made or removed, and only the authority is read.
    pub acts: bool,
}

/// Starts the placer. It sets `connector` as soon as the cluster's authority is known.
pub(crate) fn start(
    context: Context,
    profile: &'static EngineProfile,
    connector: Arc<SetOnce<TlsConnector>>,
) -> Worker<Layout> {
    let secured = Arc::new(SetOnce::new());
    let replaced = Arc::new(Mutex::default());
    Worker::start(move |layout: Layout| {
        let replaced = replaced.clone();
        let (context, connector, secured) = (context.clone(), connector.clone(), secured.clone());
        async move {
            if !layout.acts {
                return connect(&context, &layout.cluster, &connector).await;
            }
            let incomplete = layout.platform_actions.members.iter().any(|member| {
                layout.placement.members.get(member).is_none_or(|placed| placed.instance.is_none())
            });
            if incomplete || !secured.initialized() {
                let _turn = context.securing.enter().await;
                secure(&context, profile, &layout, &connector).await?;
                secured.set(()).ok();
            }
            place(&context, profile, &layout, &replaced).await
        }
    })
}

async fn connect(
    context: &Context,
    cluster: &DatabaseCluster,
    connector: &SetOnce<TlsConnector>,
) -> Result<(), Obstacle> {
    if !connector.initialized() {
        let found = credentials::connector(&*context.store, cluster).await?;
        let waiting = || Obstacle::Waiting("Waiting for the cluster's Secrets.".to_owned());
        connector.set(found.ok_or_else(waiting)?).ok();
    }
    Ok(())
}

async fn secure(
    context: &Context,
    profile: &EngineProfile,
    layout: &Layout,
    connector: &SetOnce<TlsConnector>,
) -> Result<(), Obstacle> {
    let cluster = &layout.cluster;
    let has_volumes = layout.placement.members.values().any(|placed| placed.volume.is_some());
    let credentials = Credentials { store: &*context.store, cluster, has_volumes };
    let authority = credentials.authority().await?;
    connect(context, cluster, connector).await?;
    credentials.ensure_agent(&authority, profile, &context.platform.hosts(cluster)).await
}

async fn place(
    context: &Context,
    profile: &'static EngineProfile,
    layout: &Layout,
    replaced: &Mutex<BTreeSet<String>>,
) -> Result<(), Obstacle> {
    let Layout { cluster, platform_actions, placement, .. } = layout;
    let doomed = placement.members.iter().filter_map(|(&member, placed)| {
        let why = match &platform_actions.discard {
            _ if !platform_actions.members.contains(&member) => Removal::Left,
            Some((_, volume)) if placed.volume.as_ref() == Some(volume) => Removal::Rebuilt,
            _ if platform_actions.stopped => Removal::Stopped,
            _ => return None,
        };
        Some(Doomed { member, placed, why })
    });
    let doomed: Vec<_> = doomed.collect();
    let stays = |member: &&Ordinal| {
        !platform_actions.stopped && doomed.iter().all(|it| it.member != **member)
    };
    let ensured = platform_actions.members.iter().filter(stays).map(|&member| async move {
        // First, so that nothing is ended whose successor is known to be impossible.
        context.platform.ensure_member(cluster, profile, member).await?.finished()?;
        let Some(instance) = platform_actions.replace.get(&member) else { return Ok(()) };
        if !replaced.lock().await.contains(instance) {
            context.platform.remove_member(cluster, member, instance, Removal::Outdated).await?;
            replaced.lock().await.insert(instance.clone());
        }
        Ok(())
    });
    // One member that cannot be placed keeps no other from it.
    let ensured = join_all(ensured).await;
    replaced
        .lock()
        .await
        .retain(|instance| platform_actions.replace.values().any(|it| it == instance));
    teardown::remove_members(context, cluster, doomed).await?;
    most_serious(ensured)
}

/// Starts the grower. It works apart from the placer, so a size that is refused blocks nothing else.
pub(crate) fn start_grower(context: Context) -> Worker<Layout> {
    Worker::start(move |Layout { cluster, platform_actions, acts, .. }: Layout| {
        let platform = context.platform.clone();
        async move {
            let members = platform_actions.members.iter().filter(|_| acts);
            let grown = join_all(members.map(|it| platform.grow_volume(&cluster, *it))).await;
            most_serious(grown.into_iter().map(|outcome| outcome?.finished()).collect())
        }
    })
}

fn most_serious(outcomes: Vec<Result<(), Obstacle>>) -> Result<(), Obstacle> {
    outcomes.into_iter().filter_map(Result::err).min().map_or(Ok(()), Err)
}

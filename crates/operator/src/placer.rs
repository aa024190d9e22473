//! Gives a cluster its Secrets, members and volumes, and takes away those that it no longer has.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use quorate_api::{DatabaseCluster, EngineProfile, Ordinal};
use tokio::sync::SetOnce;
use tokio_rustls::TlsConnector;

use crate::credentials::{self, Credentials};
use crate::dispatch::Context;
use crate::worker::Worker;
use crate::{Placement, PlatformError, teardown};

/// What is to exist, and what did when that was planned.
#[derive(Clone, PartialEq)]
pub(crate) struct Layout {
    /// Without what changes with its status.
    pub cluster: DatabaseCluster,
    pub members: BTreeSet<Ordinal>,
    pub placement: Placement,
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
    Worker::start(move |layout: Layout| {
        let (context, connector, secured) = (context.clone(), connector.clone(), secured.clone());
        async move {
            if !layout.acts {
                return connect(&context, &layout.cluster, &connector).await;
            }
            let incomplete = layout.members.iter().any(|member| {
                layout.placement.members.get(member).is_none_or(|placed| placed.instance.is_none())
            });
            if incomplete || !secured.initialized() {
                secure(&context, profile, &layout, &connector).await?;
                secured.set(()).ok();
            }
            place(&context, profile, &layout).await
        }
    })
}

async fn connect(
    context: &Context,
    cluster: &DatabaseCluster,
    connector: &SetOnce<TlsConnector>,
) -> Result<(), PlatformError> {
    if !connector.initialized() {
        let found = credentials::connector(&*context.store, cluster).await?;
        let waiting = || PlatformError::Waiting("Waiting for the cluster's Secrets.".to_owned());
        connector.set(found.ok_or_else(waiting)?).ok();
    }
    Ok(())
}

async fn secure(
    context: &Context,
    profile: &EngineProfile,
    layout: &Layout,
    connector: &SetOnce<TlsConnector>,
) -> Result<(), PlatformError> {
    let cluster = &layout.cluster;
    let has_volumes = layout.placement.members.values().any(|placed| placed.volume.is_some());
    let credentials = Credentials { store: &*context.store, cluster, has_volumes };
    let authority = credentials.authority().await?;
    connect(context, cluster, connector).await?;
    credentials.ensure_agent(&authority).await?;
    credentials.ensure_admin(profile).await
}

async fn place(
    context: &Context,
    profile: &'static EngineProfile,
    layout: &Layout,
) -> Result<(), PlatformError> {
    let Layout { cluster, members, placement, .. } = layout;
    let ensured =
        members.iter().map(|member| context.platform.ensure_member(cluster, profile, *member));
    // One member that cannot be placed keeps no other from it.
    let ensured = join_all(ensured).await;
    let surplus = placement.members.iter().filter(|(member, _)| !members.contains(member));
    teardown::remove_members(context, cluster, surplus).await?;
    ensured.into_iter().filter_map(Result::err).min().map_or(Ok(()), Err)
}

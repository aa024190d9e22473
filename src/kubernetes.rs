//! The Kubernetes platform, as the commands see it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use quorate_api::{Address, DatabaseCluster, EngineProfile, Ordinal};
use quorate_cli::{Kubernetes, Target, TargetError};
use quorate_discovery::KubernetesApi;
use quorate_engines::PROFILES;
use quorate_kubernetes::{Connection, Foreign, Pods, Remote, Scope, operate};
use quorate_operator::{Access, ClientAccess, PlatformError, Store, Tunnel};

use crate::discovery::DiscoveryApi;

pub fn scope(mut namespaces: Vec<String>) -> Scope {
    namespaces.sort();
    namespaces.dedup();
    if namespaces.is_empty() { Scope::All } else { Scope::Namespaces(namespaces) }
}

pub struct Found(pub Connection);

#[async_trait]
impl Kubernetes for Found {
    fn namespace(&self) -> &str {
        self.0.namespace()
    }

    async fn target(&self, namespaces: Vec<String>) -> Result<Arc<dyn Target>, TargetError> {
        Ok(Arc::new(Reached(Remote::open(&self.0, scope(namespaces)).await?)))
    }

    async fn api(&self) -> Result<(String, Box<dyn KubernetesApi>), TargetError> {
        Ok((self.0.name(), Box::new(DiscoveryApi(Foreign::open(&self.0).await?))))
    }

    async fn operate(
        &self,
        namespaces: Vec<String>,
        agent_image: String,
        stop: BoxFuture<'_, ()>,
    ) -> Result<(), TargetError> {
        Ok(operate(&self.0, scope(namespaces), agent_image, PROFILES, stop).await?)
    }
}

struct Reached(Remote);

#[async_trait]
impl Target for Reached {
    fn name(&self) -> String {
        self.0.name().to_owned()
    }

    fn store(&self) -> Arc<dyn Store> {
        self.0.store()
    }

    fn access(&self) -> Arc<dyn Access> {
        Arc::new(Forwarded(self.0.pods()))
    }

    fn replaces(
        &self,
        old: &DatabaseCluster,
        new: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> bool {
        quorate_kubernetes::replaces(old, new, profile)
    }

    async fn has_operator(&self) -> bool {
        self.0.may_have_operator().await
    }

    async fn way_to_primary(
        &self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> Result<(Address, &'static str), TargetError> {
        let title = "a port-forward to the pod that the read-write Service selects, which leaves out kube-proxy's delay";
        Ok((self.0.pods().primary(cluster, profile).await?, title))
    }

    fn pace(&self) -> Duration {
        Duration::from_millis(500)
    }

    async fn check_tunnels(&self, cluster: &DatabaseCluster) -> Result<(), TargetError> {
        Ok(self.0.pods().require_forwarding(cluster).await?)
    }
}

/// Members are in pods, and the client program is on this machine.
struct Forwarded(Pods);

#[async_trait]
impl Access for Forwarded {
    async fn logs(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        tail: Option<usize>,
        follow: bool,
    ) -> Result<BoxStream<'static, String>, PlatformError> {
        self.0.logs(cluster, member, tail, follow).await
    }

    async fn agent(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<Box<dyn Tunnel>, PlatformError> {
        self.0.agent(cluster, member).await
    }

    async fn client(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
        read_only: bool,
    ) -> Result<ClientAccess, PlatformError> {
        let address = self.0.server(cluster, profile, read_only).await?;
        let program = quorate_local::client(profile, cluster.version(profile), None).await?;
        Ok(ClientAccess { program, address })
    }
}

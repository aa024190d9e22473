//! A Kubernetes cluster as a target.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use quorate_api::{Address, DatabaseCluster, EngineProfile, Ordinal};
use quorate_discovery::{Filter, Kind, KubernetesApi, Output};
use quorate_kubernetes::{Collection, Connection, DynamicClient, Pods, Remote, Scope};
use quorate_operator::{Access, ClientAccess, PlatformError, Store, Tunnel};
use serde_json::Value;

use super::Target;
use crate::error::Error;

/// The scope of these namespaces, or of all if there are none.
pub fn scope(mut namespaces: Vec<String>) -> Scope {
    namespaces.sort();
    namespaces.dedup();
    if namespaces.is_empty() { Scope::All } else { Scope::Namespaces(namespaces) }
}

/// Opens these namespaces as a target. Fails unless the API server answers and Quorate is installed.
pub async fn open(connection: &Connection, namespaces: Vec<String>) -> Result<Remote, Error> {
    Remote::open(connection, scope(namespaces)).await.map_err(Error::failed)
}

#[async_trait]
impl Target for Remote {
    fn name(&self) -> String {
        Remote::name(self).to_owned()
    }

    fn store(&self) -> Arc<dyn Store> {
        Remote::store(self)
    }

    fn access(&self) -> Arc<dyn Access> {
        Arc::new(Forwarded(self.pods()))
    }

    fn replaces_members(
        &self,
        old: &DatabaseCluster,
        new: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> bool {
        quorate_kubernetes::replaces(old, new, profile)
    }

    async fn has_operator(&self) -> bool {
        self.may_have_operator().await
    }

    async fn primary_address(
        &self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> Result<(Address, &'static str), Error> {
        let route = "a port-forward to the pod that the read-write Service selects, which leaves out kube-proxy's delay";
        Ok((self.pods().primary(cluster, profile).await?, route))
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    async fn check_member_access(&self, cluster: &DatabaseCluster) -> Result<(), Error> {
        Ok(self.pods().require_forwarding(cluster).await?)
    }
}

/// Reaches members through port-forwards, with a client program from this machine.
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

/// The Kubernetes API, as discovery uses it.
pub struct DiscoveryApi(DynamicClient);

impl DiscoveryApi {
    /// Fails unless the API server answers. Quorate need not be installed.
    pub async fn open(connection: &Connection) -> Result<Self, Error> {
        DynamicClient::open(connection).await.map(Self).map_err(Error::failed)
    }
}

fn collection(kind: Kind, namespace: Option<&str>) -> Collection<'_> {
    Collection {
        group: kind.group,
        kind: kind.name,
        plural: kind.plural,
        namespace: namespace.filter(|_| kind.namespaced),
    }
}

#[async_trait]
impl KubernetesApi for DiscoveryApi {
    async fn list(&self, kind: Kind, filter: Filter<'_>) -> Result<Vec<Value>, String> {
        self.0.list(collection(kind, filter.namespace), filter.name, filter.labels).await
    }

    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>, String> {
        self.0.get(collection(kind, Some(namespace)), name).await
    }

    async fn put(&self, kind: Kind, object: &Value) -> Result<(), String> {
        self.0.put(collection(kind, object["metadata"]["namespace"].as_str()), object).await
    }

    async fn exec(
        &self,
        pod: &Value,
        container: &str,
        command: &[String],
        input: &[u8],
    ) -> Result<Output, String> {
        let [namespace, name] =
            ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap_or_default());
        let (succeeded, stdout, stderr) =
            self.0.exec([namespace, name, container], command, input).await?;
        Ok(Output { succeeded, stdout, stderr })
    }
}

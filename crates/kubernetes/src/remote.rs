//! Some namespaces of a Kubernetes cluster, as the command line sees them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::{Api, Client};
use quorate_api::DatabaseCluster;
use quorate_operator::Store;
use tokio::sync::Mutex;

use crate::client::{Failure, call};
use crate::{Connection, ConnectionError, KubernetesStore, Pods, Scope, install, lease, resources};

/// How long a sight of the operator holds. Commands that wait ask again and again.
const FRESH: Duration = Duration::from_secs(5);

/// Why a Kubernetes cluster is of no use to a command.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// There is no client.
    #[error(transparent)]
    Connect(#[from] ConnectionError),
    /// Its server does not answer.
    #[error("{0} Check that it runs, or choose another with --context or --kubeconfig.")]
    Reach(String),
    /// Its server does not know the user.
    #[error("the server of {0} does not accept your credentials; log in again")]
    Authenticate(String),
    /// It lacks the definitions.
    #[error(
        "Quorate is not installed in {0}. Install it with \"quorate manifests | kubectl apply -f -\"."
    )]
    NotInstalled(String),
}

/// Some namespaces of a Kubernetes cluster that has Quorate's definitions.
pub struct Remote {
    client: Client,
    scope: Scope,
    name: String,
    operator_seen: Mutex<Option<Instant>>,
}

impl Remote {
    /// Checks that the server answers and knows Quorate's resources.
    pub async fn open(connection: &Connection, scope: Scope) -> Result<Self, RemoteError> {
        let (client, place) = (connection.client()?, connection.name());
        let api = resources::api(&client, DatabaseCluster::KIND, Some(connection.namespace()));
        let is_stranger = async {
            match api.list(&ListParams::default().limit(1)).await {
                Err(kube::Error::Api(status)) if status.code == 401 => Ok(true),
                listed => listed.map(|_| false),
            }
        };
        match call(&format!("reach {place}"), is_stranger).await {
            Ok(true) => return Err(RemoteError::Authenticate(place)),
            Err(Failure::NotFound(_)) => return Err(RemoteError::NotInstalled(place)),
            Err(Failure::Unavailable(why)) => return Err(RemoteError::Reach(why)),
            // A user who may not list here may still have the rights that the command needs.
            _ => {}
        }
        let name = match &scope {
            Scope::All => place,
            Scope::Namespaces(names) => format!("namespace {} of {place}", names.join(" and ")),
        };
        Ok(Self { client, scope, name, operator_seen: Mutex::default() })
    }

    /// What to call it in a message.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its resources.
    pub fn store(&self) -> Arc<dyn Store> {
        Arc::new(KubernetesStore::new(self.client.clone(), self.scope.clone()))
    }

    /// The way to its members.
    pub fn pods(&self) -> Pods {
        Pods { client: self.client.clone() }
    }

    /// False only when it can be seen that no operator looks after these namespaces.
    pub async fn may_have_operator(&self) -> bool {
        let mut seen = self.operator_seen.lock().await;
        if seen.is_none_or(|when| when.elapsed() > FRESH) {
            *seen = self.find_operator().await.unwrap_or(true).then(Instant::now);
        }
        seen.is_some()
    }

    /// It goes by ready replicas, which need no clock and stay while the Lease changes hands.
    async fn find_operator(&self) -> Result<bool, Failure> {
        const STEP: &str = "look for the operator";
        let named = |name| ListParams::default().fields(&format!("metadata.name={name}"));
        let deployments = Api::<Deployment>::all(self.client.clone());
        let mut ready = call(STEP, deployments.list(&named(install::NAME))).await?.items;
        ready.retain(|it| it.status.as_ref().and_then(|status| status.ready_replicas) > Some(0));
        let is_watched = |namespace: Option<&str>| {
            ready.iter().any(|it| namespace.is_none_or(|name| install::watches(it, name)))
        };
        if self.scope.parts().into_iter().all(is_watched) {
            return Ok(true);
        }
        // One that was started in some other way shows only as the holder of the Lease.
        let leases = Api::<Lease>::all(self.client.clone());
        let leases = call(STEP, leases.list(&named(lease::NAME))).await?;
        let mut holders = leases.into_iter().filter_map(|lease| lease.spec?.holder_identity);
        Ok(holders.any(|holder| !holder.is_empty() && !holder.starts_with(install::NAME)))
    }
}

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

use crate::client::{ApiError, call};
use crate::{Connection, ConnectionError, KubernetesStore, Pods, Scope, install, lease, resources};

/// How long to remember that an operator was found. Commands that wait ask again and again.
const OPERATOR_CHECK_PERIOD: Duration = Duration::from_secs(5);

/// Why a command cannot use a Kubernetes cluster.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// No client for the API server can be built.
    #[error(transparent)]
    Connect(#[from] ConnectionError),
    /// The API server does not answer.
    #[error("{0} Check that it runs, or choose another with --context or --kubeconfig.")]
    Reach(String),
    /// The API server does not accept the user's credentials.
    #[error("the server of {0} does not accept your credentials; log in again")]
    Authenticate(String),
    /// Quorate's CRDs are not installed.
    #[error(
        "Quorate is not installed in {0}. Install it with \"quorate manifests | kubectl apply -f -\"."
    )]
    NotInstalled(String),
}

/// Some namespaces of a Kubernetes cluster that has Quorate's CRDs.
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
        let is_unauthenticated = async {
            match api.list(&ListParams::default().limit(1)).await {
                Err(kube::Error::Api(status)) if status.code == 401 => Ok(true),
                listed => listed.map(|_| false),
            }
        };
        match call(&format!("reach {place}"), is_unauthenticated).await {
            Ok(true) => return Err(RemoteError::Authenticate(place)),
            Err(ApiError::NotFound(_)) => return Err(RemoteError::NotInstalled(place)),
            Err(ApiError::Unavailable(why)) => return Err(RemoteError::Reach(why)),
            // A user who may not list here may still have the rights that the command needs.
            _ => {}
        }
        let name = match &scope {
            Scope::All => place,
            Scope::Namespaces(names) => format!("namespace {} of {place}", names.join(" and ")),
        };
        Ok(Self { client, scope, name, operator_seen: Mutex::default() })
    }

    /// What to call these namespaces in a message.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The resources in these namespaces.
    pub fn store(&self) -> Arc<dyn Store> {
        Arc::new(KubernetesStore::new(self.client.clone(), self.scope.clone()))
    }

    /// The logs and port-forwards of members.
    pub fn pods(&self) -> Pods {
        Pods { client: self.client.clone() }
    }

    /// Whether an operator may be watching these namespaces. It is false only if that is certainly
    /// not so.
    pub async fn may_have_operator(&self) -> bool {
        let mut seen = self.operator_seen.lock().await;
        if seen.is_none_or(|when| when.elapsed() > OPERATOR_CHECK_PERIOD) {
            *seen = self.find_operator().await.unwrap_or(true).then(Instant::now);
        }
        seen.is_some()
    }

    /// Looks for a Deployment with ready replicas. Unlike the Lease, these need no clock to judge,
    /// and stay while the Lease changes hands.
    async fn find_operator(&self) -> Result<bool, ApiError> {
        const STEP: &str = "look for the operator";
        let named = |name| ListParams::default().fields(&format!("metadata.name={name}"));
        let deployments = Api::<Deployment>::all(self.client.clone());
        let mut ready = call(STEP, deployments.list(&named(install::NAME))).await?.items;
        ready.retain(|deployment| {
            deployment.status.as_ref().and_then(|status| status.ready_replicas) > Some(0)
        });
        let is_watched = |namespace: Option<&str>| {
            ready
                .iter()
                .any(|deployment| namespace.is_none_or(|name| install::watches(deployment, name)))
        };
        if self.scope.namespaces().into_iter().all(is_watched) {
            return Ok(true);
        }
        // An operator that runs without that Deployment shows only as the holder of the Lease.
        let leases = Api::<Lease>::all(self.client.clone());
        let leases = call(STEP, leases.list(&named(lease::NAME))).await?;
        let mut holders = leases.into_iter().filter_map(|lease| lease.spec?.holder_identity);
        Ok(holders.any(|holder| !holder.is_empty() && !holder.starts_with(install::NAME)))
    }
}

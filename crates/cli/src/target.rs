//! What the commands need of a platform. The binary implements it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use quorate_api::{Address, DatabaseCluster, EngineProfile};
use quorate_discovery::KubernetesApi;
use quorate_operator::{Access, Metrics, Platform, PlatformError, Store};

use crate::Manifests;

/// A platform's own error. Its text names the cause and the fix.
pub type TargetError = Box<dyn std::error::Error + Send + Sync>;

/// Where clusters are kept and run. Every command but `up` and `down` needs only this.
#[async_trait]
pub trait Target: Send + Sync {
    /// What to call it in a message.
    fn name(&self) -> String;

    /// Its resources.
    fn store(&self) -> Arc<dyn Store>;

    /// The way to its members.
    fn access(&self) -> Arc<dyn Access>;

    /// Whether the members' pods or agents have to be replaced to go from one spec to the other.
    fn replaces(
        &self,
        old: &DatabaseCluster,
        new: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> bool;

    /// Whether an operator is at work, so that statuses are current and changes take effect.
    /// It is true where that cannot be seen.
    async fn has_operator(&self) -> bool;

    /// An address that leads each connection to the primary of that moment, and what to call that way.
    async fn way_to_primary(
        &self,
        cluster: &DatabaseCluster,
        _profile: &EngineProfile,
    ) -> Result<(Address, &'static str), TargetError> {
        let endpoints = cluster.status.as_ref().and_then(|status| status.endpoints.clone());
        Ok((endpoints.ok_or("it has no endpoints yet")?.read_write, "the read-write endpoint"))
    }

    /// How long a waiting command rests between two looks at the store.
    fn pace(&self) -> Duration {
        Duration::from_millis(100)
    }

    /// Fails if this user may not connect to the cluster's members.
    async fn check_tunnels(&self, _cluster: &DatabaseCluster) -> Result<(), TargetError> {
        Ok(())
    }
}

/// A target on this machine, whose operator the commands themselves start and stop.
#[async_trait]
pub trait StateFolder: Target {
    /// Its absolute path.
    fn path(&self) -> &Path;

    /// The process that has claimed it.
    fn operator_pid(&self) -> Option<u32>;

    /// Where a detached operator writes.
    fn operator_log(&self) -> PathBuf;

    /// Where its operator serves metrics, once one has run.
    fn metrics_address(&self) -> Option<Address>;

    /// The `--bin-dir` that an earlier run was given.
    fn bin_dir(&self) -> Option<PathBuf>;

    /// Makes this process its only operator. No status of an earlier run says Ready afterwards.
    async fn claim(&self, bin_dir: Option<PathBuf>) -> Result<Box<dyn Claim>, TargetError>;

    /// Stops its operator and every member, and keeps the data.
    async fn down(&self) -> Result<(), TargetError>;
}

/// The right to run a state folder's members.
#[async_trait]
pub trait Claim: Send + Sync {
    /// The platform to give the operator.
    fn platform(&self) -> Arc<dyn Platform>;

    /// Serves the operator's metrics for as long as it is polled.
    fn expose(&self, metrics: Metrics) -> BoxFuture<'static, Result<(), PlatformError>>;

    /// Stops every member, once the operator has stopped.
    async fn stop_all(&self) -> Result<(), TargetError>;
}

/// A Kubernetes cluster. An empty list of namespaces stands for all of them.
#[async_trait]
pub trait Kubernetes: Send + Sync {
    /// The namespace of whatever names none.
    fn namespace(&self) -> &str;

    /// These namespaces as a target, if the server answers and Quorate is installed.
    async fn target(&self, namespaces: Vec<String>) -> Result<Arc<dyn Target>, TargetError>;

    /// What to call it, and all that is in it, if the server answers.
    async fn api(&self) -> Result<(String, Box<dyn KubernetesApi>), TargetError>;

    /// Is a replica of the operator for these namespaces, until `stop`.
    async fn operate(
        &self,
        namespaces: Vec<String>,
        agent_image: String,
        stop: BoxFuture<'_, ()>,
    ) -> Result<(), TargetError>;
}

/// The machine that the commands run on.
#[async_trait]
pub trait Machine: Send + Sync {
    /// Opens the state folder at `path`, if there is one.
    fn open(&self, path: &Path) -> Result<Option<Arc<dyn StateFolder>>, TargetError>;

    /// Opens the state folder at `path`, making it first if need be.
    fn create(&self, path: &Path) -> Result<Arc<dyn StateFolder>, TargetError>;

    /// The YAML that installs the operator in `namespace`.
    fn manifests(&self, namespace: &str, choices: Manifests) -> Result<String, TargetError>;

    /// Finds a Kubernetes cluster as kubectl would, if there is a kubeconfig. It sends nothing yet.
    async fn kubernetes(
        &self,
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Option<Box<dyn Kubernetes>>, TargetError>;

    /// Finds or installs an engine's programs. Returns a notice if they are not the version asked.
    async fn install(
        &self,
        profile: &'static EngineProfile,
        version: &str,
        bin_dir: Option<&Path>,
    ) -> Result<Option<String>, TargetError>;
}

//! Where a command's clusters are: in a state folder on this machine, or on Kubernetes.

pub mod kubernetes;
pub mod local;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use quorate_api::{Address, DatabaseCluster, EngineProfile};
use quorate_operator::{Access, Store};

use crate::error::Error;

/// What the commands need from either platform.
#[async_trait]
pub trait Target: Send + Sync {
    /// What to call the target in a message.
    fn name(&self) -> String;

    /// The store of the target's resources.
    fn store(&self) -> Arc<dyn Store>;

    /// Connections to members, and their logs.
    fn access(&self) -> Arc<dyn Access>;

    /// Whether the members' pods or agents have to be replaced to go from one spec to the other.
    fn replaces_members(
        &self,
        old: &DatabaseCluster,
        new: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> bool;

    /// Whether an operator is running, so that statuses are current and changes take effect.
    /// Also true if this user cannot tell.
    async fn has_operator(&self) -> bool;

    /// An address that leads each new connection to the current primary, and a description of
    /// that route.
    async fn primary_address(
        &self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> Result<(Address, &'static str), Error>;

    /// How long a waiting command sleeps between two reads of the store.
    fn poll_interval(&self) -> Duration;

    /// Fails if this user may not connect to the cluster's members.
    async fn check_member_access(&self, cluster: &DatabaseCluster) -> Result<(), Error>;
}

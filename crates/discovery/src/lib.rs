//! Finds the databases, storage and ingress that a Kubernetes cluster already has, and creates
//! databases for applications on any vendor's cluster.
//!
//! ```text
//! KubernetesApi or files ─► Inventory ─► Report ─► Platform ─► provision ─► database and Secret
//!                                          ▲     (a ConfigMap)      ▲
//!                                          └─────── vendors ────────┘
//! ```
//!
//! `vendors` reads each operator's resource in common terms. Only [`KubernetesApi`] does any I/O.

mod choice;
mod collect;
mod inventory;
mod kubernetes;
mod network;
mod object;
mod platform;
mod provision;
mod readiness;
mod redis;
mod report;
mod storage;
#[cfg(test)]
mod tests;
mod vendors;
mod writer;

pub use choice::{Preferences, choose};
pub use inventory::{Inventory, Topic, Unchecked};
pub use kubernetes::{Filter, Kind, KubernetesApi, Output};
pub use network::{Gateway, IngressClass};
pub use platform::{Platform, PlatformConfigMap, find_namespace};
pub use provision::{ProvisionRequest, Provisioned, provision};
pub use readiness::Readiness;
pub use redis::Redis;
pub use report::{Database, Report};
pub use storage::StorageClass;

/// The domain of most Kubernetes clusters.
pub const CLUSTER_DOMAIN: &str = "cluster.local";

/// Why a choice or a provisioning failed. No message contains a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request cannot be accepted, and nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// The request was tried, and did not work.
    #[error("{0}")]
    Failed(String),
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Failed(message)
    }
}

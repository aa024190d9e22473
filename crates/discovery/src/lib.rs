//! What a Kubernetes cluster already runs, and databases for applications on any of it.
//!
//! ```text
//! KubernetesApi, or files ─► Inventory ─► Report ─► Platform ─► provision ─► a database, and a Secret
//!                                    ▲     (a ConfigMap)      │
//!                                    └────── vendors ─────────┘ one reading of each vendor's resource
//! ```
//!
//! Only [`KubernetesApi`] does any I/O.

mod choice;
mod inventory;
mod kubernetes;
mod network;
mod object;
mod platform;
mod provision;
mod redis;
mod report;
mod storage;
#[cfg(test)]
mod tests;
mod vendors;
mod writer;

pub use choice::{Wishes, choose};
pub use inventory::{Gap, Inventory, Topic};
pub use kubernetes::{Filter, Kind, KubernetesApi, Output};
pub use network::{Gateway, IngressClass};
pub use platform::{Platform, Stored, find_namespace};
pub use provision::{Order, Provisioned, provision};
pub use redis::Redis;
pub use report::{Database, Readiness, Report};
pub use storage::StorageClass;

/// The domain of most Kubernetes clusters.
pub const CLUSTER_DOMAIN: &str = "cluster.local";

/// Why something was not done. No text here holds a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// What was asked for cannot be, and nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// It was tried, and did not work.
    #[error("{0}")]
    Failed(String),
}

impl From<String> for Error {
    fn from(words: String) -> Self {
        Self::Failed(words)
    }
}

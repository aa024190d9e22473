//! Where a cluster runs, as far as a user of both platforms has to know.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use quorate_api::{Address, ClusterStatus};

use super::Cluster;
use crate::{Engine, Process, Timeouts};

/// A state folder on this machine, or a namespace on Kubernetes.
pub trait Platform: Sized {
    /// The engine of the clusters that are made here.
    fn engine(&self) -> Engine;

    /// Runs `quorate` on this platform, and returns its standard output if it succeeds.
    fn quorate(&self, arguments: &[&str]) -> Result<String>;

    /// Applies a manifest, and does not wait for the change.
    fn store(&self, manifest: &str) -> Result<()>;

    /// A member's server.
    fn server(&self, cluster: &Cluster<Self>, member: &str) -> Result<Process>;

    /// Translates an address in a status to one that this thread can connect to.
    fn reach(&self, address: Address) -> Result<Address> {
        Ok(address)
    }

    /// How long a [`crate::Writer`] waits before it connects again.
    fn writer_timeouts(&self) -> Timeouts {
        Timeouts::default()
    }

    /// Checks routes that may lag behind a Ready status.
    fn check_routes(&self, _cluster: &Cluster<Self>, _status: &ClusterStatus) -> Result<()> {
        Ok(())
    }
}

/// Waits until nobody else measures this binary or runs it on Kubernetes. The lock is held until
/// the file is dropped.
pub fn lock_binary(binary: &Path) -> Result<File> {
    let turn = File::open(binary).with_context(|| format!("opening {}", binary.display()))?;
    turn.lock()?;
    Ok(turn)
}

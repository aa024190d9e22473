//! Steps with backups.

use std::path::Path;

use anyhow::{Result, ensure};
use quorate_api::ArchiveStatus;
use quorate_harness::{Bucket, Cluster, Folder, Outcome, Platform, Running, eventually};
use serde_json::Value;

pub fn bucket() -> Result<Bucket> {
    Bucket::start(&quorate_harness::programs::install_seaweedfs()?)
}

/// Starts `quorate` with the bucket's key and that endpoint in its environment, and no other.
pub fn start_with_key(
    folder: &Folder,
    endpoint: std::net::SocketAddr,
    key: &str,
    arguments: &[&str],
) -> Result<Running> {
    let mut command = folder.command(&folder.file("quorate"));
    command.env("AWS_ACCESS_KEY_ID", Bucket::KEY_ID).env("AWS_SECRET_ACCESS_KEY", key);
    command.env_remove("AWS_SESSION_TOKEN").arg("--dir").arg(folder.state()).args(arguments);
    Running::start(command.arg(format!("--endpoint=http://{endpoint}")))
}

pub fn with_key(folder: &Folder, bucket: &Bucket, arguments: &[&str]) -> Result<Outcome> {
    start_with_key(folder, bucket.address(), Bucket::KEY, arguments)?.finish()
}

/// The line of a spec that archives into a folder, with more of the policy.
pub fn policy(archive: &Path, more: &str) -> String {
    format!(r#"backup: {{destination: {{url: "file://{}"}}, {more}}}"#, archive.display())
}

/// What `backups` says of a folder.
pub fn contents(folder: &Folder, archive: &Path) -> Result<Value> {
    let from = archive.to_string_lossy();
    Ok(serde_json::from_str(&folder.run(&["backups", "--from", &from, "-o", "json"])?)?)
}

/// Waits until the status says that something can be restored.
pub fn await_restorable_range(cluster: &Cluster<impl Platform>) -> Result<ArchiveStatus> {
    eventually("a restorable range", || {
        let archive = cluster.status()?.backup.unwrap_or_default();
        ensure!(archive.restorable_from.is_some() && archive.last_success.is_some(), "{archive:?}");
        Ok(archive)
    })
}

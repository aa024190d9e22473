//! The `DatabaseBackup` resource.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Destination, History, Invalid, Key, Metadata, OperationPhase};

/// One backup of a cluster. The stored JSON also has `apiVersion` and `kind`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatabaseBackup {
    /// The resource's name, namespace and labels.
    pub metadata: Metadata,
    /// What to back up, and where to.
    pub spec: BackupSpec,
    /// The backup's progress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<BackupStatus>,
    /// Why the stored spec could not be parsed. `spec` then names only the cluster.
    #[serde(skip)]
    pub unreadable: Option<Invalid>,
}

impl DatabaseBackup {
    /// The value of `kind`.
    pub const KIND: &str = "DatabaseBackup";

    /// The label on backups that the operator created. Its value is `schedule`, or `base` for one
    /// that was taken because the archived logs had no backup to start from.
    pub const ORIGIN_LABEL: &str = "quorate.dev/origin";

    /// Ends the name of a backup that the default schedule took, so that retention can recognise
    /// it. It comes after the timestamp, because before that it could be part of the cluster's
    /// name.
    pub const DEFAULT_SCHEDULE_SUFFIX: &str = "-default";

    /// A backup that is not stored yet.
    pub fn new(metadata: Metadata, spec: BackupSpec) -> Self {
        Self { metadata, spec, status: None, unreadable: None }
    }

    /// The cluster to back up.
    pub fn cluster(&self) -> Key {
        self.metadata.sibling(self.spec.cluster.clone())
    }

    /// The backup's phase, which is Pending while there is no status.
    pub fn phase(&self) -> OperationPhase {
        self.status.as_ref().map_or(OperationPhase::Pending, |status| status.phase)
    }
}

/// One backup of a cluster. After creation, only `cancel` may change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BackupSpec {
    /// The name of the cluster, in the same namespace.
    pub cluster: String,
    /// Where the backup is stored. The default is the cluster's spec.backup.destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<Destination>,
    /// The name of one of the cluster's spec.solr.repositories, in place of a destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The Solr collections to back up. The default is all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collections: Vec<String>,
    /// Cancels the backup, unless it is complete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,
}

/// The progress of a backup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupStatus {
    /// The backup's state in one word. Succeeded means that everything a restore needs is stored.
    pub phase: OperationPhase,
    /// What the backup is waiting for, or how it ended.
    pub message: String,
    /// The member that the backup is taken from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// The backup's unique name in the archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// How many attempts have begun.
    pub attempts: u32,
    /// When the last attempt began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub started_at: Option<Timestamp>,
    /// When the last attempt ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub completed_at: Option<Timestamp>,
    /// The backup's size in the archive, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The earliest time that can be restored from this backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub restorable_from: Option<Timestamp>,
    /// The latest time that can be restored from this backup alone. The cluster's status says how
    /// far the archived logs reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub restorable_to: Option<Timestamp>,
    /// The transactions that the primary held when the backup began, which the backup has to
    /// include. Set only while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub includes: Option<History>,
}

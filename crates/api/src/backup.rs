//! The `DatabaseBackup` resource, and what a cluster says of backups in its spec and its status.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::given;
use crate::{Destination, History, Invalid, Key, Metadata, Moment, OperationPhase, Period};

/// One backup of a cluster. Its JSON is this with `apiVersion` and `kind` added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatabaseBackup {
    /// Its name and bookkeeping.
    pub metadata: Metadata,
    /// What to back up, and where to.
    pub spec: BackupSpec,
    /// How far it has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<BackupStatus>,
    /// Why the stored spec could not be read. `spec` then names only the cluster.
    #[serde(skip)]
    pub unreadable: Option<Invalid>,
}

impl DatabaseBackup {
    /// The value of `kind`.
    pub const KIND: &str = "DatabaseBackup";

    /// The label of those that the operator made: `schedule`, or `base` when logs had no backup.
    pub const ORIGIN_LABEL: &str = "quorate.dev/origin";

    /// What follows the time in the name of a backup that the default schedule took. Retention knows
    /// those backups by it. In front of the time it could be a part of the cluster's name.
    pub const DEFAULT_SCHEDULE_SUFFIX: &str = "-default";

    /// One that is not stored yet.
    pub fn new(metadata: Metadata, spec: BackupSpec) -> Self {
        Self { metadata, spec, status: None, unreadable: None }
    }

    /// The cluster that it is of.
    pub fn cluster(&self) -> Key {
        self.metadata.sibling(self.spec.cluster.clone())
    }

    /// How far it has come.
    pub fn phase(&self) -> OperationPhase {
        self.status.as_ref().map_or(OperationPhase::Pending, |status| status.phase)
    }
}

/// One backup of a cluster. Only `cancel` may change afterwards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BackupSpec {
    /// The name of the cluster, in the same namespace.
    pub cluster: String,
    /// Where it goes. The default is the cluster's own destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<Destination>,
    /// Instead: the name of one of the cluster's spec.solr.repositories.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The Solr collections to back up. The default is all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collections: Vec<String>,
    /// Gives the backup up, unless it is complete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,
}

/// How far a backup has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupStatus {
    /// The state in one word. Succeeded means that all that a restore needs is stored.
    pub phase: OperationPhase,
    /// What it waits for, or how it ended.
    pub message: String,
    /// The member that it is taken from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// Its name in the archive, which no other backup has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// How many attempts have begun.
    pub attempts: u32,
    /// When the last of them began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub started_at: Option<Timestamp>,
    /// When the last of them ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub completed_at: Option<Timestamp>,
    /// The bytes that it takes in the archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The earliest time that can be restored from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub restorable_from: Option<Timestamp>,
    /// The latest, without logs. The cluster's status says how far those reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub restorable_to: Option<Timestamp>,
    /// While it runs: what the primary held when it began, and so what it has to hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub includes: Option<History>,
}

/// Where a cluster's backups and logs go, how often, and for how long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BackupPolicy {
    /// The cluster's archive. No other cluster may write into it.
    pub destination: Destination,
    /// When to take backups, as five cron fields. The default is "0 3 * * *", which is daily.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The schedule's time zone, such as Europe/Berlin. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// When backups are deleted. If unset, those that the default schedule made go after 14 days, and all others stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
}

/// Which backups are deleted, with the logs that only they need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Retention {
    /// Older backups are deleted, such as after 7d. Without it only those of the default schedule are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Period>,
    /// So many of the newest whole backups stay, however old. The default and the least is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_count: Option<u16>,
}

/// Where a new cluster gets its data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Restore {
    /// The archive. It is only read.
    pub source: Destination,
    /// The backup's name. Without a time, no logs are replayed after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<String>,
    /// The moment to go back to, such as 2026-12-24T10:00:00Z. The default is the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
}

impl Restore {
    /// The backup that is asked for.
    pub fn backup(&self) -> Option<&str> {
        given(&self.backup)
    }

    /// The moment that is asked for.
    pub fn time(&self) -> Result<Option<Timestamp>, String> {
        given(&self.time).map(|text| text.parse().map(|Moment(time)| time)).transpose()
    }

    /// What is asked for, in words that differ only if the data would.
    pub fn describe(&self) -> String {
        let backup = self.backup().map(|name| format!(", backup {name}"));
        let time = self.time().ok().flatten().map(|time| format!(", as of {time}"));
        [Some(self.source.to_string()), backup, time].into_iter().flatten().collect()
    }
}

/// What a cluster's backups can bring back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ArchiveStatus {
    /// The last backup that succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<String>,
    /// When it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_success: Option<Timestamp>,
    /// When the schedule takes the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub next_backup: Option<Timestamp>,
    /// The archive that the fields below describe, once it has been tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<Destination>,
    /// The earliest time that can be restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub restorable_from: Option<Timestamp>,
    /// The latest. It moves twice a minute while there are writes, and then rests.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub restorable_to: Option<Timestamp>,
    /// Why the archive is stalled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Whether that takes a user to mend, or the archive has never worked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
}

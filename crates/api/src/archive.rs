//! What a cluster's spec and status say about its backups, and about the restore that created it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::non_empty;
use crate::{Destination, Moment, Period};

/// Where a cluster's backups and logs are stored, how often backups are taken, and how long they
/// are kept.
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
    /// When backups are deleted. If unset, those of the default schedule are deleted after 14 days,
    /// and all others are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
}

/// Which backups are deleted. Logs that no remaining backup needs are deleted with them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Retention {
    /// The age at which backups are deleted, such as 7d. If unset, only those of the default
    /// schedule are deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Period>,
    /// How many of the newest complete backups are kept, whatever their age. The default and the
    /// minimum is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_count: Option<u16>,
}

/// Where a new cluster gets its data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Restore {
    /// The archive to restore from. Nothing is written to it.
    pub source: Destination,
    /// The name of the backup to restore. Unless a time is given too, no logs are replayed after
    /// it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<String>,
    /// The point in time to restore, such as 2026-12-24T10:00:00Z. The default is the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
}

impl Restore {
    /// The backup that is asked for.
    pub fn backup(&self) -> Option<&str> {
        non_empty(&self.backup)
    }

    /// The moment that is asked for.
    pub fn time(&self) -> Result<Option<Timestamp>, String> {
        non_empty(&self.time).map(|text| text.parse().map(|Moment(time)| time)).transpose()
    }

    /// Describes the source, backup and time. Two restores have different descriptions only if they
    /// ask for different data.
    pub fn describe(&self) -> String {
        let backup = self.backup().map(|name| format!(", backup {name}"));
        let time = self.time().ok().flatten().map(|time| format!(", as of {time}"));
        [Some(self.source.to_string()), backup, time].into_iter().flatten().collect()
    }
}

/// What can be restored from a cluster's archive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ArchiveStatus {
    /// The last backup that succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<String>,
    /// When the last backup succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_success: Option<Timestamp>,
    /// When the next scheduled backup is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub next_backup: Option<Timestamp>,
    /// The archive that this status describes. It is set once the archive has been tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<Destination>,
    /// The earliest time that can be restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub restorable_from: Option<Timestamp>,
    /// The latest time that can be restored. It advances twice a minute while there are writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub restorable_to: Option<Timestamp>,
    /// Why the archive is stalled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Whether the problem needs a user to fix it, or the archive has never worked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
}

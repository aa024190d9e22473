//! What an agent does with archives, beside its role, and what it says of that.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use quorate_api::{ArchiveAccess, History, Quantity, Resources, Restore, Retention, Settings};

/// All of an agent's work with archives. Each task may be given again. They hold credentials, so
/// unlike an assignment they are never stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Tasks {
    /// To keep the cluster's archive whenever it is the primary.
    pub archive: Option<ArchiveTask>,
    /// What that archive has, and so no log has to be kept for.
    pub archived: History,
    /// To take a backup.
    pub backup: Option<BackupTask>,
    /// To make the cluster's first data from an archive.
    pub restore: Option<RestoreTask>,
    /// To let its server read and write there, for work that every member takes part in.
    pub repository: Option<RepositoryTask>,
}

/// To let a server read and write an archive by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepositoryTask {
    /// The archive.
    #[serde(rename = "vault")]
    pub access: ArchiveAccess,
    /// Whose to make it first. That is for one member, and the others then have to find it.
    pub claim: Option<Owner>,
}

/// Whose an archive is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// It goes with the data, so a cluster that is deleted and applied again keeps it.
    pub id: String,
    /// The cluster's name.
    pub cluster: String,
    /// The engine's name.
    pub engine: String,
}

/// To archive logs, and delete what has expired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveTask {
    /// The archive.
    #[serde(rename = "vault")]
    pub access: ArchiveAccess,
    /// The cluster.
    pub owner: Owner,
    /// What expires.
    pub retention: Retention,
    /// When a backup last succeeded. With each new one, the archive is looked through afresh.
    pub last_success: Option<Timestamp>,
}

/// To take one backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupTask {
    /// The archive.
    #[serde(rename = "vault")]
    pub access: ArchiveAccess,
    /// The cluster.
    pub owner: Owner,
    /// The attempt's name in the archive.
    pub id: String,
    /// The resource's name.
    pub name: String,
    /// What the member has to hold before it begins.
    pub includes: History,
    /// What a restore starts from.
    #[serde(rename = "blueprint")]
    pub cluster_template: ClusterTemplate,
    /// The collections to take, unless that is all.
    #[serde(default)]
    pub collections: Vec<String>,
}

/// What it takes to make a cluster that fits a backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterTemplate {
    /// The release series.
    pub series: String,
    /// How many members there were.
    pub members: u16,
    /// The size of their volumes.
    pub volume_size: Quantity,
    /// Their processor and memory.
    pub resources: Option<Resources>,
    /// Their settings. Data does not open without some of them.
    pub parameters: Settings,
}

/// To make data from an archive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreTask {
    /// The archive.
    #[serde(rename = "vault")]
    pub access: ArchiveAccess,
    /// What to take from it.
    pub restore: Restore,
    /// The engine that is to open it.
    pub engine: String,
    /// Its release series.
    pub series: String,
    /// The generation of the spec that asks for it.
    pub generation: i64,
}

/// How an agent's tasks stand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskStatus {
    /// The archive, while it keeps it.
    pub archive: Option<ArchiveProgress>,
    /// The backup with that ID.
    pub backup: Option<(String, BackupProgress)>,
    /// The restore.
    pub restore: Option<RestoreProgress>,
    /// Whether its server can use [`Tasks::repository`].
    pub repository: Option<RepositoryStatus>,
}

/// Whether a member's server can use a repository.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RepositoryStatus {
    /// Which.
    pub destination: quorate_api::Destination,
    /// Why not.
    #[serde(rename = "obstacle")]
    pub error: Option<TaskError>,
}

/// Why a task failed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskError {
    /// The cause and the fix.
    pub message: String,
    /// Whether it stays so until a user acts.
    #[serde(rename = "lasting")]
    pub is_permanent: bool,
}

/// What the primary has found in its archive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ArchiveProgress {
    /// Which archive.
    pub destination: quorate_api::Destination,
    /// Why the last round failed, or is late.
    #[serde(rename = "setback")]
    pub error: Option<TaskError>,
    /// What the logs in it lead up to.
    pub archived: History,
    /// When logs were last added.
    pub written_at: Option<Timestamp>,
    /// Since when they have no gap, if they had one before.
    pub resumed_at: Option<Timestamp>,
    /// What it restores, once it has been looked through.
    #[serde(rename = "survey")]
    pub restorable: Option<RestorableRange>,
}

/// What an archive restores.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestorableRange {
    /// The [`ArchiveTask::last_success`] that it was made after.
    pub after: Option<Timestamp>,
    /// The first and the last time. There are none until the logs go on from a whole backup.
    pub range: Option<(Timestamp, Timestamp)>,
}

/// How a backup stands.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum BackupProgress {
    /// So many bytes of data have gone, before compression.
    Running(u64),
    /// Its manifest is stored.
    Stored {
        /// The bytes that it takes.
        size: u64,
        /// When its data was complete.
        finished_at: Timestamp,
    },
    /// The attempt is over.
    Failed(TaskError),
}

/// How far a restore has come. Once all is fetched, the engine recovers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RestoreProgress {
    /// The bytes that have come.
    pub fetched: u64,
    /// Out of so many.
    pub total: u64,
}

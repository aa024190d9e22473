//! What an agent tells the operator.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{CredentialStatus, Membership, SelfManagedStatus, TaskStatus};
use quorate_api::{DiskId, History, Ordinal, Record, Source};

/// One consistent reading of a member. A member that did not answer has none: it is unknown.
///
/// An agent writes it with the [`crate::OpaqueRecord`] that it was given.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Observation<R = Record> {
    /// The agent's [`crate::PROTOCOL`].
    pub protocol: u32,
    /// Who reports.
    pub member: Ordinal,
    /// The ID of that member's disk.
    pub disk: DiskId,
    /// The record of the highest assignment that it has stored.
    pub record: Option<R>,
    /// The generation of that assignment, which `tuning` and `problem` refer to.
    pub generation: Option<i64>,
    /// Whether the role of that assignment was read back from the server, in this same reading.
    pub confirmed: bool,
    /// The state of the server process.
    pub server: Server,
    /// Its part in replication.
    pub replication: Replication,
    /// Its part in the group, if the servers form one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<Membership>,
    /// Its part in the fleet, if the servers elect their own leaders.
    #[serde(rename = "post", default, skip_serializing_if = "Option::is_none")]
    pub self_managed: Option<Box<SelfManagedStatus>>,
    /// Whether clients may be sent to it. A replica stays ready while its primary is replaced.
    pub ready: bool,
    /// What keeps it from its role, in the server's own words where there are any.
    pub problem: Option<String>,
    /// How its server stands to the settings that this record gives it.
    #[serde(rename = "tuning")]
    pub settings: SettingsState,
    /// The revision of the record under which the running server was started.
    pub started_under: u64,
    /// If its volume is nearly full, the members that it keeps more logs for than it would.
    #[serde(rename = "filling")]
    pub volume_filling: Option<BTreeSet<Ordinal>>,
    /// Whether its data folder has the marker of a quarantine, or that cannot be told.
    #[serde(rename = "marked")]
    pub has_quarantine_file: bool,
    /// The transactions that are saved on its volume, whoever had them.
    pub saved: History,
    /// Those of them that were in no log any more, so that only their numbers are saved.
    pub unlogged: History,
    /// What it holds under numbers of a primary that had not written them yet.
    #[serde(rename = "clash")]
    pub conflicting: History,
    /// Transactions that this member's server wrote by itself and that change no row, such as a
    /// `FLUSH` on a replica. Empty if any transaction that the record does not know changes one.
    #[serde(default, skip_serializing_if = "History::is_empty")]
    pub harmless: History,
    /// What it has had to tell users in the last minute.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// Whether the disk has room for a second copy of the data.
    pub room_for_copy: bool,
    /// The server's version, once it has run.
    pub version: Option<String>,
    /// The server's process ID.
    pub pid: Option<u32>,
    /// How it stands to its passwords and certificates.
    #[serde(rename = "keys", default)]
    pub credentials: CredentialStatus,
    /// How its work with archives stands, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<Box<TaskStatus>>,
}

/// Something that an agent has found or changed in its server. The operator records it as an event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Warning {
    /// When, by the agent's clock.
    pub at: Timestamp,
    /// What, in one word.
    pub reason: String,
    /// What, for people.
    pub message: String,
}

/// The state of a member's server process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Server {
    /// The disk holds none of the cluster's data.
    Empty,
    /// There is data, and the server has exited or does not take connections yet.
    Down,
    /// The server has started, and has not exited. It has a position if it answered in time.
    Running,
}

/// A member as a primary or a replica. In a group those are the writer and the readers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replication {
    /// What it holds, if its server answered.
    pub position: Option<Position>,
    /// What it does.
    pub activity: Activity,
    /// What only the planner or a user can mend.
    #[serde(rename = "breakage")]
    pub failure: Option<ReplicationFailure>,
    /// What it hears from the primary of its record, whatever its own role.
    pub contact: Contact,
    /// Whether it has seen a primary take writes since its agent started. If nobody has, the
    /// whole cluster is starting.
    pub saw_primary: bool,
}

/// What a member durably holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    /// The source of this server's own writes.
    pub source: Source,
    /// Committed here.
    pub applied: History,
    /// Received from its present or last source, applied or not. Read after `applied`.
    pub received: History,
}

impl Position {
    /// All that it holds, applied or not.
    pub fn held(&self) -> History {
        self.applied.union(&self.received)
    }
}

/// What a member does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Activity {
    /// It neither leads nor receives.
    Detached {
        /// Whether that has lasted so long that a primary which counted on being in touch with it
        /// has fenced itself.
        quiet: bool,
    },
    /// It is the primary of its record.
    Leading {
        /// Whether its marker has met the quorum and clients can write.
        serving: bool,
        /// Whether too few voters are with it: their ports are closed, or they have not followed or
        /// not acknowledged for `detect_after`.
        starved: bool,
    },
    /// It was chosen, but cannot lead in this epoch: its server restarted, or its applier failed.
    Resigned,
    /// It is pointed at the primary of its record.
    Following {
        /// Whether it is connected to it.
        receiving: bool,
        /// The age of the oldest transaction that it has received and not applied.
        lag: Duration,
    },
    /// It is taking a copy.
    Copying,
}

/// Why a replica cannot go on by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicationFailure {
    /// It did not attach, because it holds transactions that its source lacks.
    Diverged,
    /// Its source no longer has the log that it needs.
    LogGone,
    /// It cannot apply what it received.
    ApplierFailed,
    /// It has tried that many times, and failed at the same place.
    ApplierStuck,
}

/// What a member hears from its primary's server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Contact {
    /// It has no primary, or has not listened for long enough.
    Unknown,
    /// The server answers, if only with an error.
    Heard,
    /// Its connection was closed, and a new one refused.
    Refused,
    /// Nothing came for `detect_after`.
    Silent,
}

/// How a member's server stands to the settings of its record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SettingsState {
    /// It has not been asked yet, or does not run.
    #[default]
    Unknown,
    /// They were read back from it.
    Applied,
    /// It takes these parameters only when it starts.
    NeedsRestart(Vec<String>),
    /// No replica can take these parameters until the primary has started on them.
    PrimaryFirst(Vec<String>),
    /// It does not take them, in these words.
    Refused(String),
}

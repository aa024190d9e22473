//! The words that every other part of Quorate shares.
//!
//! ```text
//! DatabaseCluster ── spec      what the user wants
//!                 └─ status ── Record    who leads and who votes; changed only by compare-and-swap
//!                                │
//!                     Assignment │ operator to agent: the record, and the member's role under it
//!                    Observation │ agent to operator: what the server really does, and its History
//! ```

mod assignment;
mod backup;
mod cluster;
pub mod comparison;
mod destination;
mod edit;
#[cfg(test)]
mod fixtures;
mod fleet;
mod group;
mod history;
mod keyring;
mod launch;
mod logical;
mod member;
mod metadata;
mod observation;
mod operation;
mod period;
mod profile;
mod quantity;
mod question;
mod record;
mod rollout;
mod saved;
mod schedule;
mod secret;
mod services;
mod solr;
mod status;
mod tasks;
mod tenancy;
mod validation;

pub use assignment::{Assignment, CopyOrder, Leadership, Role};
pub use backup::{
    ArchiveStatus, BackupPolicy, BackupSpec, BackupStatus, DatabaseBackup, Restore, Retention,
};
pub use cluster::{
    ClusterSpec, DatabaseCluster, DeletionPolicy, Durability, ErrantPolicy, Failover, Resources,
    Scalar, Storage, Tls,
};
pub use destination::{Credentials, Destination, Scheme, Vault};
pub use edit::Patch;
pub use fleet::{
    Absence, Chart, Chore, Fleet, Leg, Outfit, Post, Protection, Replica, ReplicaPart,
    ReplicaState, Shard, ShardId,
};
pub use group::{Group, Membership, Standing};
pub use history::{History, Intervals, Source};
pub use keyring::{Expiry, Identity, KeyNews, Keyring, Login, Pending};
pub use launch::{AGENT_TLS_NAME, Launch, MAX_MESSAGE_BYTES, PROTOCOL, Relay, secret_keys};
pub use logical::{LogicalDatabase, LogicalSpec, LogicalStatus};
pub use member::{Address, DiskId, Ordinal};
pub use metadata::{Key, Metadata};
pub use observation::{
    Activity, Breakage, Contact, Observation, Position, Replication, Server, Warning,
};
pub use operation::{
    DatabaseOperation, Empty, ExpandVolume, OfMember, OperationPhase, OperationSpec,
    OperationStatus, Reconfigure, Recover, Resolve, Scale, Switchover, Upgrade,
};
pub use period::Period;
pub use profile::{EngineProfile, Kind, LogTraits, Package};
pub use quantity::Quantity;
pub use question::{Answer, Effects, Examination, Mishap, Question, ToAgent};
pub use record::{
    Accepted, Cause, Change, Duty, Quorum, Record, Reign, Seat, Stage, Stamp, Step, Vote,
};
pub use rollout::{Cover, Measure, Rebuild, Rollout, Settings, Trial, Tuning, Turn, parameter_key};
pub use saved::{Part, Saved, SavedId, SavedKind, SavedLog};
pub use schedule::{Moment, Schedule};
pub use secret::Secret;
pub use services::{ReadOnlyService, ServiceSpec, ServiceType, Services};
pub use solr::{Allowance, Ensemble, Repository, Solr};
pub use status::{
    ClusterStatus, Condition, Endpoints, Event, EventType, MemberRole, MemberStatus, Phase, Pids,
};
pub use tasks::{
    ArchiveNews, ArchiveTask, BackupNews, BackupTask, Blueprint, Owner, Readiness, RepositoryTask,
    RestoreNews, RestoreTask, Setback, Survey, TaskNews, Tasks,
};
pub use tenancy::{Deed, Password, Tenancy, Tenure};
pub use validation::{
    DETECT_AFTER, Invalid, MAX_LABEL_LENGTH, MAX_NAME_LENGTH, check_namespace, suggest,
};

/// The `apiVersion` of Quorate's resources.
pub const API_VERSION: &str = "quorate.dev/v1beta1";

/// Anything that a manifest can hold.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a handful exist at a time")]
pub enum Resource {
    /// A `DatabaseCluster`.
    Cluster(DatabaseCluster),
    /// A `DatabaseOperation`.
    Operation(DatabaseOperation),
    /// A `DatabaseBackup`.
    Backup(DatabaseBackup),
    /// A `LogicalDatabase`.
    Database(LogicalDatabase),
    /// A Kubernetes `Secret`.
    Secret(Secret),
}

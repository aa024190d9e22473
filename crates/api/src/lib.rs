//! The resources that users write, their validation, and the status that the operator keeps in them.
//!
//! ```text
//! DatabaseCluster ── spec      what the user wants
//!                 └─ status ── Record    who leads and who votes; changed only by compare-and-swap
//! ```

mod backup;
mod cluster;
mod database;
mod destination;
mod edit;
mod group;
mod history;
mod logical;
mod member;
mod metadata;
mod operation;
mod period;
mod profile;
mod quantity;
mod record;
mod rollout;
mod schedule;
mod secret;
mod self_managed;
mod services;
mod solr;
mod status;
mod validation;

pub use backup::{
    ArchiveStatus, BackupPolicy, BackupSpec, BackupStatus, DatabaseBackup, Restore, Retention,
};
pub use cluster::{
    ClusterSpec, DatabaseCluster, DeletionPolicy, Durability, ErrantPolicy, Failover, Resources,
    Scalar, Storage, Tls,
};
pub use database::{DatabaseAction, DatabaseAndOwner, DatabaseState, Password};
pub use destination::{ArchiveAccess, Credentials, Destination, Scheme};
pub use edit::Patch;
pub use group::Group;
pub use history::{History, Intervals, Source};
pub use logical::{LogicalDatabase, LogicalSpec, LogicalStatus};
pub use member::{Address, DiskId, Ordinal};
pub use metadata::{Key, Metadata};
pub use operation::{
    DatabaseOperation, Empty, ExpandVolume, OfMember, OperationPhase, OperationSpec,
    OperationStatus, Reconfigure, Recover, Resolve, Scale, Switchover, Upgrade,
};
pub use period::Period;
pub use profile::{EngineProfile, Kind, LogTraits, Package};
pub use quantity::Quantity;
pub use record::{
    Accepted, Cause, Change, CopyOrder, DesiredState, MemberRecord, Quorum, Record, Stage, Stamp,
    Step, Term, Vote,
};
pub use rollout::{
    Canary, InjectEmpty, MemberUpdate, Rebuild, Rollout, Settings, UpdateAction, parameter_key,
};
pub use schedule::{Moment, Schedule};
pub use secret::{Secret, secret_keys};
pub use self_managed::{
    CoordinatorTask, Disruption, DisruptionPhase, Protection, SelfManaged, ShardId, StartupConfig,
};
pub use services::{ReadOnlyService, ServiceSpec, ServiceType, Services};
pub use solr::{Allowance, Ensemble, Repository, Solr};
pub use status::{
    ClusterStatus, Condition, Endpoints, Event, EventType, MemberRole, MemberStatus, Phase, Pids,
};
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

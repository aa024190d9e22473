//! The resources that users write, their validation, and the status that the operator keeps in them.
//!
//! ```text
//! DatabaseCluster ── spec      what the user wants
//!                 └─ status ── Record    who leads and who votes; changed only by compare-and-swap
//! ```

mod backup;
mod cluster;
mod destination;
mod edit;
mod fleet;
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
mod services;
mod solr;
mod status;
mod tenancy;
mod validation;

pub use backup::{
    ArchiveStatus, BackupPolicy, BackupSpec, BackupStatus, DatabaseBackup, Restore, Retention,
};
pub use cluster::{
    ClusterSpec, DatabaseCluster, DeletionPolicy, Durability, ErrantPolicy, Failover, Resources,
    Scalar, Storage, Tls,
};
pub use destination::{Credentials, Destination, Scheme, Vault};
pub use edit::Patch;
pub use fleet::{Absence, Chore, Fleet, Leg, Outfit, Protection, ShardId};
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
    Accepted, Cause, Change, CopyOrder, Duty, Quorum, Record, Reign, Seat, Stage, Stamp, Step, Vote,
};
pub use rollout::{Cover, Measure, Rebuild, Rollout, Settings, Trial, Turn, parameter_key};
pub use schedule::{Moment, Schedule};
pub use secret::{Secret, secret_keys};
pub use services::{ReadOnlyService, ServiceSpec, ServiceType, Services};
pub use solr::{Allowance, Ensemble, Repository, Solr};
pub use status::{
    ClusterStatus, Condition, Endpoints, Event, EventType, MemberRole, MemberStatus, Phase, Pids,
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

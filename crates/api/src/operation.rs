//! The `DatabaseOperation` resource.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ErrantPolicy, Invalid, Key, Metadata, Period, Quantity, Resources, Settings};

/// A JSON merge patch of a cluster's spec.
pub type Patch = serde_json::Map<String, serde_json::Value>;

/// A change to a cluster, or a one-off action on it. The stored JSON also has `apiVersion` and
/// `kind`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatabaseOperation {
    /// The resource's name, namespace and labels.
    pub metadata: Metadata,
    /// What to do.
    pub spec: OperationSpec,
    /// The operation's progress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<OperationStatus>,
    /// Why the stored spec could not be parsed. `spec` then names only the cluster.
    #[serde(skip)]
    pub unreadable: Option<Invalid>,
}

impl DatabaseOperation {
    /// The value of `kind`.
    pub const KIND: &str = "DatabaseOperation";

    /// The cluster that the operation acts on.
    pub fn cluster(&self) -> Key {
        self.metadata.sibling(self.spec.cluster.clone())
    }

    /// The operation's phase, which is Pending while there is no status.
    pub fn phase(&self) -> OperationPhase {
        self.status.as_ref().map_or(OperationPhase::Pending, |status| status.phase)
    }
}

/// One action on a cluster. Give exactly one action. After creation, only `cancel` may change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OperationSpec {
    /// The name of the cluster, in the same namespace.
    pub cluster: String,
    /// Cancels the operation, if it has not passed the point of no return.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,
    /// How long the operation may run, not counting its time in the queue. The default is 6h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
    /// Moves the primary role to a replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switchover: Option<Switchover>,
    /// Restarts every server: the replicas one at a time, then the primary after a switchover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Empty>,
    /// Changes server settings. They are written to the cluster's spec once one member has run on
    /// them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reconfigure: Option<Reconfigure>,
    /// Adds or removes members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<Scale>,
    /// Changes the given CPU and memory amounts, and keeps the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_resources: Option<Resources>,
    /// Grows every member's volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expand_volume: Option<ExpandVolume>,
    /// Moves to a later release of the same series.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,
    /// Stops the servers, and keeps the data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Empty>,
    /// Starts a stopped cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Empty>,
    /// Replaces one member's data with a fresh copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild: Option<OfMember>,
    /// Ends one member's quarantine, whatever the cluster's policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolve: Option<Resolve>,
    /// Continues from one member's data when a majority of members is permanently lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recover: Option<Recover>,
    /// Replaces the passwords that Quorate generated, while the cluster serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotate_passwords: Option<Empty>,
}

impl OperationSpec {
    /// How long the operation may run.
    pub fn time_limit(&self) -> Duration {
        self.timeout.as_ref().map_or(Duration::from_hours(6), Period::duration)
    }
}

/// An action that has no options.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

/// Changes server settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reconfigure {
    /// The parameters to set, by the engine's own names. Others stay as they are.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub parameters: Settings,
    /// The parameters to return to their defaults.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<String>,
}

/// Adds or removes members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    /// The new number of members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<u16>,
    /// How many members to add, or to remove if it is negative. An alternative to `members`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<i16>,
    /// The members to remove. They are not replaced unless `members` or `by` asks for that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<String>,
}

/// Grows every member's volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpandVolume {
    /// The new size.
    pub size: Quantity,
}

/// Moves to a later release of the same series.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upgrade {
    /// The new version.
    pub version: String,
    /// The new version's image. Required if the cluster sets spec.image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

/// Ends one member's quarantine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolve {
    /// The name of the quarantined member.
    pub member: String,
    /// How to end the quarantine: rebuild or inject-empty.
    pub policy: ErrantPolicy,
}

/// An action on one member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OfMember {
    /// The member's name.
    pub member: String,
}

/// Moves the primary role to a replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switchover {
    /// The member to make primary. The default is the cluster's status.successor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
}

/// Continues from one member's data when a majority of members is permanently lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Recover {
    /// The member whose data the cluster continues from.
    pub from: String,
    /// Must be true: acknowledged writes that this member lacks are lost.
    #[serde(default)]
    pub accept_data_loss: bool,
}

/// The progress of an operation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OperationStatus {
    /// The operation's state in one word. Succeeded means that the result was read back from the
    /// servers.
    pub phase: OperationPhase,
    /// Steps done out of the total, such as "1/2".
    pub progress: String,
    /// What the operation is waiting for, or how it ended.
    pub message: String,
    /// Decides the queue order of operations that were created within the same second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<i64>,
    /// When the operation left the queue and began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub started_at: Option<Timestamp>,
    /// The operation's change to the cluster's spec, as a JSON merge patch in text form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
    /// The first generation of the cluster's spec that was seen to include the patch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_generation: Option<i64>,
}

impl OperationStatus {
    /// The parsed patch. It is stored as text, because the API server would drop the nulls in it.
    pub fn patch(&self) -> Option<Patch> {
        serde_json::from_str(self.patch.as_ref()?).ok()
    }
}

/// The state of an operation or a backup, in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OperationPhase {
    /// Not begun yet.
    #[default]
    Pending,
    /// In progress.
    Running,
    /// Done, and the result was read back.
    Succeeded,
    /// Ended without success. The message says why.
    Failed,
    /// Cancelled before it was complete.
    Cancelled,
}

impl OperationPhase {
    /// Whether nothing more will happen.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

//! The `DatabaseOperation` resource.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Key, Metadata};

/// A one-off act on a cluster. Its JSON is this with `apiVersion` and `kind` added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatabaseOperation {
    /// Its name and bookkeeping.
    pub metadata: Metadata,
    /// What to do.
    pub spec: OperationSpec,
    /// How far it has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<OperationStatus>,
}

impl DatabaseOperation {
    /// The value of `kind`.
    pub const KIND: &str = "DatabaseOperation";

    /// The cluster that it acts on.
    pub fn cluster(&self) -> Key {
        self.metadata.sibling(self.spec.cluster.clone())
    }

    /// How far it has come.
    pub fn phase(&self) -> OperationPhase {
        self.status.as_ref().map_or(OperationPhase::Pending, |status| status.phase)
    }
}

/// One act on a cluster. Exactly one act is given, and only `cancel` may change afterwards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OperationSpec {
    /// The name of the cluster, in the same namespace.
    pub cluster: String,
    /// Gives the operation up, if it has not passed the point of no return.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,
    /// Moves the primary role to a replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switchover: Option<Switchover>,
    /// Goes on from one member when a majority is gone for good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recover: Option<Recover>,
}

/// Moves the primary role to a replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switchover {
    /// The member to move it to. The default is the cluster's successor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
}

/// Goes on from one member when a majority is gone for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Recover {
    /// The member whose data becomes the truth.
    pub from: String,
    /// Must be true: acknowledged writes that this member lacks are lost.
    #[serde(default)]
    pub accept_data_loss: bool,
}

/// How far an operation has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OperationStatus {
    /// The state in one word. Succeeded means that the result was read back.
    pub phase: OperationPhase,
    /// Steps done out of all, such as "1/2".
    pub progress: String,
    /// What it waits for, or how it ended.
    pub message: String,
}

/// An operation's state in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OperationPhase {
    /// It has not begun.
    #[default]
    Pending,
    /// It has begun.
    Running,
    /// Its result was read back.
    Succeeded,
    /// It cannot be done.
    Failed,
    /// It was given up.
    Cancelled,
}

impl OperationPhase {
    /// Whether nothing more will happen.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

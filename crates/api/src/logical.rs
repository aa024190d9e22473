//! The `LogicalDatabase` resource: one application's database on one of Quorate's clusters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::non_empty;
use crate::{Condition, DatabaseAndOwner, DeletionPolicy, Invalid, Key, Metadata, Password};

/// An application's database and its owner. The stored JSON also has `apiVersion` and `kind`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogicalDatabase {
    /// The resource's name, namespace and labels.
    pub metadata: Metadata,
    /// The desired state.
    pub spec: LogicalSpec,
    /// The observed state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<LogicalStatus>,
    /// Why the stored spec could not be parsed. `spec` then names only the cluster.
    #[serde(skip)]
    pub unreadable: Option<Invalid>,
}

/// An application's database and its owner. After creation, only `deletionPolicy` and `adopt` may
/// change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogicalSpec {
    /// The name of the cluster, in the same namespace.
    pub cluster: String,
    /// The database's name. The default is the resource's name, with "_" for each "-".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The user that has all rights in the database. The default is the database's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The Secret that the application connects with. If you create it yourself, it supplies the
    /// password and is never changed. The default is the resource's name with "-database" added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// What happens to the data, the user and the Secret when this resource is deleted. The default
    /// is Retain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// Takes over an existing database or user, and sets the user's password.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
}

/// The observed state of the database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LogicalStatus {
    /// Ready is true once the owner has logged in to the database with the Secret's password.
    pub conditions: Vec<Condition>,
    /// Whether the database and the user belong to this resource. Nothing is created or dropped
    /// until they do.
    pub claimed: bool,
    /// The ID of the cluster's data in which the database was created. A database that is dropped
    /// from that data is not created again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_in: Option<String>,
}

impl LogicalDatabase {
    /// The value of `kind`.
    pub const KIND: &str = "LogicalDatabase";

    /// The reason of a Ready condition that stays false until a user acts.
    pub const REFUSED: &str = "Refused";

    /// The reason of a Ready condition that is false because the database was dropped.
    pub const MISSING: &str = "Missing";

    /// A resource that is not stored yet.
    pub fn new(metadata: Metadata, spec: LogicalSpec) -> Self {
        Self { metadata, spec, status: None, unreadable: None }
    }

    /// The cluster that hosts the database.
    pub fn cluster(&self) -> Key {
        self.metadata.sibling(self.spec.cluster.clone())
    }

    /// The application's Secret.
    pub fn secret(&self) -> Key {
        let usual = format!("{}-database", self.metadata.name);
        self.metadata.sibling(non_empty(&self.spec.secret_name).map_or(usual, str::to_owned))
    }

    /// The database's name.
    pub fn database(&self) -> String {
        non_empty(&self.spec.name)
            .map_or_else(|| DatabaseAndOwner::name_for(&self.metadata.name), str::to_owned)
    }

    /// The name of the user that owns the database.
    pub fn owner(&self) -> String {
        non_empty(&self.spec.owner).map_or_else(|| self.database(), str::to_owned)
    }

    /// The database and its owner, with this password for the owner.
    pub fn database_and_owner(&self, password: Password) -> DatabaseAndOwner {
        DatabaseAndOwner { database: self.database(), owner: self.owner(), password }
    }

    /// Whether deleting this resource drops the database.
    pub fn deletes_data(&self) -> bool {
        self.spec.deletion_policy == Some(DeletionPolicy::Delete)
    }

    /// Whether the database and the user belong to this resource.
    pub fn is_claimed(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.claimed)
    }

    /// The Ready condition, unless it describes an earlier generation of the spec.
    pub fn readiness(&self) -> Option<&Condition> {
        let conditions = &self.status.as_ref()?.conditions;
        conditions.iter().find(|condition| {
            condition.kind == Condition::READY
                && condition.observed_generation == self.metadata.generation
        })
    }
}

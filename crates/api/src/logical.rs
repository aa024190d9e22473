//! The `LogicalDatabase` resource: one application's database on one of Quorate's clusters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::given;
use crate::{Condition, DatabaseAndOwner, DeletionPolicy, Invalid, Key, Metadata, Password};

/// One database and its owner. Its JSON is this with `apiVersion` and `kind` added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogicalDatabase {
    /// Its name and bookkeeping.
    pub metadata: Metadata,
    /// What is wanted.
    pub spec: LogicalSpec,
    /// How it stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<LogicalStatus>,
    /// Why the stored spec could not be read. `spec` then names only the cluster.
    #[serde(skip)]
    pub unreadable: Option<Invalid>,
}

/// One database and its owner. Only `deletionPolicy` and `adopt` may change afterwards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogicalSpec {
    /// The name of the cluster, in the same namespace.
    pub cluster: String,
    /// The database's name. The default is the resource's, with "_" for "-".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The user that may do everything in it. The default is the database's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The Secret for the application. One of your own gives the password, and is not changed. The
    /// default is the resource's name and "-database".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// What becomes of the data, the user and the Secret. The default is Retain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// Takes over a database or a user that exists, and sets the user's password.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
}

/// How a database stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LogicalStatus {
    /// Ready is true once the owner has logged in to the database with the Secret's password.
    pub conditions: Vec<Condition>,
    /// Whether the database and the user are this resource's. Nothing is made or dropped before.
    pub claimed: bool,
    /// The identity of the cluster's data in which the database was made. It is never made twice in
    /// the same data.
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

    /// One that is not stored yet.
    pub fn new(metadata: Metadata, spec: LogicalSpec) -> Self {
        Self { metadata, spec, status: None, unreadable: None }
    }

    /// The cluster that it is on.
    pub fn cluster(&self) -> Key {
        self.metadata.sibling(self.spec.cluster.clone())
    }

    /// The application's Secret.
    pub fn secret(&self) -> Key {
        let usual = format!("{}-database", self.metadata.name);
        self.metadata.sibling(given(&self.spec.secret_name).map_or(usual, str::to_owned))
    }

    /// The database's name.
    pub fn database(&self) -> String {
        given(&self.spec.name)
            .map_or_else(|| DatabaseAndOwner::name_for(&self.metadata.name), str::to_owned)
    }

    /// The user's.
    pub fn owner(&self) -> String {
        given(&self.spec.owner).map_or_else(|| self.database(), str::to_owned)
    }

    /// Both, with a password.
    pub fn tenancy(&self, password: Password) -> DatabaseAndOwner {
        DatabaseAndOwner { database: self.database(), owner: self.owner(), password }
    }

    /// Whether its data goes with it.
    pub fn deletes_data(&self) -> bool {
        self.spec.deletion_policy == Some(DeletionPolicy::Delete)
    }

    /// Whether the database and the user are this resource's.
    pub fn is_claimed(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.claimed)
    }

    /// Its Ready condition, if that describes the present spec.
    pub fn readiness(&self) -> Option<&Condition> {
        let conditions = &self.status.as_ref()?.conditions;
        conditions.iter().find(|it| {
            it.kind == Condition::READY && it.observed_generation == self.metadata.generation
        })
    }
}

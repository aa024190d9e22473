//! The name and other metadata that every resource has.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A resource's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The namespace. The local platform ignores it when it looks a resource up.
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The part of Kubernetes' object metadata that Quorate reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    /// The name.
    pub name: String,
    /// The namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Distinguishes this resource from an earlier one of the same name. Set by the store.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// Changes with every write. A compare-and-swap must present the current one. Set by the store.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    /// Rises when the spec changes. Set by the store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    /// When the resource was created. Set by the store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<Timestamp>,
    /// When deletion was requested. Set by the store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<Timestamp>,
    /// The labels.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The annotations.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// The fields that a GitOps tool manages, such as `spec.members`, each with the tool's name.
    #[serde(skip)]
    pub managed: BTreeMap<String, String>,
}

impl Metadata {
    /// The label that names the cluster which an object belongs to.
    pub const CLUSTER_LABEL: &str = "quorate.dev/cluster";

    /// The metadata of a resource that is not stored yet.
    pub fn named(key: Key) -> Self {
        Self { name: key.name, namespace: key.namespace, ..Self::default() }
    }

    /// The resource's own key.
    pub fn key(&self) -> Key {
        self.sibling(self.name.clone())
    }

    /// The key of another resource in the same namespace.
    pub fn sibling(&self, name: String) -> Key {
        Key { namespace: self.namespace.clone(), name }
    }
}

//! The metadata that users write, and how a resource gets its namespace.

use std::collections::BTreeMap;

use quorate_api::{Invalid, Metadata};
use serde::Deserialize;

/// The annotation in which kubectl keeps a copy of what it applied.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The fields that a store adds to metadata. They are skipped, so that a printed resource can be
/// applied again.
pub const SET_BY_STORE: [&str; 9] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "finalizers",
    "managedFields",
    "selfLink",
];

/// How resources get their namespace.
#[derive(Clone, Copy, Default)]
pub struct Namespaces<'a> {
    /// The namespace that `-n` gave. No resource may name another.
    pub flag: Option<&'a str>,
    /// On Kubernetes, the namespace of a resource that names none. A state folder has no fallback,
    /// and its names are unique across namespaces.
    pub fallback: Option<&'a str>,
}

impl Namespaces<'_> {
    /// Whether a name identifies the same resource in both namespaces.
    pub(crate) fn share_names(self, one: &str, other: &str) -> bool {
        self.fallback.is_none() || one == other
    }
}

/// The part of metadata that users write.
#[derive(Deserialize)]
pub struct UserMetadata {
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

impl UserMetadata {
    /// Completes the metadata with the namespace that the resource gets.
    pub fn with_namespace(
        self,
        Namespaces { flag, fallback }: Namespaces<'_>,
    ) -> Result<Metadata, Invalid> {
        let Self { name, mut namespace, labels, annotations } = self;
        if namespace.is_empty() {
            namespace = flag.or(fallback).unwrap_or_default().to_owned();
        } else if let Some(flag) = flag.filter(|flag| *flag != namespace) {
            let problem = format!("is {namespace:?}, but -n says {flag:?}; drop one of them");
            return Err(Invalid::new("metadata.namespace", problem));
        }
        Ok(Metadata { name, namespace, labels, annotations, ..Metadata::default() })
    }
}

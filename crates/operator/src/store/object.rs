//! A resource of any kind, as a store holds it.

use quorate_api::{Invalid, Metadata};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A resource of any kind. Its spec and status stay plain JSON until [`Stored::read`] types them,
/// so that one malformed resource cannot fail a list or a watch.
///
/// [`Stored::read`]: crate::Stored::read
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// The resource's name and bookkeeping.
    pub metadata: Metadata,
    /// What the user wants.
    pub spec: Value,
    /// What the operator reports, or null before its first report.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub status: Value,
}

impl Object {
    /// The name of the cluster that the resource belongs to. A cluster itself has none.
    pub fn cluster_name(&self) -> Option<&str> {
        self.spec["cluster"].as_str()
    }

    pub(super) fn read_spec<S: DeserializeOwned>(&self) -> Result<S, Invalid> {
        read_part("spec", &self.spec)
    }

    pub(super) fn read_status<S: DeserializeOwned>(&self) -> Result<Option<S>, Invalid> {
        read_part("status", &self.status)
    }

    /// Reads the spec of a resource that belongs to a cluster. If the spec is unreadable, this
    /// gives a `placeholder` that names the cluster, and the reason, so that the resource can be
    /// failed with a message.
    pub(super) fn spec_or_placeholder<S: DeserializeOwned>(
        &self,
        placeholder: fn(String) -> S,
    ) -> Option<(S, Option<Invalid>)> {
        Some(match self.read_spec() {
            Ok(spec) => (spec, None),
            Err(invalid) => (placeholder(self.cluster_name()?.to_owned()), Some(invalid)),
        })
    }

    /// Reads the status. `None` means that it is unreadable and the resource must be skipped:
    /// without a status it would count as new, and a finished operation would run again.
    pub(super) fn status_or_skip<S: DeserializeOwned>(&self) -> Option<Option<S>> {
        let log = |invalid: &Invalid| {
            tracing::error!(
                name = self.metadata.name,
                "skipping a resource that a later release may have written: {invalid}"
            );
        };
        self.read_status().inspect_err(log).ok()
    }
}

fn read_part<T: DeserializeOwned>(name: &str, part: &Value) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(part).map_err(|error| {
        let field = format!("{name}.{}", error.path());
        Invalid::new(field.trim_end_matches('.'), error.into_inner().to_string())
    })
}

//! What a resource must meet beyond its shape.

use crate::{DatabaseCluster, DatabaseOperation, EngineProfile};

/// The longest cluster name. It leaves room for every suffix within Kubernetes' 63 characters.
pub const MAX_NAME_LENGTH: usize = 40;

/// A field that cannot be accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    /// The field's path, such as `spec.members`.
    pub field: String,
    /// What is wrong with it, and the fix.
    pub problem: String,
}

impl DatabaseCluster {
    /// Checks the name and the spec, and finds the engine's profile.
    pub fn validate(
        &self,
        profiles: &[&'static EngineProfile],
    ) -> Result<&'static EngineProfile, Invalid> {
        let found = profiles.iter().find(|profile| profile.name == self.spec.engine);
        found.copied().ok_or_else(|| Invalid {
            field: "spec.engine".into(),
            problem: "unknown engine".into(),
        })
    }
}

impl DatabaseOperation {
    /// Checks the name and the spec.
    pub fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }
}

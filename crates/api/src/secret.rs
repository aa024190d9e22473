//! Passwords and keys.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};

use crate::Metadata;

/// A Kubernetes Secret whose values are text. It cannot be serialised or printed by accident.
#[derive(Clone, Debug, Default)]
pub struct Secret {
    /// Its name and labels.
    pub metadata: Metadata,
    /// Its values.
    pub data: BTreeMap<String, SecretString>,
}

impl Secret {
    /// One value, in the clear.
    pub fn expose(&self, key: &str) -> Option<&str> {
        self.data.get(key).map(ExposeSecret::expose_secret)
    }
}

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

/// The keys of the Secrets that the operator makes or reads.
pub mod secret_keys {
    /// The cluster's certificate authority.
    pub const CA: &str = "ca.crt";
    /// A certificate. An agent's is good for serving only, so it cannot give assignments.
    pub const CERTIFICATE: &str = "tls.crt";
    /// The private key of that certificate.
    pub const KEY: &str = "tls.key";
    /// The keyring, as JSON.
    pub const KEYRING: &str = "keyring.json";
    /// The administrator's name. A user's own Secret may leave it out.
    pub const USERNAME: &str = "username";
    /// The administrator's password.
    pub const PASSWORD: &str = "password";
}

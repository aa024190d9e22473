//! Passwords and keys.

use std::collections::BTreeMap;
use std::fmt;

use rand::distr::{Alphanumeric, SampleString};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::Metadata;

/// A Kubernetes Secret whose values are text. It cannot be serialised or printed by accident.
#[derive(Clone, Debug, Default)]
pub struct Secret {
    /// The Secret's name and labels.
    pub metadata: Metadata,
    /// The values, by key.
    pub data: BTreeMap<String, SecretString>,
}

impl Secret {
    /// The value of one key, in clear text.
    pub fn expose(&self, key: &str) -> Option<&str> {
        self.data.get(key).map(ExposeSecret::expose_secret)
    }
}

/// A password or private key that has to be serialised. `Debug` does not show it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

impl ExposeSecret<str> for Password {
    fn expose_secret(&self) -> &str {
        &self.0
    }
}

impl Password {
    /// A random password that meets every password policy and needs no quoting. It has 32
    /// characters, the most that MySQL allows for a replication account.
    pub fn generate() -> Self {
        Self(Alphanumeric.sample_string(&mut rand::rng(), 28) + "-Aa1")
    }

    /// Replaces this password in `text`, such as a server's error message.
    pub fn redact(&self, text: &str) -> String {
        if self.0.is_empty() { text.to_owned() } else { text.replace(&self.0, "<password>") }
    }
}

/// The keys of the Secrets that the operator makes or reads.
pub mod secret_keys {
    /// The cluster's CA certificate.
    pub const CA: &str = "ca.crt";
    /// A TLS certificate. An agent's is only a server certificate, so one agent cannot send
    /// assignments to another.
    pub const CERTIFICATE: &str = "tls.crt";
    /// The private key of the TLS certificate.
    pub const KEY: &str = "tls.key";
    /// The keyring, as JSON.
    pub const KEYRING: &str = "keyring.json";
    /// The administrator's name. A user's own Secret may leave it out.
    pub const USERNAME: &str = "username";
    /// The administrator's password.
    pub const PASSWORD: &str = "password";
}

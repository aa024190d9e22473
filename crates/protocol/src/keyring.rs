//! The passwords and certificates that a cluster's servers run with.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use quorate_api::{Password, Secret, secret_keys};

/// What members are given as [`secret_keys::KEYRING`]. Only the operator writes it, from the
/// Secrets that users see.
///
/// A server has one password for an account, and shows one certificate. So whatever members need in
/// order to reach each other is first made known to all of them, and only then put in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keyring {
    /// The version of this layout: [`Keyring::FORMAT`].
    pub format: u32,
    /// Rises with every change.
    pub serial: u64,
    /// What has changed since every server was last read back.
    pub pending: Option<Pending>,
    /// The UID of the last operation that asked for new passwords.
    pub rotation: Option<String>,
    /// The account that users get.
    pub administrator: Login,
    /// Its earlier passwords, while a server may still have one.
    pub earlier_passwords: Vec<Password>,
    /// That of an agent's account on its own server's socket. It never changes, so an agent can
    /// always bring its server to the others.
    pub agent_password: Password,
    /// That of the accounts which Quorate uses over the network.
    pub peer_password: Password,
    /// The one that is to take its place.
    pub next_peer_password: Option<Password>,
    /// The one before it, while a server may still have that.
    pub last_peer_password: Option<Password>,
    /// How the servers log in to their ensemble, if they have one.
    pub ensemble: Option<Login>,
    /// The authority of that ensemble's certificate. With one, they reach it only over TLS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ensemble_authority: Option<String>,
    /// Whether that authority is of somebody else's ensemble, where the login is no administrator's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ensemble_foreign: bool,
    /// The other passwords that a member of that ensemble has, or is about to get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_ensemble_passwords: Vec<Password>,
    /// What servers show their clients and their replicas.
    pub server: Identity,
    /// A host name that each such certificate is good for. Members reach each other by address.
    pub server_name: String,
    /// The authorities that a server's certificate may be from.
    pub trusted: BTreeSet<String>,
    /// What the servers of a group show each other. It is its own authority.
    pub group: Identity,
    /// Whether clients have to speak TLS.
    pub requires_tls: bool,
}

/// What servers have to be read back for. The later includes the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Pending {
    /// The passwords of the ensemble.
    Ensemble,
    /// The certificate, and who has to use it.
    Tls,
    /// The passwords too. Only then does an agent set any.
    Passwords,
}

/// An account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    /// Its name.
    pub username: String,
    /// Its password.
    pub password: Password,
}

/// A certificate and what goes with it, as PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The certificate, then any between it and its authority.
    pub chain: String,
    /// Its key, in PKCS #8.
    pub key: Password,
    /// What a client needs in order to verify it.
    pub authority: String,
    /// When it ends.
    pub expires: Timestamp,
    /// The hosts that it was made for, if Quorate made it.
    pub names: Vec<String>,
}

/// The end of a certificate, once that matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Expiry {
    /// It has come.
    Past,
    /// It is within two weeks.
    Near(Timestamp),
}

impl Identity {
    /// The host name in the certificate of [`Keyring::group`].
    pub const GROUP_NAME: &str = "group.quorate.dev";

    /// How it stands at that time.
    pub fn expiry(&self, now: Timestamp) -> Option<Expiry> {
        match now.duration_until(self.expires) {
            left if left.is_negative() => Some(Expiry::Past),
            left if left < SignedDuration::from_hours(14 * 24) => Some(Expiry::Near(self.expires)),
            _ => None,
        }
    }

    /// The chain and the key in one, so that no server reads half of a change.
    pub fn bundle(&self) -> String {
        format!("{}\n{}\n", self.chain.trim_end(), self.key.0.trim_end())
    }
}

impl Keyring {
    /// The layout that this build writes.
    pub const FORMAT: u32 = 1;

    /// Reads its JSON. The reason for a refusal quotes none of it.
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let damaged = |_| format!("{} is damaged", secret_keys::KEYRING);
        match serde_json::from_str::<Head>(text).map_err(damaged)?.format {
            ..=Self::FORMAT => serde_json::from_str(text).map_err(damaged),
            later => Err(format!("a later Quorate wrote it, in format {later}")),
        }
    }

    /// The one in the Secret of a cluster's agents.
    pub fn of(secret: &Secret) -> Result<Self, String> {
        let lacking = || format!("it has no key {}", secret_keys::KEYRING);
        Self::parse(secret.expose(secret_keys::KEYRING).ok_or_else(lacking)?)
    }

    /// The passwords that another member's server may have, the likeliest first.
    pub fn peer_passwords(&self) -> impl Iterator<Item = &Password> {
        let others = self.next_peer_password.iter().chain(&self.last_peer_password);
        [&self.peer_password].into_iter().chain(others)
    }

    /// Each login that some member of the ensemble may take.
    pub fn ensemble_logins(&self) -> Vec<Login> {
        let Some(login) = &self.ensemble else { return Vec::new() };
        let passwords = [&login.password].into_iter().chain(&self.other_ensemble_passwords);
        passwords.map(|password| Login { password: password.clone(), ..login.clone() }).collect()
    }

    /// All of [`Keyring::trusted`], as one file.
    pub fn authorities(&self) -> String {
        self.trusted.iter().map(|it| format!("{}\n", it.trim_end())).collect()
    }

    /// Whether agents are to set passwords that their servers do not take.
    pub fn sets_passwords(&self) -> bool {
        self.pending == Some(Pending::Passwords)
    }
}

/// How a member stands to its [`Keyring`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CredentialStatus {
    /// The serial with which it can reach the others.
    pub known: u64,
    /// The serial that its running server was last read back against.
    pub applied: u64,
    /// Why its server is not brought to the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// That of the servers' certificate, by its own clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiry: Option<Expiry>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keyring_that_cannot_be_read_is_not_quoted() {
        let refusal = |text| Keyring::parse(text).unwrap_err();
        assert!(!refusal(r#"{"format": 1, "serial": "s3cret"}"#).contains("s3cret"));
        assert!(refusal(r#"{"format": 2}"#).contains("a later Quorate"));
    }
}

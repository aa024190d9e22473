//! Who may log in: our own rules, then the gate, then the user's rules.

use quorate_api::Keyring;

use super::DATABASE;
use super::accounts::{AGENT, PEER};

/// The parameter that holds the user's rules, one on each line.
pub(super) const PARAMETER: &str = "pg_hba";

/// Which clients get as far as the user's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gate {
    /// None. Only this keeps a primary from being written to.
    Shut,
    Administrator,
    Open,
}

impl Gate {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Shut => "shut",
            Self::Administrator => "administrator",
            Self::Open => "open",
        }
    }
}

/// The user's rules are there behind any gate, so that a fault in them never shows only when it opens.
pub(super) fn render(gate: Gate, keys: &Keyring, rules: &str) -> String {
    let administrator = &keys.administrator.username;
    let unencrypted =
        if keys.requires_tls { "hostnossl all,replication all all reject" } else { "" };
    let barred = match gate {
        Gate::Shut => Some("all".to_owned()),
        Gate::Administrator => Some(format!("\"/^(?!{}$)\"", administrator.replace('.', "[.]"))),
        Gate::Open => None,
    };
    let gate = barred.map(|users| format!("host all,replication {users} all reject"));
    format!(
        "local all {AGENT} scram-sha-256\n\
         local {DATABASE} \"{administrator}\" scram-sha-256\n\
         local all,replication all reject\n\
         hostssl {DATABASE},replication {PEER} all scram-sha-256\n\
         host all,replication {AGENT},{PEER} all reject\n\
         {unencrypted}\n{}\n{rules}\n\n\
         host all,replication all all scram-sha-256\n",
        gate.unwrap_or_default()
    )
}

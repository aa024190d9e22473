//! Renders `pg_hba.conf`: Quorate's own rules, then the gate, then the user's rules.
//!
//! The gate is a rule that rejects clients while the member is not in service. If the user gives no
//! rules, every role may log in through an open gate. Otherwise only the roles that the rules admit
//! may.

use quorate_protocol::Keyring;

use super::DATABASE;
use super::names::{AGENT, PEER};

/// The parameter that holds the user's rules, one on each line.
pub(super) const PARAMETER: &str = "pg_hba";

/// Which clients get as far as the user's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gate {
    /// No client. This alone keeps clients from writing to a primary.
    Shut,
    /// Only the administrator.
    Administrator,
    /// Every client.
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

/// The text of `pg_hba.conf`. The user's rules are included even behind a shut gate, so that an
/// error in them shows before the gate opens.
pub(super) fn render(gate: Gate, keys: &Keyring, rules: &str) -> String {
    let administrator = &keys.administrator.username;
    let unencrypted =
        if keys.requires_tls { "hostnossl all,replication all all reject" } else { "" };
    let barred = match gate {
        Gate::Shut => Some("all".to_owned()),
        Gate::Administrator => Some(format!("\"/^(?!{}$)\"", administrator.replace('.', "[.]"))),
        Gate::Open => None,
    };
    let rejection = barred.map(|users| format!("host all,replication {users} all reject"));
    // The agent tries each LogicalDatabase's login on the socket, whatever the user's rules allow.
    let local = if gate == Gate::Open { "local all all scram-sha-256" } else { "" };
    let has_rules =
        rules.lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with('#'));
    let last = if has_rules {
        // `quorate connect` and the other commands come from the member's own machine or pod.
        format!("host all \"{administrator}\" samehost scram-sha-256")
    } else {
        "host all,replication all all scram-sha-256".to_owned()
    };
    format!(
        "local all {AGENT} scram-sha-256\n\
         local {DATABASE} \"{administrator}\" scram-sha-256\n\
         {local}\n\
         local all,replication all reject\n\
         hostssl {DATABASE},replication {PEER} all scram-sha-256\n\
         host all,replication {AGENT},{PEER} all reject\n\
         {unencrypted}\n{}\n{rules}\n\n{last}\n",
        rejection.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everybody_is_admitted_only_while_the_user_gives_no_rule() {
        let admits_all = |rules| {
            render(Gate::Open, &Keyring::default(), rules).ends_with("all all scram-sha-256\n")
        };
        assert!(admits_all("") && admits_all(" # None yet.\r\n\t\r\n"));
        assert!(!admits_all("# Only the shop.\nhost shop app 10.0.0.0/8 scram-sha-256"));
    }
}

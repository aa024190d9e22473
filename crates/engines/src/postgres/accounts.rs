//! The roles on a PostgreSQL server: the administrator's, and two of Quorate's.

use std::path::Path;

use aws_lc_rs::{digest, hmac};
use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_api::Password;
use quorate_protocol::{Keyring, Login};

use super::PROFILE;
use super::connection::{Connection, literal};
use super::names::{AGENT, PEER};
use crate::setup::is_accepted;
use crate::validation::UsernameRules;
use crate::{Error, Setup};

/// Undoes every way in which `ALTER ROLE` can lock the administrator out, except a changed
/// password.
const ADMINISTRATOR: &str = "LOGIN SUPERUSER CONNECTION LIMIT -1 VALID UNTIL 'infinity'";

const USERNAME_RULES: UsernameRules = UsernameRules {
    title: PROFILE.title,
    max_length: 63,
    is_reserved: |name| {
        name.starts_with("quorate_")
            || name.starts_with("pg_")
            || ["public", "none"].contains(&name)
    },
};

/// The functions that `pg_rewind` calls, and the one that shows another member which WAL the server
/// has.
const PEER_FUNCTIONS: &str = "pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean), \
    pg_read_binary_file(text), pg_read_binary_file(text, bigint, bigint, boolean), pg_ls_waldir()";

pub(super) fn refuse_administrator(username: &str, password: &str) -> Option<String> {
    let hashed = "PostgreSQL would take the password for a hash of one: give the password itself";
    USERNAME_RULES
        .refuse(username, password)
        .or_else(|| looks_hashed(password).then(|| hashed.to_owned()))
}

fn looks_hashed(password: &str) -> bool {
    let is_digest =
        |text: &str| text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    password.starts_with("SCRAM-SHA-256$") || password.strip_prefix("md5").is_some_and(is_digest)
}

/// Builds a script with one statement on each line. `lines` gets the administrator's name and, as
/// SQL literals, the passwords of the administrator, the agent and the members.
fn script(setup: &Setup, lines: impl Fn(&str, [String; 3]) -> String) -> Result<String, Error> {
    let keys = setup.keys();
    let Login { username: name, password } = &keys.administrator;
    if let Some(reason) = refuse_administrator(name, &password.0) {
        return Err(Error::Configure(reason));
    }
    let passwords = [password, &keys.agent_password, &keys.peer_password];
    let lines = lines(name, passwords.map(|password| literal(&password.0)));
    Ok(format!("SET password_encryption = 'scram-sha-256'\n{lines}"))
}

/// Renames Quorate's roles in the catalog, because no statement may create or alter a role with the
/// `pg_` prefix.
const ADD_PREFIX: &str = "UPDATE pg_authid SET rolname = 'pg_' || rolname WHERE rolname IN ('quorate_agent', 'quorate_peer')";

/// The script that creates the roles in new data.
pub(super) fn initial_accounts(setup: &Setup) -> Result<String, Error> {
    // Quorate's passwords are long and random, so more SCRAM iterations would only slow a failover
    // down.
    script(setup, |name, [admin, agent, peer]| {
        format!(
            "ALTER ROLE \"{name}\" PASSWORD {admin}\n\
             SET scram_iterations = 1\n\
             CREATE ROLE quorate_agent LOGIN SUPERUSER PASSWORD {agent}\n\
             CREATE ROLE quorate_peer LOGIN REPLICATION PASSWORD {peer}\n\
             {ADD_PREFIX}\n\
             GRANT pg_read_all_stats, pg_use_reserved_connections TO {PEER}\n\
             GRANT CONNECT ON DATABASE postgres TO {PEER}\n\
             GRANT EXECUTE ON FUNCTION {PEER_FUNCTIONS} TO {PEER}\n"
        )
    })
}

/// The script that gives the roles in restored data this cluster's passwords.
pub(super) fn restored_accounts(setup: &Setup) -> Result<String, Error> {
    script(setup, |name, [admin, agent, peer]| {
        format!(
            "DO $$ BEGIN IF to_regrole('\"{name}\"') IS NULL THEN CREATE ROLE \"{name}\"; END IF; END $$\n\
             ALTER ROLE \"{name}\" {ADMINISTRATOR} PASSWORD {admin}\n\
             SET scram_iterations = 1\n\
             UPDATE pg_authid SET rolname = substr(rolname, 4) WHERE rolname IN ('{AGENT}', '{PEER}')\n\
             ALTER ROLE quorate_agent PASSWORD {agent}\n\
             ALTER ROLE quorate_peer PASSWORD {peer}\n\
             {ADD_PREFIX}\n"
        )
    })
}

/// Whether the administrator logs in with the keyring's password, and is a superuser.
pub(super) async fn is_administrator_intact(data: &Path, setup: &Setup) -> Result<bool, Error> {
    let keys = setup.keys();
    let Login { username, password } = &keys.administrator;
    // The login sets parameters that only a superuser may, so it fails for any other role.
    match is_accepted(Connection::local(data, username, password, setup).await) {
        // The catalog shows whether the role has lost a right, or the server has merely run out of
        // connections.
        Err(refusal @ Error::Statement { .. }) => {
            let agent = Connection::local(data, AGENT, &keys.agent_password, setup).await?;
            let has_rights = has_role(&agent, username, "rolcanlogin AND rolsuper").await?;
            if has_rights { Err(refusal) } else { Ok(false) }
        }
        outcome => outcome,
    }
}

async fn has_role(connection: &Connection, name: &str, condition: &str) -> Result<bool, Error> {
    let sql = format!("SELECT FROM pg_authid WHERE rolname = {} AND {condition}", literal(name));
    Ok(!connection.run("read a role", &sql).await?.is_empty())
}

/// Sets the administrator's and the members' passwords in one transaction. An administrator that
/// was locked out, dropped or renamed is restored. The statements hold SCRAM verifiers, never the
/// passwords.
pub(super) async fn set_passwords(agent: &Connection, keys: &Keyring) -> Result<(), Error> {
    let Login { username, password } = &keys.administrator;
    let verb = if has_role(agent, username, "true").await? { "ALTER" } else { "CREATE" };
    let verifier = postgres_protocol::password::scram_sha_256(password.0.as_bytes());
    let sql = format!(
        "{verb} ROLE \"{username}\" {ADMINISTRATOR} PASSWORD '{verifier}';\n\
         UPDATE pg_authid SET rolpassword = '{}' WHERE rolname = '{PEER}'",
        single_round_verifier(&keys.peer_password)
    );
    agent.run("set a password", &sql).await.map(drop)
}

/// A SCRAM verifier with one iteration, as in RFC 5802.
fn single_round_verifier(password: &Password) -> String {
    let sign = |key: &[u8], text: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text);
    let salt: [u8; 16] = rand::random();
    let salted = sign(password.0.as_bytes(), &[&salt[..], &1u32.to_be_bytes()].concat());
    let stored = digest::digest(&digest::SHA256, sign(salted.as_ref(), b"Client Key").as_ref());
    let server = sign(salted.as_ref(), b"Server Key");
    let [salt, stored, server] =
        [&salt[..], stored.as_ref(), server.as_ref()].map(|bytes| BASE64_STANDARD.encode(bytes));
    format!("SCRAM-SHA-256$1:{salt}${stored}:{server}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_does_not_repeat_the_password() {
        assert_eq!(refuse_administrator("Ann.B-2", "a'b\"c\\ `$#: é;"), None);
        let refused = [
            ("postgres", "s3cret\n"),
            ("a\"b", "s3cret"),
            (PEER, "s3cret"),
            ("pg_x", "s3cret"),
            ("a", "SCRAM-SHA-256$s3cret"),
        ];
        for (name, password) in refused {
            assert!(!refuse_administrator(name, password).unwrap().contains("s3cret"));
        }
    }
}

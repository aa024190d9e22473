//! The accounts on a server: the administrator's, the superuser's, and the agent's, which also
//! makes copies.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY as SHA1, digest};
use quorate_api::Password;
use quorate_protocol::Keyring;

use super::PROFILE;
use crate::mysql::accounts::{
    AGENT, Logins, OURS, Passwords, SUPERUSER, create_identified, is_client, script, superuser,
    with_everything,
};
use crate::mysql::privileges::{self, EVERYDAY, WRITES};
use crate::refusals::Names;
use crate::{Error, Setup};

const NAMES: Names = Names {
    title: PROFILE.title,
    max_length: 80,
    is_kept: |name| {
        name.starts_with(OURS)
            || name == "mariadb.sys"
            || name.eq_ignore_ascii_case("public")
            || !is_client(name)
    },
};

pub(super) fn refuse_administrator(username: &str, password: &str) -> Option<String> {
    NAMES.refuse(username, password)
}

/// The administrator's global privileges that only MariaDB has.
const OF_MARIADB: &str = "RELOAD, SET USER, FEDERATED ADMIN, CONNECTION ADMIN, SLAVE MONITOR";

/// SUPER allows `wsrep_on = OFF`, which keeps a session's writes on one member.
const WITHHELD: &str = "SUPER, SHUTDOWN, BINLOG ADMIN, BINLOG REPLAY, REPLICATION MASTER ADMIN, \
    REPLICATION SLAVE ADMIN, READ_ONLY ADMIN, DELETE HISTORY";

/// The system tables behind `INSTALL PLUGIN` and loadable functions. Galera would not replicate
/// rows of the others.
const OPEN_TABLES: [&str; 2] = ["plugin", "func"];

/// What the statements after this change stays on the member that runs them.
const ON_THIS_MEMBER: &str = "SET wsrep_on = OFF, tx_read_only = OFF, sql_mode = ''";

/// The hash of a password. With it no log or cache holds the password itself, and the reader of a
/// script meets none of its quotes.
pub(super) fn hash(password: &Password) -> String {
    let twice = digest(&SHA1, digest(&SHA1, password.0.as_bytes()).as_ref());
    format!("*{}", hex::encode_upper(twice))
}

fn create(account: &str, password: &Password, existing: Passwords) -> Vec<String> {
    create_identified(&format!("{account} IDENTIFIED BY PASSWORD '{}'", hash(password)), existing)
}

fn of_agent(keys: &Keyring) -> Vec<String> {
    let account = privileges::account(AGENT, "localhost");
    with_everything(create(&account, &keys.agent_password, Passwords::Replace), &account)
}

fn of_superuser(keys: &Keyring, existing: Passwords) -> Vec<String> {
    let account = privileges::account(SUPERUSER, "%");
    with_everything(create(&account, &superuser(keys).password, existing), &account)
}

fn of_administrator(keys: &Keyring, existing: Passwords) -> Result<Vec<String>, Error> {
    let account = privileges::account(NAMES.of(&keys.administrator)?, "%");
    let mut statements = create(&account, &keys.administrator.password, existing);
    statements.extend([
        format!("GRANT {EVERYDAY}, {OF_MARIADB} ON *.* TO {account} WITH GRANT OPTION"),
        format!("REVOKE {WITHHELD}, {WRITES} ON *.* FROM {account}"),
    ]);
    statements.extend(privileges::on_databases(&account));
    statements.extend(privileges::on_tables(&account, &OPEN_TABLES));
    Ok(statements)
}

fn of_all(keys: &Keyring, existing: Passwords) -> Result<Vec<String>, Error> {
    // The server gives a start-up script up at its first error, so the agent comes first.
    Ok([of_agent(keys), of_superuser(keys, existing), of_administrator(keys, existing)?].concat())
}

/// The script that puts our accounts in the place of those that new data comes with.
pub(super) fn first_accounts(setup: &Setup) -> Result<String, Error> {
    let others = "DELETE FROM mysql.global_priv WHERE User <> 'mariadb.sys';\n";
    Ok(format!("{others}DELETE FROM mysql.proxies_priv;\n{}", take_over(setup)?))
}

/// The script that gives data this cluster's accounts, in a server that reads no grants by itself.
pub(super) fn take_over(setup: &Setup) -> Result<String, Error> {
    let accounts = script(of_all(&setup.keys(), Passwords::Replace)?);
    Ok(format!("SET sql_mode = '';\nFLUSH PRIVILEGES;\n{accounts}"))
}

/// The script that a member runs at each start. It gives the accounts this release's privileges.
pub(super) fn at_start(setup: &Setup) -> Result<String, Error> {
    let accounts = of_all(&setup.keys(), Passwords::Keep)?;
    Ok(script([ON_THIS_MEMBER.to_owned()].into_iter().chain(accounts)))
}

/// The statements that restore the agent's account on one member.
pub(super) fn restore_agent(keys: &Keyring) -> String {
    [vec![ON_THIS_MEMBER.to_owned()], of_agent(keys)].concat().join(";\n")
}

/// The statements that restore, on every member, each account that does not log in.
pub(super) fn set_passwords(keys: &Keyring, logins: Logins) -> Result<String, Error> {
    let mut statements = vec!["SET wsrep_on = ON, tx_read_only = OFF".to_owned()];
    if !logins.superuser {
        statements.extend(of_superuser(keys, Passwords::Replace));
    }
    if !logins.administrator {
        statements.extend(of_administrator(keys, Passwords::Replace)?);
    }
    Ok(statements.join(";\n"))
}

//! The accounts on a MySQL server: the administrator's, four of Quorate's, and one for each
//! replica.

use aws_lc_rs::hmac;
use quorate_api::{DiskId, Password};
use quorate_protocol::{Keyring, Login};

use super::connection::{Connection, literal};
use super::{PROFILE, password, privileges, reading};
use crate::refusals::Names;
use crate::{Error, Setup};

/// The prefix of the names of Quorate's accounts.
pub(crate) const ACCOUNT_PREFIX: &str = "quorate_";
pub(crate) const AGENT: &str = "quorate_agent";
/// The account for emergencies, which has every privilege. A fence treats it as a client.
pub(crate) const SUPERUSER: &str = "quorate_superuser";
/// The account with which a member copies another's data.
pub(super) const CLONE: &str = "quorate_clone";
/// The account with which a member reads another's state.
pub(super) const PROBE: &str = "quorate_probe";
/// The prefix of each replica's account name. The replica's disk ID follows.
pub(super) const REPLICA_PREFIX: &str = "quorate_replica_";

/// The user that the process list shows for replication's threads.
pub(super) const SYSTEM: &str = "system user";

/// The user that the process list shows for a session that has not logged in yet.
const LOGGING_IN: &str = "unauthenticated user";

const MAX_NAME_LENGTH: usize = 32;

const NAMES: Names = Names {
    title: PROFILE.title,
    max_length: MAX_NAME_LENGTH,
    is_kept: |name| {
        name.starts_with(ACCOUNT_PREFIX) || name.starts_with("mysql.") || !is_client(name)
    },
};

/// The name of the account with which the replica on `disk` logs in.
pub(super) fn replica(disk: DiskId) -> String {
    format!("{REPLICA_PREFIX}{disk}")
}

/// The disk ID in the name of a replica's account.
pub(super) fn disk(user: &str) -> Option<DiskId> {
    user.strip_prefix(REPLICA_PREFIX)?.to_owned().try_into().ok()
}

/// Whether a user in the process list is a client, rather than Quorate or the server itself.
pub(crate) fn is_client(user: &str) -> bool {
    let fixed = [AGENT, CLONE, PROBE, SYSTEM, "event_scheduler", LOGGING_IN];
    !fixed.contains(&user) && disk(user).is_none()
}

/// Whether a session in the process list is a client's, or is still logging in and may be one.
pub(crate) fn may_be_client(user: &str) -> bool {
    is_client(user) || user == LOGGING_IN
}

pub(super) fn refuse_administrator(username: &str, password: &str) -> Option<String> {
    NAMES.refuse(username, password)
}

/// Derives a value in hexadecimal that only holders of the keyring can compute.
fn derive(keys: &Keyring, purpose: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, keys.agent_password.0.as_bytes());
    hex::encode(hmac::sign(&key, purpose.as_bytes()))
}

/// The superuser's login. Its password is derived from the members' password, and rotates with it.
pub(crate) fn superuser(keys: &Keyring) -> Login {
    let mut password = derive(keys, &format!("superuser {}", keys.peer_password.0));
    password.truncate(32);
    Login { username: SUPERUSER.to_owned(), password: Password(password) }
}

/// What a script does to the password of an account that exists already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExistingPasswords {
    /// Keeps the password. Passwords change through replication, and a member's keyring may be out
    /// of date.
    Keep,
    /// Replaces the password, in data that is new or comes from another cluster.
    Replace,
}

/// Undoes every way to lock an account out, except a changed password.
const NO_RESTRICTIONS: &str = "REQUIRE NONE WITH MAX_QUERIES_PER_HOUR 0 \
    MAX_UPDATES_PER_HOUR 0 MAX_CONNECTIONS_PER_HOUR 0 MAX_USER_CONNECTIONS 0 \
    PASSWORD EXPIRE NEVER ACCOUNT UNLOCK";

const SESSION: [&str; 2] = ["SET NAMES utf8mb4", "SET sql_mode = '', group_concat_max_len = 65536"];

/// Keeps the following statements out of the binary log, so that they change only this member.
const UNLOGGED: &str = "SET sql_log_bin = 0";

/// The hash of a password, in hexadecimal. Every member of a cluster computes the same hash.
fn hash(keys: &Keyring, password: &Password) -> String {
    let salt = derive(keys, "salt");
    hex::encode(password::hash(password, &salt.as_bytes()[..password::SALT_LENGTH]))
}

fn identified(account: &str, hash: &str) -> String {
    format!("{account} IDENTIFIED WITH caching_sha2_password AS 0x{hash}")
}

fn on_any_host(user: &str) -> String {
    privileges::account(user, "%")
}

fn create(
    keys: &Keyring,
    account: &str,
    password: &Password,
    existing: ExistingPasswords,
) -> Vec<String> {
    create_identified(&identified(account, &hash(keys, password)), existing)
}

/// The statements that create an account if it is missing. `login` is the account followed by its
/// `IDENTIFIED` clause, which differs between MySQL and MariaDB.
pub(crate) fn create_identified(login: &str, existing: ExistingPasswords) -> Vec<String> {
    let mut statements = vec![format!("CREATE USER IF NOT EXISTS {login}")];
    if existing == ExistingPasswords::Replace {
        statements.push(format!("ALTER USER {login} {NO_RESTRICTIONS}"));
    }
    statements
}

/// Adds a grant of every privilege to the statements that create an account.
pub(crate) fn with_all_privileges(mut statements: Vec<String>, account: &str) -> Vec<String> {
    statements.push(format!("GRANT ALL ON *.* TO {account} WITH GRANT OPTION"));
    statements
}

fn agent_statements(keys: &Keyring) -> Vec<String> {
    let account = privileges::account(AGENT, "localhost");
    with_all_privileges(
        create(keys, &account, &keys.agent_password, ExistingPasswords::Replace),
        &account,
    )
}

fn superuser_statements(keys: &Keyring, existing: ExistingPasswords) -> Vec<String> {
    let account = on_any_host(SUPERUSER);
    with_all_privileges(create(keys, &account, &superuser(keys).password, existing), &account)
}

fn administrator_statements(
    keys: &Keyring,
    existing: ExistingPasswords,
) -> Result<Vec<String>, Error> {
    let account = on_any_host(NAMES.of(&keys.administrator)?);
    let statements = create(keys, &account, &keys.administrator.password, existing);
    Ok([statements, privileges::administrator_statements(&account)].concat())
}

/// The privileges of each account that one member uses on another. CONNECTION_ADMIN lets the
/// account in while the server is closed to clients, and SYSTEM_USER keeps the administrator from
/// changing it.
pub(super) const PEER_PRIVILEGES: &str = "CONNECTION_ADMIN, SYSTEM_USER";

fn peer_statements(keys: &Keyring, existing: ExistingPasswords) -> Vec<String> {
    let [clone, probe] = [CLONE, PROBE].map(on_any_host);
    let mut statements = create(keys, &clone, &keys.peer_password, existing);
    statements.extend(create(keys, &probe, &keys.peer_password, existing));
    statements.extend([
        format!("GRANT {PEER_PRIVILEGES} ON *.* TO {clone}, {probe}"),
        format!("GRANT BACKUP_ADMIN ON *.* TO {clone}"),
        format!("GRANT SELECT ON performance_schema.replication_connection_status TO {probe}"),
        format!("GRANT SELECT (User, Repl_slave_priv) ON mysql.user TO {probe}"),
        // The replicas' accounts in data from an earlier release lack this privilege.
        format!(
            "INSERT IGNORE INTO mysql.global_grants (USER, HOST, PRIV) \
             SELECT User, Host, 'SYSTEM_USER' FROM mysql.user WHERE LOCATE('{REPLICA_PREFIX}', User) = 1"
        ),
        "COMMIT".to_owned(),
        "FLUSH LOCAL PRIVILEGES".to_owned(),
    ]);
    statements
}

/// Joins statements into a script, one on each line.
pub(crate) fn script(statements: impl IntoIterator<Item = String>) -> String {
    statements.into_iter().map(|statement| statement + ";\n").collect()
}

fn unlogged(statements: Vec<String>) -> String {
    script(SESSION.into_iter().chain([UNLOGGED]).map(str::to_owned).chain(statements))
}

/// The script that creates the agent's account.
pub(super) fn agent_account(setup: &Setup) -> String {
    unlogged(agent_statements(&setup.keys()))
}

/// The script that creates this cluster's accounts, with the privileges of this release.
pub(super) fn all_accounts(setup: &Setup, existing: ExistingPasswords) -> Result<String, Error> {
    let keys = setup.keys();
    // The server abandons a start-up script at its first error, so the agent's account comes first.
    let statements = [
        agent_statements(&keys),
        superuser_statements(&keys, existing),
        peer_statements(&keys, existing),
        administrator_statements(&keys, existing)?,
    ];
    Ok(unlogged(statements.concat()))
}

/// Drops the account without a password that new data comes with.
pub(super) const DROP_FIRST_ACCOUNT: &str = "DROP USER root@localhost;\n";

/// The query for the password hash of one of Quorate's accounts.
pub(super) fn hash_of(user: &str) -> String {
    format!("SELECT HEX(authentication_string) AS hash FROM mysql.user WHERE User = '{user}'")
}

/// The account and the `IDENTIFIED` clause that give `user` this hash. All accounts with the
/// members' password share one hash, so a stale password shows as a different hash.
pub(super) fn with_hash(user: &str, hash: &str) -> String {
    identified(&on_any_host(user), hash)
}

/// Which accounts can log in with the keyring's passwords.
#[derive(Clone, Copy)]
pub(crate) struct WorkingLogins {
    pub administrator: bool,
    pub superuser: bool,
    pub peers: bool,
}

impl WorkingLogins {
    pub(crate) fn all(self) -> bool {
        self.administrator && self.superuser && self.peers
    }
}

/// Repairs each account that cannot log in. The changes are replicated.
pub(super) async fn set_passwords(
    connection: &mut Connection,
    setup: &Setup,
    disk: DiskId,
    logins: WorkingLogins,
) -> Result<(), Error> {
    const STEP: &str = "set a password";
    let keys = setup.keys();
    let mut statements = Vec::from(SESSION.map(str::to_owned));
    // The superuser comes first, so that a replica with the other new passwords has the superuser's
    // too.
    for (logs_in, login, recreation) in [
        (
            logins.superuser,
            superuser(&keys),
            superuser_statements(&keys, ExistingPasswords::Replace),
        ),
        (
            logins.administrator,
            keys.administrator.clone(),
            administrator_statements(&keys, ExistingPasswords::Replace)?,
        ),
    ] {
        if logs_in {
            continue;
        }
        let user = literal(&login.username);
        let sql = format!("SELECT 1 FROM mysql.user WHERE User = {user} AND Host = '%'");
        // Grants are logged only for an account that was dropped, because a replica of another
        // series may not know each privilege.
        if connection.run(STEP, &sql).await?.is_empty() {
            statements.extend(recreation);
        } else {
            let account = on_any_host(&login.username);
            statements.extend(create(&keys, &account, &login.password, ExistingPasswords::Replace));
        }
    }
    if !logins.peers {
        let present = connection.run(STEP, reading::ACCOUNTS).await?;
        // Former primaries have an account for this member's own disk too.
        let disks = &reading::disks(&present) | &[disk].into();
        let users = disks.into_iter().map(replica).chain([CLONE, PROBE].map(str::to_owned));
        let hash = hash(&keys, &keys.peer_password);
        let users = Vec::from_iter(users.map(|user| with_hash(&user, &hash))).join(", ");
        statements.push(format!("ALTER USER IF EXISTS {users}"));
    }
    connection.run(STEP, &statements.join(";\n")).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_passwords_are_accepted() {
        assert_eq!(refuse_administrator("root", "a'b\"c\\ `$#: é;"), None);
    }

    #[test]
    fn a_refusal_does_not_repeat_the_password() {
        for (name, password) in [
            ("root", "s3cret\n"),
            ("root", &"s3cret".repeat(50)),
            ("root", ""),
            ("", "s3cret"),
            ("a'b", "s3cret"),
            (AGENT, "s3cret"),
            ("mysql.sys", "s3cret"),
        ] {
            assert!(!refuse_administrator(name, password).unwrap().contains("s3cret"));
        }
    }

    #[test]
    fn the_superusers_password_follows_a_rotation_and_needs_the_agents_to_compute() {
        let password = |agent: &str, peer: &str| {
            let (agent_password, peer_password) = (Password(agent.into()), Password(peer.into()));
            superuser(&Keyring { agent_password, peer_password, ..Keyring::default() }).password.0
        };
        assert_eq!(password("a", "p"), password("a", "p"));
        assert_ne!(password("a", "p"), password("a", "q"));
        assert_ne!(password("a", "p"), password("b", "p"));
        assert!(is_client(SUPERUSER));
    }

    #[test]
    fn a_replica_account_fits_the_server_and_names_its_disk() {
        let name = replica(DiskId(u64::MAX));
        assert!(name.len() <= MAX_NAME_LENGTH);
        assert_eq!(disk(&name), Some(DiskId(u64::MAX)));
        assert!(!is_client(&name) && is_client("quorate_shop"));
    }
}

//! What the administrator may do: all everyday work, but nothing that bypasses the log or breaks
//! Quorate's accounts.

use super::accounts::AGENT;
use super::connection::{Connection, column, identifier, literal};
use crate::Error;

/// The privileges that change a table. The administrator has them on every database but `mysql`.
pub(crate) const WRITES: &str = "INSERT, UPDATE, DELETE, DROP, ALTER, INDEX";

/// The global privileges that MySQL and MariaDB both have, and that the administrator keeps.
pub(crate) const EVERYDAY: &str = "SELECT, CREATE, PROCESS, FILE, REFERENCES, SHOW DATABASES, \
    CREATE TEMPORARY TABLES, LOCK TABLES, EXECUTE, REPLICATION SLAVE, REPLICATION CLIENT, \
    CREATE VIEW, SHOW VIEW, CREATE ROUTINE, ALTER ROUTINE, CREATE USER, EVENT, TRIGGER, \
    CREATE TABLESPACE";

/// The static privileges that the administrator lacks. RELOAD allows `RESET BINARY LOGS AND GTIDS`.
/// SHUTDOWN would tell commits that still wait for a replica that they succeeded.
const WITHHELD: &str = "SUPER, RELOAD, SHUTDOWN";

const WITHHELD_DYNAMIC: &str = "'SYSTEM_USER', 'SYSTEM_VARIABLES_ADMIN', \
    'SESSION_VARIABLES_ADMIN', 'PERSIST_RO_VARIABLES_ADMIN', 'REPLICATION_APPLIER', \
    'REPLICATION_SLAVE_ADMIN', 'BINLOG_ADMIN', 'BINLOG_ENCRYPTION_ADMIN', 'CLONE_ADMIN', \
    'GROUP_REPLICATION_ADMIN', 'GROUP_REPLICATION_STREAM', 'INNODB_REDO_LOG_ENABLE', \
    'TRANSACTION_GTID_TAG'";

/// The dynamic privileges of 8.0 and 8.4 that the administrator keeps. Those that plugins add are
/// left out, because a replica without the plugin could not apply their grant.
const EVERYDAY_DYNAMIC: &str = "'ALLOW_NONEXISTENT_DEFINER', 'APPLICATION_PASSWORD_ADMIN', \
    'AUTHENTICATION_POLICY_ADMIN', 'BACKUP_ADMIN', 'CONNECTION_ADMIN', 'ENCRYPTION_KEY_ADMIN', \
    'FLUSH_OPTIMIZER_COSTS', 'FLUSH_PRIVILEGES', 'FLUSH_STATUS', 'FLUSH_TABLES', \
    'FLUSH_USER_RESOURCES', 'INNODB_REDO_LOG_ARCHIVE', 'OPTIMIZE_LOCAL_TABLE', \
    'PASSWORDLESS_USER_ADMIN', 'RESOURCE_GROUP_ADMIN', 'RESOURCE_GROUP_USER', 'ROLE_ADMIN', \
    'SENSITIVE_VARIABLES_OBSERVER', 'SERVICE_CONNECTION_ADMIN', 'SET_ANY_DEFINER', 'SET_USER_ID', \
    'SHOW_ROUTINE', 'TABLE_ENCRYPTION_ADMIN', 'XA_RECOVER_ADMIN'";

/// The system tables behind `INSTALL PLUGIN`, `INSTALL COMPONENT`, loadable functions and the
/// time zones, which the administrator may change.
const OPEN_TABLES: [&str; 8] = [
    "plugin",
    "component",
    "func",
    "time_zone",
    "time_zone_name",
    "time_zone_transition",
    "time_zone_transition_type",
    "time_zone_leap_second",
];

/// Grants an account every database but `mysql`. The server uses only the most specific of an
/// account's database grants, so the second grant overrides the first for `mysql`.
pub(crate) fn on_databases(account: &str) -> [String; 2] {
    [
        format!("GRANT ALL ON `%`.* TO {account} WITH GRANT OPTION"),
        format!("GRANT SELECT ON mysql.* TO {account}"),
    ]
}

/// Lets an account change the given system tables.
pub(crate) fn on_tables(account: &str, tables: &[&str]) -> Vec<String> {
    let grant = |table| format!("GRANT INSERT, UPDATE, DELETE, DROP ON mysql.{table} TO {account}");
    tables.iter().map(grant).collect()
}

/// The statements that give MySQL's administrator its privileges, and take any others away.
pub(super) fn administrator_statements(account: &str) -> Vec<String> {
    // Which dynamic privileges exist depends on the version. The agent's account has them all.
    let dynamic = |names: &str| {
        format!(
            "(SELECT GROUP_CONCAT(PRIV) FROM mysql.global_grants \
             WHERE USER = '{AGENT}' AND PRIV IN ({names}))"
        )
    };
    let (to, from) = (
        literal(&format!(" ON *.* TO {account} WITH GRANT OPTION")),
        literal(&format!(" ON *.* FROM {account}")),
    );
    // With `partial_revokes` the server ignores patterns in grants, so `mysql` is revoked from a
    // global grant instead.
    let either = |with_revokes: String, with_patterns: &str| {
        format!("IF(@@partial_revokes, {}, {})", literal(&with_revokes), literal(with_patterns))
    };
    let [everywhere, system] = on_databases(account);
    let computed = [
        format!(
            "CONCAT('GRANT {EVERYDAY}, CREATE ROLE, DROP ROLE, ', {}, {to})",
            dynamic(EVERYDAY_DYNAMIC)
        ),
        format!("CONCAT('REVOKE {WITHHELD}, {WRITES}, ', {}, {from})", dynamic(WITHHELD_DYNAMIC)),
        either(format!("GRANT {WRITES} ON *.* TO {account}"), &system),
        either(format!("REVOKE {WRITES} ON mysql.* FROM {account}"), &everywhere),
    ];
    let run = |text: String| {
        [format!("SET @next = {text}"), "PREPARE next FROM @next".into(), "EXECUTE next".into()]
    };
    computed.into_iter().flat_map(run).chain(on_tables(account, &OPEN_TABLES)).collect()
}

/// The accounts that could change the system tables through a pattern, such as a grant on `%`,
/// each with the statement that keeps it from doing so.
pub(super) async fn pattern_grants_on_mysql(
    connection: &mut Connection,
) -> Result<Vec<(String, String)>, Error> {
    const QUERY: &str = "SELECT CONVERT(User USING utf8mb4) AS user, \
        CONVERT(Host USING utf8mb4) AS host, MAX(Select_priv = 'Y') AS can_read \
        FROM mysql.db AS pattern WHERE 'mysql' LIKE Db AND Db <> 'mysql' \
        AND 'Y' IN (Insert_priv, Update_priv, Delete_priv, Drop_priv, Alter_priv, Index_priv) \
        AND NOT EXISTS (SELECT 1 FROM mysql.db \
        WHERE User = pattern.User AND Host = pattern.Host AND Db = 'mysql') \
        AND EXISTS (SELECT 1 FROM mysql.user WHERE User = pattern.User AND Host = pattern.Host) \
        /*!80016 AND NOT @@partial_revokes */ GROUP BY User, Host";
    let rows = connection.run("read the grants", QUERY).await?;
    let guard = |row| {
        let account = account(&column::<String>(row, "user")?, &column::<String>(row, "host")?);
        // A grant must name some privilege, and SHOW VIEW gives nothing in `mysql`.
        let kept = if column(row, "can_read")? { "SELECT" } else { "SHOW VIEW" };
        let statement = format!("GRANT {kept} ON mysql.* TO {account}");
        Ok((account, statement))
    };
    rows.iter().map(guard).collect()
}

/// Quotes a database's name for a grant. Unless the server reads grants literally, `_` and `%` are
/// wildcards, so a grant on `a_b` would also cover `axb`.
pub(crate) fn database_pattern(database: &str, grants_literally: bool) -> String {
    if grants_literally {
        identifier(database)
    } else {
        identifier(&database.replace('_', "\\_").replace('%', "\\%"))
    }
}

/// Quotes an account's name. A MariaDB role has no host.
pub(crate) fn account(user: &str, host: &str) -> String {
    if host.is_empty() { literal(user) } else { format!("{}@{}", literal(user), literal(host)) }
}

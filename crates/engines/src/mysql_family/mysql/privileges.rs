//! What MySQL's administrator may do: all everyday work, but nothing that bypasses the log or breaks
//! Quorate's accounts.

use crate::mysql_family::shared::accounts::AGENT;
use crate::mysql_family::shared::connection::literal;
use crate::mysql_family::shared::privileges::{EVERYDAY, WRITES, on_databases, on_tables};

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

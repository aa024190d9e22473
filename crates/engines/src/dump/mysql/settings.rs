//! Takes out of a dump's `SET` statements what would bypass replication or change the server.

use crate::dump::tokens::{Cursor, Kind, Statement, Syntax, Token, render, split_list};

/// Session variables that a dump may not set. The loader groups rows into transactions itself.
const LEFT_OUT: &str = "sql_log_bin sql_log_off gtid_next gtid_purged gtid_seq_no gtid_domain_id \
    gtid_slave_pos server_id skip_replication binlog_format wsrep_on wsrep_osu_method autocommit \
    default_storage_engine storage_engine sql_require_primary_key innodb_strict_mode";

/// The modes of MySQL 5.7 and MariaDB that MySQL 8 refuses. None affects a stored program.
const REMOVED_MODES: &str = "NO_AUTO_CREATE_USER NO_FIELD_OPTIONS NO_KEY_OPTIONS NO_TABLE_OPTIONS \
    DB2 MAXDB MSSQL MYSQL323 MYSQL40 POSTGRESQL";

/// The statement with only the assignments that are safe, or `None` if it has none.
pub(super) fn safe_part(statement: &Statement) -> Option<Vec<u8>> {
    let tokens = Vec::from_iter(statement.tokens());
    let mut kept = Vec::new();
    let mut is_global = false;
    for assignment in split_list(tokens.get(1..)?) {
        let mut cursor = Cursor(assignment);
        let has_own_scope = cursor.eat("@ @");
        let is_user_variable = cursor.eat("@");
        let scope = cursor.eat_any(&["GLOBAL", "PERSIST", "PERSIST_ONLY", "SESSION", "LOCAL"]);
        cursor.eat(".");
        let names_global = scope.map(|scope| !["SESSION", "LOCAL"].contains(&scope));
        // A scope that is written as a keyword also holds for the assignments after it.
        if !has_own_scope && !is_user_variable {
            is_global = names_global.unwrap_or(is_global);
        }
        let applies_globally = if has_own_scope { names_global == Some(true) } else { is_global };
        let variable = cursor.name().unwrap_or_default().to_lowercase();
        if is_user_variable {
            kept.push(render(assignment));
        } else if !applies_globally && !LEFT_OUT.split(' ').any(|name| name == variable) {
            let is_for_mysql = matches!(statement.syntax, Syntax::MySql(_));
            kept.push(match cursor.0 {
                [_, modes @ Token { kind: Kind::String, .. }]
                    if variable == "sql_mode" && is_for_mysql =>
                {
                    format!("sql_mode = '{}'", known_modes(&modes.name())).into_bytes()
                }
                _ => render(assignment),
            });
        }
    }
    (!kept.is_empty()).then(|| [b"SET ".to_vec(), kept.join(&b", "[..])].concat())
}

/// A value of `sql_mode` without the modes that MySQL 8 no longer has.
pub(super) fn known_modes(modes: &str) -> String {
    let is_kept = |mode: &&str| {
        let is_removed = REMOVED_MODES.split(' ').any(|removed| mode.eq_ignore_ascii_case(removed));
        !is_removed && !mode.contains(['\'', '\\'])
    };
    Vec::from_iter(modes.split(',').filter(is_kept)).join(",")
}

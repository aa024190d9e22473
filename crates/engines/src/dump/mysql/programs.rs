//! Turns the rows of `mysql.proc` and `mysql.event` into statements. MariaDB and MySQL 5.7 keep
//! routines and events there, so a dump of all databases has them even without `--routines`.

use super::accounts::Account;
use super::settings::known_modes;
use super::statement::{Object, is_system, quote};
use super::system_rows::{Row, SystemRows};
use crate::mysql_family::shared::connection::literal;

/// A routine or an event.
#[derive(Debug)]
pub(super) struct Program {
    pub object: Object,
    pub definer: Account,
    pub is_aggregate: bool,
    /// The statement that sets up the session in which the program was first made.
    pub session: String,
    /// What follows the name in its `CREATE` statement.
    pub definition: Vec<u8>,
}

pub(super) fn programs(rows: &SystemRows) -> Vec<Program> {
    let routines = rows.of("proc").iter().map(|row| program(row, &row.text("type"), routine(row)));
    let events = rows.of("event").iter().map(|row| program(row, "EVENT", event(row)));
    routines.chain(events).filter(|program| !is_system(&program.object.database)).collect()
}

fn program(row: &Row, kind: &str, heading: Vec<u8>) -> Program {
    let definer = row.text("definer");
    let (user, host) = definer.rsplit_once('@').unwrap_or((&definer, ""));
    let setting = |column: &str, default: &str| {
        quote(
            Some(row.text(column)).filter(|value| !value.is_empty()).as_deref().unwrap_or(default),
        )
    };
    Program {
        object: Object { database: row.text("db"), kind: kind.to_owned(), name: row.text("name") },
        definer: Account::new(user, host),
        is_aggregate: row.text("aggregate") == "GROUP",
        session: format!(
            "SET character_set_client = {}, collation_connection = {}, time_zone = {}, sql_mode = '{}'",
            setting("character_set_client", "utf8mb4"),
            setting("collation_connection", "utf8mb4_general_ci"),
            setting("time_zone", "SYSTEM"),
            known_modes(&row.text("sql_mode")),
        ),
        definition: [&heading[..], b"\n", row.bytes("body").unwrap_or_default()].concat(),
    }
}

fn routine(row: &Row) -> Vec<u8> {
    let mut heading = Vec::new();
    let mut traits = format!(
        " SQL SECURITY {} COMMENT {}",
        row.text("security_type"),
        literal(&row.text("comment"))
    );
    if !row.text("type").starts_with("PACKAGE") {
        heading = [b"(", row.bytes("param_list").unwrap_or_default(), b"\n)"].concat();
        traits += &format!(" {}", row.text("sql_data_access").replace('_', " "));
        if row.text("is_deterministic") == "YES" {
            traits += " DETERMINISTIC";
        }
    }
    if row.text("type") == "FUNCTION" {
        let is_oracle = row.text("sql_mode").split(',').any(|mode| mode == "ORACLE");
        heading.extend_from_slice(if is_oracle { b" RETURN " } else { b" RETURNS " });
        heading.extend_from_slice(row.bytes("returns").unwrap_or_default());
    }
    [heading, traits.into_bytes()].concat()
}

fn event(row: &Row) -> Vec<u8> {
    // The table has times in UTC, and the statement takes them in the event's time zone.
    let time = |keyword: &str, column: &str| {
        let in_utc = row.bytes(column).map(|_| literal(&row.text(column)));
        let zone = literal(&row.text("time_zone"));
        in_utc.map(|time| format!(" {keyword} CONVERT_TZ({time}, '+00:00', {zone})"))
    };
    let schedule = time("AT", "execute_at").unwrap_or_else(|| {
        let limits = [time("STARTS", "starts"), time("ENDS", "ends")];
        format!(" EVERY {}{}", interval(row), String::from_iter(limits.into_iter().flatten()))
    });
    let completion = if row.text("on_completion") == "PRESERVE" { "" } else { "NOT " };
    let status = if row.text("status") == "ENABLED" { "ENABLE" } else { "DISABLE" };
    let comment = literal(&row.text("comment"));
    format!(
        " ON SCHEDULE{schedule} ON COMPLETION {completion}PRESERVE {status} COMMENT {comment} DO"
    )
    .into_bytes()
}

/// The server stores an interval such as `'1:30' HOUR_MINUTE` as a number of its smaller unit.
fn interval(row: &Row) -> String {
    let field = row.text("interval_field");
    let unit = field.rsplit('_').next().unwrap_or_default();
    format!("{} {unit}", row.text("interval_value"))
}

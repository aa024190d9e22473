//! Runs `CHECK TABLE` on every user table.

use quorate_protocol::TableCheck;

use super::connection::{Connection, column, identifier};
use crate::Error;

const STEP: &str = "check the tables";

/// The rows of `information_schema.TABLES` that describe user tables.
pub(crate) const USERS_TABLES: &str = "information_schema.TABLES WHERE TABLE_TYPE NOT LIKE '%VIEW' \
    AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema')";

pub(crate) async fn check_tables(mut connection: Connection) -> Result<TableCheck, Error> {
    let list = format!("SELECT TABLE_SCHEMA AS home, TABLE_NAME AS name FROM {USERS_TABLES}");
    let mut check = TableCheck { method: "CHECK TABLE".into(), ..TableCheck::default() };
    for table in connection.run(STEP, &list).await? {
        let quoted = |part| column::<String>(&table, part).map(|name| identifier(&name));
        let name = format!("{}.{}", quoted("home")?, quoted("name")?);
        check.tables += 1;
        for row in connection.rows(STEP, &format!("CHECK TABLE {name}")).await? {
            let (kind, text): (String, String) =
                (column(&row, "Msg_type")?, column(&row, "Msg_text")?);
            if kind.eq_ignore_ascii_case("error") || kind == "status" && text != "OK" {
                check.fault(format!("{name}: {text}"));
            }
        }
    }
    Ok(check)
}

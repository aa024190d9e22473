//! Finds the tables of storage engines other than InnoDB, whose rows are not copied or replicated
//! safely.

use std::fmt;

use super::check_tables::USERS_TABLES;
use super::connection::{Connection, column, identifier};
use crate::Error;

/// A table whose rows are in another engine than InnoDB.
pub(crate) struct Table {
    /// The database and the table's name, quoted for SQL.
    pub name: String,
    pub engine: String,
    /// Whether this is a MyISAM table on a server that has a MERGE table, which may include it.
    pub may_be_merged: bool,
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.name, self.engine)
    }
}

/// Lists the user tables that keep rows outside InnoDB.
pub(crate) async fn non_innodb_tables(connection: &mut Connection) -> Result<Vec<Table>, Error> {
    let sql = format!(
        "SELECT TABLE_SCHEMA AS home, TABLE_NAME AS name, ENGINE AS engine FROM {USERS_TABLES} \
         AND ENGINE NOT IN ('InnoDB', 'BLACKHOLE', 'FEDERATED') ORDER BY 1, 2"
    );
    let rows = connection.run("list the tables", &sql).await?;
    let engine = |row| column::<String>(row, "engine");
    let has_merge = rows.iter().any(|row| engine(row).is_ok_and(|name| name == "MRG_MYISAM"));
    let table = |row| {
        let quoted = |part| column::<String>(row, part).map(|name| identifier(&name));
        let engine = engine(row)?;
        Ok(Table {
            name: format!("{}.{}", quoted("home")?, quoted("name")?),
            may_be_merged: has_merge && engine.to_uppercase().ends_with("MYISAM"),
            engine,
        })
    };
    rows.iter().map(table).collect()
}

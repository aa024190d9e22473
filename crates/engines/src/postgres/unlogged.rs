//! Finds the rows of unlogged tables. They are in no WAL, so no standby has them, and a server that
//! starts as a standby empties those tables.

use std::time::Duration;

use quorate_api::Address;
use quorate_protocol::Keyring;

use super::DATABASE;
use super::connection::{Connection, OPEN_DATABASES};
use super::rows::column;
use crate::Error;
use crate::setup::log_in_within;

const STEP: &str = "look for unlogged tables";

/// A primary that hangs must not hold up the switchover away from it.
const LOGIN_DEADLINE: Duration = Duration::from_secs(3);

const TABLES: &str = "SELECT oid::regclass AS name FROM pg_class \
    WHERE relpersistence = 'u' AND relkind = 'r' ORDER BY oid::regclass::text";

/// The unlogged tables that have rows on a PostgreSQL primary, each as `database.schema.table`.
///
/// It logs in as the administrator, and so works without the member's agent.
pub async fn unlogged_tables(primary: &Address, keys: &Keyring) -> Result<Vec<String>, Error> {
    let log_in = async |database: &str| {
        log_in_within(LOGIN_DEADLINE, Connection::as_administrator(primary, database, keys)).await
    };
    let mut found = Vec::new();
    let databases = log_in(DATABASE).await?.run(STEP, OPEN_DATABASES).await?;
    for row in databases {
        let database: String = column(&row, "datname")?;
        let connection = log_in(&database).await?;
        let [_, tables] =
            connection.query_each(STEP, ["SET statement_timeout = '1s'", TABLES]).await?;
        for table in tables {
            let name: String = column(&table, "name")?;
            let has_rows =
                match connection.run(STEP, &format!("SELECT FROM ONLY {name} LIMIT 1")).await {
                    // A table that is locked is in use, so assume that it has rows.
                    Err(Error::Statement { .. }) => true,
                    rows => !rows?.is_empty(),
                };
            found.extend(has_rows.then(|| format!("{database}.{name}")));
        }
    }
    Ok(found)
}

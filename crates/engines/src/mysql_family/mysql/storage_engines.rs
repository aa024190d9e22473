//! Disables the storage engines other than InnoDB, and converts their tables. A clone has the
//! definitions of such tables, but none of their rows.

use std::time::Duration;

use quorate_api::{Address, Settings};

use crate::messages::some_of;
use crate::mysql_family::shared::connection::{Connection, column, only};
use crate::mysql_family::shared::parameters;
use crate::mysql_family::shared::storage_engines::{Table, non_innodb_tables};
use crate::{Error, Setup};

/// The option that keeps such tables from being created.
pub(super) const DISABLED: &str = "disabled_storage_engines";

/// The value of [`DISABLED`]: every built-in engine that would lose rows, and those that the user
/// names.
pub(super) fn disabled(settings: &Settings) -> String {
    let users = settings.iter().filter(|(name, _)| parameters::variable(name) == DISABLED);
    let ours = "MyISAM,MRG_MYISAM,MEMORY,CSV,ARCHIVE".to_owned();
    users.fold(ours, |list, (_, value)| format!("{list},{value}"))
}

/// Whether a server's error says that a statement needs a disabled engine.
pub(super) fn is_disabled_engine_error(message: &str) -> bool {
    message.contains("is disabled (Table creation is disallowed)")
}

/// Whether this server was started with every engine enabled.
pub(super) async fn are_all_enabled(connection: &mut Connection) -> Result<bool, Error> {
    let sql = format!("SELECT LOCATE('MEMORY', @@{DISABLED}) = 0 AS enabled");
    column(&connection.row("read the settings", &sql).await?, "enabled")
}

impl Table {
    /// Why this server may lack rows of the table that another member has. Copies made by an
    /// earlier release left such tables empty.
    pub(super) async fn missing_rows_risk(
        &self,
        connection: &mut Connection,
        peers: &[Address],
        setup: &Setup,
    ) -> Result<Option<String>, Error> {
        const TIMEOUT: Duration = Duration::from_secs(10);
        // Any restart empties a MEMORY table, so no member's rows are worth keeping.
        if self.engine == "MEMORY" {
            return Ok(None);
        }
        let count = async |connection: &mut Connection| {
            let sql = format!("SELECT COUNT(*) AS number FROM {}", self.name);
            column::<u64>(&only(connection.rows("count its rows", &sql).await?)?, "number")
        };
        let own = match count(connection).await {
            Err(Error::Statement { message, .. }) => return Ok(Some(message)),
            own => own?,
        };
        for peer in peers {
            let query = async {
                let mut connection = Connection::to_member(peer, setup).await?;
                let number = count(&mut connection).await;
                connection.close().await;
                number
            };
            return Ok(Some(match tokio::time::timeout(TIMEOUT, query).await {
                Ok(Ok(theirs)) if theirs <= own => continue,
                Ok(Ok(_)) => format!(
                    "the member at {peer} has more rows of it. Switch over to that member, or \
                     copy the rows from it"
                ),
                _ => format!("the member at {peer} does not report its row count for the table"),
            }));
        }
        Ok(None)
    }

    /// Converts the table to InnoDB. Each member that applies the statement keeps the rows that it
    /// has.
    pub(super) async fn convert(&self, connection: &mut Connection) -> Result<(), Error> {
        const STEP: &str = "convert it to InnoDB";
        let name = &self.name;
        if self.may_be_merged {
            let message = "that would break a MERGE table".to_owned();
            return Err(Error::Statement { step: STEP, message });
        }
        connection.run(STEP, "SET sql_require_primary_key = OFF").await?;
        // The ALTER alone would let readers in, but a row could be inserted after the check below.
        if self.engine == "MEMORY" {
            connection.rows(STEP, &format!("LOCK TABLES {name} WRITE")).await?;
        }
        let conversion = async {
            // If a restart has emptied the table here, members that have not restarted must lose
            // their rows too.
            let any_row = format!("SELECT 1 FROM {name} LIMIT 1");
            if self.engine == "MEMORY" && connection.rows(STEP, &any_row).await?.is_empty() {
                connection.rows(STEP, &format!("TRUNCATE TABLE {name}")).await?;
            }
            let sql = format!("ALTER TABLE {name} ENGINE = InnoDB, ROW_FORMAT = DYNAMIC");
            connection.rows(STEP, &sql).await.map(drop)
        };
        let outcome = conversion.await;
        connection.run(STEP, "UNLOCK TABLES").await?;
        outcome
    }
}

/// Fails if a clone of the server would lack the rows of some table. `purpose` is "copy" or
/// "backup".
pub(super) async fn require_innodb(
    connection: &mut Connection,
    purpose: &str,
) -> Result<(), Error> {
    let tables = non_innodb_tables(connection).await?;
    if tables.is_empty() {
        return Ok(());
    }
    Err(Error::Unsound(format!(
        "a {purpose} would hold no row of {}; change each with ALTER TABLE … ENGINE = InnoDB",
        some_of(&tables)
    )))
}

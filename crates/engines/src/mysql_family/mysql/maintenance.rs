//! MySQL's maintenance: replication channels, and data from earlier releases.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;

use async_trait::async_trait;
use quorate_api::Address;

use super::{reading, storage_engines};
use crate::messages::some_of;
use crate::mysql_family::shared::connection::{Connection, column};
use crate::mysql_family::shared::maintenance::PrimaryMaintenance;
use crate::mysql_family::shared::storage_engines::non_innodb_tables;
use crate::mysql_family::shared::time_zones;
use crate::{Error, Maintenance, Setup, Warn};

pub(super) struct MySqlMaintenance {
    primary: PrimaryMaintenance,
    /// Whether data from an earlier release has been checked for missing time zones and non-InnoDB
    /// tables.
    is_upgraded: bool,
    /// See [`super::MySql::needs_all_engines`].
    needs_all_engines: Rc<Cell<bool>>,
}

impl MySqlMaintenance {
    pub(super) fn new(data: &Path, setup: &Setup, needs_all_engines: Rc<Cell<bool>>) -> Self {
        Self {
            primary: PrimaryMaintenance::new(data, setup),
            is_upgraded: false,
            needs_all_engines,
        }
    }
}

#[async_trait(?Send)]
impl Maintenance for MySqlMaintenance {
    async fn on_any_member(&mut self, _: Warn<'_>) -> Result<(), Error> {
        const STEP: &str = "restart with every storage engine";
        if !self.needs_all_engines.get() {
            return Ok(());
        }
        let mut connection =
            Connection::as_superuser(&self.primary.data, &self.primary.setup).await?;
        // A shutdown would tell waiting commits that they succeeded, so only a read-only server is
        // shut down.
        if column(&connection.row(STEP, "SELECT @@super_read_only AS fenced").await?, "fenced")? {
            tracing::warn!("restarting the server, to apply a table of a disabled storage engine");
            connection.run(STEP, "SHUTDOWN").await?;
        }
        Ok(())
    }

    async fn on_primary(&mut self, peers: &[Address], warn: Warn<'_>) -> Result<(), Error> {
        let mut connection = self.primary.round(peers, warn).await?;
        warn_about_channels(&mut connection, warn).await?;
        if !self.is_upgraded {
            if time_zones::are_missing(&mut connection).await? {
                time_zones::load(&mut connection).await?;
            }
            self.is_upgraded = convert_tables(&mut connection, peers, &self.primary, warn).await?;
        }
        self.primary.connection = Some(connection);
        Ok(())
    }
}

async fn warn_about_channels(connection: &mut Connection, warn: Warn<'_>) -> Result<(), Error> {
    for channel in connection.run("list the channels", "SHOW REPLICA STATUS").await? {
        let name = reading::channel_name(&channel);
        if !name.is_empty() && column::<String>(&channel, "Replica_SQL_Running")? == "Yes" {
            let message = format!(
                "The replication channel {name:?} exists only on this member. It is stopped when \
                 another becomes the primary, and has to be set up there."
            );
            warn("ChannelNotReplicated", message);
        }
    }
    Ok(())
}

/// Converts to InnoDB the tables that a clone would leave empty. Returns whether no further try is
/// needed.
async fn convert_tables(
    connection: &mut Connection,
    peers: &[Address],
    primary: &PrimaryMaintenance,
    warn: Warn<'_>,
) -> Result<bool, Error> {
    let (mut converted, mut is_done) =
        (Vec::new(), !storage_engines::are_all_enabled(connection).await?);
    for table in non_innodb_tables(connection).await? {
        let not_converted = |why: &str| {
            let message = format!(
                "{table} is not converted to InnoDB: {why}. Copies and backups wait until its \
                 engine is InnoDB, because they would hold none of its rows."
            );
            warn("TableNotConverted", message);
        };
        // While the table is unconverted, copies are refused. So no copy can replace a member that
        // has more of its rows.
        if let Some(risk) = table.missing_rows_risk(connection, peers, &primary.setup).await? {
            if !primary.waits_for_members() {
                not_converted(&risk);
            }
            is_done = false;
            continue;
        }
        match table.convert(connection).await {
            Ok(()) => converted.push(table),
            Err(Error::Statement { message, .. }) => {
                // A lock timeout means that a user's transaction holds the table, so a later try
                // can succeed.
                is_done &= !message.contains("Lock wait timeout");
                not_converted(&message);
            }
            Err(error) => return Err(error),
        }
    }
    if !converted.is_empty() {
        let tables = some_of(&converted);
        let why = "A copy or a backup would have held none of their rows. \"quorate verify\" shows \
            whether an earlier copy has left a replica without some.";
        warn("TablesConverted", format!("Converted {tables} to InnoDB. {why}"));
    }
    Ok(is_done)
}

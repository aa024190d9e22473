//! MySQL's maintenance, and the part of it that MariaDB shares.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use quorate_api::Address;

use super::connection::{Connection, column};
use super::{events, privileges, reading, storage, time_zones};
use crate::dump::some_of;
use crate::{Error, Maintenance, Setup, Warn};

/// How long a new primary waits for a member that it has a question for, before it warns.
const PATIENCE: Duration = Duration::from_secs(30);

/// The primary's work on MySQL and MariaDB alike.
pub(crate) struct Shared {
    pub data: PathBuf,
    pub setup: Setup,
    began: Instant,
    /// The superuser's connection. It is kept from one round to the next, unless a round fails.
    pub connection: Option<Connection>,
}

impl Shared {
    pub(crate) fn new(data: &Path, setup: &Setup) -> Self {
        Self {
            data: data.to_owned(),
            setup: setup.clone(),
            began: Instant::now(),
            connection: None,
        }
    }

    /// Whether it is too early to tell users that another member does not answer.
    fn is_patient(&self) -> bool {
        self.began.elapsed() < PATIENCE
    }

    /// Does one round, and hands over the connection for more.
    pub(crate) async fn round(
        &mut self,
        peers: &[Address],
        warn: Warn<'_>,
    ) -> Result<Connection, Error> {
        let mut connection = match self.connection.take() {
            Some(open) => open,
            None => Connection::as_superuser(&self.data, &self.setup).await?,
        };
        narrow_grants(&mut connection, warn).await?;
        let stopped = events::keep(&mut connection, peers, self.is_patient(), &self.setup).await?;
        tell_of_events(&stopped, warn);
        Ok(connection)
    }
}

fn tell_of_events(stopped: &[String], warn: Warn<'_>) {
    if !stopped.is_empty() {
        let message = format!(
            "These scheduled events do not run on the new primary: {}. Start each that should \
             with ALTER EVENT … ENABLE.",
            stopped.join(", ")
        );
        warn("EventsNotResumed", message);
    }
}

async fn narrow_grants(connection: &mut Connection, warn: Warn<'_>) -> Result<(), Error> {
    for (account, statement) in privileges::unguarded(connection).await? {
        connection.run("protect the system tables", &statement).await?;
        let message = format!(
            "{account} has a grant on a pattern that includes the database mysql. It keeps that \
             grant on every other database, and can no longer change the system tables."
        );
        warn("GrantNarrowed", message);
    }
    Ok(())
}

pub(super) struct OfMySql {
    shared: Shared,
    /// Whether the data has been searched for what an earlier release left in it.
    is_up_to_date: bool,
    /// See [`super::MySql::needs_all_engines`].
    needs_all_engines: Rc<Cell<bool>>,
}

impl OfMySql {
    pub(super) fn new(data: &Path, setup: &Setup, needs_all_engines: Rc<Cell<bool>>) -> Self {
        Self { shared: Shared::new(data, setup), is_up_to_date: false, needs_all_engines }
    }
}

#[async_trait(?Send)]
impl Maintenance for OfMySql {
    async fn on_any_member(&mut self, _: Warn<'_>) -> Result<(), Error> {
        const STEP: &str = "restart with every storage engine";
        if !self.needs_all_engines.get() {
            return Ok(());
        }
        let mut connection =
            Connection::as_superuser(&self.shared.data, &self.shared.setup).await?;
        // Only a server that commits nothing for clients may be shut down.
        if column(&connection.row(STEP, "SELECT @@super_read_only AS fenced").await?, "fenced")? {
            tracing::warn!("restarting the server, to apply a table of a disabled storage engine");
            connection.run(STEP, "SHUTDOWN").await?;
        }
        Ok(())
    }

    async fn on_primary(&mut self, peers: &[Address], warn: Warn<'_>) -> Result<(), Error> {
        let mut connection = self.shared.round(peers, warn).await?;
        tell_of_channels(&mut connection, warn).await?;
        if !self.is_up_to_date {
            if time_zones::are_missing(&mut connection).await? {
                time_zones::load(&mut connection).await?;
            }
            self.is_up_to_date = convert_tables(&mut connection, peers, &self.shared, warn).await?;
        }
        self.shared.connection = Some(connection);
        Ok(())
    }
}

async fn tell_of_channels(connection: &mut Connection, warn: Warn<'_>) -> Result<(), Error> {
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

/// Converts the tables that a copy would leave empty. Says whether no further try is needed.
async fn convert_tables(
    connection: &mut Connection,
    peers: &[Address],
    shared: &Shared,
    warn: Warn<'_>,
) -> Result<bool, Error> {
    let (mut converted, mut is_final) = (Vec::new(), !storage::can_be_made(connection).await?);
    for table in storage::uncopied(connection).await? {
        let not_converted = |why: &str| {
            let message = format!(
                "{table} is not converted to InnoDB: {why}. Copies and backups wait until its \
                 engine is InnoDB, because they would hold none of its rows."
            );
            warn("TableNotConverted", message);
        };
        // While the table stays as it is, no copy can replace a member that has more of it.
        if let Some(doubt) = table.doubt(connection, peers, &shared.setup).await? {
            if !shared.is_patient() {
                not_converted(&doubt);
            }
            is_final = false;
            continue;
        }
        match table.convert(connection).await {
            Ok(()) => converted.push(table),
            Err(Error::Statement { message, .. }) => {
                // A user's open transaction holds the table, and will end.
                is_final &= !message.contains("Lock wait timeout");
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
    Ok(is_final)
}

//! MariaDB's maintenance. Galera does not replicate the rows of system tables, so each member
//! maintains its own.

use std::path::Path;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use quorate_api::Address;

use super::session::SESSION;
use super::{accounts, definitions};
use crate::files::spawn_blocking;
use crate::messages::some_of;
use crate::mysql_family::shared::accounts::AGENT;
use crate::mysql_family::shared::connection::Connection;
use crate::mysql_family::shared::maintenance::PrimaryMaintenance;
use crate::mysql_family::shared::{storage_engines, time_zones};
use crate::{Error, Maintenance, Setup, Warn};

/// A definition that is younger than this may not be completely written, so it is flushed again.
const WRITING_A_DEFINITION: Duration = Duration::from_secs(1);

/// Linux writes a file to disk by itself after about half of this time.
const WRITEBACK: Duration = Duration::from_secs(60);

pub(super) struct GaleraMaintenance {
    primary: PrimaryMaintenance,
    /// The agent's connection. It keeps its privileges when the account is dropped, and so can
    /// create the account again.
    agent: Option<Connection>,
    /// Whether data from an earlier release has been checked for missing time zones and non-InnoDB
    /// tables.
    is_upgraded: bool,
    /// The definitions that are older than this are on disk.
    flushed_until: SystemTime,
}

impl GaleraMaintenance {
    pub(super) fn new(data: &Path, setup: &Setup) -> Self {
        Self {
            primary: PrimaryMaintenance::new(data, setup),
            agent: None,
            is_upgraded: false,
            flushed_until: SystemTime::now() - WRITEBACK,
        }
    }

    async fn flush_definitions(&mut self) -> Result<(), Error> {
        let (data, since, now) = (self.primary.data.clone(), self.flushed_until, SystemTime::now());
        spawn_blocking(move || Ok(definitions::flush(&data, since)?)).await?;
        self.flushed_until = now - WRITING_A_DEFINITION;
        Ok(())
    }

    /// Repairs the agent's account. MariaDB has no way to keep an administrator from changing it.
    async fn repair_agent_account(
        &self,
        connection: &mut Connection,
        warn: Warn<'_>,
    ) -> Result<(), Error> {
        const STEP: &str = "restore the agent's account";
        let keys = self.primary.setup.keys();
        let is_intact = format!(
            "SELECT 1 FROM mysql.user JOIN mysql.global_priv USING (User, Host) \
             WHERE User = '{AGENT}' AND Host = 'localhost' AND authentication_string = '{}' \
             AND 'N' NOT IN (Super_priv, Grant_priv, Select_priv, Reload_priv, Process_priv) \
             AND password_expired = 'N' AND ssl_type = '' \
             AND NOT (max_questions OR max_connections OR max_user_connections) \
             AND NOT JSON_CONTAINS(Priv, '{{\"account_locked\": true}}')",
            accounts::hash(&keys.agent_password)
        );
        if connection.run(STEP, &is_intact).await?.is_empty() {
            connection.run(STEP, &accounts::restore_agent(&keys)).await?;
            let message = format!("Restored the account {AGENT}, which was changed or dropped.");
            warn("AccountRestored", message);
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Maintenance for GaleraMaintenance {
    async fn on_any_member(&mut self, warn: Warn<'_>) -> Result<(), Error> {
        let flushed = self.flush_definitions().await;
        let mut connection = match self.agent.take() {
            Some(open) => open,
            None => {
                let PrimaryMaintenance { data, setup, .. } = &self.primary;
                Connection::as_agent(data, SESSION, setup).await?
            }
        };
        let round = async {
            self.repair_agent_account(&mut connection, warn).await?;
            if !self.is_upgraded {
                upgrade_data(&mut connection, warn).await?;
            }
            Ok(())
        };
        let outcome = round.await;
        self.is_upgraded |= outcome.is_ok();
        // A new login may no longer work, so the connection is kept unless it is broken.
        if matches!(outcome, Ok(()) | Err(Error::Statement { .. })) {
            self.agent = Some(connection);
        }
        outcome.and(flushed)
    }

    async fn on_primary(&mut self, peers: &[Address], warn: Warn<'_>) -> Result<(), Error> {
        self.primary.connection = Some(self.primary.round(peers, warn).await?);
        Ok(())
    }
}

async fn upgrade_data(connection: &mut Connection, warn: Warn<'_>) -> Result<(), Error> {
    if time_zones::are_missing(connection).await? {
        connection.run("load the time zones", "SET tx_read_only = OFF").await?;
        time_zones::load(connection).await?;
    }
    // These are not converted: an ALTER would run on every member, and the others may lack the
    // table or its rows.
    let tables = storage_engines::non_innodb_tables(connection).await?;
    if !tables.is_empty() {
        let message = format!(
            "Galera does not replicate the rows of {}. Copy them into new InnoDB tables with \
             INSERT … SELECT while this member is the writer.",
            some_of(&tables)
        );
        warn("TableNotReplicated", message);
    }
    Ok(())
}

//! Galera's maintenance. Its system tables are not replicated, so each member keeps its own.

use std::path::Path;

use async_trait::async_trait;
use quorate_api::Address;

use super::accounts;
use super::session::SESSION;
use crate::dump::some_of;
use crate::mysql::accounts::AGENT;
use crate::mysql::connection::Connection;
use crate::mysql::maintenance::Shared;
use crate::mysql::{storage, time_zones};
use crate::{Error, Maintenance, Setup, Warn};

pub(super) struct OfGalera {
    shared: Shared,
    /// The agent's connection. It keeps its privileges when the account is dropped, and so can
    /// make the account again.
    agent: Option<Connection>,
    /// Whether the data has been searched for what an earlier release left in it.
    is_up_to_date: bool,
}

impl OfGalera {
    pub(super) fn new(data: &Path, setup: &Setup) -> Self {
        Self { shared: Shared::new(data, setup), agent: None, is_up_to_date: false }
    }

    /// MariaDB has no way to keep an administrator from changing an account.
    async fn keep_agent(&self, connection: &mut Connection, warn: Warn<'_>) -> Result<(), Error> {
        const STEP: &str = "restore the agent's account";
        let keys = self.shared.setup.keys();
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
impl Maintenance for OfGalera {
    async fn on_any_member(&mut self, warn: Warn<'_>) -> Result<(), Error> {
        let mut connection = match self.agent.take() {
            Some(open) => open,
            None => {
                let Shared { data, setup, .. } = &self.shared;
                Connection::local(data, AGENT, &setup.keys().agent_password, SESSION, setup).await?
            }
        };
        let round = async {
            self.keep_agent(&mut connection, warn).await?;
            if !self.is_up_to_date {
                bring_up_to_date(&mut connection, warn).await?;
            }
            Ok(())
        };
        let outcome = round.await;
        self.is_up_to_date |= outcome.is_ok();
        // A new login may no longer work, so only a broken connection is given up.
        if matches!(outcome, Ok(()) | Err(Error::Statement { .. })) {
            self.agent = Some(connection);
        }
        outcome
    }

    async fn on_primary(&mut self, peers: &[Address], warn: Warn<'_>) -> Result<(), Error> {
        self.shared.connection = Some(self.shared.round(peers, warn).await?);
        Ok(())
    }
}

async fn bring_up_to_date(connection: &mut Connection, warn: Warn<'_>) -> Result<(), Error> {
    if time_zones::are_missing(connection).await? {
        connection.run("load the time zones", "SET tx_read_only = OFF").await?;
        time_zones::load(connection).await?;
    }
    // An ALTER would run on every member, and the others may lack the table or its rows.
    let tables = storage::uncopied(connection).await?;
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

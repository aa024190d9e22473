//! The primary's maintenance that MySQL and MariaDB share: grants and scheduled events.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use quorate_api::Address;

use super::connection::Connection;
use super::{events, privileges};
use crate::{Error, Setup, Warn};

/// How long a new primary waits for another member to answer, before it warns.
const WAIT_FOR_MEMBERS: Duration = Duration::from_secs(30);

/// The state of the primary's maintenance, from one round to the next.
pub(crate) struct PrimaryMaintenance {
    pub data: PathBuf,
    pub setup: Setup,
    started: Instant,
    /// The superuser's connection. It is kept from one round to the next, unless a round fails.
    pub connection: Option<Connection>,
}

impl PrimaryMaintenance {
    pub(crate) fn new(data: &Path, setup: &Setup) -> Self {
        Self {
            data: data.to_owned(),
            setup: setup.clone(),
            started: Instant::now(),
            connection: None,
        }
    }

    /// Whether it is still too early to warn that another member does not answer.
    pub(crate) fn waits_for_members(&self) -> bool {
        self.started.elapsed() < WAIT_FOR_MEMBERS
    }

    /// Does one round, and returns the connection for further work.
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
        let stopped = events::resume_and_record(
            &mut connection,
            peers,
            self.waits_for_members(),
            &self.setup,
        )
        .await?;
        warn_about_events(&stopped, warn);
        Ok(connection)
    }
}

fn warn_about_events(stopped: &[String], warn: Warn<'_>) {
    if !stopped.is_empty() {
        let message = format!(
            "These scheduled events do not run on the new primary: {}. Start each one that should run \
             with ALTER EVENT … ENABLE.",
            stopped.join(", ")
        );
        warn("EventsNotResumed", message);
    }
}

/// Keeps accounts whose grant is on a pattern, such as `%`, from changing the system tables.
async fn narrow_grants(connection: &mut Connection, warn: Warn<'_>) -> Result<(), Error> {
    for (account, statement) in privileges::pattern_grants_on_mysql(connection).await? {
        connection.run("protect the system tables", &statement).await?;
        let message = format!(
            "{account} has a grant on a pattern that includes the database mysql. It keeps that \
             grant on every other database, and can no longer change the system tables."
        );
        warn("GrantNarrowed", message);
    }
    Ok(())
}

//! Fetches data from another member: a full copy, or a rewind that drops an unacknowledged tail.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use quorate_api::Address;

use super::config::{ConfigState, ReplicationSource, conninfo};
use super::connection::{Connection, password_for};
use super::rows::column;
use super::timelines::Lsn;
use super::{Postgres, folder, position, programs, slots};
use crate::{Copier, Error, Runner};

/// How long rewound data may take to catch up. A server waits for ever for WAL that its primary no
/// longer has.
const REPLAY_LIMIT: Duration = Duration::from_mins(30);

#[async_trait(?Send)]
impl Copier for Postgres {
    async fn copy(&self, runner: &dyn Runner, donor: &Address, into: &Path) -> Result<(), Error> {
        self.config.write_credentials(into, Some(&password_for(donor, self.setup()).await))?;
        folder::make(into)?;
        let mut command = programs::command(self.setup(), "pg_basebackup", into)?;
        // If users have taken every slot, the donor's retention slot has to hold the WAL by itself.
        let donor_session = Connection::remote(donor, self.setup()).await?;
        command.args(slots::are_all_taken(&donor_session).await?.then_some("--no-slot"));
        drop(donor_session);
        command.args(["--wal-method=stream", "--checkpoint=fast", "--no-manifest", "--no-sync"]);
        command
            .args(["--no-password", "--dbname", &conninfo(into, donor, false), "--pgdata"])
            .arg(into);
        runner.run(command, None).await
    }

    async fn rewind(
        &self,
        runner: &dyn Runner,
        primary: &Address,
        data: &Path,
    ) -> Result<(), Error> {
        const STEP: &str = "find the end of the primary's WAL";
        self.config.write_credentials(data, Some(&password_for(primary, self.setup()).await))?;
        let mut command = programs::command(self.setup(), "pg_rewind", data)?;
        command.args(["--no-ensure-shutdown", "--source-server", &conninfo(data, primary, false)]);
        command.arg("--target-pgdata").arg(data);
        runner.run(command, None).await?;

        // The data is consistent only with the WAL up to now. A member's server starts with no
        // source, so that WAL is replayed here.
        let connection = Connection::remote(primary, self.setup()).await?;
        let end = connection.row(STEP, "SELECT pg_current_wal_insert_lsn() AS lsn").await?;
        let end: Lsn = column(&end, "lsn")?;
        // Replay stops only at a record beyond its target, so make the primary write one.
        connection.run(STEP, "SELECT pg_current_xact_id()").await?;
        let lineage = position::read(&connection).await?.lineage;
        folder::prepare_for_start(data, true)?;
        folder::write_history_files(data, &lineage, lineage.timeline())?;

        let password = password_for(primary, self.setup()).await;
        let source = Some(ReplicationSource {
            address: primary.clone(),
            slot: None,
            acknowledge: false,
            password,
        });
        let state =
            ConfigState { source, ..ConfigState::new(&self.config.state.borrow().settings) };
        let mut replay = self.server(None, data, &self.config.write(data, &state)?)?;
        replay.args([
            "--listen-addresses=",
            "--hot-standby=off",
            "--recovery-target-action=shutdown",
        ]);
        replay.arg(format!("--recovery-target-lsn={end}"));
        replay.arg(format!("--recovery-target-timeline={}", lineage.timeline()));
        let timed_out =
            |_| Error::Run(format!("the rewound data did not catch up in {REPLAY_LIMIT:?}"));
        tokio::time::timeout(REPLAY_LIMIT, runner.run(replay, None)).await.map_err(timed_out)?
    }
}

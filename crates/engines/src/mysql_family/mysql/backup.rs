//! MySQL's backups. A backup is a local clone, as a tar stream. The server's own applier replays
//! the logs, because the stock image has no `mysqlbinlog`.

use std::fs;
use std::io::{BufWriter, PipeReader, PipeWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use quorate_api::{History, Settings};
use quorate_protocol::TableCheck;
use tokio::time::sleep;

use super::options::{RELAY_LOG, Run};
use super::{MySql, accounts, log_archive, reading, storage_engines};
use crate::files::{BUFFER, spawn_blocking};
use crate::mysql_family::shared::accounts::{ExistingPasswords, replica};
use crate::mysql_family::shared::check_tables::check_tables;
use crate::mysql_family::shared::connection::{Connection, column, literal};
use crate::mysql_family::shared::events;
use crate::mysql_family::shared::programs::init_file;
use crate::mysql_family::shared::storage_engines::non_innodb_tables;
use crate::unpack::untar_pipe;
use crate::{Backups, Error, LogExporter, Purpose, RecoveryTarget, Runner};

/// The extension of the folder that holds the logs to replay, until they are moved into the data
/// folder.
const REPLAY: &str = "replay";

#[async_trait(?Send)]
impl Backups for MySql {
    async fn back_up(
        &self,
        _: &dyn Runner,
        data: &Path,
        scratch: &Path,
        output: PipeWriter,
    ) -> Result<(), Error> {
        let mut connection = self.connect(data).await?;
        storage_engines::require_innodb(&mut connection, "backup").await?;
        events::wait_until_recorded(data, &self.setup).await;
        let sql = format!(
            "SET SESSION lock_wait_timeout = 3600;\nCLONE LOCAL DATA DIRECTORY = {}",
            literal(&scratch.to_string_lossy())
        );
        loop {
            match connection.run("clone the data", &sql).await {
                Err(Error::Busy) => sleep(Duration::from_secs(1)).await,
                outcome => break outcome.map(drop)?,
            }
        }
        let clone = scratch.to_owned();
        spawn_blocking(move || {
            let mut archive = tar::Builder::new(BufWriter::with_capacity(BUFFER, output));
            archive.sparse(false);
            archive.append_dir_all(".", clone)?;
            Ok(archive.into_inner()?.flush()?)
        })
        .await
    }

    fn needs_room(&self) -> bool {
        true
    }

    fn log_exporter(&self) -> Option<LogExporter> {
        Some(log_archive::export)
    }

    async fn unpack(&self, _: &dyn Runner, input: PipeReader, into: &Path) -> Result<(), Error> {
        untar_pipe(input, into).await
    }

    async fn restore(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        logs: PipeReader,
        target: &RecoveryTarget,
    ) -> Result<(), Error> {
        let folder = data.with_extension(REPLAY);
        let import_target = target.clone();
        let import =
            spawn_blocking(move || Ok(log_archive::import(logs, &folder, &import_target)?)).await?;

        let finish = async |connection: &mut Connection| {
            let held = await_replay(connection, &import.transactions).await?;
            if !import.stopped_at_time && !held.contains(&target.holds) {
                let missing = target.holds.without(&held);
                return Err(Error::Unsound(format!("the backup and its logs lack {missing}")));
            }
            // A clone would lose the rows of other storage engines, and a MEMORY table would not
            // survive this run.
            for table in non_innodb_tables(connection).await? {
                if let Err(error) = table.convert(connection).await {
                    tracing::warn!("{table} is not converted to InnoDB: {error}");
                }
            }
            self.replace_accounts(connection).await
        };
        let first_try = async |connection: &mut Connection| {
            begin_replay(connection, data, &import).await?;
            match finish(connection).await {
                Err(Error::Statement { message, .. })
                    if storage_engines::is_disabled_engine_error(&message) =>
                {
                    Ok(false)
                }
                outcome => outcome.map(|()| true),
            }
        };
        // A replayed table must get the storage engine that it got when its statement was logged.
        // Earlier releases disabled no storage engine, so their logs may need a second run.
        let run = |with_all_engines| Run::Replay { with_all_engines };
        if self.run_offline(runner, data, settings, run(false), first_try).await? {
            return Ok(());
        }
        let second_try = async |connection: &mut Connection| {
            connection.run(REPLAYING, "START REPLICA SQL_THREAD").await?;
            finish(connection).await
        };
        // The first run's errors must not make the member's real server start with every engine
        // enabled.
        self.needs_all_engines.set(false);
        self.run_offline(runner, data, settings, run(true), second_try).await
    }

    async fn check_tables(&self, data: &Path) -> Result<TableCheck, Error> {
        check_tables(self.connect(data).await?).await
    }
}

impl MySql {
    /// Starts a server that does not listen on the network, runs `work` on it, and stops it
    /// cleanly.
    async fn run_offline<T>(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        run: Run<'_>,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut command = self.mysqld(data, settings, Purpose::Member, run)?;
        command.arg(init_file(data, &accounts::agent_account(&self.setup))?);
        let steps = async { work(&mut self.await_server(data).await?).await };
        let server = runner.run(command, None);
        tokio::pin!(server);
        let result = tokio::select! {
            outcome = &mut server => outcome.and(Err(Error::Run("the server stopped by itself".into()))),
            outcome = steps => outcome,
        }?;
        self.connect(data).await?.run("stop the server", "SHUTDOWN").await.ok();
        server.await.map(|()| result)
    }

    /// Waits until the server accepts logins, which is after its start-up script has run.
    async fn await_server(&self, data: &Path) -> Result<Connection, Error> {
        loop {
            match self.connect(data).await {
                Err(Error::Refused | Error::Connect(_)) => sleep(Duration::from_millis(20)).await,
                outcome => return outcome,
            }
        }
    }

    /// Replaces the accounts of the backup's cluster with this cluster's.
    async fn replace_accounts(&self, connection: &mut Connection) -> Result<(), Error> {
        const STEP: &str = "give the data this cluster's accounts";
        let mut script = accounts::all_accounts(&self.setup, ExistingPasswords::Replace)?;
        for disk in reading::disks(&connection.run(STEP, reading::ACCOUNTS).await?) {
            script += &format!("DROP USER IF EXISTS '{}'@'%';\n", replica(disk));
        }
        connection.run(STEP, script.trim_end()).await.map(drop)
    }
}

const REPLAYING: &str = "replay the logs";

const RESET_REPLICATION: &str = "STOP REPLICA;\nRESET REPLICA ALL";

/// Installs the imported logs as relay logs, and starts the applier.
async fn begin_replay(
    connection: &mut Connection,
    data: &Path,
    import: &log_archive::Import,
) -> Result<(), Error> {
    connection.run(REPLAYING, RESET_REPLICATION).await?;
    let mut index = String::new();
    if let Some(log) = import.names.first().filter(|_| !import.transactions.is_empty()) {
        for name in &import.names {
            fs::rename(data.with_extension(REPLAY).join(name), data.join(name))?;
            index += &format!("./{name}\n");
        }
        fs::write(data.join(RELAY_LOG).with_extension("index"), index)?;
        let sql = format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = 'none', RELAY_LOG_FILE = './{log}', \
             RELAY_LOG_POS = 4;\nSTART REPLICA SQL_THREAD"
        );
        connection.run(REPLAYING, &sql).await?;
    }
    Ok(())
}

/// Waits until `wanted` is applied, and returns all transactions that the server then holds.
async fn await_replay(connection: &mut Connection, wanted: &History) -> Result<History, Error> {
    let started = Instant::now();
    loop {
        let applier = connection.run(REPLAYING, "SHOW REPLICA STATUS").await?.pop();
        let state = applier.map(|row| column::<String>(&row, "Replica_SQL_Running_State"));
        let is_idle =
            state.transpose()?.is_some_and(|state| state.contains("has read all relay log"));
        let reading = reading::read(connection).await?;
        if reading.position.applied.contains(wanted) {
            return connection
                .run(REPLAYING, RESET_REPLICATION)
                .await
                .map(|_| reading.position.applied);
        }
        if let Some(message) = reading
            .upstream
            .and_then(|upstream| upstream.applier_error.filter(|_| !upstream.applying))
        {
            return Err(Error::Statement { step: REPLAYING, message });
        }
        if is_idle {
            let missing = wanted.without(&reading.position.applied);
            return Err(Error::Unsound(format!("the server has skipped {missing} in the logs")));
        }
        sleep((started.elapsed() / 16).min(Duration::from_secs(1))).await;
    }
}

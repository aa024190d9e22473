//! PostgreSQL's backups. A backup is the tar stream that `pg_basebackup` writes, with all the WAL
//! that it needs.

use std::io::{PipeReader, PipeWriter};
use std::path::Path;

use async_trait::async_trait;
use quorate_api::Settings;
use quorate_protocol::TableCheck;

use super::config::conninfo;
use super::connection::{OPEN_DATABASES, password_for};
use super::rows::{column, flag, optional};
use super::timelines::{self, Lineage};
use super::{DATABASE, Postgres, accounts, folder, log_archive, programs, slots, wal};
use crate::files::spawn_blocking;
use crate::unpack::untar_pipe;
use crate::{Backups, Error, LogExporter, RecoveryTarget, Runner};

const CHECK: &str = "check the tables";

/// Lists each user table and B-tree index, with the call that checks it.
///
/// An index on expressions is not compared with its table, because the users' functions may need
/// their own `search_path`. A relation that a prepared transaction has locked cannot be read.
const RELATIONS: &str = "SELECT c.oid::regclass AS name, relkind <> 'i' AS is_table, CASE relkind \
    WHEN 'i' THEN format('SELECT %s.bt_index_check(%s::oid, %L)', extnamespace::regnamespace, c.oid, \
    indexprs IS NULL AND indpred IS NULL) \
    ELSE format('SELECT msg FROM %s.verify_heapam(%s::oid, true, true)', extnamespace::regnamespace, c.oid) \
    END AS call FROM pg_class c JOIN pg_am a ON a.oid = relam LEFT JOIN pg_index ON indexrelid = c.oid, \
    pg_extension WHERE extname = 'amcheck' AND c.oid >= 16384 AND relpersistence <> 't' \
    AND (amname = 'heap' AND relkind IN ('r', 'm') OR amname = 'btree' AND relkind = 'i' AND indisvalid) \
    AND NOT EXISTS (SELECT FROM pg_locks WHERE pid IS NULL AND mode = 'AccessExclusiveLock' \
    AND relation IN (c.oid, indrelid))";

/// A restored subscription would use the same slot as the original cluster's, and consume that
/// cluster's changes.
const DISABLE_SUBSCRIPTIONS: &str = "UPDATE pg_subscription SET subenabled = false\n";

impl Postgres {
    /// Replays the imported WAL up to the target, and promotes the data.
    async fn replay(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        target: &RecoveryTarget,
    ) -> Result<(), Error> {
        let lineage = Lineage::of(&target.line);
        folder::remove(&data.join("standby.signal"))?;
        folder::remove_timelines_after(data, lineage.timeline())?;
        // Recovery ends on the first timeline that has no history file, and that must be an epoch's
        // timeline.
        folder::write_history_files(data, &lineage, lineage.timeline().saturating_add(1))?;
        folder::create(&data.join("recovery.signal"))?;

        let timeline = format!("--recovery-target-timeline={}", lineage.timeline());
        let options = [
            &timeline,
            "--restore-command=exit 1",
            "--hot-standby=off",
            "--recovery-target-action=promote",
        ];
        if let Some(time) = target.time {
            let folder = data.to_owned();
            let stop_target = target.clone();
            let stop =
                spawn_blocking(move || Ok(wal::early_stop(&folder, &stop_target, time)?)).await?;
            let stop_option = match stop {
                Some(stop) => format!("--recovery-target-lsn={stop}"),
                None => format!("--recovery-target-time={}", time.strftime("%F %T%.6f+00")),
            };
            let inclusive = format!("--recovery-target-inclusive={}", stop.is_none());
            let options = [&options[..], &[&stop_option, &inclusive]].concat();
            match self.run_single_user(runner, data, settings, &options, "").await {
                // No commit comes after the target time, so all of the WAL is replayed below.
                Err(Error::Run(message))
                    if message.contains("recovery ended before configured") => {}
                outcome => return outcome,
            }
        }
        self.run_single_user(runner, data, settings, &options, &assert_reached(target)).await
    }
}

/// A statement that fails unless the replay reached the end of the target.
fn assert_reached(target: &RecoveryTarget) -> String {
    let end = timelines::end_of(&target.holds);
    // A position at a page boundary may be in the middle of a record, which replay cannot reach.
    let Some(end) = end.filter(|end| end.0 % wal::PAGE > 0) else { return String::new() };
    format!(
        "DO $$ BEGIN IF pg_catalog.pg_last_wal_replay_lsn() < '{end}' THEN RAISE 'the WAL ends at %, \
         and should reach {end}', pg_catalog.pg_last_wal_replay_lsn(); END IF; END $$\n"
    )
}

#[async_trait(?Send)]
impl Backups for Postgres {
    async fn back_up(
        &self,
        runner: &dyn Runner,
        data: &Path,
        scratch: &Path,
        output: PipeWriter,
    ) -> Result<(), Error> {
        let connection = self.connect(data, DATABASE).await?;
        // The retention slot keeps the WAL until `pg_basebackup` fetches it at the end.
        slots::ensure_retention_slot(&connection).await?;
        // On a standby, a fresh checkpoint makes the backup end no earlier than the current replay
        // position.
        if connection.run("read the role", "SELECT WHERE pg_is_in_recovery()").await?.len() == 1 {
            connection.run("write a checkpoint", "CHECKPOINT").await?;
        }
        let own_address = self.setup().own_address();
        self.config
            .write_credentials(scratch, Some(&password_for(&own_address, self.setup()).await))?;
        let mut command = programs::command(self.setup(), "pg_basebackup", scratch)?;
        command.args(["--pgdata=-", "--format=tar", "--wal-method=fetch", "--checkpoint=fast"]);
        command.args(["--no-manifest", "--no-password", "--dbname"]);
        command.arg(conninfo(scratch, &own_address, false));
        runner.pipe(command, output).await
    }

    fn needs_room(&self) -> bool {
        false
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
        let into = data.to_owned();
        spawn_blocking(move || log_archive::import(logs, &into)).await?;
        self.replay(runner, data, settings, target).await?;
        // Load no extension, because one might store these statements and the passwords in them.
        let options = ["--shared-preload-libraries="];
        let script = accounts::restored_accounts(self.setup())? + DISABLE_SUBSCRIPTIONS;
        self.run_single_user(runner, data, settings, &options, &script).await
    }

    async fn check_tables(&self, data: &Path) -> Result<TableCheck, Error> {
        let mut check = TableCheck { method: "amcheck".into(), ..TableCheck::default() };
        for row in self.connect(data, DATABASE).await?.run(CHECK, OPEN_DATABASES).await? {
            let database: String = column(&row, "datname")?;
            let connection = self.connect(data, &database).await?;
            // The transaction is never committed, so the extension is gone afterwards.
            let begin = [
                "BEGIN",
                // On PostgreSQL 16 nothing else stops an event trigger that is enabled ALWAYS.
                "UPDATE pg_event_trigger SET evtenabled = 'D'",
                "CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA pg_catalog",
                "SAVEPOINT clean",
                RELATIONS,
            ];
            let [.., relations] = connection.query_each(CHECK, begin).await?;
            for relation in relations {
                let name: String = column(&relation, "name")?;
                check.tables += u64::from(flag(&relation, "is_table"));
                let fault = match connection.run(CHECK, &column::<String>(&relation, "call")?).await
                {
                    Err(Error::Statement { message, .. }) => Some(message),
                    rows => rows?.first().and_then(|row| optional(row, "msg")),
                };
                if let Some(fault) = fault {
                    check.fault(format!("{name} in {database}: {fault}"));
                }
                connection.run(CHECK, "ROLLBACK TO clean").await?;
            }
        }
        Ok(check)
    }
}

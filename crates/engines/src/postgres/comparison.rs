//! Gives PostgreSQL's members the same snapshot, without pausing the primary or the standbys.
//!
//! No position in the WAL matches a snapshot of the primary, because commits become visible there
//! in another order than they are logged. But a standby has the same transaction IDs, so it can use
//! the primary's snapshot itself. It exports a snapshot of its own beforehand, which keeps the rows
//! from being pruned, writes the primary's into that file, and imports it.

mod catalog;
mod snapshot;

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use quorate_protocol::comparison::{Object, Rows};

use self::snapshot::Snapshot;
use super::connection::{Connection, OPEN_DATABASES, literal};
use super::rows::{column, flag, only};
use super::{DATABASE, Postgres};
use crate::Error;
use crate::comparison::{
    Catalog, Comparable, Comparer, LIST, MATCH_WITHIN, SCAN, SNAPSHOT, await_replica,
    scan_unless_blocking, wait_until,
};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

/// Returning to the savepoint releases a table's lock, and keeps the snapshot.
const SAVEPOINT: &str = "SAVEPOINT unlocked";
const UNLOCK: &str = "ROLLBACK TO SAVEPOINT unlocked";

/// These settings make every value print in one format and in full, and make a scan read the table
/// itself instead of an index.
const SETTINGS: &str = "SET lock_timeout = '1s'; SET row_security = off; SET timezone = UTC; \
    SET datestyle = 'ISO, MDY'; SET intervalstyle = postgres; SET extra_float_digits = 3; \
    SET bytea_output = hex; SET lc_monetary = 'C'; SET enable_indexonlyscan = off";

const EXPORT: &str = "SELECT name, pg_read_file('pg_snapshots/' || name) AS file, \
    current_setting('data_directory') || '/pg_snapshots/' || name AS path \
    FROM pg_export_snapshot() AS name";

/// Flushes the WAL. The end of a subtransaction may otherwise stay in the WAL buffers, where no
/// standby sees it.
const FLUSH: &str = "SELECT pg_log_standby_snapshot() WHERE pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn()";

/// How long the primary waits for a moment in which no transaction has over 64 subtransactions.
const OVERFLOW_ENDS_WITHIN: Duration = Duration::from_secs(1);

#[async_trait(?Send)]
impl Comparable for Postgres {
    async fn scopes(&self, data: &Path) -> Result<Vec<String>, Error> {
        let databases = self.connect(data, DATABASE).await?.run(LIST, OPEN_DATABASES).await?;
        let names = databases.iter().map(|row| column(row, "datname"));
        let mut names: Vec<String> = names.collect::<Result<_, _>>()?;
        // A standby may not have the others until it has caught up for the first comparison.
        names.sort_by_key(|name| name != DATABASE);
        Ok(names)
    }

    async fn comparer(&self, data: &Path, database: &str) -> Result<Box<dyn Comparer>, Error> {
        let (reader, control) =
            tokio::try_join!(self.connect(data, database), self.connect(data, database))?;
        reader.run(SNAPSHOT, SETTINGS).await?;
        let backend = reader.row(SNAPSHOT, "SELECT pg_backend_pid() AS pid").await?;
        let (reader_pid, database) = (column(&backend, "pid")?, database.to_owned());
        Ok(Box::new(PostgresComparer { database, reader, reader_pid, control, guard: None }))
    }
}

struct PostgresComparer {
    database: String,
    /// Holds the snapshot, and scans the tables.
    reader: Connection,
    reader_pid: i32,
    /// Holds an earlier snapshot until the reader has its own, and then watches the reader's locks.
    control: Connection,
    /// On a standby, the earlier snapshot that `control` holds.
    guard: Option<Export>,
}

/// An exported snapshot. The server deletes its file when the transaction ends.
struct Export {
    name: String,
    path: String,
    file: String,
}

/// Ends the session's transaction, and exports the snapshot of a new one.
async fn export_new_snapshot(session: &Connection) -> Result<Export, Error> {
    let [.., row] = session.query_each(SNAPSHOT, ["ROLLBACK", BEGIN, EXPORT]).await?;
    let row = only(row)?;
    let (name, path, file) = (column(&row, "name")?, column(&row, "path")?, column(&row, "file")?);
    Ok(Export { name, path, file })
}

impl PostgresComparer {
    /// Makes the reader use the primary's snapshot. The standby's own snapshot must cover it: a
    /// reader that mistakes a running transaction for an ended one would mark that transaction's
    /// rows as aborted.
    async fn import(&self, primary: &Snapshot, guard: &Export) -> Result<(), Error> {
        let lines = literal(&primary.lines_for_standby(&guard.file).join(" "));
        let write =
            format!("COPY (SELECT string_to_table({lines}, ' ')) TO {}", literal(&guard.path));
        let import = format!("SET TRANSACTION SNAPSHOT {}", literal(&guard.name));
        self.reader.query_each(SNAPSHOT, [&write, "ROLLBACK", BEGIN, &import]).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Comparer for PostgresComparer {
    async fn locate(&mut self) -> Result<String, Error> {
        // This snapshot keeps the primary from pruning rows that the standbys' snapshots need.
        let position = "SELECT pg_current_wal_flush_lsn() AS lsn";
        let [_, row] = self.control.query_each(SNAPSHOT, [BEGIN, position]).await?;
        column(&only(row)?, "lsn")
    }

    async fn catch_up(&mut self, position: &str, time_limit: Duration) -> Result<(), Error> {
        // The flushed WAL may end in the middle of a record, which a standby cannot replay yet.
        let query = format!(
            "SELECT pg_last_wal_replay_lsn() >= {0} OR pg_last_wal_receive_lsn() >= {0} \
             AND EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'startup' \
             AND wait_event = 'RecoveryWalStream') AS reached",
            literal(position)
        );
        let has_replayed = async || Ok(flag(&self.control.row(SNAPSHOT, &query).await?, "reached"));
        await_replica(time_limit, has_replayed).await
    }

    async fn hold(&mut self) -> Result<Option<String>, Error> {
        self.control.run(SNAPSHOT, BEGIN).await?;
        self.guard = Some(export_new_snapshot(&self.control).await?);
        Ok(None)
    }

    async fn choose_snapshot(&mut self, _: &[String]) -> Result<String, Error> {
        self.reader.run(SNAPSHOT, BEGIN).await?;
        let mut file = String::new();
        let is_complete = async || {
            file = export_new_snapshot(&self.reader).await?.file;
            Ok(!Snapshot::parse(&file)?.overflowed)
        };
        wait_until(OVERFLOW_ENDS_WITHIN, is_complete).await?;
        self.control.run(SNAPSHOT, FLUSH).await?;
        Ok(file)
    }

    async fn match_snapshot(&mut self, position: &str) -> Result<(), Error> {
        let primary = Snapshot::parse(position)?;
        self.reader.run(SNAPSHOT, BEGIN).await?;
        let mut can_import = false;
        let has_replayed = async || {
            let own = Snapshot::parse(&export_new_snapshot(&self.reader).await?.file)?;
            can_import = !primary.overflowed && own.covers(&primary);
            Ok(can_import || primary.overflowed && own.has_reached(&primary))
        };
        wait_until(MATCH_WITHIN, has_replayed).await?;
        if let Some(guard) = self.guard.as_ref().filter(|_| can_import)
            && let Err(error) = self.import(&primary, guard).await
        {
            // The server refuses a snapshot that is older than the guard.
            tracing::debug!("comparing in the standby's own snapshot: {error}");
            export_new_snapshot(&self.reader).await?;
        }
        self.control.run(SNAPSHOT, "ROLLBACK").await.map(drop)
    }

    async fn catalog(&mut self) -> Result<Catalog, Error> {
        // The primary's earlier snapshot is no longer needed once every standby has taken its own.
        if self.guard.is_none() {
            self.control.run(LIST, "ROLLBACK").await?;
        }
        self.reader.run(LIST, SAVEPOINT).await?;
        catalog::read(&self.reader, &self.database).await
    }

    async fn scan(&mut self, table: &Object) -> Result<Rows, Error> {
        let cancel = format!(
            "SELECT pg_cancel_backend({0}) WHERE EXISTS \
             (SELECT FROM pg_locks WHERE NOT granted AND {0} = ANY (pg_blocking_pids(pid)))",
            self.reader_pid
        );
        let cancel_if_blocking = async || Ok(!self.control.run(SCAN, &cancel).await?.is_empty());
        let scan = catalog::checksum(&self.reader, table);
        let rows = scan_unless_blocking(scan, cancel_if_blocking).await;
        self.reader.run(SCAN, UNLOCK).await?;
        rows
    }

    /// The server would finish a scan whose client has disconnected, so the scan is cancelled
    /// first.
    async fn close(self: Box<Self>) {
        let cancel = format!(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid = {} AND state = 'active'",
            self.reader_pid
        );
        self.control.run(SCAN, &cancel).await.ok();
    }
}

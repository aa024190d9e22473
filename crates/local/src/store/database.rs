//! The SQLite file: its format, its connections and its transactions.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use quorate_operator::StoreError;
use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::recovery;
use crate::{locked, run_blocking};

/// Step `n` takes format `n` to format `n + 1`. The format covers the whole state folder.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE resources (
        position INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        version INTEGER NOT NULL,
        body TEXT NOT NULL,
        UNIQUE (kind, name)
    );
    CREATE TABLE last_version (version INTEGER NOT NULL);
    INSERT INTO last_version VALUES (0);
    CREATE TABLE events (position INTEGER PRIMARY KEY, cluster_uid TEXT NOT NULL, body TEXT NOT NULL);
    CREATE INDEX events_by_cluster ON events (cluster_uid, position);
    CREATE TABLE ports (
        port INTEGER PRIMARY KEY,
        cluster TEXT NOT NULL,
        purpose TEXT NOT NULL,
        UNIQUE (cluster, purpose)
    );
    CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL);
"];

/// How long a write waits for another process to finish its write.
const BUSY_DEADLINE: Duration = Duration::from_secs(5);

/// Why a transaction failed.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error(transparent)]
    Query(#[from] rusqlite::Error),
    #[error("an entry is unreadable: {0}")]
    Decode(#[from] serde_json::Error),
    #[error(transparent)]
    System(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub type Outcome<T> = Result<T, DatabaseError>;

impl DatabaseError {
    fn into_store_error(self, path: &Path) -> StoreError {
        match self {
            Self::Store(error) => error,
            Self::Query(error)
                if matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)) =>
            {
                StoreError::Unavailable(format!(
                    "{0} is damaged: {error}. The clusters' data is not in it. Move {0}* away, and \
                     run \"quorate up FILE\" with their manifests",
                    path.display()
                ))
            }
            error => StoreError::Unavailable(format!("cannot use {}: {error}", path.display())),
        }
    }
}

/// One process's handle on the file.
pub struct Database {
    path: PathBuf,
    writer: Mutex<Connection>,
    /// A separate connection, so that a read never waits for the disk or for another process.
    reader: Mutex<Connection>,
    commits: Mutex<u64>,
    committed: Condvar,
}

impl Database {
    /// Creates the file unless it exists. No other process ever sees it half created.
    pub fn create(path: &Path) -> Result<(), StoreError> {
        let create = || -> Outcome<()> {
            // A temporary file has mode 0600, and SQLite gives its side files the same.
            let draft = tempfile::NamedTempFile::new_in(path.with_file_name("."))?.into_temp_path();
            let mut connection = connect(&draft)?;
            migrate(&mut connection, path)?;
            drop(connection);
            match draft.persist_noclobber(path) {
                Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error)?,
                _ => Ok(()),
            }
        };
        if path.exists() { Ok(()) } else { create().map_err(|error| error.into_store_error(path)) }
    }

    pub fn open(path: &Path) -> Result<Arc<Self>, StoreError> {
        let open = || -> Outcome<Self> {
            let mut writer = connect(path)?;
            migrate(&mut writer, path)?;
            Ok(Self {
                path: path.to_owned(),
                writer: Mutex::new(writer),
                reader: Mutex::new(connect(path)?),
                commits: Mutex::new(0),
                committed: Condvar::new(),
            })
        };
        open().map(Arc::new).map_err(|error| error.into_store_error(path))
    }

    /// Reads from one snapshot, on the calling thread.
    pub fn read_now<T>(
        &self,
        query: impl FnOnce(&Connection) -> Outcome<T>,
    ) -> Result<T, StoreError> {
        self.transact(&self.reader, TransactionBehavior::Deferred, query)
    }

    /// Reads from one snapshot.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let database = self.clone();
        run_blocking(move || database.read_now(query)).await
    }

    /// Makes a change in one durable transaction, with no other writer in between.
    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let database = self.clone();
        run_blocking(move || {
            let done =
                database.transact(&database.writer, TransactionBehavior::Immediate, change)?;
            *locked(&database.commits) += 1;
            database.committed.notify_all();
            Ok(done)
        })
        .await
    }

    /// Like [`Database::write`], for a change of Secrets or ports, which also goes into their copy.
    pub async fn write_recoverably<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let path = self.path.clone();
        self.write(move |db| {
            let done = change(db)?;
            recovery::save(db, &path).map(|()| done)
        })
        .await
    }

    /// Blocks until this handle has made more than `seen` commits, or for `limit`. Returns the
    /// count.
    pub fn wait_for_commit(&self, seen: u64, limit: Duration) -> u64 {
        let commits = locked(&self.commits);
        let woken = self.committed.wait_timeout_while(commits, limit, |commits| *commits == seen);
        woken.map_or(seen, |(commits, _)| *commits)
    }

    fn transact<T>(
        &self,
        connection: &Mutex<Connection>,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Outcome<T>,
    ) -> Result<T, StoreError> {
        let run = |connection: &mut Connection| -> Outcome<T> {
            let transaction = connection.transaction_with_behavior(behavior)?;
            let done = work(&transaction)?;
            transaction.commit()?;
            Ok(done)
        };
        run(&mut locked(connection)).map_err(|error| error.into_store_error(&self.path))
    }
}

fn connect(path: &Path) -> Outcome<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_DEADLINE)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    // This overwrites deleted rows, which may hold passwords.
    connection.pragma_update(None, "secure_delete", "ON")?;
    Ok(connection)
}

fn migrate(connection: &mut Connection, path: &Path) -> Outcome<()> {
    let newest = MIGRATIONS.len() as u32;
    let pending = |connection: &Connection| -> Outcome<&[&str]> {
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        Ok(MIGRATIONS.get(format as usize..).ok_or_else(|| {
            StoreError::Refused(format!(
                "{} has format {format}, and this quorate reads up to format {newest}; \
                 use a newer quorate",
                path.display()
            ))
        })?)
    };
    if pending(connection)?.is_empty() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let steps = pending(&transaction)?;
    for step in steps {
        transaction.execute_batch(step)?;
    }
    if steps.len() == MIGRATIONS.len() {
        recovery::restore(&transaction, path)?;
    }
    transaction.pragma_update(None, "user_version", newest)?;
    transaction.commit()?;
    Ok(connection.pragma_update(None, "journal_mode", "WAL")?)
}

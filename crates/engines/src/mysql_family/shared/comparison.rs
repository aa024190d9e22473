//! The part of a comparison that MySQL and MariaDB share: sessions, and scans in a snapshot.

mod catalog;

use std::path::{Path, PathBuf};
use std::time::Duration;

use quorate_protocol::comparison::{Object, Rows};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::connection::{Connection, column, only};
use crate::comparison::{Catalog, SCAN, SNAPSHOT, scan_unless_blocking};
use crate::{Error, Setup};

/// Returning to the savepoint releases a table's metadata lock, and keeps the snapshot.
const SAVEPOINT: &str = "SAVEPOINT unlocked";
const UNLOCK: &str = "ROLLBACK TO SAVEPOINT unlocked";

const SETTINGS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;\n\
    SET time_zone = '+00:00', sql_select_limit = 18446744073709551615, sql_notes = 0";

const LOCK_WAITERS: &str =
    "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Waiting for table%' LIMIT 1";

/// The SQL in which the two servers differ.
pub(crate) struct Flavor {
    /// The first statement of each of the agent's sessions.
    pub session: &'static str,
    /// Undoes the users' settings that would hide a column, or end a long transaction.
    pub settings: &'static str,
    /// The start of a `SELECT` that fails quickly when it has to wait for a lock.
    pub quick_select: &'static str,
}

/// Keeps a session open, and with it the session's lock or GTID. The session is closed when the
/// `Hold` is dropped, or when its time limit passes.
pub(crate) struct Hold {
    _release: oneshot::Sender<()>,
}

impl Hold {
    pub(crate) fn new(session: Connection, limit: Duration) -> Self {
        let (release, released) = oneshot::channel();
        tokio::spawn(async move {
            timeout(limit, released).await.ok();
            session.close().await;
        });
        Self { _release: release }
    }
}

/// How to open more sessions on the member's server.
pub(crate) struct SessionOpener {
    data: PathBuf,
    setup: Setup,
    flavor: &'static Flavor,
}

impl SessionOpener {
    async fn open(&self, settings: &str) -> Result<Connection, Error> {
        let mut session =
            Connection::as_agent(&self.data, self.flavor.session, &self.setup).await?;
        session.run(SNAPSHOT, settings).await?;
        Ok(session)
    }

    /// Opens a session for a [`Hold`]. The server closes it after `limit` if the agent is frozen.
    pub(crate) async fn open_for(&self, limit: Duration) -> Result<Connection, Error> {
        self.open(&format!("SET wait_timeout = {}", limit.as_secs() + 1)).await
    }
}

/// The sessions of one comparison.
pub(crate) struct Sessions {
    pub login: SessionOpener,
    /// Holds the snapshot, and scans the tables.
    pub reader: Connection,
    /// Runs the statements that must stay outside the snapshot's transaction.
    pub control: Connection,
    reader_id: u64,
    /// The catalog as it was shortly before the snapshot.
    earlier_catalog: Catalog,
}

impl Sessions {
    pub(crate) async fn open(
        data: &Path,
        setup: &Setup,
        flavor: &'static Flavor,
    ) -> Result<Self, Error> {
        let login = SessionOpener { data: data.to_owned(), setup: setup.clone(), flavor };
        let settings = format!("{SETTINGS};\n{}", flavor.settings);
        let (mut reader, control) = (login.open(&settings).await?, login.open(&settings).await?);
        let reader_id = column(&reader.row(SNAPSHOT, "SELECT CONNECTION_ID() AS id").await?, "id")?;
        Ok(Self { login, reader, control, reader_id, earlier_catalog: Catalog::new() })
    }

    /// Reads the catalog before the snapshot is taken. No snapshot covers the catalog, so it is
    /// read again afterwards to see what changed.
    pub(crate) async fn remember_catalog(&mut self) -> Result<(), Error> {
        self.earlier_catalog = catalog::read(&mut self.control).await?;
        Ok(())
    }

    pub(crate) async fn catalog(&mut self) -> Result<Catalog, Error> {
        self.reader.run(SNAPSHOT, SAVEPOINT).await?;
        let mut catalog = catalog::read(&mut self.control).await?;
        for (object, entry) in &mut catalog {
            entry.is_changing = self.earlier_catalog.remove(object) != Some(*entry);
        }
        for (dropped, entry) in std::mem::take(&mut self.earlier_catalog) {
            catalog.entry(dropped).or_insert(entry).is_changing = true;
        }
        Ok(catalog)
    }

    pub(crate) async fn scan(&mut self, table: &Object) -> Result<Rows, Error> {
        // This fails if the server has rolled the transaction back, and the snapshot is gone.
        self.reader.run(SCAN, UNLOCK).await?;
        let query = catalog::checksum_query(&mut self.control, table).await?;
        let Self { reader, control, reader_id, login, .. } = self;
        let scan = async {
            let summary = only(reader.rows(SCAN, &query).await?)?;
            // A value that the server cannot hash becomes NULL with a warning, and would be missed.
            if let Some(warning) = reader.run(SCAN, "SHOW WARNINGS LIMIT 1").await?.first() {
                return Err(Error::Statement { step: SCAN, message: column(warning, "Message")? });
            }
            let checksum = column::<i128>(&summary, "hash")? as u64;
            Ok(Rows { count: column(&summary, "count")?, checksum })
        };
        // The process list does not say which table a session waits for. If it is this one, a new
        // reader has to queue behind that session.
        let name = catalog::qualified(table);
        let probe = format!("{} 1 FROM {name} LIMIT 1", login.flavor.quick_select);
        let cancel_if_blocking = async || {
            let is_blocking = !control.run(SCAN, LOCK_WAITERS).await?.is_empty()
                && control.error_code_of(SCAN, &probe).await?.is_some();
            if is_blocking {
                control.run(SCAN, &format!("KILL QUERY {reader_id}")).await?;
            }
            Ok(is_blocking)
        };
        let rows = scan_unless_blocking(scan, cancel_if_blocking).await;
        let unlocked = self.reader.run(SCAN, UNLOCK).await;
        rows.and_then(|rows| unlocked.map(|_| rows))
    }

    /// Closes the sessions. The server would finish a scan whose client has disconnected, so the
    /// scan is killed first.
    pub(crate) async fn close(mut self) {
        self.control.run(SCAN, &format!("KILL QUERY {}", self.reader_id)).await.ok();
        self.reader.close().await;
        self.control.close().await;
    }
}

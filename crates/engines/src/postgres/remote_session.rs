//! Reads the state of another member's server.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use quorate_api::{Address, DiskId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connection::{self, Connection};
use super::rows::{column, flag, only, optional};
use super::timelines::{self, Lsn};
use super::{position, slots};
use crate::{Error, LogOffset, Offer, Probe, RemoteSession, Setup};

/// How often to check that the postmaster accepts connections. An open session goes on answering
/// while the postmaster is frozen. Each check costs the server a process.
const POSTMASTER_CHECK_INTERVAL: Duration = Duration::from_millis(900);

pub(super) struct PostgresRemote {
    connection: Connection,
    address: Address,
    postmaster_checked_at: Instant,
}

impl PostgresRemote {
    pub(super) async fn open(address: &Address, setup: &Setup) -> Result<Self, Error> {
        let connection = Connection::remote(address, setup).await?;
        Ok(Self { connection, address: address.clone(), postmaster_checked_at: Instant::now() })
    }

    /// Connects and sends nothing. A working server then closes the connection, and logs nothing.
    async fn check_postmaster(&mut self) -> Result<(), Error> {
        let mut stream = connection::dial(&self.address).await?;
        let answer = async { stream.shutdown().await.and(stream.read(&mut [0]).await) };
        self.postmaster_checked_at = Instant::now();
        answer.await.map(drop).map_err(connection::connect_error)
    }
}

#[async_trait(?Send)]
impl RemoteSession for PostgresRemote {
    async fn probe(&mut self, hold: Duration) -> Result<Probe, Error> {
        // Wait here instead of in SQL, because the snapshot of a sleeping query would block a
        // standby's replay.
        tokio::time::timeout(hold, self.connection.closed()).await.ok();
        let sql = "SELECT NOT pg_is_in_recovery() AS leads, \
            NOT pg_is_in_recovery() AND current_setting('quorate.gate') = 'open' AS writable, \
            (SELECT received_tli FROM pg_stat_wal_receiver WHERE status = 'streaming') AS follows, \
            CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END AS flushed, \
            CASE WHEN NOT pg_is_in_recovery() THEN pg_walfile_name(pg_current_wal_flush_lsn()) END AS file, \
            system_identifier AS system FROM pg_control_system()";
        let [rows] = self.connection.poll("probe a member", [sql]).await?;
        let row = only(rows)?;
        if flag(&row, "leads") && self.postmaster_checked_at.elapsed() > POSTMASTER_CHECK_INTERVAL {
            self.check_postmaster().await?;
        }
        let system = column::<i64>(&row, "system")? as u32;
        let source = |timeline| timelines::source(system, timeline, Lsn(0));
        let segment =
            optional::<String>(&row, "file").and_then(|name| timelines::segment_of(&name));
        let last_write = segment.zip(optional::<Lsn>(&row, "flushed"));
        Ok(Probe {
            writable: flag(&row, "writable"),
            last_write: last_write.map(|((timeline, _), end)| (source(timeline), end.0)),
            follows: optional(&row, "follows").map(source),
            purged: Default::default(),
        })
    }

    async fn received_offset(&mut self) -> Result<Option<LogOffset>, Error> {
        let sql = "SELECT (SELECT written_lsn FROM pg_stat_wal_receiver) AS written";
        let [rows] = self.connection.poll("read how far a replica is", [sql]).await?;
        let written = optional::<Lsn>(&only(rows)?, "written");
        Ok(written.map(|end| LogOffset { file: 0, bytes: end.0 }))
    }

    async fn offer(&mut self, disk: DiskId) -> Result<Offer, Error> {
        let slots = self.connection.run("read the source's slots", slots::ALL).await?;
        let log = position::read(&self.connection).await?;
        Ok(Offer {
            held: log.applied().union(&log.received()),
            purged: log.timelines.history(&log.lineage, log.timelines.oldest, true),
            is_primary: !log.is_standby,
            admitted: slots::disks(&slots, "usable").contains(&disk),
        })
    }
}

//! Questions to another member's server.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use quorate_api::{Address, DiskId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connection::{self, Connection, column, flag, only, optional};
use super::timelines::{self, Lsn};
use super::{reading, slots};
use crate::{Error, Offer, Probe, RemoteSession, Setup};

/// A session goes on answering while the process that takes new ones is frozen. Each knock
/// costs the server a process.
const KNOCK_EVERY: Duration = Duration::from_millis(900);

pub(super) struct Remote {
    connection: Connection,
    address: Address,
    knocked: Instant,
}

impl Remote {
    pub(super) async fn open(address: &Address, setup: &Setup) -> Result<Self, Error> {
        let connection = Connection::remote(address, setup).await?;
        Ok(Self { connection, address: address.clone(), knocked: Instant::now() })
    }

    /// A server hangs up on one who has nothing to say, and logs nothing of it.
    async fn knock(&mut self) -> Result<(), Error> {
        let mut stream = connection::dial(&self.address).await?;
        let answer = async { stream.shutdown().await.and(stream.read(&mut [0]).await) };
        self.knocked = Instant::now();
        answer.await.map(drop).map_err(connection::unreachable)
    }
}

#[async_trait(?Send)]
impl RemoteSession for Remote {
    async fn probe(&mut self, hold: Duration) -> Result<Probe, Error> {
        // Here, because the snapshot of a query that sleeps would hold up a standby's applier.
        tokio::time::timeout(hold, self.connection.closed()).await.ok();
        let sql = "SELECT NOT pg_is_in_recovery() AS leads, \
            NOT pg_is_in_recovery() AND current_setting('quorate.gate') = 'open' AS writable, \
            (SELECT received_tli FROM pg_stat_wal_receiver WHERE status = 'streaming') AS follows, \
            system_identifier AS system FROM pg_control_system()";
        let [rows] = self.connection.poll("probe a member", [sql]).await?;
        let row = only(rows)?;
        if flag(&row, "leads") && self.knocked.elapsed() > KNOCK_EVERY {
            self.knock().await?;
        }
        let system = column::<i64>(&row, "system")? as u32;
        let follows = optional(&row, "follows").map(|it| timelines::source(system, it, Lsn(0)));
        Ok(Probe { writable: flag(&row, "writable"), follows, purged: Default::default() })
    }

    async fn offer(&mut self, disk: DiskId) -> Result<Offer, Error> {
        let slots = self.connection.run("read the source's slots", slots::ALL).await?;
        let log = reading::log(&self.connection).await?;
        Ok(Offer {
            held: log.applied().union(&log.received()),
            purged: log.timelines.history(&log.lineage, log.timelines.oldest, true),
            is_primary: !log.is_standby,
            admitted: slots::disks(&slots, "usable").contains(&disk),
        })
    }
}

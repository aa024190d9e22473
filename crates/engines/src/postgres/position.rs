//! Reads how far a server has received and applied WAL.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use quorate_api::{History, Source};

use super::connection::Connection;
use super::names::{AGENT, PEER};
use super::rows::{Row, column, flag, only, optional};
use super::timelines::{self, Lineage, Lsn, Timelines};
use super::wal;
use crate::Error;

pub(super) const STEP: &str = "read the server's state";

/// What the WAL receiver and the startup process are doing. This is read first: if both are idle,
/// the positions that are read afterwards are final.
const WORKERS: &str = "SELECT (SELECT wait_event FROM pg_stat_activity \
    WHERE backend_type = 'startup') AS applier, status, received_tli \
    FROM (SELECT) AS one LEFT JOIN pg_stat_wal_receiver ON true";

const POSITIONS: &str = "SELECT standby, pg_last_wal_receive_lsn() AS received, \
    CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END AS applied \
    FROM pg_is_in_recovery() AS standby";

/// What a server has in its WAL.
pub(super) struct WalPosition {
    pub timelines: Timelines,
    /// The lineage of the applied WAL.
    pub lineage: Lineage,
    pub applied: Lsn,
    pub is_standby: bool,
    /// How far WAL has been received since the server started. It may be in the middle of a record.
    pub received: Option<Lsn>,
    workers: Row,
    pub markers: Row,
}

/// Reads the WAL position of the member's own server, or of another member's.
pub(super) async fn read(connection: &Connection) -> Result<WalPosition, Error> {
    // A marker or barrier whose commit still waits for acknowledgements is not visible yet.
    let markers = format!(
        "SELECT shobj_description('{AGENT}'::regrole, 'pg_authid') AS marker, \
         shobj_description('{PEER}'::regrole, 'pg_authid') AS barrier"
    );
    let [workers, positions, markers, files] =
        connection.poll(STEP, [WORKERS, POSITIONS, &markers, timelines::ON_DISK]).await?;
    let (positions, timelines) = (only(positions)?, Timelines::read(&files)?);
    let applied = column(&positions, "applied")?;
    Ok(WalPosition {
        lineage: timelines.lineage_at(applied, u32::MAX)?.clone(),
        timelines,
        applied,
        is_standby: flag(&positions, "standby"),
        received: optional(&positions, "received"),
        workers: only(workers)?,
        markers: only(markers)?,
    })
}

impl WalPosition {
    pub(super) fn receiver(&self) -> Option<String> {
        optional(&self.workers, "status")
    }

    /// The timeline that the standby is streaming, if it is.
    pub(super) fn streaming_timeline(&self) -> Option<u32> {
        optional(&self.workers, "received_tli")
            .filter(|_| self.receiver().as_deref() == Some("streaming"))
    }

    pub(super) fn applier_waits_for(&self, event: &str) -> bool {
        optional::<String>(&self.workers, "applier").as_deref() == Some(event)
    }

    /// Whether replay has nothing left to do. A startup process that is frozen while it waits still
    /// shows that wait, so the WAL is checked too.
    pub(super) fn awaits_log(&self, data: &Path) -> bool {
        self.applier_waits_for("RecoveryWalStream") && !self.has_unapplied_record(data)
    }

    pub(super) fn has_unapplied_record(&self, data: &Path) -> bool {
        self.received
            .is_some_and(|end| end > self.applied && wal::has_record(data, self.applied, end))
    }

    /// The history up to `end`. Barrier numbers only rise, so the last one implies all earlier
    /// ones.
    fn history_up_to(&self, lineage: &Lineage, end: Lsn, include_manual: bool) -> History {
        let last = optional(&self.markers, "barrier").unwrap_or(0);
        self.timelines
            .history(lineage, end, include_manual)
            .union(&[(Source::Barriers, 1, last)].into_iter().collect())
    }

    pub(super) fn applied(&self) -> History {
        self.history_up_to(&self.lineage, self.applied, true)
    }

    /// The received history. Once the receiver has stopped, only replay shows how much of its WAL
    /// is whole records, so only the applied part counts.
    pub(super) fn received(&self) -> History {
        let ahead = self.received.filter(|end| *end > self.applied).zip(self.streaming_timeline());
        let ahead = ahead
            .and_then(|(end, latest)| Some((self.timelines.lineage_at(end, latest).ok()?, end)));
        let (lineage, end) = ahead.unwrap_or((&self.lineage, self.applied));
        self.history_up_to(lineage, end, false)
    }
}

/// When a standby received each position that it has not applied yet.
#[derive(Default)]
pub(super) struct Backlog(VecDeque<(Instant, Lsn)>);

impl Backlog {
    pub(super) fn age(&mut self, position: &WalPosition, is_idle: bool) -> Duration {
        self.0.retain(|(_, end)| *end > position.applied && !is_idle);
        let is_new = |end: &Lsn| *end > self.0.back().map_or(position.applied, |(_, last)| *last);
        self.0.extend(position.received.filter(is_new).map(|end| (Instant::now(), end)));
        self.0.front().map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }
}

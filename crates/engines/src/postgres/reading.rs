//! Reads a server's WAL position and, for the member's own server, its role.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use quorate_api::{History, Source};
use quorate_protocol::Position;

use super::accounts::{AGENT, PEER};
use super::config::{self, VOTER};
use super::connection::{Connection, Row, column, flag, only, optional};
use super::hba::Gate;
use super::session::PostgresSession;
use super::timelines::{self, Lineage, Lsn, Timelines};
use super::{folder, slots, wal};
use crate::{Error, Link, Reading, ServerMode, Upstream};

const STEP: &str = "read the server's state";

const TABLESPACE: &str = "it has a tablespace, whose files all members would share, and so \
    corrupt. Move its tables, and drop it";

/// What the WAL receiver and the startup process are doing. This is read first: if both are idle,
/// the positions that are read afterwards are final.
const WORKERS: &str = "SELECT (SELECT wait_event FROM pg_stat_activity \
    WHERE backend_type = 'startup') AS applier, status, received_tli \
    FROM (SELECT) AS one LEFT JOIN pg_stat_wal_receiver ON true";

const POSITIONS: &str = "SELECT standby, pg_last_wal_receive_lsn() AS received, \
    CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END AS applied \
    FROM pg_is_in_recovery() AS standby";

/// Whether replay waits for a reader, which can last half a minute.
pub(super) const REPLAY_IS_BLOCKED: &str = "EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'startup' \
    AND (lower(wait_event_type) IN ('lock', 'bufferpin') OR wait_event LIKE 'RecoveryConflict%'))";

/// The `FROM` clause for the sessions that a fence ends. Subscriptions' workers write for users
/// too.
pub(super) fn clients() -> String {
    format!(
        "pg_stat_activity WHERE (backend_type IN ('client backend', 'walsender') \
         OR backend_type LIKE 'logical replication%worker') \
         AND usename NOT IN ('{AGENT}', '{PEER}')"
    )
}

/// What a server has in its WAL.
pub(super) struct Log {
    pub timelines: Timelines,
    /// The lineage of the applied WAL.
    pub lineage: Lineage,
    pub applied: Lsn,
    pub is_standby: bool,
    /// How far WAL has been received since the server started. It may be in the middle of a record.
    received: Option<Lsn>,
    workers: Row,
    markers: Row,
}

pub(super) async fn log(connection: &Connection) -> Result<Log, Error> {
    // A marker or barrier whose commit still waits for acknowledgements is not visible yet.
    let markers = format!(
        "SELECT shobj_description('{AGENT}'::regrole, 'pg_authid') AS marker, \
         shobj_description('{PEER}'::regrole, 'pg_authid') AS barrier"
    );
    let [workers, ends, markers, files] =
        connection.poll(STEP, [WORKERS, POSITIONS, &markers, timelines::ON_DISK]).await?;
    let (ends, timelines) = (only(ends)?, Timelines::read(&files)?);
    let applied = column(&ends, "applied")?;
    Ok(Log {
        lineage: timelines.lineage_at(applied, u32::MAX)?.clone(),
        timelines,
        applied,
        is_standby: flag(&ends, "standby"),
        received: optional(&ends, "received"),
        workers: only(workers)?,
        markers: only(markers)?,
    })
}

impl Log {
    fn receiver(&self) -> Option<String> {
        optional(&self.workers, "status")
    }

    /// The timeline that the standby is streaming, if it is.
    fn streaming_timeline(&self) -> Option<u32> {
        optional(&self.workers, "received_tli")
            .filter(|_| self.receiver().as_deref() == Some("streaming"))
    }

    fn applier_waits_for(&self, event: &str) -> bool {
        optional::<String>(&self.workers, "applier").as_deref() == Some(event)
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
    fn age(&mut self, log: &Log) -> Duration {
        let is_idle = log.applier_waits_for("RecoveryWalStream");
        self.0.retain(|(_, end)| *end > log.applied && !is_idle);
        let is_new = |end: &Lsn| *end > self.0.back().map_or(log.applied, |(_, last)| *last);
        self.0.extend(log.received.filter(is_new).map(|end| (Instant::now(), end)));
        self.0.front().map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }
}

/// Whether a standby with no receiver has applied every whole record that it has.
async fn is_settled(local: &PostgresSession, log: &Log) -> Result<bool, Error> {
    if !log.applier_waits_for("RecoveryRetrieveRetryInterval") {
        return Ok(false);
    }
    if log.received.is_none_or(|end| !wal::has_record(&local.data, log.applied, end)) {
        return Ok(true);
    }
    // When a receiver ends, the startup process does not check the WAL that it wrote last. A reload
    // makes it check.
    local.connection.run("wake the applier", "SELECT pg_reload_conf()").await.map(|_| false)
}

pub(super) async fn read(local: &mut PostgresSession, epoch: u64) -> Result<Reading, Error> {
    let state = format!(
        "SELECT split_part(current_setting('server_version'), ' ', 1) AS version, \
         current_setting('quorate.gate') AS gate, current_setting('primary_conninfo') AS conninfo, \
         current_setting('primary_slot_name') AS slot, \
         substring(current_setting('synchronous_standby_names') FROM '^ANY ([0-9]+) .{VOTER}.$') AS acks, \
         CASE WHEN pg_is_in_recovery() THEN NOT pg_is_wal_replay_paused() END AS applying, \
         EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep') AS waiting, \
         {REPLAY_IS_BLOCKED} AS held_up, EXISTS (SELECT FROM {}) AS clients",
        clients()
    );
    let [state, slots] = local.connection.poll(STEP, [&state, slots::ALL]).await?;
    let (state, log) = (only(state)?, log(&local.connection).await?);
    let gate: String = column(&state, "gate")?;
    let own = if log.is_standby { timelines::of_epoch(epoch)? } else { log.lineage.timeline() };
    let source = log.timelines.source(own, Lsn(0));
    let (mut applied, mut received) = (log.applied(), log.received());
    if !log.is_standby && optional(&log.markers, "marker") != Some(epoch) {
        // Holding the timeline means holding the marker, but the marker counts only once its commit
        // has enough acknowledgements.
        let marker = [(Source::Markers, epoch, epoch)].into_iter().collect();
        (applied, received) = (applied.without(&marker), received.without(&marker));
    }
    let upstream = log.is_standby.then(|| upstream(local, &state, &log));
    let is_detached = upstream.as_ref().is_some_and(|upstream| upstream.link == Link::Stopped);
    Ok(Reading {
        position: Position { source, applied, received },
        settled: !is_detached || is_settled(local, &log).await?,
        mode: if log.is_standby { ServerMode::Replica } else { ServerMode::Primary },
        version: column(&state, "version")?,
        writable: !log.is_standby && (gate != Gate::Shut.name() || flag(&state, "clients")),
        online: gate == Gate::Open.name(),
        committing: false,
        acks: optional(&state, "acks").filter(|_| !log.is_standby).unwrap_or(0),
        waiting: flag(&state, "waiting"),
        admitted: slots::disks(&slots, "usable"),
        has_stale_logins: false,
        blocks_logins: false,
        attached: slots::disks(&slots, "active"),
        upstream,
        hazard: folder::has_tablespace(&local.data).then(|| TABLESPACE.to_owned()),
    })
}

fn upstream(local: &mut PostgresSession, state: &Row, log: &Log) -> Upstream {
    let conninfo: String = optional(state, "conninfo").unwrap_or_default();
    let slot = optional::<String>(state, "slot").and_then(|slot| slots::disk(&slot));
    let configured = local.config.state.borrow().source.clone().filter(|source| {
        conninfo == config::conninfo(&local.data, &source.address, source.acknowledge)
            && slot == source.slot
    });
    Upstream {
        address: configured
            .as_ref()
            .map_or(&local.config.setup.address, |source| &source.address)
            .clone(),
        disk: configured.as_ref().and_then(|source| source.slot),
        link: match log.receiver() {
            None if conninfo.is_empty() => Link::Stopped,
            _ if log.streaming_timeline().is_some() => Link::Connected,
            _ => Link::Connecting,
        },
        acknowledging: configured.is_some_and(|source| source.acknowledge),
        // With no source, a failover may be waiting for replay to finish. Replay that a reader
        // blocks is then reported as stopped, so that the agent ends the reader.
        applying: flag(state, "applying") && !(conninfo.is_empty() && flag(state, "held_up")),
        lag: local.backlog.age(log),
        link_error: Some("its receiver does not stay connected; its log says why".to_owned()),
        applier_error: None,
    }
}

//! Reads the state of a server: its WAL, and for the member's own also its role.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use quorate_api::{History, Source};
use quorate_protocol::Position;

use super::accounts::{AGENT, PEER};
use super::config::{self, VOTER};
use super::connection::{Connection, Row, column, flag, only, optional};
use super::hba::Gate;
use super::session::Local;
use super::timelines::{self, Lineage, Lsn, Timelines};
use super::{folder, slots, wal};
use crate::{Error, Link, Reading, ServerMode, Upstream};

const STEP: &str = "read the server's state";

const TABLESPACE: &str = "it has a tablespace, whose files all members would share, and so \
    corrupt. Move its tables, and drop it";

/// What the receiver and the applier do. It comes first: if they rest, so does all that follows.
const WORKERS: &str = "SELECT (SELECT wait_event FROM pg_stat_activity \
    WHERE backend_type = 'startup') AS applier, status, received_tli \
    FROM (SELECT) AS one LEFT JOIN pg_stat_wal_receiver ON true";

const ENDS: &str = "SELECT standby, pg_last_wal_receive_lsn() AS received, \
    CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END AS applied \
    FROM pg_is_in_recovery() AS standby";

/// Whether the applier waits for a reader, which it would for half a minute.
pub(super) const HELD_UP: &str = "EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'startup' \
    AND (lower(wait_event_type) IN ('lock', 'bufferpin') OR wait_event LIKE 'RecoveryConflict%'))";

/// The sessions that a fence ends. The workers of subscriptions write for users too.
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
    /// Of what is applied.
    pub lineage: Lineage,
    pub applied: Lsn,
    pub is_standby: bool,
    /// How far any receiver has got in this life. It may be in the middle of a record.
    received: Option<Lsn>,
    workers: Row,
    marks: Row,
}

pub(super) async fn log(connection: &Connection) -> Result<Log, Error> {
    // A commit that waits for its acknowledgements is not seen yet.
    let marks = format!(
        "SELECT shobj_description('{AGENT}'::regrole, 'pg_authid') AS marker, \
         shobj_description('{PEER}'::regrole, 'pg_authid') AS barrier"
    );
    let [workers, ends, marks, files] =
        connection.poll(STEP, [WORKERS, ENDS, &marks, timelines::ON_DISK]).await?;
    let (ends, timelines) = (only(ends)?, Timelines::read(&files)?);
    let applied = column(&ends, "applied")?;
    Ok(Log {
        lineage: timelines.lineage_at(applied, u32::MAX)?.clone(),
        timelines,
        applied,
        is_standby: flag(&ends, "standby"),
        received: optional(&ends, "received"),
        workers: only(workers)?,
        marks: only(marks)?,
    })
}

impl Log {
    fn receiver(&self) -> Option<String> {
        optional(&self.workers, "status")
    }

    /// The timeline that it receives, if it does.
    fn streams(&self) -> Option<u32> {
        optional(&self.workers, "received_tli")
            .filter(|_| self.receiver().as_deref() == Some("streaming"))
    }

    fn applier_waits_for(&self, event: &str) -> bool {
        optional::<String>(&self.workers, "applier").as_deref() == Some(event)
    }

    /// Barriers only rise, so the last stands for all.
    fn up_to(&self, lineage: &Lineage, end: Lsn, by_hand: bool) -> History {
        let last = optional(&self.marks, "barrier").unwrap_or(0);
        self.timelines
            .history(lineage, end, by_hand)
            .union(&[(Source::Barriers, 1, last)].into_iter().collect())
    }

    pub(super) fn applied(&self) -> History {
        self.up_to(&self.lineage, self.applied, true)
    }

    /// Once the receiver has stopped, only applying shows how much of it is whole records.
    pub(super) fn received(&self) -> History {
        let ahead = self.received.filter(|end| *end > self.applied).zip(self.streams());
        let ahead = ahead
            .and_then(|(end, latest)| Some((self.timelines.lineage_at(end, latest).ok()?, end)));
        let (lineage, end) = ahead.unwrap_or((&self.lineage, self.applied));
        self.up_to(lineage, end, false)
    }
}

/// When a standby first had each position that it has yet to apply.
#[derive(Default)]
pub(super) struct Backlog(VecDeque<(Instant, Lsn)>);

impl Backlog {
    fn age(&mut self, log: &Log) -> Duration {
        let is_idle = log.applier_waits_for("RecoveryWalStream");
        self.0.retain(|(_, end)| *end > log.applied && !is_idle);
        let is_news = |end: &Lsn| *end > self.0.back().map_or(log.applied, |(_, last)| *last);
        self.0.extend(log.received.filter(is_news).map(|end| (Instant::now(), end)));
        self.0.front().map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }
}

/// Whether a standby with no receiver has applied every whole record that it has.
async fn is_settled(local: &Local, log: &Log) -> Result<bool, Error> {
    if !log.applier_waits_for("RecoveryRetrieveRetryInterval") {
        return Ok(false);
    }
    if log.received.is_none_or(|end| !wal::has_record(&local.data, log.applied, end)) {
        return Ok(true);
    }
    // It gives up on a receiver that has ended without a look at what that wrote last.
    local.connection.run("wake the applier", "SELECT pg_reload_conf()").await.map(|_| false)
}

pub(super) async fn read(local: &mut Local, epoch: u64) -> Result<Reading, Error> {
    let state = format!(
        "SELECT split_part(current_setting('server_version'), ' ', 1) AS version, \
         current_setting('quorate.gate') AS gate, current_setting('primary_conninfo') AS conninfo, \
         current_setting('primary_slot_name') AS slot, \
         substring(current_setting('synchronous_standby_names') FROM '^ANY ([0-9]+) .{VOTER}.$') AS acks, \
         CASE WHEN pg_is_in_recovery() THEN NOT pg_is_wal_replay_paused() END AS applying, \
         EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep') AS waiting, \
         {HELD_UP} AS held_up, EXISTS (SELECT FROM {}) AS clients",
        clients()
    );
    let [state, slots] = local.connection.poll(STEP, [&state, slots::ALL]).await?;
    let (state, log) = (only(state)?, log(&local.connection).await?);
    let gate: String = column(&state, "gate")?;
    let own = if log.is_standby { timelines::of_epoch(epoch)? } else { log.lineage.timeline() };
    let source = log.timelines.source(own, Lsn(0));
    let (mut applied, mut received) = (log.applied(), log.received());
    if !log.is_standby && optional(&log.marks, "marker") != Some(epoch) {
        // The timeline is the marker, but counts only once a commit on it has met the quorum.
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

fn upstream(local: &mut Local, state: &Row, log: &Log) -> Upstream {
    let conninfo: String = optional(state, "conninfo").unwrap_or_default();
    let slot = optional::<String>(state, "slot").and_then(|slot| slots::disk(&slot));
    let ours = local.config.terms.borrow().source.clone().filter(|source| {
        conninfo == config::conninfo(&local.data, &source.address, source.acknowledge)
            && slot == source.slot
    });
    Upstream {
        address: ours.as_ref().map_or(&local.config.setup.address, |it| &it.address).clone(),
        disk: ours.as_ref().and_then(|source| source.slot),
        link: match log.receiver() {
            None if conninfo.is_empty() => Link::Stopped,
            _ if log.streams().is_some() => Link::Connected,
            _ => Link::Connecting,
        },
        acknowledging: ours.is_some_and(|source| source.acknowledge),
        // With no source a failover may be waiting, so no reader may keep it from the end.
        applying: flag(state, "applying") && !(conninfo.is_empty() && flag(state, "held_up")),
        lag: local.backlog.age(log),
        link_error: Some("its receiver does not stay connected; its log says why".to_owned()),
        applier_error: None,
    }
}

//! Replication slots. A primary has one for each disk that may replicate from it.
//!
//! Every member also has a retention slot. It keeps the WAL that another member still lacks, so
//! that whichever member becomes the primary can send it.

use std::collections::BTreeSet;

use quorate_api::{DiskId, History};

use super::connection::Connection;
use super::names::{disk_of_slot, slot_of_disk};
use super::position;
use super::rows::{Row, column, flag, only, optional};
use super::timelines::{self, Lsn, SEGMENT};
use crate::Error;

const RETENTION_SLOT: &str = "quorate_keeper";

/// Lists all slots. A slot that has exceeded `max_slot_wal_keep_size` is lost, and not usable.
pub(super) const ALL: &str = "SELECT slot_name, active, restart_lsn, \
    coalesce(wal_status, 'lost') <> 'lost' AS usable FROM pg_replication_slots";

fn name(row: &Row) -> String {
    optional(row, "slot_name").unwrap_or_default()
}

/// The disks of the rows of [`ALL`] in which the given boolean column is true.
pub(super) fn disks(rows: &[Row], column_name: &str) -> BTreeSet<DiskId> {
    rows.iter()
        .filter(|row| flag(row, column_name))
        .filter_map(|row| disk_of_slot(&name(row)))
        .collect()
}

pub(super) async fn are_all_taken(connection: &Connection) -> Result<bool, Error> {
    let sql = "SELECT count(*) >= current_setting('max_replication_slots')::int AS taken \
        FROM pg_replication_slots";
    Ok(flag(&connection.row("count the slots", sql).await?, "taken"))
}

async fn create(connection: &Connection, step: &'static str, slot: &str) -> Result<(), Error> {
    let sql = format!("SELECT pg_create_physical_replication_slot('{slot}', true)");
    connection.run(step, &sql).await.map(drop)
}

/// Drops a slot. This fails if the standby reconnects before the slot is gone, and the agent then
/// tries again.
async fn remove(connection: &Connection, step: &'static str, slot: &str) -> Result<(), Error> {
    let row = format!("FROM pg_replication_slots WHERE slot_name = '{slot}'");
    connection.run(step, &format!("SELECT pg_terminate_backend(active_pid) {row}")).await?;
    let dropped =
        format!("(SELECT count(pg_drop_replication_slot(slot_name)) {row} AND NOT active) = 1");
    connection.wait_for(step, &dropped).await
}

pub(super) async fn admit(connection: &Connection, wanted: &BTreeSet<DiskId>) -> Result<(), Error> {
    const STEP: &str = "change the replicas' slots";
    let rows = connection.run(STEP, ALL).await?;
    let kept: BTreeSet<_> = disks(&rows, "usable").intersection(wanted).copied().collect();
    for removed in
        rows.iter().filter_map(|row| disk_of_slot(&name(row))).filter(|disk| !kept.contains(disk))
    {
        remove(connection, STEP, &slot_of_disk(removed)).await?;
    }
    for added in wanted.difference(&kept) {
        create(connection, STEP, &slot_of_disk(*added)).await?;
    }
    Ok(())
}

/// Returns the oldest position that the retention slot keeps. If the slot is missing or lost, it is
/// created, and the result is `None`.
pub(super) async fn ensure_retention_slot(connection: &Connection) -> Result<Option<Lsn>, Error> {
    const STEP: &str = "keep WAL for the other members";
    let rows = connection.run(STEP, ALL).await?;
    match rows.iter().find(|row| name(row) == RETENTION_SLOT) {
        Some(row) if flag(row, "usable") => return Ok(optional(row, "restart_lsn")),
        Some(_) => remove(connection, STEP, RETENTION_SLOT).await?,
        None => {}
    }
    create(connection, STEP, RETENTION_SLOT).await.map(|()| None)
}

/// The WAL before the last checkpoint, if the retention slot keeps a whole segment of it. Later WAL
/// is never excess, because a rewind starts at the checkpoint.
pub(super) async fn excess(connection: &Connection) -> Result<History, Error> {
    let sql = "SELECT redo_lsn FROM pg_control_checkpoint()";
    let redo: Lsn =
        column(&only(connection.run("find the last checkpoint", sql).await?)?, "redo_lsn")?;
    if ensure_retention_slot(connection)
        .await?
        .is_none_or(|begin| begin.0 / SEGMENT >= redo.0 / SEGMENT)
    {
        return Ok(History::default());
    }
    let log = position::read(connection).await?;
    Ok(log.timelines.history(&log.lineage, redo, true))
}

/// Advances the retention slot past `purgeable`. The server removes the segments at its next
/// checkpoint.
pub(super) async fn release(connection: &Connection, purgeable: &History) -> Result<(), Error> {
    let Some(end) = timelines::end_of(purgeable) else { return Ok(()) };
    let sql = format!(
        "SELECT pg_replication_slot_advance(slot_name, '{end}') FROM pg_replication_slots \
         WHERE slot_name = '{RETENTION_SLOT}' AND restart_lsn < '{end}'"
    );
    connection.run("release WAL", &sql).await.map(drop)
}

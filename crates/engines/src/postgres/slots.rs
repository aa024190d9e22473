//! Replication slots. A primary has one for each disk that may replicate from it. Every member has
//! one more that keeps the WAL which some other lacks, so that it is there whoever leads next.

use std::collections::BTreeSet;

use quorate_api::{DiskId, History};

use super::connection::{Connection, Row, column, flag, only, optional};
use super::reading;
use super::timelines::{self, Lsn, SEGMENT};
use crate::Error;

const OF_DISK: &str = "quorate_disk_";
const KEEPER: &str = "quorate_keeper";

/// One that has outgrown the cap is lost, and of no more use.
pub(super) const ALL: &str = "SELECT slot_name, active, restart_lsn, \
    coalesce(wal_status, 'lost') <> 'lost' AS usable FROM pg_replication_slots";

pub(super) fn of_disk(disk: DiskId) -> String {
    format!("{OF_DISK}{disk}")
}

pub(super) fn disk(slot: &str) -> Option<DiskId> {
    slot.strip_prefix(OF_DISK)?.to_owned().try_into().ok()
}

fn name(row: &Row) -> String {
    optional(row, "slot_name").unwrap_or_default()
}

/// The disks of those rows of [`ALL`] that have a flag.
pub(super) fn disks(rows: &[Row], with: &str) -> BTreeSet<DiskId> {
    rows.iter().filter(|row| flag(row, with)).filter_map(|row| disk(&name(row))).collect()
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

/// It fails if the standby is back before the slot is gone, and is then tried again.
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
    for stranger in rows.iter().filter_map(|row| disk(&name(row))).filter(|it| !kept.contains(it)) {
        remove(connection, STEP, &of_disk(stranger)).await?;
    }
    for joiner in wanted.difference(&kept) {
        create(connection, STEP, &of_disk(*joiner)).await?;
    }
    Ok(())
}

/// Where the keeper begins. It is made if there is none.
pub(super) async fn keeper(connection: &Connection) -> Result<Option<Lsn>, Error> {
    const STEP: &str = "keep WAL for the other members";
    let rows = connection.run(STEP, ALL).await?;
    match rows.iter().find(|row| name(row) == KEEPER) {
        Some(row) if flag(row, "usable") => return Ok(optional(row, "restart_lsn")),
        Some(_) => remove(connection, STEP, KEEPER).await?,
        None => {}
    }
    create(connection, STEP, KEEPER).await.map(|()| None)
}

/// All before the last checkpoint, if the keeper holds any segment of that. A rewind starts there.
pub(super) async fn excess(connection: &Connection) -> Result<History, Error> {
    let sql = "SELECT redo_lsn FROM pg_control_checkpoint()";
    let redo: Lsn =
        column(&only(connection.run("find the last checkpoint", sql).await?)?, "redo_lsn")?;
    if keeper(connection).await?.is_none_or(|begin| begin.0 / SEGMENT >= redo.0 / SEGMENT) {
        return Ok(History::default());
    }
    let log = reading::log(connection).await?;
    Ok(log.timelines.history(&log.lineage, redo, true))
}

/// The server removes the segments at its next checkpoint.
pub(super) async fn release(connection: &Connection, spent: &History) -> Result<(), Error> {
    let Some(end) = timelines::stretches(spent).iter().map(|(.., end)| *end).max() else {
        return Ok(());
    };
    let sql = format!(
        "SELECT pg_replication_slot_advance(slot_name, '{end}') FROM pg_replication_slots \
         WHERE slot_name = '{KEEPER}' AND restart_lsn < '{end}'"
    );
    connection.run("release WAL", &sql).await.map(drop)
}

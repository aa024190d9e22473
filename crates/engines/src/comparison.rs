//! What `quorate verify` needs from an engine: the same snapshot on every member, and a checksum of
//! each object in that snapshot.
//!
//! The servers compute the checksums, so no row crosses the network, and memory does not grow with
//! a table. A driver that cannot match the primary's snapshot in time takes a later one. That is
//! safe, because the command reports a difference only if a second snapshot shows the same
//! difference.

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use quorate_protocol::comparison::{Object, Rows};
use tokio::time::{Instant, sleep, timeout};

use crate::Error;

/// How long a replica may take to reach the primary's snapshot, once it has caught up.
pub(crate) const MATCH_WITHIN: Duration = Duration::from_secs(4);

/// How often a scan checks whether a client is waiting for its lock.
const LOCK_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) const SNAPSHOT: &str = "take a snapshot";
pub(crate) const LIST: &str = "list the tables";
pub(crate) const SCAN: &str = "read the table";

/// An engine whose members' data can be compared.
#[async_trait(?Send)]
pub trait Comparable {
    /// The parts of the data that each need a snapshot of their own.
    async fn scopes(&self, data: &Path) -> Result<Vec<String>, Error>;

    /// Logs in to the server that runs on `data`, to compare one scope.
    async fn comparer(&self, data: &Path, scope: &str) -> Result<Box<dyn Comparer>, Error>;
}

/// One member's side of one comparison. The methods are in the order of their use.
#[async_trait(?Send)]
pub trait Comparer {
    /// On the primary: reports the current position.
    async fn locate(&mut self) -> Result<String, Error>;

    /// On a replica: waits until `position` is applied, and fails after `time_limit`.
    async fn catch_up(&mut self, position: &str, time_limit: Duration) -> Result<(), Error>;

    /// On a replica: makes sure that the snapshot which the primary is about to choose can still be
    /// matched, and reports the earliest position that the replica can match.
    async fn hold(&mut self) -> Result<Option<String>, Error>;

    /// On the primary: takes a snapshot no earlier than the `held` positions, and reports the
    /// snapshot's position.
    async fn choose_snapshot(&mut self, held: &[String]) -> Result<String, Error>;

    /// On a replica: takes a snapshot at the primary's position, and releases its hold.
    async fn match_snapshot(&mut self, position: &str) -> Result<(), Error>;

    /// Releases anything that is still held for the other members' snapshots, and lists the objects.
    async fn catalog(&mut self) -> Result<Catalog, Error>;

    /// Reads the rows of one of the catalog's tables in the snapshot.
    async fn scan(&mut self, table: &Object) -> Result<Rows, Error>;

    /// Ends the sessions, even in the middle of a scan.
    async fn close(self: Box<Self>);
}

/// All objects of a scope.
pub type Catalog = BTreeMap<Object, CatalogEntry>;

/// What the catalog says of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CatalogEntry {
    /// A hash of the object's definition.
    pub definition: u64,
    /// Whether the object stores rows that every member should have.
    pub has_rows: bool,
    /// Whether the definition changed around the time of the snapshot.
    pub is_changing: bool,
}

/// Adds one part of an object's definition, such as its indexes, to the catalog.
pub(crate) fn add_part(catalog: &mut Catalog, object: Object, hash: i128, has_rows: bool) {
    let entry = catalog.entry(object).or_default();
    entry.definition = entry.definition.wrapping_add(hash as u64);
    entry.has_rows |= has_rows;
}

/// Polls `condition` until it is true or `time_limit` has passed, and returns its last result.
pub(crate) async fn wait_until(
    time_limit: Duration,
    mut condition: impl AsyncFnMut() -> Result<bool, Error>,
) -> Result<bool, Error> {
    let started = Instant::now();
    while !condition().await? {
        if started.elapsed() >= time_limit {
            return Ok(false);
        }
        sleep((started.elapsed() / 8).min(Duration::from_millis(250))).await;
    }
    Ok(true)
}

/// Waits for a replica to catch up, and fails if it does not.
pub(crate) async fn await_replica(
    time_limit: Duration,
    has_applied: impl AsyncFnMut() -> Result<bool, Error>,
) -> Result<(), Error> {
    if wait_until(time_limit, has_applied).await? {
        return Ok(());
    }
    Err(Error::Run(format!("it did not catch up with the primary in {} s", time_limit.as_secs())))
}

/// Runs a scan, and calls `cancel_if_blocking` at intervals while it lasts. A schema change waits
/// for the scan's lock, and every writer then queues behind that change, so such a scan is
/// cancelled.
pub(crate) async fn scan_unless_blocking<T>(
    scan: impl Future<Output = Result<T, Error>>,
    mut cancel_if_blocking: impl AsyncFnMut() -> Result<bool, Error>,
) -> Result<T, Error> {
    let mut scan = pin!(scan);
    loop {
        if let Ok(outcome) = timeout(LOCK_CHECK_INTERVAL, &mut scan).await {
            return outcome;
        }
        if cancel_if_blocking().await? {
            let message = "another session needed an exclusive lock on it".to_owned();
            return scan.await.map_err(|_| Error::Statement { step: SCAN, message });
        }
    }
}

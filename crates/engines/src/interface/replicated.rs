//! What the agent needs from an engine that has a primary and replicas.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use async_trait::async_trait;
use quorate_api::{Address, DiskId, History, Settings, Source};
use quorate_protocol::{Position, TailStart};

use super::server::Runner;
use super::sql_server::{Purpose, SettingsSession, SqlServer};
use crate::Error;

/// An engine of [`quorate_api::Kind::Replicated`], on one member.
#[async_trait(?Send)]
pub trait ReplicatedEngine: SqlServer {
    /// The command that serves the data: read-only, closed to clients and not replicating.
    fn serve(&self, data: &Path, settings: &Settings, purpose: Purpose) -> Result<Command, Error>;

    /// Helps a server that runs but does not accept logins yet. The driver may stop the server, or
    /// make it receive from the primary, but never lets it acknowledge commits. Returns the reason
    /// if the driver cannot help.
    fn assist_startup(
        &self,
        data: &Path,
        primary: Option<&Address>,
    ) -> Result<Option<String>, Error>;

    /// Logs in to the member's own server.
    async fn session(&self, data: &Path) -> Result<Box<dyn Session>, Error>;

    /// Logs in to another member's server.
    async fn remote_session(&self, address: &Address) -> Result<Box<dyn RemoteSession>, Error>;

    /// How a member gets a copy of another member's data.
    fn copy_method(&self) -> CopyMethod<'_>;

    /// Present if a crashed primary can drop its unacknowledged tail before its server starts again.
    fn tail_cutter(&self) -> Option<&dyn TailCutter>;
}

/// An engine whose crash recovery commits what is in its log, and rolls back the rest.
#[async_trait(?Send)]
pub trait TailCutter {
    /// Whether the server crashed, and no recovery has been begun since.
    fn awaits_recovery(&self, data: &Path) -> bool;

    /// Finds the transactions from `start` on. Returns `None` if there are none, or if recovery might
    /// not roll all of them back.
    async fn find_tail(&self, data: &Path, start: &TailStart) -> Result<Option<Tail>, Error>;

    /// Removes the tail from the log. The data gets a new [`Source`] first, because other members may
    /// still hold the tail under the numbers that the server would use next.
    fn cut_tail(&self, data: &Path, tail: &Tail) -> Result<(), Error>;
}

/// The transactions at the end of a log that are to be rolled back.
pub struct Tail {
    /// The transactions.
    pub transactions: History,
    /// The log file that holds them, relative to the data folder.
    pub file: PathBuf,
    /// The place in that file at which they begin.
    pub offset: u64,
}

/// How a member gets a copy of a donor's data.
pub enum CopyMethod<'a> {
    /// The engine's programs fetch the copy, with no local server.
    Programs(&'a dyn Copier),
    /// A temporary server, started with [`Purpose::Recipient`], fetches the copy.
    Recipient(&'a dyn Recipient),
}

/// An engine whose programs copy data by themselves.
#[async_trait(?Send)]
pub trait Copier {
    /// Fetches the donor's data into a folder that does not exist yet.
    async fn copy(&self, runner: &dyn Runner, donor: &Address, into: &Path) -> Result<(), Error>;

    /// Removes from `data` the writes that the primary lacks, and fetches the rest. The server must
    /// have been stopped cleanly. If the rewind fails, the data is unusable.
    async fn rewind(
        &self,
        runner: &dyn Runner,
        primary: &Address,
        data: &Path,
    ) -> Result<(), Error>;
}

/// An engine that copies data through a temporary server.
#[async_trait(?Send)]
pub trait Recipient {
    /// Logs in to the temporary server that runs on `scratch`. Until that server is up, the error is
    /// [`Error::Refused`] or [`Error::Connect`].
    async fn connect_to_recipient(
        &self,
        scratch: &Path,
    ) -> Result<Box<dyn RecipientSession>, Error>;
}

/// A connection to a temporary server that fetches a copy.
#[async_trait(?Send)]
pub trait RecipientSession {
    /// Fetches the donor's data into a new folder. The copy starts as a server with a new identity.
    async fn fetch_copy(&mut self, donor: &Address, into: &Path) -> Result<(), Error>;
}

/// The state of the member's own server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The transactions that the server holds.
    pub position: Position,
    /// Whether `position` is complete, or the server is still receiving. Some servers know what they
    /// hold only once they have applied it.
    pub settled: bool,
    /// The roles that the server can take without a promotion or a restart.
    pub mode: ServerMode,
    /// The server's version.
    pub version: String,
    /// Whether any client could write.
    pub writable: bool,
    /// Whether ordinary clients can log in.
    pub online: bool,
    /// Whether a transaction has been given its ID and is not committed yet.
    pub committing: bool,
    /// How many acknowledgements a commit waits for.
    pub acks: usize,
    /// Whether a commit is waiting for acknowledgements.
    pub waiting: bool,
    /// Whether a login is waiting for a change of accounts to commit.
    pub blocks_logins: bool,
    /// The disks that may replicate from the server.
    pub admitted: BTreeSet<DiskId>,
    /// Whether the replication account of an admitted disk has an outdated password.
    pub has_stale_logins: bool,
    /// The disks that replicate from the server.
    pub attached: BTreeSet<DiskId>,
    /// A description of a change that a user has made to the server, and that puts the data at
    /// risk.
    pub hazard: Option<String>,
    /// The server's current or most recent replication source.
    pub upstream: Option<Upstream>,
}

impl Reading {
    /// Whether the server has received transactions that it has not applied.
    pub fn has_backlog(&self) -> bool {
        !self.position.applied.contains(&self.position.received)
    }

    /// The state of the server's connection to its source.
    pub fn link(&self) -> Link {
        self.upstream.as_ref().map_or(Link::Stopped, |upstream| upstream.link)
    }
}

/// The roles that a running server can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerMode {
    /// The server can take any role, and then any other.
    Any,
    /// The server can lead only after [`Session::promote`].
    Replica,
    /// The server writes to its log even with no client, so it is fenced only after
    /// [`Session::step_down`].
    Primary,
}

/// The log files that hold a set of transactions.
pub struct Logs {
    /// The files, relative to the data folder, oldest first.
    pub files: Vec<PathBuf>,
    /// The transactions of the set that are in no log any more.
    pub missing: History,
    /// Whether the server may overwrite these files, so that a hard link would not preserve them.
    pub reused: bool,
}

/// A server's replication from another server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    /// The source's address.
    pub address: Address,
    /// The disk that the replica logs in as, if [`Session::follow`] set the replication up.
    pub disk: Option<DiskId>,
    /// The state of the connection.
    pub link: Link,
    /// Whether the replica acknowledges what it receives.
    pub acknowledging: bool,
    /// Whether the applier runs.
    pub applying: bool,
    /// Whether the applier is known to wait for more of the log. Anything received and not applied is
    /// then only the beginning of a record.
    pub awaits_log: bool,
    /// The age of the transaction that is being applied.
    pub lag: Duration,
    /// Why the connection last failed.
    pub link_error: Option<String>,
    /// Why the applier stopped, unless it was told to.
    pub applier_error: Option<String>,
}

/// A replica's connection to its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// The replica receives nothing, and will not until it is told to.
    Stopped,
    /// The replica is trying to connect.
    Connecting,
    /// The replica is receiving.
    Connected,
}

/// A connection to the member's own server. Each step may be repeated.
///
/// A step whose future is dropped may still take effect later, so a caller that depends on the order
/// of steps awaits each one.
#[async_trait(?Send)]
pub trait Session: SettingsSession {
    /// Reads the server's state. On some engines the [`Source`] of the server's own writes depends
    /// on `epoch`, the epoch in which it would be the primary.
    async fn read(&mut self, epoch: u64) -> Result<Reading, Error>;

    /// Promotes a [`ServerMode::Replica`] that is closed to clients to be the primary of `epoch`.
    async fn promote(&mut self, epoch: u64) -> Result<(), Error>;

    /// Stops a [`ServerMode::Primary`], and tells no waiting commit that it succeeded. If `cleanly`,
    /// the server first writes its shutdown records, and sends its whole log to its replicas.
    async fn step_down(&mut self, cleanly: bool) -> Result<(), Error>;

    /// Ends every client's session and lets no new one write. A waiting commit goes on waiting,
    /// and its client is never told that it succeeded.
    async fn shut_out_clients(&mut self) -> Result<(), Error>;

    /// Forbids all writes. It returns once the commits in progress have ended, or fails.
    async fn make_read_only(&mut self) -> Result<(), Error>;

    /// While this session lasts, keeps even an administrator from writing to a read-only server.
    async fn bar_writes(&mut self, barred: bool) -> Result<(), Error>;

    /// Lets clients log in and write.
    async fn open_for_writes(&mut self) -> Result<(), Error>;

    /// Sets whether ordinary clients may log in to a read-only server.
    async fn set_online(&mut self, online: bool) -> Result<(), Error>;

    /// Sets how many acknowledgements a commit waits for. Zero releases the waiting commits.
    async fn require_acks(&mut self, acks: usize) -> Result<(), Error>;

    /// Lets exactly these disks replicate, with the current password, and disconnects any other. On
    /// a read-only server, call [`Session::shut_out_clients`] first.
    async fn admit(&mut self, disks: &BTreeSet<DiskId>) -> Result<(), Error>;

    /// Commits each of `transactions` as an empty transaction, even on a read-only server. It may
    /// wait for ever.
    async fn commit_empty(&mut self, transactions: &History) -> Result<(), Error>;

    /// Logs a statement that changes nothing, if this engine's replicas may leave a commit
    /// unacknowledged until a later one arrives. It may wait for ever.
    async fn request_acknowledgement(&mut self) -> Result<(), Error>;

    /// Starts to replicate, and keeps every transaction received so far. If the connection breaks,
    /// the server may connect to the same address again by itself.
    async fn follow(
        &mut self,
        source: &Address,
        disk: DiskId,
        acknowledge: bool,
    ) -> Result<(), Error>;

    /// Stops receiving, and goes on applying.
    async fn stop_receiving(&mut self) -> Result<(), Error>;

    /// Starts to apply what was received.
    async fn start_applying(&mut self) -> Result<(), Error>;

    /// On a replica whose applier has failed: installs the plugins that its source has and it lacks,
    /// and returns their names. Installing a plugin ends the clients' sessions.
    async fn copy_plugins(&mut self, source: &Address) -> Result<Vec<String>, Error>;

    /// Ends replication. It fails while a received transaction is not applied.
    async fn forget_source(&mut self) -> Result<(), Error>;

    /// Finds the log files that hold `transactions`.
    async fn logs_holding(&mut self, transactions: &History) -> Result<Logs, Error>;

    /// Whether the log shows that none of these transactions changes a row.
    async fn are_harmless(&mut self, transactions: &History) -> Result<bool, Error>;

    /// Makes the server keep its logs within a volume of that size, if it has such a limit.
    async fn limit_logs(&mut self, volume_bytes: u64) -> Result<(), Error>;

    /// The transactions in the old logs that do not fit in `bytes`, counting from the newest log.
    async fn excess_logs(&mut self, bytes: u64) -> Result<History, Error>;

    /// Deletes the oldest logs, as long as they hold only transactions in `purgeable`.
    async fn purge_logs(&mut self, purgeable: &History) -> Result<(), Error>;
}

/// A read-only connection to another member's server.
#[async_trait(?Send)]
pub trait RemoteSession {
    /// Waits for `hold`, and then reads the server's state. If the connection closes, the wait ends
    /// at once.
    async fn probe(&mut self, hold: Duration) -> Result<Probe, Error>;

    /// How far the server has received its source's log. Unlike a [`History`], this also advances in
    /// the middle of a transaction.
    async fn received_offset(&mut self) -> Result<Option<LogOffset>, Error>;

    /// What the server can send to the replica that has `disk`.
    async fn offer(&mut self, disk: DiskId) -> Result<Offer, Error>;
}

/// A place in one server's log. It can be compared only with other places in that log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogOffset {
    /// The number of the log file, or 0 if bytes are counted across files.
    pub file: u64,
    /// The number of bytes before this place.
    pub bytes: u64,
}

/// What another member's server is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// Whether clients can write to the server.
    pub writable: bool,
    /// The latest of a primary's own writes, by its source and number in a [`History`].
    pub last_write: Option<(Source, u64)>,
    /// The source that the server is receiving from.
    pub follows: Option<Source>,
    /// The transactions that the server has purged from its log, on engines where a replica that
    /// lacks them could still stay attached.
    pub purged: History,
}

/// What a source can send to a replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// All that the source holds: received, logged or applied.
    pub held: History,
    /// The part of `held` that is no longer in the source's log.
    pub purged: History,
    /// Whether the source is a primary now.
    pub is_primary: bool,
    /// Whether the source admits the replica.
    pub admitted: bool,
}

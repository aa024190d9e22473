//! What the agent needs from every engine, and from one that has a primary and its replicas.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use async_trait::async_trait;
use quorate_api::{
    Address, DatabaseAction, DatabaseAndOwner, DatabaseState, DiskId, History, Settings, Source,
};
use quorate_protocol::{Effects, Position};
use rustix::process::Signal;

use crate::{Archiver, Grouped, Maintenance};

/// Why a driver could not do a step. No text here holds a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing listens.
    #[error("the server refused the connection")]
    Refused,
    /// The connection could not be made, or broke.
    #[error("no connection to the server: {0}")]
    Connect(String),
    /// The server answered with an error.
    #[error("cannot {step}: {message}")]
    Statement {
        /// What was tried.
        step: &'static str,
        /// The server's words.
        message: String,
    },
    /// The server does not take the name and password.
    #[error("cannot log in: {0}")]
    Denied(String),
    /// The donor is giving a copy to another member.
    #[error("the donor is busy with another copy")]
    Busy,
    /// The server's answer made no sense.
    #[error("cannot understand the server's answer: {0}")]
    Parse(String),
    /// The settings or the credentials cannot be used.
    #[error("cannot configure the server: {0}")]
    Configure(String),
    /// One of the engine's programs failed, in these words.
    #[error("{0}")]
    Run(String),
    /// A backup cannot be made of this data, or this one cannot be used. Trying again does not help.
    #[error("{0}")]
    Unsound(String),
    /// A file beside the data could not be read or written.
    #[error("cannot use the server's files: {0}")]
    Files(#[from] io::Error),
}

/// What a data folder and its server are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The member's data.
    Member,
    /// The same, for a primary that restarts to put its settings in its log. It may start as
    /// [`Shape::Primary`], but closed to all.
    Primary,
    /// Only to fetch a copy into another folder. It does not listen on the network.
    Recipient,
}

/// Runs an engine's programs as children of the agent. Dropping a run kills it.
#[async_trait(?Send)]
pub trait Runner {
    /// Runs one to its end, and fails if it does.
    async fn run(&self, command: Command, input: Option<File>) -> Result<(), Error>;

    /// The same for one whose standard output is data.
    async fn pipe(&self, command: Command, output: PipeWriter) -> Result<(), Error>;
}

/// An engine whose programs copy data by themselves, with no [`Purpose::Recipient`].
#[async_trait(?Send)]
pub trait Copier {
    /// Fetches the donor's data into a folder that does not exist yet.
    async fn copy(&self, runner: &dyn Runner, donor: &Address, into: &Path) -> Result<(), Error>;

    /// Takes from data what the primary lacks, and gives it the rest. Its server was stopped
    /// cleanly. Unless this succeeds, the data is of no use afterwards.
    async fn rewind(
        &self,
        runner: &dyn Runner,
        primary: &Address,
        data: &Path,
    ) -> Result<(), Error>;
}

/// One engine, on one member. It may keep small files beside a data folder, under the same stem.
#[async_trait(?Send)]
pub trait Engine: crate::comparison::Comparable {
    /// Whether the folder holds a database.
    fn holds_data(&self, data: &Path) -> io::Result<bool>;

    /// Makes new data, with its accounts, in a folder that does not exist yet.
    async fn initialise(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        purpose: Purpose,
    ) -> Result<(), Error>;

    /// How it copies data, unless that is by [`Session::fetch_copy`].
    fn copier(&self) -> Option<&dyn Copier> {
        None
    }

    /// How it is backed up and restored.
    fn archiver(&self) -> &dyn Archiver;

    /// How it forms a group. Then it has no [`Engine::serve`], no [`Session`] and no [`Peer`].
    fn grouped(&self) -> Option<&dyn Grouped> {
        None
    }

    /// What stops a server cleanly, without waiting for its clients.
    fn stop_signal(&self) -> Signal;

    /// The command that serves the data: read-only, closed to clients and not replicating.
    fn serve(&self, _data: &Path, _settings: &Settings, _: Purpose) -> Result<Command, Error> {
        Err(no_replicas())
    }

    /// The command that checks settings beside a running server. It fails or complains if the
    /// server would not start on them, but not all that passes will start.
    fn check(&self, data: &Path, settings: &Settings) -> Result<Command, Error>;

    /// The message in a line of those commands' output, if it says why they fail.
    fn complaint<'a>(&self, line: &'a str) -> Option<&'a str>;

    /// Takes note of a line of those commands' output.
    fn overhear(&self, _line: &str) {}

    /// Helps a server that runs and has not opened yet. It may end it, or have it receive from the
    /// primary, but never acknowledge. Says why, if nothing can be done.
    fn coax(&self, _data: &Path, _primary: Option<&Address>) -> Result<Option<String>, Error> {
        Ok(None)
    }

    /// Logs in to the server of that data.
    async fn session(&self, _data: &Path) -> Result<Box<dyn Session>, Error> {
        Err(no_replicas())
    }

    /// The same, for its settings.
    async fn tuner(&self, data: &Path) -> Result<Box<dyn Tuner>, Error> {
        Ok(self.session(data).await?)
    }

    /// Has the server of that data take the keyring's certificate, and its rule for clients.
    async fn secure(&self, data: &Path) -> Result<(), Error>;

    /// Whether it takes the administrator's password, and the members' if that is new.
    async fn accepts(&self, data: &Path) -> Result<bool, Error>;

    /// On the primary, which has that disk: sets both, and undoes whatever else keeps those accounts
    /// from logging in. It is a write that every member applies, and may wait for ever.
    async fn set_passwords(&self, data: &Path, disk: DiskId) -> Result<(), Error>;

    /// The regular work that the server of that data needs, if it needs any.
    fn maintenance(&self, _data: &Path) -> Option<Box<dyn Maintenance>> {
        None
    }

    /// Inspects, makes or drops an application's database on the server of that data.
    async fn tend(
        &self,
        data: &Path,
        tenancy: &DatabaseAndOwner,
        deed: DatabaseAction,
    ) -> Result<DatabaseState, Error>;

    /// Where its own server listens.
    fn address(&self) -> &Address;

    /// Logs in to another member's server.
    async fn peer(&self, _address: &Address) -> Result<Box<dyn Peer>, Error> {
        Err(no_replicas())
    }
}

fn no_replicas() -> Error {
    Error::Configure("this engine has no replicas".to_owned())
}

/// The state of the member's own server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// What it holds.
    pub position: Position,
    /// Whether that is all, or it receives. Some servers can tell only once they have applied it.
    pub settled: bool,
    /// The roles that it can take as it is.
    pub shape: Shape,
    /// Its version.
    pub version: String,
    /// Whether anybody could write.
    pub writable: bool,
    /// Whether ordinary clients can log in.
    pub online: bool,
    /// Whether a transaction has its number and is not committed yet.
    pub committing: bool,
    /// How many acknowledgements a commit waits for.
    pub acks: usize,
    /// Whether a commit is waiting for them.
    pub waiting: bool,
    /// Whether a login is waiting for a change of accounts to commit.
    pub holds_up_logins: bool,
    /// The disks that may replicate from it.
    pub admitted: BTreeSet<DiskId>,
    /// Whether any of those would need a password that is no longer the members'.
    pub has_stale_logins: bool,
    /// The disks that replicate from it.
    pub attached: BTreeSet<DiskId>,
    /// What a user has done to it that puts the data at risk.
    pub hazard: Option<String>,
    /// Where it replicates from, or last did.
    pub upstream: Option<Upstream>,
}

impl Reading {
    /// Whether it has received transactions that it has not applied.
    pub fn has_backlog(&self) -> bool {
        !self.position.applied.contains(&self.position.received)
    }

    /// Its connection to a source.
    pub fn link(&self) -> Link {
        self.upstream.as_ref().map_or(Link::Stopped, |upstream| upstream.link)
    }
}

/// The roles that a running server can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Any, and then any other.
    Any,
    /// It leads only after [`Session::promote`].
    Replica,
    /// Its log grows even with no client. It is fenced only after [`Session::step_down`].
    Primary,
}

/// The log files that hold some transactions.
pub struct Logs {
    /// Relative to the data folder, oldest first.
    pub files: Vec<PathBuf>,
    /// The transactions that are in none any more.
    pub missing: History,
    /// Whether the server may write over these files, so that a link would not keep them.
    pub reused: bool,
}

/// A server's replication from another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    /// The source.
    pub address: Address,
    /// The disk that it logs in as, if it is set up as [`Session::follow`] does it.
    pub disk: Option<DiskId>,
    /// The connection.
    pub link: Link,
    /// Whether it acknowledges what it receives.
    pub acknowledging: bool,
    /// Whether the applier runs.
    pub applying: bool,
    /// The age of what is being applied.
    pub lag: Duration,
    /// Why the connection last failed.
    pub link_error: Option<String>,
    /// Why the applier stopped, unless it was told to.
    pub applier_error: Option<String>,
}

/// A replica's connection to its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// It receives nothing, and will not until it is told to.
    Stopped,
    /// It is trying.
    Connecting,
    /// It receives.
    Connected,
}

/// A connection that reads and changes the settings of the member's own server.
#[async_trait(?Send)]
pub trait Tuner {
    /// Reads every wanted setting back, and says what it takes to change those that differ.
    /// `given` is what the server was started with or told since.
    async fn weigh(&mut self, given: &Settings, wanted: &Settings) -> Result<Effects, Error>;

    /// Changes parameters that [`Tuner::weigh`] named as changing at once, all or none. If one
    /// then reads back as something else, it says so.
    async fn tune(&mut self, wanted: &Settings, names: &[String]) -> Result<Option<String>, Error>;
}

/// A connection to the member's own server. Each step may be repeated.
///
/// A step whose future is dropped may still take effect later, so a caller that needs an order
/// awaits each one.
#[async_trait(?Send)]
pub trait Session: Tuner {
    /// Reads the server. The source of its own writes may depend on the epoch that it would lead.
    async fn read(&mut self, epoch: u64) -> Result<Reading, Error>;

    /// Makes a [`Shape::Replica`] that is shut to clients the primary of that epoch.
    async fn promote(&mut self, _epoch: u64) -> Result<(), Error> {
        Ok(())
    }

    /// Ends a [`Shape::Primary`], and tells no waiting commit that it succeeded. If `cleanly`, it
    /// writes some more first, and sends all to its replicas.
    async fn step_down(&mut self, _cleanly: bool) -> Result<(), Error> {
        Ok(())
    }

    /// Ends every client's session and lets no new one write. A waiting commit goes on waiting,
    /// and its client is never told that it succeeded.
    async fn shut_out_clients(&mut self) -> Result<(), Error>;

    /// Forbids all writes. It returns once the commits in progress have ended, or fails.
    async fn make_read_only(&mut self) -> Result<(), Error>;

    /// While this session lasts, keeps even an administrator from writing to a read-only server.
    async fn bar_writes(&mut self, _barred: bool) -> Result<(), Error> {
        Ok(())
    }

    /// Lets clients in, to write.
    async fn open_for_writes(&mut self) -> Result<(), Error>;

    /// Says whether ordinary clients may log in to a read-only server.
    async fn set_online(&mut self, online: bool) -> Result<(), Error>;

    /// Sets how many acknowledgements a commit waits for. Zero releases those that wait.
    async fn require_acks(&mut self, acks: usize) -> Result<(), Error>;

    /// Lets exactly these disks replicate, on the present password, and disconnects any other. On a read-only server, shut
    /// the clients out first.
    async fn admit(&mut self, disks: &BTreeSet<DiskId>) -> Result<(), Error>;

    /// Commits each of these as an empty transaction, even when read-only. It may wait for ever.
    async fn commit_empty(&mut self, transactions: &History) -> Result<(), Error>;

    /// Logs a statement that changes nothing, if this engine's replicas may leave a commit
    /// unacknowledged until a later one arrives. It may wait for ever.
    async fn request_acknowledgement(&mut self) -> Result<(), Error>;

    /// Starts to replicate, and keeps all that was received. It does not try again by itself.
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

    /// On a replica whose applier has failed: installs the plugins that its source has and it lacks.
    /// Returns their names. If there are any, it ends the clients' sessions.
    async fn copy_plugins(&mut self, _source: &Address) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// Ends replication. It refuses while anything received is not applied.
    async fn forget_source(&mut self) -> Result<(), Error>;

    /// Finds the logs of those transactions.
    async fn logs_holding(&mut self, transactions: &History) -> Result<Logs, Error>;

    /// Whether the log shows that none of these transactions changes a row.
    async fn are_harmless(&mut self, _transactions: &History) -> Result<bool, Error> {
        Ok(false)
    }

    /// Keeps the logs within a volume of that size, if the server can do without some.
    async fn limit_logs(&mut self, _volume_bytes: u64) -> Result<(), Error> {
        Ok(())
    }

    /// The transactions of the oldest logs, beyond the newest that fit in so many bytes.
    async fn excess_logs(&mut self, bytes: u64) -> Result<History, Error>;

    /// Deletes the oldest logs, as far as they hold nothing but these transactions.
    async fn purge_logs(&mut self, spent: &History) -> Result<(), Error>;

    /// On a recipient: fetches the donor's data into a new folder, as that of a new server.
    async fn fetch_copy(&mut self, _donor: &Address, _into: &Path) -> Result<(), Error> {
        Err(Error::Configure("this engine has no recipients".to_owned()))
    }
}

/// A connection to another member's server.
#[async_trait(?Send)]
pub trait Peer {
    /// Reads the server after it has held the question for `hold`. A close ends the wait at once.
    async fn probe(&mut self, hold: Duration) -> Result<Probe, Error>;

    /// What the server has for a replica on that disk.
    async fn offer(&mut self, disk: DiskId) -> Result<Offer, Error>;
}

/// What another member's server is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// Whether clients can write to it.
    pub writable: bool,
    /// The server that it is receiving from.
    pub follows: Option<Source>,
    /// What it holds and cannot send, if a replica could stay attached without that.
    pub purged: History,
}

/// What a source has for a replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// All that it holds: received, logged or applied.
    pub held: History,
    /// The part that is no longer in its log.
    pub purged: History,
    /// Whether it is a primary now.
    pub leads: bool,
    /// Whether it lets the replica in.
    pub admitted: bool,
}

//! What the agent needs from an engine whose servers agree among themselves on who belongs.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use quorate_api::{Address, History, Ordinal, Settings, Source};
use quorate_protocol::{GroupState, Position};

use crate::{Error, Runner};

/// How a server enters its group.
pub struct Entry {
    /// The group's name. A server talks to no other.
    pub group: String,
    /// Whose server it is.
    pub member: Ordinal,
    /// Whether it starts the group, alone.
    pub founds: bool,
    /// What its data holds. With nothing, a founder begins a new history, and others get a copy.
    pub held: History,
    /// The other members' servers, the best donor first.
    pub peers: Vec<(Ordinal, Address)>,
    /// How long a peer may be silent.
    pub detect_after: Duration,
}

/// An engine of [`quorate_api::Kind::Group`], on one member.
#[async_trait(?Send)]
pub trait Grouped {
    /// What the data holds, found with no server and no network. It recovers from a crash.
    async fn recover(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
    ) -> Result<History, Error>;

    /// The command that serves the data, read-only. It fetches what it lacks by itself, or all.
    fn enter(&self, data: &Path, settings: &Settings, entry: &Entry) -> Result<Command, Error>;

    /// When data that a copy replaced was last set aside, because it may have rows of its own.
    fn superseded_at(&self, data: &Path) -> Option<Timestamp>;

    /// Whether the last server has found a component. It takes logins only much later.
    fn has_found_component(&self) -> bool;

    /// Whether a server that ended with these words merely found no component to join.
    fn found_nobody(&self, words: &str) -> bool;

    /// Logs in to the server of that data.
    async fn session(&self, data: &Path) -> Result<Box<dyn GroupSession>, Error>;
}

/// The state of the member's own server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupReading {
    /// What it has applied, read after its component.
    pub position: Position,
    /// Its version.
    pub version: String,
    /// How far in it is. There is none once it has given up, and would have to start again.
    pub standing: Option<GroupState>,
    /// See [`quorate_protocol::Membership::component`].
    pub component: BTreeMap<Source, Ordinal>,
    /// Whether it remembers servers that it has finished dropping.
    pub has_expelled: bool,
    /// Whether clients can write.
    pub open: bool,
    /// Whether none can. A server may be neither.
    pub closed: bool,
    /// Whether it is in the middle of a schema change.
    pub changes_schema: bool,
    /// Whether it asks the others to wait for it.
    pub holds_up: bool,
    /// How long it lets a peer be silent.
    pub detect_after: Option<Duration>,
}

/// A connection to the member's own server. Each step may be repeated.
#[async_trait(?Send)]
pub trait GroupSession {
    /// Reads the server.
    async fn read(&mut self) -> Result<GroupReading, Error>;

    /// Ends every client's session, and returns once no commit of theirs is in progress.
    async fn close(&mut self) -> Result<(), Error>;

    /// Ends the readers' sessions, and lets clients write.
    async fn open(&mut self) -> Result<(), Error>;

    /// If the applier waits for a lock, ends every client's session. Says whether it did.
    async fn unblock_applier(&mut self) -> Result<bool, Error>;

    /// Drops a server that has exited from the component.
    async fn expel(&mut self, server: &Source) -> Result<(), Error>;

    /// Forgets those. While they are remembered, each change of the component waits for them.
    async fn forget_expelled(&mut self) -> Result<(), Error>;

    /// Sets how long a peer may be silent.
    async fn set_detect_after(&mut self, limit: Duration) -> Result<(), Error>;
}

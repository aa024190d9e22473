//! What the agent needs from an engine whose servers elect their own leaders.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::process::Command;

use async_trait::async_trait;
use quorate_api::{ArchiveAccess, CoordinatorTask, Destination, Settings};
use quorate_protocol::{Assignment, TableCheck, Topology};
use serde_json::Value;

use crate::Error;

/// An engine of a [`quorate_api::SelfManaged`], on one member. Each step may be repeated.
#[async_trait(?Send)]
pub trait Elector {
    /// Whether the folder is a server's.
    fn holds_data(&self, data: &Path) -> io::Result<bool>;

    /// Makes an empty one.
    fn initialise(&self, data: &Path, assignment: &Assignment) -> io::Result<()>;

    /// The command that serves the data. It ends cleanly on SIGTERM.
    async fn serve(
        &self,
        data: &Path,
        settings: &Settings,
        assignment: &Assignment,
    ) -> Result<Command, Error>;

    /// The message in a line of that command's output, if it says why it fails.
    fn complaint<'a>(&self, line: &'a str) -> Option<&'a str>;

    /// Reads the server. [`Error::Unsound`] says that it has given up, and only a restart helps.
    async fn read(&self) -> Result<Vitals, Error>;

    /// Reads the settings back from a server that is live.
    async fn read_back(&self, settings: &Settings) -> Result<ReadBack, Error>;

    /// What of the keyring the last server would take only at a start, if anything.
    fn lacks(&self) -> Option<&'static str>;

    /// Brings a running server to the rest of it. Says whether that was read back.
    async fn rekey(&self) -> Result<bool, Error>;

    /// Does what has to go on for as long as a server runs.
    async fn maintain(&self) -> Infallible {
        std::future::pending().await
    }

    /// Returns once the other servers send nothing more to this one, which is about to stop.
    async fn withdraw(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Does what a new cluster needs before its first client.
    async fn furnish(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Reads the whole cluster.
    async fn chart(&self, assignment: &Assignment) -> Result<Topology, Error>;

    /// Does the chore with that key, and returns once it is done.
    async fn perform(
        &self,
        key: &str,
        chore: &CoordinatorTask,
        assignment: &Assignment,
    ) -> Result<(), Error>;

    /// How its collections are backed up, if it has any.
    fn collections(&self) -> Option<&dyn Collections>;
}

/// The state of the member's own server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    /// Its version, if it says.
    pub version: Option<String>,
    /// Whether it is part of the cluster.
    pub live: bool,
    /// Whether all that it holds is in service.
    pub whole: bool,
    /// Whether it leads the cluster.
    pub leads: bool,
    /// Data that it holds, and cannot open.
    pub damage: Option<String>,
}

/// How a server stands to its settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReadBack {
    /// A setting that reads back as something else.
    pub mismatch: Option<String>,
    /// Why some of its data does not open. The settings may be the cause.
    pub failure: Option<String>,
}

/// One collection on its way to or from a repository.
pub struct Transfer<'a> {
    /// The archive.
    pub destination: &'a Destination,
    /// The folder in it that holds each backup's own.
    pub folder: &'a str,
    /// The backup.
    pub backup: &'a str,
    /// The collection.
    pub collection: &'a str,
}

/// Backups that the servers write by themselves, each its own shards.
#[async_trait(?Send)]
pub trait Collections {
    /// Gives the server of that data access to one repository, or takes its credentials away.
    fn unlock(&self, data: &Path, vault: Option<&ArchiveAccess>) -> io::Result<()>;

    /// The names of all of them.
    async fn names(&self) -> Result<Vec<String>, Error>;

    /// Backs one up, or goes on waiting for that. It returns once the repository has all of it.
    async fn back_up(&self, transfer: &Transfer<'_>) -> Result<(), Error>;

    /// What a backup of those collections lacks, if these are its files with their sizes.
    fn lacking(&self, collections: &[String], files: &BTreeMap<String, u64>) -> Option<String>;

    /// The same as [`Collections::back_up`] for a restore. It never replaces a collection.
    async fn restore(&self, transfer: &Transfer<'_>) -> Result<(), Error>;

    /// The other names that clients know collections by, for [`Collections::restore_aliases`].
    async fn aliases(&self) -> Result<Value, Error>;

    /// Makes those of the `aliases` that lead only to these collections.
    async fn restore_aliases(&self, aliases: &Value, collections: &[String]) -> Result<(), Error>;

    /// Asks every shard of each for an answer.
    async fn examine(&self) -> Result<TableCheck, Error>;
}

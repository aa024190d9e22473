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

use super::server::Server;
use crate::Error;

/// An engine of a [`quorate_api::SelfManaged`] cluster, on one member. Each step may be repeated.
#[async_trait(?Send)]
pub trait SelfManagedEngine: Server {
    /// Turns an empty folder into the data folder of a new server.
    fn initialise(&self, data: &Path, assignment: &Assignment) -> io::Result<()>;

    /// The command that serves the data.
    async fn serve(
        &self,
        data: &Path,
        settings: &Settings,
        assignment: &Assignment,
    ) -> Result<Command, Error>;

    /// Reads the server's health. [`Error::Unsound`] means that the server has stopped trying to
    /// recover, and only a restart helps.
    async fn health(&self) -> Result<Health, Error>;

    /// Reads the settings back from a server that is live.
    async fn read_back(&self, settings: &Settings) -> Result<ReadBack, Error>;

    /// The change of the keyring that the server would take only at a restart, if there is one.
    fn needs_restart_for(&self) -> Option<&'static str>;

    /// Gives the running server the part of the keyring that needs no restart. Returns whether the
    /// change was read back.
    async fn apply_keyring(&self) -> Result<bool, Error>;

    /// Does the background work that is needed for as long as the server runs.
    async fn maintain(&self) -> Infallible;

    /// Takes the server out of service before it stops. Returns once the other servers send it no
    /// more requests.
    async fn withdraw(&self) -> Result<(), Error>;

    /// Prepares a new cluster for its first client.
    async fn bootstrap(&self) -> Result<(), Error>;

    /// Reads the topology of the whole cluster.
    async fn topology(&self, assignment: &Assignment) -> Result<Topology, Error>;

    /// Runs the coordinator task with that key, and returns once it is done.
    async fn run_task(
        &self,
        key: &str,
        task: &CoordinatorTask,
        assignment: &Assignment,
    ) -> Result<(), Error>;

    /// How the engine's collections are backed up, if it has any.
    fn backups(&self) -> Option<&dyn CollectionBackups>;
}

/// The state of the member's own server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// The server's version, if it reports one.
    pub version: Option<String>,
    /// Whether the server is part of the cluster.
    pub live: bool,
    /// Whether all the data that the server holds is in service.
    pub healthy: bool,
    /// Whether the server is the cluster's leader.
    pub is_leader: bool,
    /// A description of data that the server holds and cannot open.
    pub damage: Option<String>,
}

/// The result of reading a server's settings back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReadBack {
    /// A setting that reads back as another value.
    pub mismatch: Option<String>,
    /// Why some of the server's data does not open. The settings may be the cause.
    pub failure: Option<String>,
}

/// The backup or restore of one collection.
pub struct CollectionTransfer<'a> {
    /// The archive.
    pub destination: &'a Destination,
    /// The folder of the archive that holds one folder for each backup.
    pub folder: &'a str,
    /// The backup's name.
    pub backup: &'a str,
    /// The collection's name.
    pub collection: &'a str,
}

/// Backups that the servers write by themselves, each server its own shards.
#[async_trait(?Send)]
pub trait CollectionBackups {
    /// Gives the server access to one repository. `None` removes the credentials.
    fn set_access(&self, data: &Path, access: Option<&ArchiveAccess>) -> io::Result<()>;

    /// The names of all collections.
    async fn names(&self) -> Result<Vec<String>, Error>;

    /// Backs a collection up, or goes on waiting for a backup that has begun. It returns once the
    /// repository has the whole collection.
    async fn back_up(&self, transfer: &CollectionTransfer<'_>) -> Result<(), Error>;

    /// What a backup of those collections lacks, given its files and their sizes.
    fn missing_from_backup(
        &self,
        collections: &[String],
        files: &BTreeMap<String, u64>,
    ) -> Option<String>;

    /// Restores a collection, or goes on waiting for a restore that has begun. It never replaces a
    /// collection.
    async fn restore(&self, transfer: &CollectionTransfer<'_>) -> Result<(), Error>;

    /// The collections' aliases, for [`CollectionBackups::restore_aliases`].
    async fn aliases(&self) -> Result<Value, Error>;

    /// Creates those of the `aliases` that point only to these collections.
    async fn restore_aliases(&self, aliases: &Value, collections: &[String]) -> Result<(), Error>;

    /// Queries every shard of every collection.
    async fn check_tables(&self) -> Result<TableCheck, Error>;
}

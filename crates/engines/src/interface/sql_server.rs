//! What replicated and group engines share: initial data, settings, credentials and capabilities.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use async_trait::async_trait;
use quorate_api::{Address, DatabaseAction, DatabaseAndOwner, DatabaseState, DiskId, Settings};
use quorate_protocol::Effects;

use super::backups::Backups;
use super::maintenance::Maintenance;
use super::server::{Runner, Server};
use crate::Error;
use crate::comparison::Comparable;

/// What a data folder and its server are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The member's data.
    Member,
    /// The member's data, on a primary that restarts to write its settings to its log. The server
    /// may start as [`crate::ServerMode::Primary`], but closed to all clients.
    Primary,
    /// A temporary server that fetches a copy into another folder. It does not listen on the network.
    Recipient,
}

/// A SQL engine, on one member. Each method's `data` is a data folder, and identifies the server
/// that runs on it.
#[async_trait(?Send)]
pub trait SqlServer: Server {
    /// Where the member's own server listens.
    fn address(&self) -> &Address;

    /// Creates new data, with its accounts, in a folder that does not exist yet.
    async fn initialise(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        purpose: Purpose,
    ) -> Result<(), Error>;

    /// The command that checks settings beside a running server. It fails or prints an error if the
    /// server would not start on them. Settings that pass may still keep the server from starting.
    fn check_settings(&self, data: &Path, settings: &Settings) -> Result<Command, Error>;

    /// Logs in to the server, to read and change its settings.
    async fn settings_session(&self, data: &Path) -> Result<Box<dyn SettingsSession>, Error>;

    /// Logs in to a primary that is about to hand over.
    async fn switchover_session(&self, data: &Path) -> Result<Box<dyn SwitchoverSession>, Error>;

    /// Makes the server load the keyring's certificate, and require TLS if the keyring says so.
    async fn reload_tls(&self, data: &Path) -> Result<(), Error>;

    /// Whether the server accepts the administrator's password and, during a rotation, the members'
    /// new password.
    async fn accepts_passwords(&self, data: &Path) -> Result<bool, Error>;

    /// On the primary, whose disk is `disk`: sets the administrator's and the members' passwords, and
    /// undoes anything else that keeps those accounts from logging in. Every member applies this
    /// write, and it may wait for ever.
    async fn set_passwords(&self, data: &Path, disk: DiskId) -> Result<(), Error>;

    /// When a server last logged that it found its disk full, and tries again only much later.
    fn paused_for_room_at(&self) -> Option<Instant>;

    /// The regular work that the server needs, if it needs any.
    fn maintenance(&self, data: &Path) -> Option<Box<dyn Maintenance>>;

    /// How the engine is backed up and restored, if it can be.
    fn backups(&self) -> Option<&dyn Backups>;

    /// How the engine manages applications' databases, if it can.
    fn databases(&self) -> Option<&dyn Databases>;

    /// How the members' data is compared, if it can be.
    fn comparison(&self) -> Option<&dyn Comparable>;
}

/// A connection that reads and changes the settings of the member's own server.
#[async_trait(?Send)]
pub trait SettingsSession {
    /// Reads every wanted setting back, and says whether those that differ can change at once or
    /// need a restart. `given` is what the server was started with, plus later changes.
    async fn preview_settings(
        &mut self,
        given: &Settings,
        wanted: &Settings,
    ) -> Result<Effects, Error>;

    /// Changes settings that the preview listed as changing at once. Either all change or none
    /// does. Returns a message if one of them then reads back as another value.
    async fn apply_settings(
        &mut self,
        wanted: &Settings,
        names: &[String],
    ) -> Result<Option<String>, Error>;
}

/// A connection that prepares a primary for a switchover, while its clients go on.
#[async_trait(?Send)]
pub trait SwitchoverSession {
    /// Writes changed pages to disk, if the server has to shut down to hand over.
    async fn checkpoint(&mut self) -> Result<(), Error>;

    /// An identifier for each open transaction. Calls must be more than 100 ms apart, or InnoDB
    /// repeats its last answer.
    async fn open_transactions(&mut self) -> Result<BTreeSet<String>, Error>;
}

/// The capability to manage applications' databases and their owners.
#[async_trait(?Send)]
pub trait Databases {
    /// Inspects, creates or drops an application's database, and returns its state afterwards.
    async fn manage_database(
        &self,
        data: &Path,
        database: &DatabaseAndOwner,
        action: DatabaseAction,
    ) -> Result<DatabaseState, Error>;
}

//! The database drivers: all SQL, and all that Quorate knows about each engine.
//!
//! A driver decides nothing. The agent chooses which step comes next, and reads the result back.

pub mod comparison;
pub mod dump;
mod endpoint;
mod error;
mod files;
mod interface;
mod java;
mod listening;
mod mariadb;
mod mysql;
mod notation;
mod postgres;
mod refusals;
mod registration;
mod registry;
mod scratch;
mod setup;
mod solr;
mod sql_rules;
mod tenancy;
mod tls;
mod unpack;
mod zookeeper;

pub use endpoint::Endpoint;
pub use error::Error;
pub use interface::Driver;
pub use interface::backups::{Backups, LogExporter, RecoveryTarget};
pub use interface::group::{GroupEngine, GroupEntry, GroupReading, GroupSession};
pub use interface::maintenance::{Maintenance, Warn};
pub use interface::replicated::{
    Copier, CopyMethod, Link, Logs, Offer, Probe, Reading, Recipient, RecipientSession,
    RemoteSession, ReplicatedEngine, ServerMode, Session, Upstream,
};
pub use interface::self_managed::{
    CollectionBackups, CollectionTransfer, Health, ReadBack, SelfManagedEngine,
};
pub use interface::server::{Runner, Server};
pub use interface::sql_server::{Databases, Purpose, SettingsSession, SqlServer};
pub use listening::serve_each;
pub use notation::{Notation, RowCounts, Transaction};
pub use postgres::unlogged::unlogged_tables;
pub use registry::{PROFILES, client_command, connect_hint, notation, open, superuser};
pub use scratch::{ClientError, Scratch};
pub use setup::Setup;
pub use tenancy::{Account, Dialect};
pub use tls::Trust;

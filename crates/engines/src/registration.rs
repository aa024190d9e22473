//! What each engine's folder provides to the registry.

use quorate_api::{Address, EngineProfile};
use quorate_protocol::{Keyring, Login};

use crate::{Driver, LogFormat, Setup};

/// One engine of this build.
pub(crate) struct Registration {
    pub profile: &'static EngineProfile,
    /// Creates the driver for one member. The driver's variant matches the profile's kind.
    pub open: fn(Setup) -> Driver,
    pub client: ClientUsage,
    /// `None` for an engine that never has errant transactions to save.
    pub log_format: Option<LogFormat>,
}

/// A dialect of SQL, with its wire protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB.
    MySql,
}

/// How a user logs in to an engine.
pub(crate) enum ClientUsage {
    /// The profile's client program is a SQL shell.
    Shell {
        dialect: Dialect,
        /// The login that has every privilege.
        superuser: fn(&Keyring) -> Login,
        /// The shell's arguments for an address and a user name.
        arguments: fn(&Address, &str) -> Vec<String>,
        /// The environment variable that the shell reads a password from.
        password_variable: &'static str,
        /// The argument that makes the shell ask for a password.
        password_prompt: &'static str,
    },
    /// Instructions for people, given an address, a user name and whether TLS is required.
    Instructions(fn(&Address, &str, bool) -> String),
}

//! What each engine's folder provides to the registry.

use quorate_api::{Address, EngineProfile};

use crate::{Driver, Notation, Setup};

/// One engine of this build.
pub(crate) struct Registration {
    pub profile: &'static EngineProfile,
    /// Creates the driver for one member. The driver's variant matches the profile's kind.
    pub open: fn(Setup) -> Driver,
    pub client: ClientUsage,
    /// `None` for an engine that never has errant transactions to save.
    pub notation: Option<Notation>,
}

/// How a user logs in to an engine.
pub(crate) enum ClientUsage {
    /// The profile's client program is a SQL shell.
    Shell {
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

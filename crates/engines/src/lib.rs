//! The database drivers: all SQL, and all that Quorate knows about each engine.
//!
//! ```text
//! Engine ── commands that make data and serve it
//!        ├─ Session   to the member's own server: read it, and change one thing at a time
//!        ├─ Peer      to another member's server: read only
//!        ├─ Grouped   in place of those two, for servers that form a group by themselves
//!        └─ Archiver  backups and logs, out and in
//!
//! Elector ── in place of all that, for servers that elect their own leaders
//! ```
//!
//! A driver decides nothing. The agent chooses which step comes next, and reads the result back.

mod archiver;
pub mod comparison;
pub mod dump;
mod elector;
mod endpoint;
mod engine;
mod files;
mod group;
mod java;
mod listening;
mod maintenance;
mod mariadb;
mod mysql;
mod notation;
mod postgres;
mod refusals;
mod scratch;
mod setup;
mod solr;
mod tenancy;
mod tls;
mod zookeeper;

use std::path::Path;
use std::process::Command;

use quorate_api::{Address, EngineProfile};
use quorate_protocol::{Keyring, Login};
use secrecy::SecretString;

pub use archiver::{Archiver, LogExporter, Recovery};
pub use elector::{Collections, Elector, ReadBack, Transfer, Vitals};
pub use endpoint::Endpoint;
pub use engine::{
    Copier, Engine, Error, Link, Logs, Offer, Peer, Probe, Purpose, Reading, Runner, Session,
    Shape, Tuner, Upstream,
};
pub use group::{Entry, GroupReading, GroupSession, Grouped};
pub use listening::serve_each;
pub use maintenance::{Maintenance, Warn};
pub use notation::{Notation, RowCounts, Transaction};
pub use postgres::unlogged::unlogged_tables;
pub use scratch::{ClientError, Scratch};
pub use setup::Setup;
pub use tenancy::{Account, Dialect};
pub use tls::Trust;

/// The engines that this build can run.
pub const PROFILES: &[&EngineProfile] =
    &[&mysql::PROFILE, &mariadb::PROFILE, &postgres::PROFILE, &solr::PROFILE, &zookeeper::PROFILE];

const DRIVERS: &[Driver] = &[mysql::DRIVER, mariadb::DRIVER, postgres::DRIVER];

const FLEET_DRIVERS: &[FleetDriver] = &[solr::DRIVER, zookeeper::DRIVER];

/// What an engine's folder provides beside its profile.
struct Driver {
    name: &'static str,
    open: fn(Setup) -> Box<dyn Engine>,
    /// The client's arguments for an address and a user.
    login: fn(&Address, &str) -> Vec<String>,
    /// The variable that the client takes a password from.
    password_variable: &'static str,
    /// The argument that makes the client ask for one.
    password_prompt: &'static str,
    /// There is none for an engine that never has transactions to save.
    notation: Option<Notation>,
}

/// The same for an engine whose servers elect their own leaders.
struct FleetDriver {
    name: &'static str,
    open: fn(Setup) -> Box<dyn Elector>,
    /// How a user logs in at an address, with or without TLS.
    hint: fn(&Address, &str, bool) -> String,
}

fn fleet_driver(name: &str) -> Option<&'static FleetDriver> {
    FLEET_DRIVERS.iter().find(|driver| driver.name == name)
}

/// The same as [`open`], for an engine whose servers elect their own leaders.
pub fn open_elector(name: &str, setup: Setup) -> Option<Box<dyn Elector>> {
    fleet_driver(name).map(|driver| (driver.open)(setup))
}

fn driver(name: &str) -> Option<&'static Driver> {
    DRIVERS.iter().find(|driver| driver.name == name)
}

/// The driver of the engine with that name, for one member.
pub fn open(name: &str, setup: Setup) -> Option<Box<dyn Engine>> {
    driver(name).map(|driver| (driver.open)(setup))
}

/// How that engine writes transactions.
pub fn notation(engine: &str) -> Option<&'static Notation> {
    driver(engine)?.notation.as_ref()
}

/// The account that has every privilege. On some engines that is the administrator's.
pub fn superuser(engine: &str, keys: &Keyring) -> Login {
    match Dialect::of(engine) {
        Some(Dialect::MySql) => mysql::accounts::superuser(keys),
        _ => keys.administrator.clone(),
    }
}

/// The engine's own client, set to log in. The password is in its environment.
pub fn client_command(
    engine: &EngineProfile,
    program: &Path,
    address: &Address,
    username: &str,
    password: &SecretString,
) -> Command {
    let mut command = Command::new(program);
    if let Some(driver) = driver(engine.name) {
        command.args((driver.login)(address, username));
        command.env(driver.password_variable, secrecy::ExposeSecret::expose_secret(password));
    }
    command
}

/// A command line to show to people. It asks for the password.
pub fn connect_hint(
    engine: &EngineProfile,
    address: &Address,
    username: &str,
    tls: bool,
) -> String {
    if let Some(driver) = fleet_driver(engine.name) {
        return (driver.hint)(address, username, tls);
    }
    let mut words = vec![engine.client.to_owned()];
    if let Some(driver) = driver(engine.name) {
        words.extend((driver.login)(address, username));
        words.push(driver.password_prompt.to_owned());
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_client_gets_its_password_from_the_environment() {
        let address = Address { host: "127.0.0.1".into(), port: 4000 };
        for profile in PROFILES.iter().filter(|it| !it.kind.is_self_managed()) {
            let command =
                client_command(profile, Path::new("c"), &address, "ann", &"s3cret".into());
            assert!(command.get_args().all(|word| !word.to_string_lossy().contains("s3cret")));
            assert!(command.get_envs().any(|(_, value)| value.is_some_and(|v| v == "s3cret")));
        }
    }

    #[test]
    fn the_hint_can_be_typed_as_it_is() {
        let address = Address { host: "127.0.0.1".into(), port: 4000 };
        let hint = connect_hint(&mysql::PROFILE, &address, "root", false);
        assert_eq!(hint, "mysql -h 127.0.0.1 -P 4000 -u root -p");
    }
}

//! The database drivers: all SQL, and all that Quorate knows about each engine.

mod mysql;

use std::path::Path;
use std::process::Command;

use quorate_api::{Address, EngineProfile};
use secrecy::{ExposeSecret, SecretString};

/// The engines that this build can run.
pub const PROFILES: &[&EngineProfile] = &[&mysql::PROFILE];

/// The engine's own client, set to log in. The password is in its environment.
pub fn client_command(
    _engine: &EngineProfile,
    program: &Path,
    address: &Address,
    username: &str,
    password: &SecretString,
) -> Command {
    let mut command = Command::new(program);
    command.args([
        "--protocol=tcp",
        "-h",
        &address.host,
        "-P",
        &address.port.to_string(),
        "-u",
        username,
    ]);
    command.env("MYSQL_PWD", password.expose_secret());
    command
}

/// A command line to show to people. It asks for the password.
pub fn connect_hint(engine: &EngineProfile, address: &Address, username: &str) -> String {
    format!("{} -h {} -P {} -u {username} -p", engine.client, address.host, address.port)
}

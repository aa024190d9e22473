//! Running PostgreSQL's programs, and reading what they print.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::{env, io};

use super::parameters::LIMITS;
use super::unprivileged;
use crate::{Error, Setup};

/// One of the programs, for work on that data folder. Nothing in our own environment can steer it.
pub(super) fn command(setup: &Setup, program: &str, data: &Path) -> io::Result<Command> {
    let mut command = Command::new(setup.programs.clone().unwrap_or_default().join(program));
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command.env("LC_ALL", "C").current_dir("/");
    unprivileged::confine(&mut command, data.parent().unwrap_or(data))?;
    Ok(command)
}

/// What the control file says of data whose server does not run.
pub(super) struct Control {
    pub ended_as_primary: bool,
    /// The values of [`LIMITS`] on the primary that it last heard from.
    pub limits: BTreeMap<&'static str, u64>,
}

pub(super) fn control(setup: &Setup, data: &Path) -> Result<Control, Error> {
    let output = command(setup, "pg_controldata", data)?.arg(data).output();
    let output =
        output.map_err(|error| Error::Run(format!("cannot run pg_controldata: {error}")))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let field = |label: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(label)?.split_once(':'));
        value.map(|(_, value)| value.trim())
    };
    let limits = LIMITS.iter().map(|limit| Some((limit.name, field(limit.label)?.parse().ok()?)));
    let unreadable = || Error::Run(String::from_utf8_lossy(&output.stderr).trim().to_owned());
    Ok(Control {
        ended_as_primary: field("Database cluster state") == Some("shut down"),
        limits: limits.collect::<Option<_>>().ok_or_else(unreadable)?,
    })
}

/// What a server says in its everyday work, at the same levels as its faults.
const ROUTINE: &[&str] = &[
    "the database system is",
    "terminating ",
    "invalid record length",
    "invalid magic number",
    "invalid resource manager",
    "configuration file \"",
];

/// Faults in the configuration are logged as mere news, before a last word that names none.
const FAULTS: &[&str] = &[
    "invalid ",
    "unrecognized ",
    "could not bind",
    "end-of-line before",
    "valid range",
    "\" requires a",
    "Valid units",
    "Available values",
];

pub(super) fn parse_error(line: &str) -> Option<&str> {
    let after = |levels: &[&str]| levels.iter().find_map(|it| Some(line.split_once(it)?.1));
    let fault = || after(&["LOG:  ", "HINT:  "]).filter(|it| FAULTS.iter().any(|f| it.contains(f)));
    let message = after(&["FATAL:  ", "PANIC:  ", ": error: "]).or_else(fault)?;
    let is_routine = ROUTINE.iter().any(|it| message.starts_with(it));
    // The file is ours, and means nothing to the user.
    (!is_routine).then(|| message.split(" in file \"").next().unwrap_or(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_in_the_configuration_is_told_from_routine() {
        let said = |message: &str| parse_error(&format!("12:00 [7] {message}")).map(str::to_owned);
        let unknown = r#"unrecognized configuration parameter "x""#;
        assert_eq!(said(&format!(r#"LOG:  {unknown} in file "/a" line 3"#)).unwrap(), unknown);
        assert!(said(r#"LOG:  parameter "jit" requires a Boolean value"#).is_some());
        assert!(said("FATAL:  could not map anonymous shared memory").is_some());
        for routine in [
            r#"FATAL:  configuration file "/a" contains errors"#,
            "LOG:  invalid record length at 0/3000060: expected at least 24, got 0",
            "FATAL:  the database system is starting up",
            "LOG:  entering standby mode",
        ] {
            assert_eq!(said(routine), None);
        }
    }
}

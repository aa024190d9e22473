//! Runs PostgreSQL's programs, and parses what they print.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::{env, io};

use super::parameters::LIMITS;
use super::unprivileged;
use crate::{Error, Setup};

/// A command for one of the programs, to work on `data`. The agent's `PG*` environment variables
/// are removed.
pub(super) fn command(setup: &Setup, program: &str, data: &Path) -> io::Result<Command> {
    let mut command = Command::new(setup.programs.clone().unwrap_or_default().join(program));
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command.env("LC_ALL", "C").current_dir("/");
    unprivileged::run_as_nobody(&mut command, data.parent().unwrap_or(data))?;
    Ok(command)
}

/// What the control file of a stopped server says.
pub(super) struct Control {
    pub ended_as_primary: bool,
    /// The values of [`LIMITS`] on the primary that the server last replicated from.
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

/// Routine messages that the server logs at the same levels as its errors.
const ROUTINE: &[&str] = &[
    "the database system is",
    "terminating ",
    "invalid record length",
    "invalid magic number",
    "invalid resource manager",
    "configuration file \"",
];

/// Configuration errors. The server logs them at level LOG, before a FATAL line that names none of
/// them.
const CONFIGURATION_ERRORS: &[&str] = &[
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
    let after = |levels: &[&str]| levels.iter().find_map(|level| Some(line.split_once(level)?.1));
    let configuration_error = || {
        after(&["LOG:  ", "HINT:  "])
            .filter(|message| CONFIGURATION_ERRORS.iter().any(|error| message.contains(error)))
    };
    let message = after(&["FATAL:  ", "PANIC:  ", ": error: "]).or_else(configuration_error)?;
    let is_routine = ROUTINE.iter().any(|routine| message.starts_with(routine));
    // The file's name is left out, because Quorate generates the file and it means nothing to the
    // user.
    (!is_routine).then(|| message.split(" in file \"").next().unwrap_or(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_error_is_reported_and_routine_messages_are_not() {
        let error_in =
            |message: &str| parse_error(&format!("12:00 [7] {message}")).map(str::to_owned);
        let unknown = r#"unrecognized configuration parameter "x""#;
        assert_eq!(error_in(&format!(r#"LOG:  {unknown} in file "/a" line 3"#)).unwrap(), unknown);
        assert!(error_in(r#"LOG:  parameter "jit" requires a Boolean value"#).is_some());
        assert!(error_in("FATAL:  could not map anonymous shared memory").is_some());
        for routine in [
            r#"FATAL:  configuration file "/a" contains errors"#,
            "LOG:  invalid record length at 0/3000060: expected at least 24, got 0",
            "FATAL:  the database system is starting up",
            "LOG:  entering standby mode",
        ] {
            assert_eq!(error_in(routine), None);
        }
    }
}

//! The log on standard error, as text or as JSON.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

/// The variable that, with the value [`JSON`], makes each line a JSON object.
pub const FORMAT_VARIABLE: &str = "QUORATE_LOG_FORMAT";

/// The value of [`FORMAT_VARIABLE`] that selects JSON.
pub const JSON: &str = "json";

/// The default log filter of the operator and the agents.
pub const OF_SERVICE: &str = "warn,quorate=info";

/// Whether this process logs JSON.
pub fn are_json() -> bool {
    static ASKED: LazyLock<bool> = LazyLock::new(|| {
        std::env::var(FORMAT_VARIABLE).is_ok_and(|format| format.eq_ignore_ascii_case(JSON))
    });
    *ASKED
}

/// Starts logging with the filter in `QUORATE_LOG`, or else with `default`.
pub fn start(default: &str) {
    let asked = std::env::var("QUORATE_LOG").ok().and_then(|levels| levels.parse().ok());
    let levels: Targets = asked.or_else(|| default.parse().ok()).unwrap_or_default();
    // Reporting a failed write would panic once the terminal has gone.
    let plain = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let output = if are_json() {
        plain.json().flatten_event(true).boxed()
    } else {
        plain.with_ansi(io::stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry().with(output).with(levels).init();
}

/// Logs a line of a database server's own output.
pub fn relay(line: &str) {
    if are_json() {
        tracing::info!(target: "quorate_server", "{line}");
    } else {
        // One write, so that no other line is interleaved with this one.
        io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
    }
}

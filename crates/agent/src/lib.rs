//! The parent of one database server.

use std::process::ExitCode;

use quorate_api::Launch;

/// Runs the agent until it is told to stop.
pub fn run(launch: Launch) -> ExitCode {
    tracing::error!("this build has no driver for {}", launch.engine);
    ExitCode::FAILURE
}

//! The `quorate` binary: runs a command, or a member's agent.

use std::process::ExitCode;

use quorate_cli::Invocation;
use quorate_telemetry::logs;

fn main() -> ExitCode {
    // This comes before any runtime is built, so that an agent has one thread and stays small.
    if let Some(launch) = Invocation::launch() {
        logs::start(logs::OF_SERVICE);
        return quorate_agent::run(launch);
    }
    let invocation = Invocation::from_arguments();
    logs::start(if invocation.is_service() { logs::OF_SERVICE } else { "error,kube_client=off" });
    quorate_cli::run(invocation)
}

//! The `quorate` binary: joins the commands, the agent and the platforms.

mod discovery;
mod kubernetes;
mod local;
mod machine;

use std::process::ExitCode;

use quorate_cli::Invocation;
use quorate_telemetry::logs;

fn main() -> ExitCode {
    // Before any runtime is built: an agent keeps to one thread, and so stays small.
    if let Some(launch) = Invocation::launch() {
        logs::start(logs::OF_SERVICE);
        return quorate_agent::run(launch);
    }
    let invocation = Invocation::from_arguments();
    logs::start(if invocation.is_service() { logs::OF_SERVICE } else { "error,kube_client=off" });
    invocation.run(&machine::ThisMachine)
}

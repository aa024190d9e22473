//! The `quorate` binary: joins the commands, the agent and the platforms.

mod kubernetes;
mod local;
mod machine;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use quorate_cli::Invocation;
use tracing_subscriber::EnvFilter;

fn main() -> ExitCode {
    let invocation = Invocation::from_arguments();
    // It fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    rustls::crypto::ring::default_provider().install_default().ok();
    start_logging(if invocation.is_service() {
        "warn,quorate=info"
    } else {
        "error,kube_client=off"
    });
    match invocation.launch() {
        // Before any runtime is built: an agent keeps to one thread, and so stays small.
        Some(launch) => quorate_agent::run(launch),
        None => invocation.run(&machine::ThisMachine),
    }
}

fn start_logging(default: &str) {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("QUORATE_LOG").unwrap_or_else(|_| default.into()))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        // Reporting a failed write would panic once the terminal has gone.
        .log_internal_errors(false)
        .init();
}

//! The agent as a program of its own, and as a container's first process.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use quorate_protocol::Launch;
use quorate_telemetry::logs;
use rustix::process::{Pid, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

const USAGE: &str = "usage: quorate-agent install FOLDER | quorate-agent run LAUNCH";

/// Does what the command line says. `run` runs the agent itself.
pub(crate) fn main(run: fn(Launch) -> ExitCode) -> ExitCode {
    logs::start(logs::OF_SERVICE);
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [command, folder] if command == "install" => install(Path::new(folder)),
        [command, _] if command == "run" && rustix::process::getpid().is_init() => run_as_init(),
        [command, launch] if command == "run" => {
            use_builtin_name_services();
            serde_json::from_slice(launch.as_encoded_bytes()).map(run).map_err(Into::into)
        }
        _ => Err(io::Error::other(USAGE)),
    };
    outcome.unwrap_or_else(|error| {
        tracing::error!("{error}");
        ExitCode::FAILURE
    })
}

/// Copies this program into a folder. An earlier copy may be running, so it is replaced whole.
fn install(folder: &Path) -> io::Result<ExitCode> {
    let draft = folder.join("quorate-agent.new");
    fs::copy(env::current_exe()?, &draft)?;
    fs::rename(draft, folder.join("quorate-agent")).map(|()| ExitCode::SUCCESS)
}

/// A container's first process inherits every orphan. So this process only reaps them, and runs the
/// agent as its child. That way it never reaps a server whose exit the agent is waiting for.
#[tokio::main(flavor = "current_thread")]
async fn run_as_init() -> io::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut exits = signal(SignalKind::child())?;
    let agent = Command::new(env::current_exe()?).args(env::args_os().skip(1)).spawn()?;
    let agent = Pid::from_child(&agent);
    loop {
        while let Some((pid, status)) = rustix::process::wait(WaitOptions::NOHANG)? {
            if pid == agent {
                return Ok(if status.exit_status() == Some(0) {
                    ExitCode::SUCCESS
                } else {
                    ExitCode::FAILURE
                });
            }
        }
        tokio::select! {
            _ = exits.recv() => {}
            _ = terminate.recv() => rustix::process::kill_process(agent, Signal::TERM)?,
            _ = interrupt.recv() => rustix::process::kill_process(agent, Signal::TERM)?,
        }
    }
}

/// A static glibc would load the image's name service modules, which are for another glibc.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code, reason = "only glibc has this call")]
fn use_builtin_name_services() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings that live for ever, and no other thread exists yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

#[cfg(not(target_env = "gnu"))]
fn use_builtin_name_services() {}

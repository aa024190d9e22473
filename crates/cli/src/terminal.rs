//! Output, prompts and signals. Nothing here panics when a pipe is closed.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use futures::future::select_all;
use indicatif::ProgressBar;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::Error;

/// Prints what a command was asked for.
pub fn print(text: impl Display) -> Result<(), Error> {
    writeln!(io::stdout(), "{text}").map_err(Error::Print)
}

/// Runs work that prints without end, and stops it when the reader closes standard output. Waiting
/// for a write to fail would take for ever while there is nothing new to print.
pub async fn until_stdout_closes(
    work: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let closed = async {
        // A file cannot be watched, and has no reader to lose.
        let output = io::stdout().as_fd().try_clone_to_owned();
        let pipe = output.and_then(pipe::Sender::from_owned_fd_unchecked).ok()?;
        pipe.ready(Interest::ERROR).await.ok().map(drop)
    };
    tokio::select! {
        outcome = work => outcome,
        Some(()) = closed => Ok(()),
    }
}

/// Prints what a change did. A closed pipe must not stop the change halfway.
pub fn announce(text: impl Display) {
    print(text).ok();
}

/// Prints a remark on standard error.
pub fn note(text: impl Display) {
    writeln!(io::stderr(), "{text}").ok();
}

/// Prints the error that ended a command, and returns the exit code for it.
pub fn report_error(error: Error) -> ExitCode {
    // A reader that closes the pipe, as `head` does, has all that it wanted.
    if matches!(&error, Error::Print(cause) if cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if quorate_telemetry::logs::are_json() {
        tracing::error!("{error}");
    } else {
        note(format!("error: {error}"));
    }
    ExitCode::from(if matches!(error, Error::Refused(_)) { 2 } else { 1 })
}

/// Asks before something that cannot be undone.
pub fn confirm(yes: bool, consequence: &str) -> Result<(), Error> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        let fix = "There is no terminal to ask on, so nothing was changed; add --yes to go ahead.";
        return Err(Error::Refused(format!("{consequence} {fix}")));
    }
    write!(io::stderr(), "{consequence} Go ahead? [y/N] ").ok();
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Error::cannot("read the answer"))?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::Refused("not confirmed, so nothing was changed".into())),
    }
}

/// Shows what a command is waiting for: as a spinner on a terminal, and elsewhere as one line for
/// each change.
pub struct Progress {
    spinner: ProgressBar,
    shown: Vec<String>,
}

impl Progress {
    /// Shows nothing until there is something to show.
    pub fn new() -> Self {
        Self { spinner: ProgressBar::new_spinner(), shown: Vec::new() }
    }

    /// How often a number that keeps changing is worth showing.
    pub fn refresh_interval(&self) -> Duration {
        Duration::from_secs(if self.spinner.is_hidden() { 3 } else { 1 })
    }

    /// Replaces what is shown.
    pub fn show(&mut self, lines: Vec<String>) {
        if self.spinner.is_hidden() {
            lines.iter().filter(|line| !self.shown.contains(line)).for_each(note);
        } else if lines != self.shown {
            self.spinner.set_message(lines.join("\n  "));
            self.spinner.enable_steady_tick(Duration::from_millis(100));
        }
        self.shown = lines;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}

/// Ctrl-C, SIGTERM and SIGHUP. Once caught, they no longer end the process.
pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    /// Catches the signals from now on.
    pub fn catch() -> Result<Self, Error> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let signals = kinds.into_iter().map(signal).collect::<Result<_, _>>();
        signals.map(Self).map_err(Error::cannot("catch signals"))
    }

    /// Waits for the next signal.
    pub async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }

    /// Runs `work`, but drops it and fails if a signal comes first.
    pub async fn abort<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            () = self.next() => Err(Error::Failed("interrupted".into())),
            outcome = work => outcome,
        }
    }
}

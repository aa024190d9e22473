//! Running a program to its end, within a deadline.

use std::fmt;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::files::read_text;

/// The first command on a machine also downloads a server.
const DEADLINE: Duration = Duration::from_secs(240);

/// A program that has been started. Dropping it kills it.
pub struct Running {
    title: String,
    child: Child,
    // Files, because a detached descendant could hold a pipe open for ever.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// Starts `command`, and keeps what it prints.
    pub fn start(command: &mut Command) -> Result<Self> {
        let title = format!("{:?}", command.get_args().collect::<Vec<_>>());
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        command.stdin(Stdio::piped()).stdout(stdout.reopen()?).stderr(stderr.reopen()?);
        let child = command.spawn().with_context(|| format!("starting {command:?}"))?;
        Ok(Self { title, child, stdout, stderr })
    }

    /// The program's process.
    pub fn process(&self) -> crate::Process {
        crate::Process(self.child.id())
    }

    /// Writes a line to the program's standard input.
    pub fn type_line(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_mut().context("standard input is closed")?, "{line}")?)
    }

    /// What the program has printed so far.
    pub fn printed(&self) -> Result<Outcome> {
        let (stdout, stderr) = (read_text(self.stdout.path())?, read_text(self.stderr.path())?);
        Ok(Outcome { title: self.title.clone(), code: None, stdout, stderr })
    }

    /// Closes the program's standard input, and waits for it to exit.
    pub fn finish(self) -> Result<Outcome> {
        self.finish_within(DEADLINE)
    }

    /// Like [`finish`](Self::finish), with a deadline of its own.
    pub fn finish_within(mut self, deadline: Duration) -> Result<Outcome> {
        drop(self.child.stdin.take());
        let started = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(Outcome { code: status.code(), ..self.printed()? });
            }
            ensure!(started.elapsed() < deadline, "no exit in {deadline:?}: {}", self.printed()?);
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a command within the deadline, and returns the standard output of its success.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    Running::start(command)?.finish()?.success()
}

/// Runs a command with `input` on its standard input, and returns the standard output of its success.
pub(crate) fn feed(command: &mut Command, input: &str) -> Result<String> {
    let mut running = Running::start(command)?;
    let typed = running.type_line(input);
    // If the program stopped reading, its own error says why.
    let printed = running.finish()?.success()?;
    typed.map(|()| printed)
}

/// What a program printed, and how it ended.
#[derive(Debug)]
pub struct Outcome {
    title: String,
    /// The exit code, if the program exited by itself.
    pub code: Option<i32>,
    /// What the program wrote to standard output.
    pub stdout: String,
    /// What the program wrote to standard error.
    pub stderr: String,
}

impl Outcome {
    /// The program's standard output, or an error if it failed.
    pub fn success(self) -> Result<String> {
        ensure!(self.code == Some(0), "{self}");
        Ok(self.stdout)
    }

    /// Checks that the program exited with `code`, and that its standard error has each of `phrases`.
    pub fn failure(self, code: i32, phrases: &[&str]) -> Result<()> {
        ensure!(self.code == Some(code), "expected exit code {code}: {self}");
        for phrase in phrases {
            ensure!(self.stderr.contains(phrase), "expected to read {phrase:?}: {self}");
        }
        Ok(())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} gave exit code {:?}\n{}{}", self.title, self.code, self.stdout, self.stderr)
    }
}

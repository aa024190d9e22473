//! Finding, reading and signalling processes by their ID.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

/// A process on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub u32);

impl Process {
    /// The live processes that inherited this `NAME=value` in their environment.
    pub(crate) fn inheriting(variable: &str) -> Vec<Self> {
        Self::live()
            .filter(|process| process.words("environ").iter().any(|word| word == variable))
            .collect()
    }

    fn live() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self);
        all.filter(|process| process.field("State").is_ok_and(|state| !state.starts_with('Z')))
    }

    /// The process and its live children, which together are one server.
    pub fn family(self) -> Vec<Self> {
        let children =
            Self::live().filter(|other| other.parent().is_ok_and(|parent| parent == self));
        std::iter::once(self).chain(children).collect()
    }

    /// Freezes the process, and then those of its children that still run.
    pub fn freeze_family(self) -> Result<()> {
        self.freeze()?;
        let children = self.family().split_off(1);
        children.iter().for_each(|child| drop(child.signal(Signal::STOP)));
        children.into_iter().for_each(|child| drop(child.freeze()));
        Ok(())
    }

    /// Resumes the process and its children.
    pub fn resume_family(self) -> Result<()> {
        self.family().into_iter().skip(1).for_each(|child| drop(child.resume()));
        self.resume()
    }

    /// Sends SIGKILL.
    pub fn kill(self) -> Result<()> {
        self.signal(Signal::KILL)
    }

    /// Sends SIGSTOP and waits for it to act. The sockets stay open, and their buffers go on receiving.
    pub fn freeze(self) -> Result<()> {
        self.signal(Signal::STOP)?;
        eventually("a process to freeze", || {
            let is_still =
                self.field("State").ok().is_none_or(|state| state.starts_with(['T', 'Z']));
            ensure!(is_still, "{self:?} still runs");
            Ok(())
        })
    }

    /// Lets a frozen process go on.
    pub fn resume(self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Waits until the process has exited, whether or not its parent has noticed.
    pub fn wait_for_exit(self) -> Result<()> {
        eventually("a process to exit", || {
            ensure!(self.has_exited(), "{self:?} still runs");
            Ok(())
        })
    }

    /// Whether the process has exited, whether or not its parent has noticed.
    pub fn has_exited(self) -> bool {
        // The first thread is a zombie while the others still hold the sockets.
        self.field("State").ok().is_none_or(|state| state.starts_with('Z'))
            && self.field("Threads").ok().is_none_or(|threads| threads == "1")
    }

    /// The process's command line.
    pub fn arguments(self) -> Vec<String> {
        self.words("cmdline")
    }

    /// The program that the process runs.
    pub fn program(self) -> Result<PathBuf> {
        Ok(fs::read_link(self.file("exe"))?)
    }

    /// The parent process.
    pub fn parent(self) -> Result<Self> {
        self.number("PPid").map(Self)
    }

    /// A path to the process's working folder while it lives, also if that is in a container.
    pub fn working_folder(self) -> PathBuf {
        self.file("cwd").into()
    }

    /// The user that the process runs as.
    pub fn user(self) -> Result<u32> {
        self.number("Uid")
    }

    /// The process's resident memory.
    pub fn resident_bytes(self) -> Result<u64> {
        Ok(u64::from(self.number("VmRSS")?) * 1024)
    }

    /// The process's peak resident memory.
    pub fn peak_bytes(self) -> Result<u64> {
        Ok(u64::from(self.number("VmHWM")?) * 1024)
    }

    /// The processor time that the process has used.
    pub fn processor_time(self) -> Result<Duration> {
        let threads = fs::read_dir(self.file("task"))?.flatten();
        let statistics =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        statistics
            .map(|line| Ok(Duration::from_nanos(line.split(' ').next().unwrap_or("").parse()?)))
            .sum()
    }

    /// Sends the process any signal.
    pub fn signal(self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.0.try_into()?).context("0 is not a process ID")?;
        kill_process(pid, signal).with_context(|| format!("sending {signal:?} to {self:?}"))
    }

    fn file(self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0)
    }

    fn words(self, file: &str) -> Vec<String> {
        let bytes = fs::read(self.file(file)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
    }

    fn field(self, name: &str) -> Result<String> {
        let status = fs::read_to_string(self.file("status"))?;
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        Ok(value.with_context(|| format!("{self:?} has no {name}"))?.trim().to_owned())
    }

    fn number(self, name: &str) -> Result<u32> {
        Ok(self.field(name)?.split_whitespace().next().unwrap_or_default().parse()?)
    }
}

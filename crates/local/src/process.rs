//! Processes, held by descriptor so that a signal never reaches one that reuses an ID.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use quorate_protocol::Launch;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal, setsid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;

use crate::run_blocking;

/// How long an agent gets to stop its server and itself.
pub const STOP_DEADLINE: Duration = Duration::from_secs(30);

/// One process, whoever its parent is.
pub struct Process {
    pid: u32,
    descriptor: AsyncFd<OwnedFd>,
}

impl Process {
    /// Opens a pidfd for a process, if it exists. The ID may have been reused, so `is_intended` is
    /// asked afterwards whether this is still the right process.
    pub fn open_if(pid: u32, is_intended: impl FnOnce() -> bool) -> io::Result<Option<Self>> {
        let Some(id) = Pid::from_raw(pid.cast_signed()) else { return Ok(None) };
        let descriptor = match pidfd_open(id, PidfdFlags::empty()) {
            Ok(descriptor) => descriptor,
            // Each of these can mean that the process is gone, depending on the kernel.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        #[expect(unsafe_code, reason = "tokio has no safe way to wait on a descriptor")]
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
        let descriptor =
            unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE)? };
        Ok(is_intended().then_some(Self { pid, descriptor }))
    }

    fn signal(&self, signal: Signal) {
        match pidfd_send_signal(self.descriptor.get_ref(), signal) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => tracing::warn!("cannot signal process {}: {error}", self.pid),
        }
    }

    /// Returns once all threads of the process have ended, so that its files and ports are closed.
    async fn exited(&self) {
        // This fails only while the runtime shuts down.
        if self.descriptor.readable().await.is_err() {
            std::future::pending().await
        }
    }

    async fn kill(&self) {
        self.signal(Signal::KILL);
        self.exited().await;
    }

    /// Asks the process to stop, even if it is frozen, and kills it after `deadline`.
    pub async fn stop(&self, deadline: Duration) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        if timeout(deadline, self.exited()).await.is_err() {
            tracing::warn!("process {} did not stop in {deadline:?}; killing it", self.pid);
            self.kill().await;
        }
    }
}

/// An agent's process. It leads a session, by which its server is found. Dropping this leaves it
/// running.
pub struct Agent {
    process: Process,
    /// `None` for an adopted agent, which the system reaps.
    child: Option<Child>,
    volume: PathBuf,
}

impl Agent {
    /// Starts an agent in the state folder `root`. This blocks.
    pub fn spawn(
        program: &Path,
        launch: &Launch,
        root: &Path,
        temporary: &Path,
        log: File,
    ) -> io::Result<Self> {
        let mut command = Command::new(program);
        // Each member gets its own TMPDIR, because some servers delete all temporary tables in it
        // as they start. They would read a path with a colon as a list, so such a path is not
        // passed.
        command.envs((!temporary.to_string_lossy().contains(':')).then_some(("TMPDIR", temporary)));
        command.arg("agent").arg(serde_json::to_string(launch)?).current_dir(root);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        #[expect(unsafe_code, reason = "the standard library has no stable way to start a session")]
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(|| Ok(setsid().map(drop)?));
        }
        let mut child = command.spawn()?;
        // A child's ID is not reused before it is reaped.
        let held = Process::open_if(child.id(), || true);
        match held.and_then(|process| process.ok_or(Errno::SRCH.into())) {
            Ok(process) => Ok(Self { process, child: Some(child), volume: launch.volume.clone() }),
            Err(error) => child.kill().and_then(|()| child.wait()).and(Err(error)),
        }
    }

    /// The agents that run in the state folder `root`. This blocks.
    ///
    /// Agents are found in `/proc` and not in a PID file, because an operator can die between
    /// starting an agent and writing its ID down.
    pub fn running_in(root: &Path) -> io::Result<Vec<(Launch, Self)>> {
        let mut agents = Vec::new();
        for pid in pids()? {
            if let Some(launch) = launch_of(pid, root)
                && let Some(process) = Process::open_if(pid, || launch_of(pid, root).is_some())?
            {
                let volume = launch.volume.clone();
                agents.push((launch, Self { process, child: None, volume }));
            }
        }
        Ok(agents)
    }

    pub fn pid(&self) -> u32 {
        self.process.pid
    }

    /// Whether the agent was adopted, and runs another file than the one that is now at `program`.
    pub fn is_older_than(&self, program: &Path) -> bool {
        let file = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        self.child.is_none()
            && file(Path::new(&format!("/proc/{}/exe", self.pid()))) != file(program)
    }

    pub async fn exited(&self) {
        self.process.exited().await;
    }

    /// Stops the agent gracefully, and returns once its server is gone too.
    pub async fn stop(&mut self) {
        // A frozen server could not shut down.
        self.session().await.iter().for_each(|process| process.signal(Signal::CONT));
        self.process.stop(STOP_DEADLINE).await;
        self.kill().await;
    }

    /// Kills the agent and its server. Returns the agent's exit status, unless it was adopted.
    pub async fn kill(&mut self) -> Option<ExitStatus> {
        self.process.kill().await;
        let status = self.child.take().and_then(|mut child| child.wait().ok());
        for process in self.session().await {
            process.kill().await;
        }
        status
    }

    /// The other processes in the agent's session, and any that have left it but hold the volume's
    /// lock.
    async fn session(&self) -> Vec<Process> {
        let leader = self.pid();
        let lock = self.volume.join("lock");
        let is_inside = move |pid| {
            session_of(pid) == Some(leader)
                || fs::read_link(format!("/proc/{pid}/fd/0")).is_ok_and(|input| input == lock)
        };
        let found = run_blocking(move || {
            let inside = pids()?.filter(|pid| *pid != leader && is_inside(*pid));
            let held = inside.map(|pid| Process::open_if(pid, || is_inside(pid)));
            held.filter_map(Result::transpose).collect::<io::Result<Vec<_>>>()
        });
        let found = found.await.unwrap_or_else(|error| {
            tracing::warn!("cannot look for the server of process {leader}: {error}");
            Vec::new()
        });
        // The kernel reuses no ID while its session has a process. So if another process now has
        // the agent's ID, the processes that were found belong to that one, and must be left alone.
        // The signal only tests whether the agent still exists.
        let reused = session_of(leader).is_some()
            && pidfd_send_signal(self.process.descriptor.get_ref(), Signal::CONT).is_err();
        if reused { Vec::new() } else { found }
    }
}

fn pids() -> io::Result<impl Iterator<Item = u32>> {
    let entries = fs::read_dir("/proc")?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

fn session_of(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // After the program's name, which may hold anything: state, parent, group, session.
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(')')?.1.split_whitespace().nth(3)?.parse().ok()
}

/// What a process was started with, if it is an agent of the state folder `root`.
fn launch_of(pid: u32, root: &Path) -> Option<Launch> {
    if fs::read_link(format!("/proc/{pid}/cwd")).ok()? != root || session_of(pid)? != pid {
        return None;
    }
    let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    let (_, launch) = command.strip_suffix('\0')?.rsplit_once("\0agent\0")?;
    serde_json::from_str(launch).ok()
}

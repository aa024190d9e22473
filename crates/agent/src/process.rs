//! A child process that cannot outlive its agent.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use quorate_engines::{Error, Runner};
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinHandle;

use crate::agent::Agent;
use crate::host::{Child, Host, Spawned};

/// How many of its last complaints explain a failure.
const COMPLAINTS: usize = 4;

/// The agent, as its children need it.
pub(crate) trait Parent: 'static {
    fn host(&self) -> &dyn Host;

    /// A handle that keeps the volume locked.
    fn share_lock(&self) -> io::Result<File>;

    fn stop_signal(&self) -> Signal;

    /// Takes note of a line of output, and gives the complaint in it.
    fn overhear<'a>(&self, line: &'a str) -> Option<&'a str>;
}

impl Parent for Agent {
    fn host(&self) -> &dyn Host {
        &*self.host
    }

    fn share_lock(&self) -> io::Result<File> {
        self.volume.borrow().share_lock()
    }

    fn stop_signal(&self) -> Signal {
        self.engine.stop_signal()
    }

    fn overhear<'a>(&self, line: &'a str) -> Option<&'a str> {
        self.engine.on_log_line(line);
        self.engine.parse_error(line.trim_end())
    }
}

pub(crate) struct Process {
    child: Box<dyn Child>,
    stop: Signal,
    output: Option<JoinHandle<()>>,
    complaints: Rc<RefCell<VecDeque<String>>>,
}

impl Process {
    /// Starts it, and passes its output on to standard error.
    pub(crate) fn spawn(agent: &Rc<impl Parent>, command: Command) -> Result<Self, String> {
        Self::spawn_on(agent, command, None, None)
    }

    fn spawn_on(
        agent: &Rc<impl Parent>,
        command: Command,
        input: Option<File>,
        data: Option<PipeWriter>,
    ) -> Result<Self, String> {
        let program = command.get_program().to_string_lossy().into_owned();
        // Through its input it holds the volume's lock, until the very end of its life.
        let Spawned { child, output } = input
            .map_or_else(|| agent.share_lock(), Ok)
            .and_then(|input| agent.host().spawn(command, input, data))
            .map_err(|error| format!("cannot run {program}: {error}"))?;

        let stop = agent.stop_signal();
        let complaints = Rc::<RefCell<VecDeque<String>>>::default();
        let (agent, kept) = (agent.clone(), complaints.clone());
        let output = tokio::task::spawn_local(async move {
            let mut lines = BufReader::new(output).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                let line = format!("{}\n", String::from_utf8_lossy(&line));
                quorate_telemetry::logs::relay(line.trim_end_matches('\n'));
                let mut kept = kept.borrow_mut();
                kept.extend(agent.overhear(&line).map(str::to_owned));
                if kept.len() > COMPLAINTS {
                    kept.pop_front();
                }
            }
        });
        Ok(Self { child, stop, output: Some(output), complaints })
    }

    /// The process ID, until the process has been waited for.
    pub(crate) fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Waits for its end. There is no status if the system cannot give one.
    pub(crate) async fn exited(&mut self) -> Option<ExitStatus> {
        self.child.wait().await.ok()
    }

    pub(crate) async fn kill(&mut self) {
        match self.child.signal(Signal::KILL) {
            Ok(()) => drop(self.exited().await),
            Err(error) => tracing::warn!("cannot kill the server: {error}"),
        }
    }

    /// Asks it to stop, and kills it after `deadline`.
    pub(crate) async fn terminate(&mut self, deadline: Duration) {
        let _ = self.child.signal(self.stop);
        if tokio::time::timeout(deadline, self.exited()).await.is_err() {
            tracing::warn!("the server did not stop in {deadline:?}, so it is killed");
            self.kill().await;
        }
        self.drain().await;
    }

    pub(crate) fn last_complaint(&self) -> Option<String> {
        self.complaints.borrow().back().cloned()
    }

    /// Whether it ended by SIGKILL, which says nothing about whether it can start.
    pub(crate) async fn was_killed(&mut self) -> bool {
        self.exited().await.and_then(|status| status.signal()) == Some(Signal::KILL.as_raw())
    }

    /// Waits for its end, and gives the reason in its own words if it had any.
    pub(crate) async fn last_words(&mut self) -> String {
        let status = self.exited().await;
        self.drain().await;
        let complaints = Vec::from(self.complaints.take());
        match status {
            Some(status) if complaints.is_empty() => format!("the server ended with {status}"),
            _ => complaints.join("; "),
        }
    }

    /// Waits for its end, and gives its words if it failed or complained.
    pub(crate) async fn objection(&mut self) -> Option<String> {
        let succeeded = self.exited().await.is_some_and(|status| status.success());
        self.drain().await;
        if succeeded && self.complaints.borrow().is_empty() {
            return None;
        }
        Some(self.last_words().await)
    }

    async fn finish(mut self) -> Result<(), Error> {
        if !self.exited().await.is_some_and(|status| status.success()) {
            return Err(Error::Run(self.last_words().await));
        }
        self.drain().await;
        Ok(())
    }

    async fn drain(&mut self) {
        if let Some(output) = self.output.take() {
            // A child of its own may keep the pipe open.
            let _ = tokio::time::timeout(Duration::from_millis(500), output).await;
        }
    }
}

/// Runs programs as the agent's children.
pub(crate) struct Children<'a>(pub(crate) &'a Rc<Agent>);

#[async_trait(?Send)]
impl Runner for Children<'_> {
    async fn run(&self, command: Command, input: Option<File>) -> Result<(), Error> {
        Process::spawn_on(self.0, command, input, None).map_err(Error::Run)?.finish().await
    }

    async fn pipe(&self, command: Command, output: PipeWriter) -> Result<(), Error> {
        Process::spawn_on(self.0, command, None, Some(output)).map_err(Error::Run)?.finish().await
    }
}

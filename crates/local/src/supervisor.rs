//! Keeps one member's agent running.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::Secret;
use quorate_operator::PlatformError;
use quorate_protocol::Launch;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::layout::{Layout, MemberFolder, create_private_folder, private_file};
use crate::ports::{self, Purpose};
use crate::process::Agent;
use crate::secrets::Secrets;
use crate::{log, run_blocking, volume};

/// How often a running agent's volume and log are checked, and how soon a failed start is retried.
const CHECK_PERIOD: Duration = Duration::from_millis(500);

/// How long an agent must run for its start to count as a success.
const STABLE_AFTER: Duration = Duration::from_secs(3);

/// After this many crashes in a row, the status reports them.
const CRASHES_TO_REPORT: u32 = 3;

const LINES_TO_REPORT: usize = 5;

/// All that it takes to start a member's agent.
#[derive(Clone)]
pub struct AgentConfig {
    pub layout: Layout,
    pub program: PathBuf,
    pub launch: Launch,
    pub secrets: Secrets,
}

impl AgentConfig {
    fn name(&self) -> String {
        self.launch.member.name(&self.launch.cluster)
    }

    fn folder(&self) -> MemberFolder {
        self.layout.member(&self.launch.cluster, self.launch.member)
    }

    /// Creates whatever is missing, then starts the agent. This blocks.
    fn start(&self) -> Result<Run, PlatformError> {
        let Launch { cluster, member, volume, secrets, agent, server, probes, .. } = &self.launch;
        let blocked = |step: &str, path: &Path, cause: io::Error| {
            PlatformError::Blocked(format!(
                "cannot {step} of {} at {}: {cause}; fix that and quorate goes on by itself",
                self.name(),
                path.display()
            ))
        };
        volume::ensure(volume).map_err(|cause| blocked("use the volume", volume, cause))?;
        let written = create_private_folder(secrets).and_then(|()| self.secrets.write(secrets));
        written.map_err(|cause| blocked("write the secrets", secrets, cause))?;
        let temporary = self.folder().temporary();
        create_private_folder(&temporary)
            .map_err(|cause| blocked("make the temporary folder", &temporary, cause))?;
        let mut needed = vec![(Purpose::Server(*member), server), (Purpose::Agent(*member), agent)];
        needed.extend(probes.iter().map(|address| (Purpose::Metrics(*member), address)));
        for (purpose, address) in needed {
            ports::bind(address.port)
                .map_err(|cause| purpose.explain(cluster, address.port, &cause))?;
        }
        let log = self.folder().log();
        let output = private_file().append(true).open(&log);
        let output = output.map_err(|cause| blocked("open the log", &log, cause))?;
        let baseline = self.baseline();
        let agent =
            Agent::spawn(&self.program, &self.launch, &self.layout.root, &temporary, output)
                .map_err(|cause| blocked("run the agent", &self.program, cause))?;
        Ok((agent, baseline))
    }

    /// Notes the volume's UID and the end of the log. This blocks.
    fn baseline(&self) -> Baseline {
        let output = log::Reader::at_end(self.folder().log());
        Baseline { volume: volume::uid(&self.launch.volume), output }
    }
}

/// The volume's UID and the end of the log, as they were when an agent started.
struct Baseline {
    volume: Option<String>,
    output: log::Reader,
}

type Run = (Agent, Baseline);

/// How a member's agent is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub pid: Option<u32>,
    /// Whether the agent was adopted, and runs another program than a new agent would.
    pub is_old: bool,
    pub problem: Option<PlatformError>,
}

/// Restarts an agent until it is stopped. Dropping it leaves the agent running, to be adopted.
pub struct Supervisor {
    /// An ID that stays the same across restarts of the agent, as a pod's UID does.
    pub instance: String,
    config: watch::Sender<AgentConfig>,
    state: watch::Receiver<State>,
    stop: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Supervisor {
    /// Supervises `adopted`, or starts an agent. `changed` is called whenever the state changes.
    pub fn spawn(
        config: AgentConfig,
        adopted: Option<Agent>,
        changed: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        let is_old = adopted.as_ref().is_some_and(|agent| agent.is_older_than(&config.program));
        let (config, configs) = watch::channel(config);
        let (states, state) =
            watch::channel(State { pid: adopted.as_ref().map(Agent::pid), is_old, problem: None });
        let stop = CancellationToken::new();
        let task =
            Task { configs, states, stop: stop.clone(), changed: Box::new(changed), crashes: 0 };
        let _task = AbortOnDropHandle::new(tokio::spawn(task.run(adopted)));
        Arc::new(Self { instance: uuid::Uuid::new_v4().to_string(), config, state, stop, _task })
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// Whether the supervisor was stopped, and has finished stopping its agent.
    pub fn has_ended(&self) -> bool {
        self.state.has_changed().is_err()
    }

    /// What the agent is started with.
    pub fn launch(&self) -> Launch {
        self.config.borrow().launch.clone()
    }

    /// Sets the configuration for later starts. While the agent has no problem, its server's
    /// version and memory stay as they are, as a pod's do. So a crash never updates a member ahead
    /// of the rollout.
    pub fn update(&self, mut config: AgentConfig) {
        if self.state().problem.is_none() {
            let Launch { version, memory_bytes, programs, .. } = self.launch();
            let programs =
                if version == config.launch.version { config.launch.programs } else { programs };
            config.launch = Launch { version, memory_bytes, programs, ..config.launch };
        }
        let secrets = self.config.borrow().secrets.clone();
        self.config.send_replace(AgentConfig { secrets, ..config });
    }

    /// Gives the agent this Secret, now and at later starts.
    pub async fn refresh(&self, secret: Secret) -> io::Result<()> {
        let AgentConfig { secrets, launch, .. } = self.config.borrow().clone();
        run_blocking(move || {
            secrets.update(secret);
            // The folder does not exist before the first start, or after the member was removed.
            if launch.secrets.is_dir() { secrets.write(&launch.secrets) } else { Ok(()) }
        })
        .await
    }

    /// Waits until the agent runs, or it is known why not.
    pub async fn wait_for_start_attempt(&self) {
        self.state.clone().wait_for(|state| *state != State::default()).await.ok();
    }

    /// Returns once the agent and its server are gone.
    pub async fn stop(&self) {
        self.stop.cancel();
        // The task holds the sender until it ends.
        self.state.clone().wait_for(|_| false).await.ok();
    }
}

struct Task {
    configs: watch::Receiver<AgentConfig>,
    states: watch::Sender<State>,
    stop: CancellationToken,
    changed: Box<dyn Fn() + Send + Sync>,
    /// How often the agent has crashed since it last ran for [`STABLE_AFTER`].
    crashes: u32,
}

impl Task {
    async fn run(mut self, mut adopted: Option<Agent>) {
        while adopted.is_some() || !self.stop.is_cancelled() {
            let config = Arc::new(self.configs.borrow().clone());
            let (used, running) = (config.clone(), adopted.take());
            let started = run_blocking(move || match running {
                Some(agent) => Ok((agent, used.baseline())),
                None => used.start(),
            });
            let pause = match started.await {
                Ok(run) => {
                    self.monitor(&config, run).await;
                    back_off(self.crashes)
                }
                Err(problem) => {
                    self.report(|state| state.problem = Some(problem));
                    CHECK_PERIOD
                }
            };
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Monitors one agent process until it and its server are gone.
    async fn monitor(&mut self, config: &Arc<AgentConfig>, (mut agent, mut baseline): Run) {
        // If the agent keeps crashing, its problem stays in the status until it has run for a
        // while.
        let is_crash_looping = self.crashes >= CRASHES_TO_REPORT;
        self.report(|state| {
            let problem = state.problem.take().filter(|_| is_crash_looping);
            let is_old = agent.is_older_than(&config.program);
            *state = State { pid: Some(agent.pid()), is_old, problem };
        });
        let stable_at = Instant::now() + STABLE_AFTER;
        loop {
            tokio::select! {
                () = self.stop.cancelled() => {
                    agent.stop().await;
                    return self.report(|state| *state = State::default());
                }
                () = agent.exited() => break,
                () = sleep(CHECK_PERIOD) => {}
            }
            if Instant::now() >= stable_at {
                self.crashes = 0;
                self.report(|state| state.problem = None);
            }
            let checked = config.clone();
            let volume = run_blocking(move || {
                log::rotate(&checked.folder().log());
                volume::uid(&checked.launch.volume)
            });
            // The volume was deleted or replaced. The server must be killed, or it would go on
            // acknowledging writes into deleted files.
            if volume.await != baseline.volume {
                tracing::warn!("the volume of {} was taken away", config.name());
                break;
            }
        }
        self.report(|state| state.pid = None);
        let status = agent.kill().await;
        tracing::warn!("the agent of {} ended{}", config.name(), in_brackets(status));
        self.crashes = self.crashes.saturating_add(1);
        if self.crashes >= CRASHES_TO_REPORT {
            let lines = run_blocking(move || baseline.output.read(LINES_TO_REPORT)).await;
            let problem =
                crash_loop_error(&config.name(), status, lines.unwrap_or_default().into());
            self.report(|state| state.problem = Some(problem));
        }
    }

    fn report(&self, edit: impl FnOnce(&mut State)) {
        let mut state = self.states.borrow().clone();
        edit(&mut state);
        if self.states.send_replace(state.clone()) != state {
            (self.changed)();
        }
    }
}

/// The pause before a restart: none after the first crash, then doubling from 0.2 s to 6.4 s.
fn back_off(crashes: u32) -> Duration {
    match crashes {
        0 | 1 => Duration::ZERO,
        _ => Duration::from_millis(50 << crashes.min(7)),
    }
}

fn in_brackets(status: Option<ExitStatus>) -> String {
    status.map(|status| format!(" ({status})")).unwrap_or_default()
}

fn crash_loop_error(name: &str, status: Option<ExitStatus>, lines: Vec<String>) -> PlatformError {
    let output: String = lines.join(" | ").chars().take(1000).collect();
    let output = if output.is_empty() { output } else { format!(": {output}") };
    let ended = in_brackets(status);
    let message =
        format!("the agent of {name} keeps ending{ended}{output}; see \"quorate logs {name}\"");
    // An agent that exits by itself will do so again. One that was killed by a signal may not be
    // killed next time.
    match status.and_then(|status| status.code()) {
        Some(_) => PlatformError::Blocked(message),
        None => PlatformError::Failed(message),
    }
}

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
use crate::{log, unblock, volume};

/// How often a running agent's volume and log are looked at, and a blocked start is tried again.
const CHECK: Duration = Duration::from_millis(500);

/// An agent that has run this long has started well.
const SETTLED: Duration = Duration::from_secs(3);

/// After so many deaths in a row, the user is told.
const DEATHS_TO_REPORT: u32 = 3;

const LINES_TO_REPORT: usize = 5;

/// All that it takes to start a member's agent.
#[derive(Clone)]
pub struct Recipe {
    pub layout: Layout,
    pub program: PathBuf,
    pub launch: Launch,
    pub secrets: Secrets,
}

impl Recipe {
    fn name(&self) -> String {
        self.launch.member.name(&self.launch.cluster)
    }

    fn folder(&self) -> MemberFolder {
        self.layout.member(&self.launch.cluster, self.launch.member)
    }

    /// Makes whatever is missing, then starts the agent. It blocks.
    fn start(&self) -> Result<Run, PlatformError> {
        let Launch { cluster, member, volume, secrets, agent, server, probes, .. } = &self.launch;
        let blocked = |step: &str, path: &Path, cause: io::Error| {
            PlatformError::Blocked(format!(
                "cannot {step} of {} at {}: {cause}; mend that and quorate goes on by itself",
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
        let needed = [(Purpose::Server(*member), server), (Purpose::Agent(*member), agent)];
        for (purpose, at) in
            needed.into_iter().chain(probes.iter().map(|at| (Purpose::Metrics(*member), at)))
        {
            ports::bind(at.port).map_err(|cause| purpose.explain(cluster, at.port, &cause))?;
        }
        let log = self.folder().log();
        let output = private_file().append(true).open(&log);
        let output = output.map_err(|cause| blocked("open the log", &log, cause))?;
        let surroundings = self.surroundings();
        let agent =
            Agent::spawn(&self.program, &self.launch, &self.layout.root, &temporary, output)
                .map_err(|cause| blocked("run the agent", &self.program, cause))?;
        Ok((agent, surroundings))
    }

    /// It blocks.
    fn surroundings(&self) -> Surroundings {
        let output = log::Reader::at_end(self.folder().log());
        Surroundings { volume: volume::uid(&self.launch.volume), output }
    }
}

/// What an agent found when it started.
struct Surroundings {
    volume: Option<String>,
    output: log::Reader,
}

type Run = (Agent, Surroundings);

/// How a member's agent is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub pid: Option<u32>,
    /// Whether it was adopted, and is another program than a new agent would be.
    pub is_old: bool,
    pub problem: Option<PlatformError>,
}

/// Restarts an agent until it is stopped. Dropping it leaves the agent running, to be adopted.
pub struct Supervisor {
    /// Stays the same across restarts of the agent, as a pod's UID does.
    pub instance: String,
    recipe: watch::Sender<Recipe>,
    state: watch::Receiver<State>,
    stop: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Supervisor {
    /// Watches over `adopted`, or starts an agent. `changed` is called whenever the state changes.
    pub fn spawn(
        recipe: Recipe,
        adopted: Option<Agent>,
        changed: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        let is_old = adopted.as_ref().is_some_and(|agent| agent.is_older_than(&recipe.program));
        let (recipe, recipes) = watch::channel(recipe);
        let (states, state) =
            watch::channel(State { pid: adopted.as_ref().map(Agent::pid), is_old, problem: None });
        let stop = CancellationToken::new();
        let task =
            Task { recipes, states, stop: stop.clone(), changed: Box::new(changed), deaths: 0 };
        let _task = AbortOnDropHandle::new(tokio::spawn(task.run(adopted)));
        Arc::new(Self { instance: uuid::Uuid::new_v4().to_string(), recipe, state, stop, _task })
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// Whether it was stopped, and has finished with that.
    pub fn has_ended(&self) -> bool {
        self.state.has_changed().is_err()
    }

    /// What its agent is started with.
    pub fn launch(&self) -> Launch {
        self.recipe.borrow().launch.clone()
    }

    /// Later starts follow this recipe. While an agent runs well its server's version and memory
    /// stay, as a pod's do, so that a crash brings no member a change before its turn.
    pub fn update(&self, mut recipe: Recipe) {
        if self.state().problem.is_none() {
            let Launch { version, memory_bytes, programs, .. } = self.launch();
            let programs =
                if version == recipe.launch.version { recipe.launch.programs } else { programs };
            recipe.launch = Launch { version, memory_bytes, programs, ..recipe.launch };
        }
        let secrets = self.recipe.borrow().secrets.clone();
        self.recipe.send_replace(Recipe { secrets, ..recipe });
    }

    /// Gives the agent this Secret, now and at later starts.
    pub async fn refresh(&self, secret: Secret) -> io::Result<()> {
        let Recipe { secrets, launch, .. } = self.recipe.borrow().clone();
        unblock(move || {
            secrets.offer(secret);
            // Until it starts, and once it has left, it has no folder.
            if launch.secrets.is_dir() { secrets.write(&launch.secrets) } else { Ok(()) }
        })
        .await
    }

    /// Waits until the agent runs, or it is known why not.
    pub async fn tried(&self) {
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
    recipes: watch::Receiver<Recipe>,
    states: watch::Sender<State>,
    stop: CancellationToken,
    changed: Box<dyn Fn() + Send + Sync>,
    /// How often the agent has died since it last settled.
    deaths: u32,
}

impl Task {
    async fn run(mut self, mut adopted: Option<Agent>) {
        while adopted.is_some() || !self.stop.is_cancelled() {
            let recipe = Arc::new(self.recipes.borrow().clone());
            let (used, running) = (recipe.clone(), adopted.take());
            let started = unblock(move || match running {
                Some(agent) => Ok((agent, used.surroundings())),
                None => used.start(),
            });
            let pause = match started.await {
                Ok(run) => {
                    self.attend(&recipe, run).await;
                    back_off(self.deaths)
                }
                Err(problem) => {
                    self.report(|state| state.problem = Some(problem));
                    CHECK
                }
            };
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Stays with one agent process until it and its server are gone.
    async fn attend(&mut self, recipe: &Arc<Recipe>, (mut agent, mut surroundings): Run) {
        // One that keeps dying is not believed until it has settled.
        let suspect = self.deaths >= DEATHS_TO_REPORT;
        self.report(|state| {
            let problem = state.problem.take().filter(|_| suspect);
            let is_old = agent.is_older_than(&recipe.program);
            *state = State { pid: Some(agent.pid()), is_old, problem };
        });
        let settled = Instant::now() + SETTLED;
        loop {
            tokio::select! {
                () = self.stop.cancelled() => {
                    agent.stop().await;
                    return self.report(|state| *state = State::default());
                }
                () = agent.exited() => break,
                () = sleep(CHECK) => {}
            }
            if Instant::now() >= settled {
                self.deaths = 0;
                self.report(|state| state.problem = None);
            }
            let checked = recipe.clone();
            let volume = unblock(move || {
                log::trim(&checked.folder().log());
                volume::uid(&checked.launch.volume)
            });
            // Its server would go on acknowledging writes into files that are deleted.
            if volume.await != surroundings.volume {
                tracing::warn!("the volume of {} was taken away", recipe.name());
                break;
            }
        }
        self.report(|state| state.pid = None);
        let status = agent.kill().await;
        tracing::warn!("the agent of {} ended{}", recipe.name(), in_brackets(status));
        self.deaths = self.deaths.saturating_add(1);
        if self.deaths >= DEATHS_TO_REPORT {
            let lines = unblock(move || surroundings.output.read(LINES_TO_REPORT)).await;
            let problem = keeps_dying(&recipe.name(), status, lines.unwrap_or_default().into());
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

/// No pause after a first death, then from 0.2 s to 6.4 s.
fn back_off(deaths: u32) -> Duration {
    match deaths {
        0 | 1 => Duration::ZERO,
        _ => Duration::from_millis(50 << deaths.min(7)),
    }
}

fn in_brackets(status: Option<ExitStatus>) -> String {
    status.map(|status| format!(" ({status})")).unwrap_or_default()
}

fn keeps_dying(name: &str, status: Option<ExitStatus>, lines: Vec<String>) -> PlatformError {
    let words: String = lines.join(" | ").chars().take(1000).collect();
    let words = if words.is_empty() { words } else { format!(": {words}") };
    let ended = in_brackets(status);
    let message =
        format!("the agent of {name} keeps ending{ended}{words}; see \"quorate logs {name}\"");
    // One that gives up by itself will do so again. One that is killed may be left alone next time.
    match status.and_then(|status| status.code()) {
        Some(_) => PlatformError::Blocked(message),
        None => PlatformError::Failed(message),
    }
}

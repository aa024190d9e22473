//! Keeps one server running on the member's data. It restarts the server with a back-off, falls back
//! to the last good settings, and stops the server when the data is to be replaced.

use std::io;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use quorate_api::{Settings, StartupConfig};
use quorate_protocol::Assignment;
use tokio::time::{Instant, timeout};

use crate::clock::back_off;
use crate::member::Member;
use crate::process::Process;
use crate::server::RejectedSettings;
use crate::volume;

/// A server that ran for this long is started again at once.
const STABLE_AFTER: Duration = Duration::from_secs(5);

/// How long a service that the server needs may be unreachable before that is reported as a problem.
/// The service may be starting too.
pub(crate) const UNREACHABLE_GRACE: Duration = Duration::from_secs(90);

/// The pause between starts during [`UNREACHABLE_GRACE`].
const UNREACHABLE_RETRY: Duration = Duration::from_millis(500);

/// What the supervisor needs from a controller.
pub(crate) trait Supervised {
    /// What [`Supervised::wait_for_start`] passes on to [`Supervised::run_server`].
    type Start;

    /// How long the server may take to stop cleanly.
    const STOP_DEADLINE: Duration;

    fn member(&self) -> &Member;

    /// Waits until a server may be started. Returns `None` if the agent is stopping.
    async fn wait_for_start(&self) -> io::Result<Option<Self::Start>>;

    /// Runs the server once, until it has exited. The process goes into `slot`, so that the
    /// supervisor can still stop it after dropping this future.
    async fn run_server(
        &self,
        start: &Self::Start,
        attempt: Attempt,
        slot: &mut Option<Process>,
    ) -> Ending;

    /// Adds to the error of a failed start whatever else the controller can find out.
    async fn explain_failure(&self, settings: &Settings, error: String) -> String;

    /// Publishes why the server does not start.
    fn report_start_failure(&self, problem: String);

    /// Prepares whatever change of the data the assignment needs, while the server goes on running.
    async fn next_data_change(&self) -> DataChange<'_>;

    /// Stops reporting the server as confirmed and ready, because it is about to be stopped.
    fn withdraw_readiness(&self);

    /// Publishes that no server is running.
    fn record_exit(&self);

    /// Called when the data was replaced, erased or lost.
    fn on_data_changed(&self);
}

/// One attempt to start the server.
pub(crate) struct Attempt {
    pub settings: Settings,
    /// Present if this attempt is the fallback to the last good settings.
    pub rejected: Option<RejectedSettings>,
    /// How many runs in a row have been short.
    pub failures: u32,
}

/// How a run of the server ended.
pub(crate) enum Ending {
    /// The agent stopped the server, and the back-off starts over.
    Stopped,
    /// The server exited, and nothing suggests that it cannot start again.
    Exited,
    /// A service that the server needs cannot be reached yet.
    Unreachable(String),
    /// The server did not start, perhaps because of its settings.
    Failed(String),
}

/// A change of the data that is prepared, and waits for the server to stop.
pub(crate) struct DataChange<'a> {
    /// Whether the change builds on the old data, so that the server has to stop cleanly.
    pub needs_clean_stop: bool,
    pub apply: LocalBoxFuture<'a, io::Result<()>>,
}

/// The part of an assignment that a server is started with. When it changes, a start that has
/// failed is worth another attempt at once.
#[derive(Default, PartialEq)]
pub(crate) struct WantedConfig {
    settings: Settings,
    startup: Option<StartupConfig>,
}

impl WantedConfig {
    pub(crate) fn of(assignment: &Assignment) -> Self {
        let cluster = assignment.order.self_managed.as_ref();
        Self {
            settings: assignment.settings().clone(),
            startup: cluster.map(|cluster| cluster.startup_config.clone()),
        }
    }
}

/// Returns once the agent has been told to stop, and the server has exited.
pub(crate) async fn run<C: Supervised>(controller: &C) -> Result<(), volume::Error> {
    let member = controller.member();
    let mut slot = None;
    while !member.is_stopping() {
        let change = tokio::select! {
            outcome = restart_until_stopped(controller, &mut slot) => return Ok(outcome?),
            change = controller.next_data_change() => Some(change),
            () = member.wait_until(|| !member.is_volume_intact()) => None,
        };
        if let Some(mut process) = slot.take() {
            controller.withdraw_readiness();
            if change.as_ref().is_some_and(|change| change.needs_clean_stop) {
                process.terminate(C::STOP_DEADLINE).await;
            } else {
                // The data has gone or is about to go, so a clean stop would preserve nothing.
                process.kill().await;
            }
        }
        controller.record_exit();
        match change {
            Some(change) => change.apply.await?,
            None => {
                member.reopen_volume()?;
                tracing::warn!("files have gone from the volume, so this is a new disk");
            }
        }
        controller.on_data_changed();
    }
    Ok(())
}

async fn restart_until_stopped(
    controller: &impl Supervised,
    slot: &mut Option<Process>,
) -> io::Result<()> {
    let member = controller.member();
    let wanted = || member.assignment().as_deref().map(WantedConfig::of).unwrap_or_default();
    let mut failures = 0;
    let mut last_ran = Instant::now();
    while let Some(start) = controller.wait_for_start().await? {
        let tried = wanted();
        let started = Instant::now();
        match run_with_fallback(controller, &start, &tried.settings, failures, slot).await {
            Ending::Stopped => {
                failures = 0;
                last_ran = Instant::now();
            }
            Ending::Exited => last_ran = Instant::now(),
            Ending::Unreachable(_) if last_ran.elapsed() < UNREACHABLE_GRACE => {
                let _ = timeout(UNREACHABLE_RETRY, member.wait_until(|| wanted() != tried)).await;
                continue;
            }
            Ending::Unreachable(error) | Ending::Failed(error) => {
                // The failure says nothing about a configuration that has arrived meanwhile.
                if wanted() == tried {
                    let problem = controller.explain_failure(&tried.settings, error).await;
                    tracing::error!("the server does not start: {problem}");
                    controller.report_start_failure(problem);
                }
            }
        }
        failures = if started.elapsed() < STABLE_AFTER { failures + 1 } else { 1 };
        let interrupted = member.wait_until(|| member.is_stopping() || wanted() != tried);
        let _ = timeout(back_off(failures), interrupted).await;
    }
    Ok(())
}

/// Runs the server on the wanted settings. If it fails on them, runs it on the last good ones.
async fn run_with_fallback<C: Supervised>(
    controller: &C,
    start: &C::Start,
    wanted: &Settings,
    failures: u32,
    slot: &mut Option<Process>,
) -> Ending {
    let attempt = Attempt { settings: wanted.clone(), rejected: None, failures };
    let ending = controller.run_server(start, attempt, slot).await;
    let last_good = controller.member().volume().last_good_settings().filter(|good| good != wanted);
    match (ending, last_good) {
        (Ending::Failed(error), Some(settings)) => {
            tracing::warn!("going back to the last good settings, because of: {error}");
            let rejected = Some(RejectedSettings { settings: wanted.clone(), error });
            controller.run_server(start, Attempt { settings, rejected, failures }, slot).await
        }
        (ending, _) => ending,
    }
}

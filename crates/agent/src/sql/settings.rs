//! Applies the assigned settings to a running server as far as that needs no restart, and reads
//! them back.

use std::cell::Ref;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{Accepted, Settings, parameter_key};
use quorate_engines::Error;
use quorate_protocol::{Assignment, Effects, SettingsState};
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::settings_check::settings_errors;
use crate::server::{PerProcess, ServerProcess};
use crate::state::Published;

const RETRY: Duration = Duration::from_millis(500);
const PREVIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// What a verdict is about. With a new spec or a new operation, the settings are read back again.
#[derive(Clone, PartialEq)]
struct Wanted {
    settings: Settings,
    generation: i64,
    request: Option<Accepted>,
}

impl Wanted {
    fn of(assignment: &Assignment) -> Self {
        Self {
            settings: assignment.settings().clone(),
            generation: assignment.generation,
            request: assignment.order.request.clone(),
        }
    }
}

/// What is known of the running server's settings.
#[derive(Default)]
pub(super) struct AppliedSettings {
    /// What the server has been given, if any of that was given after its start.
    given: PerProcess<Settings>,
    verdict: PerProcess<(Wanted, SettingsState)>,
}

impl AppliedSettings {
    /// The verdict on that assignment's settings, which is unknown until they have been read back.
    pub(super) fn state_for(
        &self,
        process: &ServerProcess,
        assignment: &Assignment,
    ) -> SettingsState {
        match self.verdict.of(process) {
            Some((wanted, state)) if *wanted == Wanted::of(assignment) => state.clone(),
            _ => SettingsState::Unknown,
        }
    }

    fn given_to(&self, process: &ServerProcess) -> Settings {
        self.given.of(process).unwrap_or(&process.started_with.settings).clone()
    }
}

pub(super) struct SettingsSync {
    context: Rc<Context>,
    state: Published<AppliedSettings>,
}

impl SettingsSync {
    pub(super) fn new(context: Rc<Context>) -> Self {
        Self { state: context.member.published(), context }
    }

    pub(super) fn state(&self) -> Ref<'_, AppliedSettings> {
        self.state.get()
    }

    /// `check_peer_login` says why other members could not log in to the server, if they could not.
    pub(super) async fn run(
        &self,
        check_peer_login: impl AsyncFn() -> Option<String>,
    ) -> Infallible {
        loop {
            let (process, wanted) = self.context.member.wait_for(|| self.due()).await;
            let outcome = tokio::select! {
                biased;
                () = self.context.wait_for_exit(&process) => continue,
                outcome = self.apply(&process, &wanted.settings, &check_peer_login) => outcome,
            };
            match outcome {
                Ok(verdict) => {
                    // Nothing tells this member when the primary has the settings, so it polls.
                    let waits_for_primary = matches!(verdict, SettingsState::PrimaryFirst(_));
                    self.record_verdict(&process, wanted, verdict);
                    if waits_for_primary {
                        sleep(RETRY).await;
                    }
                }
                Err(error) => {
                    tracing::warn!("{error}");
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// The running server and its wanted settings, if there is no final verdict on them yet.
    fn due(&self) -> Option<(Rc<ServerProcess>, Wanted)> {
        // During a failover, nothing else is to keep the server busy.
        let assignment = self
            .context
            .member
            .assignment()
            .filter(|assignment| !assignment.order.pauses_writes)?;
        let process = self.context.running_process()?;
        let verdict = self.state().state_for(&process, &assignment);
        matches!(verdict, SettingsState::Unknown | SettingsState::PrimaryFirst(_))
            .then(|| (process, Wanted::of(&assignment)))
    }

    fn record_verdict(&self, process: &ServerProcess, wanted: Wanted, verdict: SettingsState) {
        match &verdict {
            SettingsState::Refused(reason) => tracing::warn!("the settings are refused: {reason}"),
            SettingsState::Applied => {
                // If this fails, the earlier good settings remain, and they serve as a fallback too.
                let stored =
                    self.context.member.volume_mut().set_last_good_settings(&wanted.settings);
                if let Err(error) = stored {
                    tracing::warn!("cannot store the settings as good: {error}");
                }
            }
            SettingsState::NeedsRestart(_)
            | SettingsState::PrimaryFirst(_)
            | SettingsState::Unknown => {}
        }
        self.state.update(|state| state.verdict.set(process, (wanted, verdict)));
    }

    /// What it would take for the running server to have these settings. This changes nothing.
    pub(super) async fn preview(&self, wanted: &Settings) -> Result<Effects, Error> {
        let context = &*self.context;
        let process = context.server.get().process.clone().ok_or(Error::Refused)?;
        let given = self.state().given_to(&process);
        let refusal = match process.rejection_of(wanted) {
            Some(error) => Some(format!("the server does not start on them ({error})")),
            None if given == *wanted => None,
            None => settings_errors(context, wanted).await?,
        };
        if refusal.is_some() {
            return Ok(Effects { refusal, ..Effects::default() });
        }
        let data = context.member.data_folder();
        let ask = async {
            context.engine.settings_session(&data).await?.preview_settings(&given, wanted).await
        };
        // A session that was opened while the server started may never get an answer.
        timeout(PREVIEW_TIMEOUT, ask).await.map_err(|_| {
            Error::Connect(format!("no answer about the settings in {PREVIEW_TIMEOUT:?}"))
        })?
    }

    async fn apply(
        &self,
        process: &ServerProcess,
        wanted: &Settings,
        check_peer_login: &impl AsyncFn() -> Option<String>,
    ) -> Result<SettingsState, Error> {
        let Context { member, engine, .. } = &*self.context;
        let Effects { at_once, at_restart, primary_first, refusal } = self.preview(wanted).await?;
        if let Some(reason) = refusal {
            return Ok(SettingsState::Refused(reason));
        }
        let mut refusal = None;
        if !at_once.is_empty() {
            let data = member.data_folder();
            refusal = match engine
                .settings_session(&data)
                .await?
                .apply_settings(wanted, &at_once)
                .await
            {
                Err(Error::Statement { message, .. }) => {
                    return Ok(SettingsState::Refused(message));
                }
                outcome => outcome?,
            };
            tracing::info!("changed {}", at_once.join(", "));
        }

        // The settings count as given even if one of them read back as another value, so that going
        // back to the earlier settings undoes them.
        let is_deferred = |name: &str| {
            let mut deferred = at_restart.iter().chain(&primary_first);
            deferred.any(|other| parameter_key(other) == parameter_key(name))
        };
        let mut given = self.state().given_to(process);
        given.retain(|name, _| is_deferred(name));
        given.extend(wanted.clone().into_iter().filter(|(name, _)| !is_deferred(name)));
        self.state.update(|state| state.given.set(process, given));

        let is_new = member.volume().last_good_settings().is_some_and(|good| good != *wanted);
        if is_new && refusal.is_none() && at_restart.is_empty() {
            refusal = check_peer_login().await;
        }
        let is_primary = member
            .assignment()
            .is_some_and(|assignment| assignment.order.primary() == Some(member.ordinal));
        Ok(match refusal {
            Some(reason) => SettingsState::Refused(reason),
            None if at_restart.is_empty() && primary_first.is_empty() => SettingsState::Applied,
            // For these settings a primary restarts as the primary, which applies `at_restart` too.
            None if at_restart.is_empty() || is_primary && !primary_first.is_empty() => {
                SettingsState::PrimaryFirst(primary_first)
            }
            None => SettingsState::NeedsRestart(at_restart),
        })
    }
}

//! Runs a self-managed server once: starts it, reads it, and stops it when it has to restart.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use quorate_api::{Disruption, DisruptionPhase, Settings, UpdateAction};
use quorate_engines::{Error, ReadBack};
use quorate_protocol::Assignment;
use tokio::time::{Instant, sleep, timeout};

use super::context::{Context, cluster_of};
use super::readings::Status;
use crate::process::Process;
use crate::server::StartedWith;
use crate::state::Published;
use crate::supervisor::{Attempt, Ending, UNREACHABLE_GRACE};
use crate::volume::files;

/// How long the server may take to stop. It first commits what it has indexed, and a pod has a minute
/// in all.
pub(super) const STOP_DEADLINE: Duration = Duration::from_secs(45);

const READ_INTERVAL: Duration = Duration::from_millis(500);

/// How long it may take to tell the other servers that this one is about to stop.
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(3);

/// Makes the data folder of a new server, unless the volume has data.
pub(super) fn ensure_data(context: &Context, assignment: &Assignment) -> io::Result<()> {
    let mut volume = context.member.volume_mut();
    if volume.has_data() {
        return Ok(());
    }
    let workspace = volume.workspace()?;
    DirBuilder::new().mode(0o700).create(workspace.data())?;
    context.engine.initialise(&workspace.data(), assignment)?;
    files::sync_all(&workspace.data())?;
    volume.install(&workspace.data(), None)
}

/// Why the agent stops a running server.
enum StopReason {
    /// See [`ServerRunner::must_stop`].
    Ordered,
    /// A new setting reads back as another value.
    SettingsMismatch(String),
    /// Some of the data does not open on the new settings.
    DataDoesNotOpen(String),
    /// The server can recover only through a restart. Its output says why.
    Broken,
}

pub(super) struct ServerRunner<'a> {
    pub context: &'a Context,
    pub status: &'a Published<Status>,
    /// The assignment that the server is started under.
    pub assignment: &'a Assignment,
}

impl ServerRunner<'_> {
    pub(super) async fn run(&self, attempt: Attempt, slot: &mut Option<Process>) -> Ending {
        let Context { member, engine, .. } = self.context;
        let Attempt { settings, rejected, .. } = attempt;
        let data = member.data_folder();
        let keyring = member.keyring().serial;
        let command = tokio::select! {
            command = engine.serve(&data, &settings, self.assignment) => command,
            () = member.wait_until(|| member.is_stopping()) => return Ending::Exited,
        };
        let process = match command.map(|command| Process::spawn(member, command)) {
            Ok(Ok(process)) => slot.insert(process),
            Ok(Err(error)) => return Ending::Failed(error),
            Err(error @ Error::Connect(_)) => return Ending::Unreachable(error.to_string()),
            Err(error) => return Ending::Failed(error.to_string()),
        };
        let revision = self.assignment.order.revision;
        let started_with = StartedWith { revision, keyring, settings: settings.clone(), rejected };
        let startup_config =
            cluster_of(self.assignment).map(|cluster| cluster.startup_config.clone());
        self.status.update(|status| {
            status.record_start(process.id(), started_with);
            status.readings.startup_config = startup_config.unwrap_or_default();
        });

        let stop_reason = tokio::select! {
            _ = process.exited() => None,
            () = member.wait_until(|| self.must_stop()) => Some(StopReason::Ordered),
            reason = self.read_until_failure(&settings) => Some(reason),
            never = engine.maintain() => match never {},
        };
        let was_live = self.was_live();
        // Read now, because the errors that the server prints as it stops would replace this one.
        let cause = process.last_error().map(|error| format!(": {error}")).unwrap_or_default();
        if stop_reason.is_some() {
            self.stop(process).await;
        }
        self.status.update(Status::record_exit);
        match stop_reason {
            Some(StopReason::Ordered) => Ending::Exited,
            Some(StopReason::SettingsMismatch(error)) => Ending::Failed(error),
            Some(StopReason::DataDoesNotOpen(error)) => Ending::Failed(error + &cause),
            Some(StopReason::Broken) if was_live => Ending::Exited,
            None if was_live || process.was_killed().await => {
                tracing::warn!("the server has exited, and is started again");
                Ending::Exited
            }
            Some(StopReason::Broken) | None => Ending::Failed(process.exit_message().await),
        }
    }

    /// Whether this run of the server has been part of the cluster.
    fn was_live(&self) -> bool {
        self.status.get().readings.live_at.is_some()
    }

    async fn stop(&self, process: &mut Process) {
        tracing::info!("stopping the server");
        if self.context.is_live()
            && !matches!(
                timeout(WITHDRAW_TIMEOUT, self.context.engine.withdraw()).await,
                Ok(Ok(()))
            )
        {
            tracing::warn!("the other servers could not be told beforehand");
        }
        self.status.update(Status::forget_health);
        process.terminate(STOP_DEADLINE).await;
    }

    /// Whether the server has to stop: because the agent does, for a rolling restart, or because the
    /// server has never been live and the record now has something that may fix that.
    fn must_stop(&self) -> bool {
        let member = &self.context.member;
        let at_start = self.assignment;
        let Some(latest) = member.assignment() else { return false };
        let Some((old, new)) = cluster_of(at_start).zip(cluster_of(&latest)) else { return false };
        let is_restart_due = matches!(
            new.disruptions.get(&latest.member),
            Some(Disruption { action: UpdateAction::Restart(revision), phase: DisruptionPhase::Updating })
                if at_start.order.revision < *revision
        );
        let may_now_bootstrap = new.bootstrap_disks.contains(&latest.disk)
            && !old.bootstrap_disks.contains(&latest.disk);
        let has_new_config = may_now_bootstrap
            || latest.settings() != at_start.settings()
            || old.startup_config.ensemble != new.startup_config.ensemble
            || old.startup_config.protection != new.startup_config.protection;
        member.is_stopping() || is_restart_due || has_new_config && !self.was_live()
    }

    async fn read_until_failure(&self, settings: &Settings) -> StopReason {
        let last_good = self.context.member.volume().last_good_settings();
        let can_fall_back = last_good.is_some_and(|good| good != *settings);
        let mut answered = Instant::now();
        loop {
            match self.read(settings, can_fall_back).await {
                Ok(Some(reason)) => return reason,
                Ok(None) => answered = Instant::now(),
                Err(Error::Unsound(_)) => return StopReason::Broken,
                Err(error)
                    if answered.elapsed() > UNREACHABLE_GRACE
                        || matches!(error, Error::Denied(_)) =>
                {
                    self.status.update(|status| status.problem = Some(error.to_string()));
                }
                Err(error) => tracing::debug!("{error}"),
            }
            sleep(if self.context.is_live() { READ_INTERVAL } else { READ_INTERVAL / 2 }).await;
        }
    }

    /// Publishes the server's health, and reads its settings back once it is live.
    async fn read(
        &self,
        settings: &Settings,
        can_fall_back: bool,
    ) -> Result<Option<StopReason>, Error> {
        let Context { member, engine, .. } = self.context;
        let health = engine.health().await?;
        self.status.update(|status| status.record_health(health.clone()));
        if !health.live || self.status.get().readings.settings_check.is_some() {
            return Ok(None);
        }
        let ReadBack { mismatch, failure } = engine.read_back(settings).await?;
        let check = match mismatch {
            Some(mismatch) if can_fall_back => {
                return Ok(Some(StopReason::SettingsMismatch(mismatch)));
            }
            Some(mismatch) => Err(mismatch),
            None if can_fall_back && failure.is_some() => {
                return Ok(failure.map(StopReason::DataDoesNotOpen));
            }
            // Some of the data may yet fail to open, so the settings do not count as good so far.
            None if can_fall_back && !health.healthy => return Ok(None),
            None => Ok(member.volume_mut().set_last_good_settings(settings)?),
        };
        self.status.update(|status| status.readings.settings_check = Some(check));
        Ok(None)
    }
}

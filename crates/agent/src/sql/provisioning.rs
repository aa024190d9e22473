//! Prepares a member's data. New data is built beside the data folder, so no server ever serves half
//! of it.

use std::cell::Ref;
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{Address, Settings};
use quorate_archive::Meter;
use quorate_engines::{self as engines, Purpose};
use quorate_protocol::{RestoreProgress, Role};
use tokio::time::{Instant, sleep, timeout};

use super::backups::restore;
use super::context::Context;
use super::settings_check::add_settings_errors;
use crate::archives::FailedRestore;
use crate::clock::back_off;
use crate::member::Member;
use crate::state::Published;
use crate::volume::{Workspace, files};

/// The shortest pause after a restore has failed.
const RESTORE_RETRY: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Run(String),
    #[error(transparent)]
    Engine(#[from] engines::Error),
    #[error("cannot write to the volume: {0}")]
    Write(#[from] io::Error),
    #[error("the copy from {0} brought nothing for {1} s, and starts again")]
    Stalled(Address, u64),
}

/// How the cluster's first data is to be made.
#[derive(Clone, PartialEq)]
pub(crate) struct FirstData {
    settings: Settings,
    /// The record's description of what to restore. Without it the data is new and empty.
    restore_from: Option<String>,
}

impl FirstData {
    /// The first data that the member has to make, if it has to.
    pub(crate) fn needed_by(member: &Member) -> Option<Self> {
        let assignment = member.assignment()?;
        (assignment.role == Role::Initialise && !member.volume().has_data()).then(|| Self {
            // Never a canary's settings, because new data has no earlier settings to fall back on.
            settings: assignment.order.accepted_settings.clone(),
            restore_from: assignment.order.restored.clone(),
        })
    }
}

/// What an observation says about data that is being prepared.
#[derive(Default)]
pub(super) struct ProvisioningStatus {
    /// Why data cannot be made or copied.
    pub problem: Option<String>,
    pub failed_restore: Option<FailedRestore>,
    pub restore: Option<RestoreProgress>,
}

pub(crate) struct Provisioner {
    context: Rc<Context>,
    status: Published<ProvisioningStatus>,
}

impl Provisioner {
    pub(super) fn new(context: Rc<Context>) -> Self {
        Self { status: context.member.published(), context }
    }

    pub(super) fn status(&self) -> Ref<'_, ProvisioningStatus> {
        self.status.get()
    }

    /// Forgets all about the data that was being prepared.
    pub(super) fn reset(&self) {
        self.status.set(ProvisioningStatus::default());
    }

    pub(super) fn forget_problem(&self) {
        self.status.update_silently(|status| status.problem = None);
    }

    /// Publishes an error as the member's problem, and logs it if it is new.
    pub(crate) fn report_error(&self, error: &Error) {
        let problem = Some(error.to_string());
        if self.status().problem != problem {
            tracing::error!("{error}");
            self.status.update(|status| status.problem = problem);
        }
    }

    /// Retries `attempt` for whatever `needed` returns until it succeeds, and starts over whenever the
    /// need changes. `attempt` gets the number of failures so far. It returns `None` to be called
    /// again at once.
    pub(crate) async fn prepare<N: PartialEq + Clone, T>(
        &self,
        needed: impl Fn() -> Option<N>,
        attempt: impl AsyncFn(&N, u32) -> Result<Option<T>, Error>,
    ) -> (N, T) {
        loop {
            let need = needed();
            let work = async {
                let Some(need) = &need else { return pending().await };
                let mut failures = 0;
                loop {
                    match attempt(need, failures).await {
                        Ok(Some(prepared)) => return (need.clone(), prepared),
                        Ok(None) => {}
                        Err(error) => {
                            self.report_error(&error);
                            failures += 1;
                            // Unlike a server, this pauses after the first failure too.
                            sleep(back_off(failures + 1)).await;
                        }
                    }
                }
            };
            tokio::select! {
                biased;
                () = self.context.member.wait_until(|| needed() != need) => {}
                prepared = work => return prepared,
            }
            self.reset();
        }
    }

    /// Makes the cluster's first data, and flushes it.
    pub(crate) async fn make_first_data(&self, first: &FirstData) -> Result<Workspace, Error> {
        let workspace = match &first.restore_from {
            Some(source) => self.restore(&first.settings, source).await,
            None => self.initialise(&first.settings, Purpose::Member).await?,
        };
        flush(&workspace).await?;
        Ok(workspace)
    }

    /// Makes new, empty data.
    pub(crate) async fn initialise(
        &self,
        settings: &Settings,
        purpose: Purpose,
    ) -> Result<Workspace, Error> {
        let Context { member, engine, .. } = &*self.context;
        let workspace = member.volume().workspace()?;
        match engine.initialise(&**member, &workspace.data(), settings, purpose).await {
            Ok(()) => Ok(workspace),
            Err(error) => Err(Error::Run(
                add_settings_errors(&self.context, settings, error.to_string()).await,
            )),
        }
    }

    /// Retries until it succeeds, with whatever task the operator sends for that source.
    async fn restore(&self, settings: &Settings, source: &str) -> Workspace {
        let member = &self.context.member;
        let current_task =
            || member.tasks().restore.clone().filter(|task| task.restore.describe() == source);
        let mut failed_at_bytes = 0;
        loop {
            let task = member.wait_for(current_task).await;
            let meter = Meter::default();
            let started = Instant::now();
            let on_progress = |progress: RestoreProgress| {
                self.status.update(|status| {
                    // The last failure is reported until this attempt has got further than that one.
                    status.failed_restore.take_if(|_| progress.fetched > failed_at_bytes);
                    status.restore = Some(progress);
                });
            };
            let message =
                match restore::attempt(&self.context, &task, settings, &meter, on_progress).await {
                    Ok(workspace) => return workspace,
                    Err(error) => error.message,
                };
            let failed = FailedRestore { generation: task.generation, message };
            if self.status().failed_restore.as_ref() != Some(&failed) {
                tracing::error!("cannot restore: {}", failed.message);
            }
            self.status.update(|status| {
                status.failed_restore = Some(failed);
                status.restore = None;
            });
            failed_at_bytes = meter.bytes();
            // The pause is as long as the attempt, because the next one may fetch as much again and
            // fail at the same place.
            let task_changed = member.wait_until(|| current_task().as_ref() != Some(&task));
            if timeout(RESTORE_RETRY.max(started.elapsed()), task_changed).await.is_ok() {
                self.status.update(|status| status.failed_restore = None);
            }
        }
    }
}

/// Flushes the data in a workspace, on another thread.
pub(crate) async fn flush(workspace: &Workspace) -> io::Result<()> {
    let folder = workspace.data();
    tokio::task::spawn_blocking(move || files::sync_all(&folder)).await?
}

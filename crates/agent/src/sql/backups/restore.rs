//! Builds data from an archive: unpacks a backup, and replays the logs after it.

use std::time::Duration;

use quorate_api::Settings;
use quorate_archive::{Archive, Meter, RestorePoint};
use quorate_engines::RecoveryTarget;
use quorate_protocol::{RestoreProgress, RestoreTask, TaskError};
use tokio::time::sleep;

use super::pipe;
use crate::archives::{permanent_error, task_error};
use crate::sql::context::Context;
use crate::volume::Workspace;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// Restores into a new workspace. `meter` counts the bytes that were fetched.
pub(crate) async fn attempt(
    context: &Context,
    task: &RestoreTask,
    settings: &Settings,
    meter: &Meter,
    on_progress: impl Fn(RestoreProgress),
) -> Result<Workspace, TaskError> {
    let time = task.restore.time().map_err(permanent_error)?;
    let archive = Archive::open(&task.access)?;
    let plan = archive.plan(RestorePoint { backup: task.restore.backup(), time }).await?;
    plan.check_engine(&task.engine, &task.series)?;
    let target = RecoveryTarget {
        base: plan.backup.at_most.writes(),
        holds: plan.backup.at_least.union(&plan.holds).writes(),
        line: plan.backup.at_most.union(&plan.holds).writes(),
        time: time.filter(|_| !plan.logs.is_empty()),
    };
    let member = &*context.member;
    let engine = context.backups().map_err(task_error)?;
    let workspace = member.volume().workspace().map_err(task_error)?;
    let data = workspace.data();
    let work = async {
        let (reader, writer) = pipe()?;
        let fetch = archive.fetch(std::slice::from_ref(&plan.backup.data), writer, meter);
        run_both_ends(fetch, engine.unpack(member, reader, &data)).await?;
        let (reader, writer) = pipe()?;
        let fetch = archive.fetch(&plan.logs, writer, meter);
        run_both_ends(fetch, engine.restore(member, &data, settings, reader, &target)).await
    };
    let report_progress = async {
        loop {
            on_progress(RestoreProgress { fetched: meter.bytes(), total: plan.size() });
            sleep(PROGRESS_INTERVAL).await;
        }
    };
    tokio::select! {
        () = report_progress => {}
        outcome = work => outcome?,
    }
    tracing::info!("restored {}", plan.describe());
    Ok(workspace)
}

/// Runs both ends of a pipe, and fails with the error of the end that broke it.
async fn run_both_ends(
    fetch: impl Future<Output = Result<(), quorate_archive::Error>>,
    consume: impl Future<Output = Result<(), quorate_engines::Error>>,
) -> Result<(), TaskError> {
    let fetch = async {
        match fetch.await {
            // The consumer has closed the pipe, so wait for its error, which says why.
            broken @ Err(quorate_archive::Error::Stream(_)) => Ok(broken),
            outcome => Ok(Ok(outcome?)),
        }
    };
    let (fetched, ()) = tokio::try_join!(fetch, async { consume.await.map_err(task_error) })?;
    Ok(fetched?)
}

//! Makes the cluster's first data from an archive. Like any, it is built beside the data folder,
//! so no server ever serves half of it.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::Settings;
use quorate_archive::{Archive, Meter, RestorePoint};
use quorate_engines::RecoveryTarget;
use quorate_protocol::{RestoreProgress, RestoreTask, TaskError};
use tokio::time::{Instant, sleep, timeout};

use super::{pipe, setback};
use crate::agent::Agent;
use crate::process::Children;
use crate::volume::Workspace;

const PROGRESS: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(3);

/// Why the last try failed.
#[derive(PartialEq)]
pub(crate) struct FailedRestore {
    generation: i64,
    message: String,
}

impl FailedRestore {
    /// A new spec's assignment comes before its task, and may have mended the cause.
    pub(crate) fn problem_of(&self, generation: i64) -> Option<String> {
        (self.generation == generation).then(|| self.message.clone())
    }
}

/// Tries until it works, with whatever task the operator gives for that source.
pub(crate) async fn restore(agent: &Rc<Agent>, settings: &Settings, source: &str) -> Workspace {
    let given = || agent.facts().tasks.restore.clone().filter(|it| it.restore.describe() == source);
    let mut furthest = 0;
    loop {
        let task = agent.when(given).await;
        let (meter, started) = (Meter::default(), Instant::now());
        let message = match attempt(agent, &task, settings, &meter, furthest).await {
            Ok(workspace) => return workspace,
            Err(setback) => setback.message,
        };
        let failed = FailedRestore { generation: task.generation, message };
        if agent.facts().failed_restore.as_ref() != Some(&failed) {
            tracing::error!("cannot restore: {}", failed.message);
        }
        agent.note(|facts| (facts.failed_restore, facts.news.restore) = (Some(failed), None));
        furthest = meter.bytes();
        // The next try may fetch as much again, and fail at the same place.
        let changed = agent.until(|| given().as_ref() != Some(&task));
        if timeout(RETRY.max(started.elapsed()), changed).await.is_ok() {
            agent.note(|facts| facts.failed_restore = None);
        }
    }
}

/// The last failure is told until this try has fetched more than that one.
async fn show(agent: &Agent, meter: &Meter, total: u64, furthest: u64) -> Infallible {
    loop {
        agent.note(|facts| {
            facts.news.restore = Some(RestoreProgress { fetched: meter.bytes(), total });
            facts.failed_restore.take_if(|_| meter.bytes() > furthest);
        });
        sleep(PROGRESS).await;
    }
}

async fn attempt(
    agent: &Rc<Agent>,
    task: &RestoreTask,
    settings: &Settings,
    meter: &Meter,
    furthest: u64,
) -> Result<Workspace, TaskError> {
    let time = task.restore.time().map_err(|message| TaskError { message, is_permanent: true })?;
    let archive = Archive::open(&task.access)?;
    let plan = archive.plan(RestorePoint { backup: task.restore.backup(), time }).await?;
    plan.check_engine(&task.engine, &task.series)?;
    let recovery = RecoveryTarget {
        base: plan.backup.at_most.writes(),
        holds: plan.backup.at_least.union(&plan.holds).writes(),
        line: plan.backup.at_most.union(&plan.holds).writes(),
        time: time.filter(|_| !plan.logs.is_empty()),
    };
    let workspace = agent.volume.borrow().workspace().map_err(setback)?;
    let (data, engine, runner) =
        (workspace.data(), agent.backups().map_err(setback)?, Children(agent));
    let work = async {
        let (reader, writer) = pipe()?;
        let fetch = archive.fetch(std::slice::from_ref(&plan.backup.data), writer, meter);
        feed(fetch, engine.unpack(&runner, reader, &data)).await?;
        let (reader, writer) = pipe()?;
        let fetch = archive.fetch(&plan.logs, writer, meter);
        feed(fetch, engine.restore(&runner, &data, settings, reader, &recovery)).await
    };
    tokio::select! {
        never = show(agent, meter, plan.size(), furthest) => match never {},
        outcome = work => outcome?,
    }
    tracing::info!("restored {}", plan.describe());
    Ok(workspace)
}

/// Runs both ends of a pipe, and fails with the words of the one that broke it.
async fn feed(
    fetch: impl Future<Output = Result<(), quorate_archive::Error>>,
    consume: impl Future<Output = Result<(), quorate_engines::Error>>,
) -> Result<(), TaskError> {
    let fetch = async {
        match fetch.await {
            broken @ Err(quorate_archive::Error::Stream(_)) => Ok(broken),
            outcome => Ok(Ok(outcome?)),
        }
    };
    Ok(tokio::try_join!(fetch, async { consume.await.map_err(setback) })?.0?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_not_held_against_the_next_spec() {
        let failed = FailedRestore { generation: 3, message: "no such backup".to_owned() };
        assert_eq!(failed.problem_of(3).as_deref(), Some("no such backup"));
        assert_eq!(failed.problem_of(4), None);
    }
}

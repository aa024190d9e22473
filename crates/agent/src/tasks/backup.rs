//! Takes one backup at a time: from the engine through a pipe into the archive, the manifest last.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::TryFutureExt;
use jiff::Timestamp;
use quorate_api::History;
use quorate_archive::{Archive, Backup, Meter};
use quorate_protocol::{BackupProgress, BackupTask, TaskError};
use tokio::time::{sleep, timeout};

use super::{fleeting, fresh_position, millisecond, open, pipe, setback};
use crate::agent::Agent;
use crate::process::Children;

/// How long the server gets to start, and to catch up.
const PATIENCE: Duration = Duration::from_mins(2);

const PROGRESS: Duration = Duration::from_millis(500);

pub(super) async fn keep(agent: &Rc<Agent>) -> Infallible {
    // Attempts whose parts are still to be deleted.
    let mut unfinished = Vec::new();
    loop {
        let task = agent.when(|| agent.facts().tasks.backup.clone()).await;
        let withdrawn =
            || agent.until(|| agent.facts().tasks.backup.iter().all(|it| it.id != task.id));
        let tell = |news| agent.note(|facts| facts.news.backup = Some((task.id.clone(), news)));
        let meter = Meter::default();
        let progress = async {
            loop {
                tell(BackupProgress::Running(meter.bytes()));
                sleep(PROGRESS).await;
            }
        };
        tokio::select! {
            () = withdrawn() => {}
            () = progress => {}
            outcome = attempt(agent, &task, &meter, &mut unfinished) => tell(match outcome {
                Ok(it) => BackupProgress::Stored { size: it.size(), finished_at: it.finished_at },
                Err(setback) => {
                    tracing::warn!("backup {} failed: {}", task.name, setback.message);
                    BackupProgress::Failed(setback)
                }
            }),
        }
        for (archive, id) in std::mem::take(&mut unfinished) {
            if !matches!(timeout(PROGRESS * 10, archive.abandon_backup(&id)).await, Ok(Ok(()))) {
                unfinished.push((archive, id));
            }
        }
        withdrawn().await;
        agent.note(|facts| facts.news.backup = None);
    }
}

async fn attempt(
    agent: &Rc<Agent>,
    task: &BackupTask,
    meter: &Meter,
    unfinished: &mut Vec<(Archive, String)>,
) -> Result<Backup, TaskError> {
    let archive = open(agent, &task.access)?;
    archive.claim(&task.owner).await?;
    // An earlier life of the agent may have got this far.
    if let Some(backup) = archive.backup(&task.id).await? {
        return Ok(backup);
    }
    let caught_up = fresh_position(agent, |it| {
        it.finding.ready && it.position.applied.contains(&task.includes)
    });
    let at_least = timeout(PATIENCE, caught_up).await;
    let at_least =
        at_least.map_err(|_| fleeting("its member did not catch up with the primary"))?;
    // The copy of an earlier attempt may still be being deleted.
    let has_room = agent.until(|| !agent.facts().cramped);
    if agent.backups().map_err(setback)?.needs_room()
        && timeout(PATIENCE / 4, has_room).await.is_err()
    {
        let message = "this engine copies its data to the member's volume first, and that has no \
            room for a second copy; expand the volumes";
        return Err(TaskError { message: message.to_owned(), is_permanent: true });
    }
    unfinished.push((archive.clone(), task.id.clone()));
    let server = || agent.facts().life.as_ref().and_then(|life| life.pid);
    let first = server();
    let backup = tokio::select! {
        // Its data may be changed now, and then no reading would say what the backup holds.
        () = agent.until(|| server() != first) => Err(fleeting("its member's server stopped")),
        backup = copy(agent, task, &archive, meter, at_least.applied) => backup,
    }?;
    archive.complete_backup(&backup).await?;
    unfinished.pop();
    tracing::info!("backup {} is stored in {}", task.name, task.access.destination);
    Ok(backup)
}

async fn copy(
    agent: &Rc<Agent>,
    task: &BackupTask,
    archive: &Archive,
    meter: &Meter,
    at_least: History,
) -> Result<Backup, TaskError> {
    let (source, workspace) = (agent.volume.borrow().data(), agent.volume.borrow().workspace());
    let (workspace, runner) = (workspace.map_err(setback)?, Children(agent));
    let ((reader, writer), scratch, started) = (pipe()?, workspace.data(), Timestamp::now());
    let (data, ()) = tokio::try_join!(
        archive.upload_backup(&task.id, reader, meter.clone()).err_into(),
        agent
            .backups()
            .map_err(setback)?
            .back_up(&runner, &source, &scratch, writer)
            .map_err(setback),
    )?;
    let at_most = timeout(PATIENCE, fresh_position(agent, |_| true)).await;
    let at_most = at_most.map_err(|_| fleeting("its member's server does not answer"))?.held();
    Ok(Backup {
        id: task.id.clone(),
        name: task.name.clone(),
        engine: task.owner.engine.clone(),
        version: agent.facts().version.clone().unwrap_or_default(),
        member: agent.member.name(&task.owner.cluster),
        cluster_template: task.cluster_template.clone(),
        started_at: millisecond(started, 0),
        finished_at: millisecond(Timestamp::now(), 1),
        at_least,
        at_most,
        data,
        collections: Vec::new(),
        files: Default::default(),
        aliases: Default::default(),
    })
}

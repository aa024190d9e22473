//! Backups and restores of collections. The servers move the data, each its own shards. The agents
//! see to it that each of them can, and one keeps the archive's manifests.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::{ArchiveAccess, History};
use quorate_archive::{Archive, Backup, Blob, RestorePoint, range};
use quorate_engines::{CollectionBackups, CollectionTransfer};
use quorate_protocol::{
    ArchiveProgress, ArchiveTask, BackupProgress, BackupTask, RepositoryStatus, RepositoryTask,
    RestorableRange, RestoreProgress, RestoreTask, TaskError, Tasks,
};
use tokio::time::{sleep, timeout};

use super::peer::Peer;
use crate::tasks::{fleeting, millisecond, open_beside, setback};

const RETRY: Duration = Duration::from_secs(3);
/// How often an archive is looked through for what has expired.
const ROUND: Duration = Duration::from_mins(10);

pub(super) async fn keep(peer: &Peer) -> Infallible {
    let Some(engine) = peer.engine.backups() else { return std::future::pending().await };
    let desk = Desk { peer, engine };
    let lock = || desk.engine.set_access(&peer.volume.borrow().data(), None).ok();
    lock();
    let _also_when_the_agent_stops = Finally(|| _ = lock());
    let repository = desk.follow(
        |it| &it.repository,
        async |it| desk.offer(it).await,
        || {
            lock();
            peer.note(|facts| facts.news.repository = None);
        },
    );
    let archive = desk.follow(
        |it| &it.archive,
        async |it| desk.tend(it).await,
        || {
            peer.note(|facts| facts.news.archive = None);
        },
    );
    let backup = desk.follow(
        |it| &it.backup,
        async |it| desk.back_up(it).await,
        || {
            peer.note(|facts| facts.news.backup = None);
        },
    );
    let restore = desk.follow(
        |it| &it.restore,
        async |it| desk.restore(it).await,
        || {
            peer.note(|facts| (facts.news.restore, facts.failed_restore) = (None, None));
        },
    );
    tokio::join!(repository, archive, backup, restore).0
}

struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

struct Desk<'a> {
    peer: &'a Peer,
    engine: &'a dyn CollectionBackups,
}

impl Desk<'_> {
    /// Works on each task of one kind for as long as it is given, and then tidies up.
    async fn follow<T: Clone + PartialEq>(
        &self,
        given: fn(&Tasks) -> &Option<T>,
        work: impl AsyncFn(&T),
        tidy: impl Fn(),
    ) -> Infallible {
        loop {
            let task = self.peer.when(|| given(&self.peer.facts().tasks).clone()).await;
            let withdrawn =
                || self.peer.until(|| given(&self.peer.facts().tasks).as_ref() != Some(&task));
            tokio::select! {
                () = withdrawn() => {}
                () = work(&task) => withdrawn().await,
            }
            tidy();
        }
    }

    fn open(&self, vault: &ArchiveAccess) -> Result<Archive, TaskError> {
        let own =
            [Some(self.peer.volume.borrow().root().to_owned()), self.peer.launch.transient.clone()];
        open_beside(&own, vault)
    }

    /// Says again and again whether this member's server could use the repository.
    async fn offer(&self, task: &RepositoryTask) {
        let (destination, mut is_reached) = (&task.access.destination, false);
        loop {
            let reach = if is_reached { Ok(()) } else { self.reach(task).await };
            is_reached = reach.is_ok();
            self.peer.note(|facts| {
                let has_it =
                    facts.life.as_ref().map(|life| life.outfit.has_repository(destination));
                facts.news.repository = has_it.map(|has_it| {
                    let lacking = || {
                        (!has_it)
                            .then(|| fleeting("its server was started without that repository"))
                    };
                    RepositoryStatus {
                        destination: destination.clone(),
                        error: reach.err().or_else(lacking),
                    }
                });
            });
            sleep(RETRY / 6).await;
        }
    }

    /// One member claims the archive. The others see that, unless each has a folder of its own.
    async fn reach(
        &self,
        RepositoryTask { access: vault, claim }: &RepositoryTask,
    ) -> Result<(), TaskError> {
        let archive = self.open(vault)?;
        match claim {
            Some(owner) => drop(archive.claim(owner).await?),
            None => match archive.owner().await {
                Err(quorate_archive::Error::Absent(url)) => {
                    return Err(fleeting(&format!(
                        "it finds no archive at {url}, which all have to share"
                    )));
                }
                other => drop(other?),
            },
        }
        self.peer.until(|| self.peer.volume.borrow().has_data()).await;
        self.engine.set_access(&self.peer.volume.borrow().data(), Some(vault)).map_err(setback)
    }

    /// Deletes what has expired, and says what is left.
    async fn tend(&self, task: &ArchiveTask) {
        loop {
            let round = async {
                let archive = self.open(&task.access)?;
                archive.claim(&task.owner).await?;
                let left = archive.prune(&task.retention, Timestamp::now()).await?;
                Ok(RestorableRange {
                    after: task.last_success,
                    range: range(&left, None, &History::default()),
                })
            };
            let outcome: Result<_, TaskError> = round.await;
            let pause = if outcome.is_ok() { ROUND } else { RETRY };
            let news = ArchiveProgress {
                destination: task.access.destination.clone(),
                error: outcome.clone().err(),
                restorable: outcome.ok(),
                ..ArchiveProgress::default()
            };
            self.peer.note(|facts| facts.news.archive = Some(news));
            sleep(pause).await;
        }
    }

    async fn back_up(&self, task: &BackupTask) {
        let tell = |news| self.peer.note(|facts| facts.news.backup = Some((task.id.clone(), news)));
        tell(BackupProgress::Running(0));
        let progress = async {
            loop {
                sleep(RETRY).await;
                if let Ok(archive) = self.open(&task.access)
                    && let Ok(files) = archive.files(&task.id).await
                {
                    tell(BackupProgress::Running(files.values().sum()));
                }
            }
        };
        match tokio::select! { outcome = self.attempt(task) => outcome, never = progress => never }
        {
            Ok(it) => tell(BackupProgress::Stored { size: it.size(), finished_at: it.finished_at }),
            Err(setback) => {
                tracing::warn!("backup {} failed: {}", task.name, setback.message);
                if let Ok(archive) = self.open(&task.access) {
                    // What a server still writes goes with a later round.
                    let _ = timeout(RETRY, archive.abandon_backup(&task.id)).await;
                }
                tell(BackupProgress::Failed(setback));
            }
        }
    }

    async fn attempt(&self, task: &BackupTask) -> Result<Backup, TaskError> {
        let (archive, started) = (self.open(&task.access)?, Timestamp::now());
        // An earlier life of the agent may have got this far.
        if let Some(backup) = archive.backup(&task.id).await? {
            return Ok(backup);
        }
        let mut collections = self.engine.names().await.map_err(setback)?;
        let refuse = |message| Err(TaskError { message, is_permanent: true });
        if let Some(unknown) = task.collections.iter().find(|it| !collections.contains(it)) {
            return refuse(format!("there is no collection {unknown}"));
        }
        collections.retain(|it| task.collections.is_empty() || task.collections.contains(it));
        // An empty backup would count as one of those that the retention keeps.
        if collections.is_empty() {
            return refuse("there is no collection to back up".to_owned());
        }
        for collection in &collections {
            let transfer = transfer(&task.access, &task.id, collection);
            self.engine.back_up(&transfer).await.map_err(setback)?;
        }
        let files = archive.files(&task.id).await?;
        let aliases = self.engine.aliases().await.map_err(setback)?;
        let backup = Backup {
            id: task.id.clone(),
            name: task.name.clone(),
            engine: task.owner.engine.clone(),
            version: self.peer.facts().version.clone().unwrap_or_default(),
            member: self.peer.launch.member.name(&task.owner.cluster),
            cluster_template: task.cluster_template.clone(),
            started_at: millisecond(started, 0),
            finished_at: millisecond(Timestamp::now(), 1),
            at_least: History::default(),
            at_most: History::default(),
            data: Blob::default(),
            files,
            aliases,
            collections,
        };
        if let Some(lacking) = self.engine.missing_from_backup(&backup.collections, &backup.files) {
            return refuse(format!(
                "the archive lacks {lacking}; every member has to reach the same one"
            ));
        }
        archive.complete_backup(&backup).await?;
        tracing::info!("backup {} is stored in {}", task.name, task.access.destination);
        Ok(backup)
    }

    async fn restore(&self, task: &RestoreTask) {
        let source = task.restore.describe();
        self.peer
            .until(|| {
                self.peer.assignment().is_some_and(|it| it.order.restored.as_ref() == Some(&source))
            })
            .await;
        while let Err(TaskError { message, .. }) = self.fetch(task).await {
            tracing::error!("cannot restore: {message}");
            self.peer.note(|facts| {
                (facts.failed_restore, facts.news.restore) =
                    (Some((task.generation, message)), None)
            });
            sleep(RETRY * 3).await;
        }
        self.peer.note(|facts| (facts.restored, facts.failed_restore) = (Some(source), None));
    }

    async fn fetch(&self, task: &RestoreTask) -> Result<(), TaskError> {
        let plan = Archive::open(&task.access)?
            .plan(RestorePoint {
                backup: task.restore.backup(),
                time: task.restore.time().ok().flatten(),
            })
            .await?;
        plan.check_engine(&task.engine, &task.series)?;
        let (backup, mut fetched) = (&plan.backup, 0);
        for collection in &backup.collections {
            self.peer.note(|facts| {
                facts.news.restore = Some(RestoreProgress { fetched, total: plan.size() })
            });
            self.engine
                .restore(&transfer(&task.access, &backup.id, collection))
                .await
                .map_err(setback)?;
            let files =
                backup.files.iter().filter(|(name, _)| name.split('/').next() == Some(collection));
            fetched += files.map(|(_, bytes)| bytes).sum::<u64>();
        }
        self.engine.restore_aliases(&backup.aliases, &backup.collections).await.map_err(setback)?;
        tracing::info!("restored {}", plan.describe());
        Ok(())
    }
}

fn transfer<'a>(
    vault: &'a ArchiveAccess,
    backup: &'a str,
    collection: &'a str,
) -> CollectionTransfer<'a> {
    CollectionTransfer {
        destination: &vault.destination,
        folder: Archive::DATA_FOLDER,
        backup,
        collection,
    }
}

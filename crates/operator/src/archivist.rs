//! A cluster's backups and its archive, beside its conductor and off the failover path.
//!
//! ```text
//! Brief ──────────┐          ┌─► Tasks for each agent, which do all the copying
//! Observations ───┼─► step ──┼─► the status of each DatabaseBackup
//! Backups ────────┘          └─► the archive's part of the cluster's status
//! ```

mod automatic;
mod backups;
mod standing;
mod vaults;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use quorate_api::{ArchiveStatus, DatabaseCluster, EngineProfile, Ordinal, Record, Stage};
use quorate_planner::{Goal, RepositoryAccess, View, repository_access};
use quorate_protocol::{
    ArchiveProgress, ArchiveTask, BackupProgress, Owner, RepositoryTask, RestoreTask, Tasks,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::backups::Backups;
use self::vaults::Vaults;
use crate::admission::Admitted;
use crate::announcer::Announcer;
use crate::link::{Heard, Observations};
use crate::worker::update;
use crate::{Obstacle, Store, StoreError};

const TICK: Duration = Duration::from_secs(1);

/// How long the watch may take to bring the backups that were running before this operator was.
const FIRST_NEWS: Duration = Duration::from_secs(10);

/// The cluster that it is to act for.
#[derive(Clone)]
struct Brief {
    cluster: Arc<DatabaseCluster>,
    profile: &'static EngineProfile,
}

/// The member that keeps the archive.
fn keeper(record: &Record) -> Option<Ordinal> {
    record.self_managed.as_ref().map_or(record.primary(), |fleet| fleet.coordinator)
}

impl Brief {
    /// Asks the planner, which needs nothing of the platform to decide on backups.
    fn ask<T>(&self, observations: &Observations, question: impl FnOnce(&View) -> T) -> T {
        let (goal, existing) = (&Goal::of(&self.cluster, self.profile), &BTreeMap::new());
        let record = self.cluster.record();
        question(&View {
            goal,
            record,
            observations,
            existing,
            request: None,
            stage_age: Duration::ZERO,
        })
    }

    fn owner(&self) -> Owner {
        let Self { cluster, profile } = self;
        let origin = cluster.record().and_then(|record| record.origin);
        Owner {
            id: origin.map_or(cluster.metadata.key().to_string(), |disk| disk.to_string()),
            cluster: cluster.metadata.name.clone(),
            engine: profile.name.to_owned(),
        }
    }
}

/// What a step comes to.
#[derive(Clone, PartialEq)]
struct Output {
    /// The generation of the spec that it was made for.
    generation: i64,
    tasks: BTreeMap<Ordinal, Arc<Tasks>>,
    status: ArchiveStatus,
    /// Why no restore can be begun.
    blocked: Option<String>,
}

pub(crate) struct Archivist {
    pub backups: Backups,
    brief: watch::Sender<Option<Brief>>,
    output: watch::Receiver<Option<Output>>,
    _task: AbortOnDropHandle<()>,
}

impl Archivist {
    pub fn start(
        store: Arc<dyn Store>,
        announcer: Announcer,
        backups: Backups,
        mut observations: watch::Receiver<Heard>,
    ) -> Self {
        let ((brief, mut briefs), (outputs, output)) = (watch::channel(None), watch::channel(None));
        let (mut changes, known) = (backups.changes(), backups.clone());
        let task = tokio::spawn(async move {
            let mut desk = None;
            loop {
                let brief: Option<Brief> = briefs.borrow_and_update().clone();
                observations.mark_unchanged();
                if let Some(brief) = brief {
                    let seen = observations.borrow().all();
                    let new = || Desk::new(store.clone(), announcer.clone(), known.clone(), &brief);
                    let step = Box::pin(desk.get_or_insert_with(new).step(&brief, &seen));
                    match AssertUnwindSafe(step).catch_unwind().await {
                        Ok(Ok(output)) => update(&outputs, Some(output)),
                        Ok(Err(StoreError::Conflict(_))) => {}
                        failed => {
                            let error = failed.ok().and_then(Result::err).map(|it| it.to_string());
                            tracing::warn!(
                                cluster = brief.cluster.metadata.name,
                                error,
                                "cannot see to its backups"
                            );
                            sleep(TICK).await;
                        }
                    }
                } else {
                    desk = None;
                    update(&outputs, None);
                }
                tokio::select! {
                    Ok(()) = briefs.changed() => {}
                    Ok(()) = observations.changed() => {}
                    Ok(()) = changes.changed() => {}
                    () = sleep(TICK) => {}
                }
            }
        });
        Self { backups, brief, output, _task: AbortOnDropHandle::new(task) }
    }

    /// Says which cluster to act for. With none it does nothing, and agents keep their tasks.
    pub fn brief(&self, admitted: Option<&Admitted>) {
        self.brief.send_if_modified(|brief| {
            let is_new = brief.as_ref().map(|it| &it.cluster) != admitted.map(|it| &it.cluster);
            *brief = admitted.map(|it| Brief { cluster: it.cluster.clone(), profile: it.profile });
            is_new
        });
    }

    /// Returns when there is something new to pass on.
    pub async fn progress(&mut self) {
        if self.output.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub fn tasks(&self) -> BTreeMap<Ordinal, Arc<Tasks>> {
        self.output.borrow().as_ref().map(|output| output.tasks.clone()).unwrap_or_default()
    }

    /// The archive's part of the status, and what keeps the cluster from being Ready for it.
    pub fn account(
        &self,
        cluster: &DatabaseCluster,
        available: bool,
    ) -> (Option<ArchiveStatus>, Vec<Obstacle>) {
        let output = self.output.borrow();
        let status =
            output.as_ref().map_or_else(|| standing::stored(cluster), |it| it.status.clone());
        let current =
            output.as_ref().filter(|it| Some(it.generation) == cluster.metadata.generation);
        let mut blocked = Vec::from_iter(current.and_then(|it| it.blocked.clone()));
        blocked.extend(cluster.check_restored(cluster).err().map(|invalid| format!("{invalid}.")));
        let mut problems = Vec::from_iter(blocked.into_iter().map(Obstacle::Blocked));
        match cluster.spec.backup.as_ref().map(|policy| &policy.destination).filter(|_| available) {
            Some(wanted) if status.destination.as_ref() != Some(wanted) => {
                problems.push(Obstacle::Waiting(format!("Trying the archive {wanted}.")));
            }
            Some(_) if status.refused => {
                problems.extend(status.problem.clone().map(Obstacle::Blocked))
            }
            _ => {}
        }
        (Some(status).filter(|status| *status != ArchiveStatus::default()), problems)
    }
}

/// What is remembered for as long as this operator acts.
struct Desk {
    store: Arc<dyn Store>,
    announcer: Announcer,
    backups: Backups,
    vaults: Vaults,
    status: ArchiveStatus,
    began: Instant,
    /// When the primary last spoke of the archive, or had no reason to.
    archive_heard: Instant,
    /// The same for the member of the running backup.
    backup_heard: Instant,
}

impl Desk {
    fn new(store: Arc<dyn Store>, announcer: Announcer, backups: Backups, brief: &Brief) -> Self {
        let (vaults, now) = (Vaults::new(store.clone()), Instant::now());
        let status = standing::stored(&brief.cluster);
        Self {
            store,
            announcer,
            backups,
            vaults,
            status,
            began: now,
            archive_heard: now,
            backup_heard: now,
        }
    }

    async fn step(&mut self, brief: &Brief, seen: &Observations) -> Result<Output, StoreError> {
        let Brief { cluster, profile } = brief;
        let (mut repository, backup) = self.advance(brief, seen).await?;
        let policy = cluster.spec.backup.as_ref();
        let keeper = cluster.record().and_then(keeper);
        let primary = keeper.and_then(|member| seen.get(&member));
        let news: Option<&ArchiveProgress> =
            primary.and_then(|seen| seen.tasks.as_ref()?.archive.as_ref());
        let news = news.filter(|news| policy.is_some_and(|it| it.destination == news.destination));
        let vault = match policy {
            Some(it) => {
                Some(self.vaults.open(cluster, &it.destination, self.status.refused).await?)
            }
            None => None,
        };
        self.take_stock(cluster, news, vault.as_ref().and_then(|it| it.as_ref().err()));
        // A fleet has no logs that would need a backup to go on from.
        self.automate(cluster, news.filter(|_| !profile.kind.is_self_managed())).await?;

        // Until then its data may yet be made again, and the archive would be another's.
        let vault = vault
            .and_then(Result::ok)
            .filter(|_| cluster.record().is_some_and(|it| it.bootstrapped));
        let mut tasks = Tasks {
            archive: vault.zip(policy).map(|(vault, policy)| ArchiveTask {
                access: vault,
                owner: brief.owner(),
                retention: policy.retention.clone().unwrap_or_default(),
                last_success: self.status.last_success,
            }),
            archived: news.map(|news| news.archived.clone()).unwrap_or_default(),
            ..Tasks::default()
        };
        let (mut blocked, generation) = (None, cluster.metadata.generation.unwrap_or_default());
        let is_new = cluster.record().is_none_or(|it| matches!(it.stage, Stage::Creating { .. }));
        if let Some(restore) = cluster.spec.restore.clone().filter(|_| is_new) {
            let (engine, series) = (profile.name.to_owned(), cluster.series(profile).to_owned());
            match self.vaults.open(cluster, &restore.source, true).await? {
                Ok(vault) => {
                    repository = Some(vault.clone());
                    let ask = |view: &View| repository_access(view, &restore.source);
                    match profile.kind.is_self_managed().then(|| brief.ask(seen, ask)) {
                        Some(RepositoryAccess::Unknown) => {}
                        Some(RepositoryAccess::Failed(member, why)) => {
                            let name = member.name(&cluster.metadata.name);
                            blocked = Some(format!("{name} cannot restore: {}.", why.message));
                        }
                        Some(RepositoryAccess::Available) | None => {
                            tasks.restore = Some(RestoreTask {
                                access: vault,
                                restore,
                                engine,
                                series,
                                generation,
                            });
                        }
                    }
                }
                Err(why) => blocked = Some(format!("{} cannot be read: {why}.", restore.source)),
            }
        }
        // Every server of a fleet uses the repository, and one agent does all else.
        let share = |member: Ordinal| {
            let is_keeper = keeper == Some(member);
            let claim = (is_keeper && !is_new).then(|| brief.owner());
            let repository =
                repository.clone().map(|vault| RepositoryTask { access: vault, claim });
            match profile.kind.is_self_managed() {
                true if is_keeper => Tasks { repository, ..tasks.clone() },
                true => Tasks { repository, ..Tasks::default() },
                false => tasks.clone(),
            }
        };
        let each = seen.iter().filter_map(|(member, seen)| {
            let backup = backup.clone().filter(|(it, _)| it == member).map(|(_, task)| task);
            let running = seen.tasks.as_ref().and_then(|it| it.backup.as_ref());
            let is_busy = matches!(
                running,
                Some((_, BackupProgress::Running(_) | BackupProgress::Stored { .. }))
            );
            let may_be_unheard_of =
                backup.is_none() && is_busy && self.began.elapsed() < FIRST_NEWS;
            (!may_be_unheard_of).then(|| (*member, Tasks { backup, ..share(*member) }.into()))
        });
        Ok(Output { tasks: each.collect(), status: self.status.clone(), blocked, generation })
    }
}

//! One pass of the backup reconciler: the reads and writes between the planner's decisions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::{
    ArchiveStatus, DatabaseBackup, DatabaseCluster, Destination, EngineProfile, Resource,
};
use quorate_planner::View;
use quorate_planner::backups::{
    self, Access, AgentTasks, BackupContext, BackupUpdate, CurrentBackup, QueuePosition, TaskInput,
};
use tokio::time::Instant;

use super::access::{AccessCache, Freshness};
use crate::cache::Cache;
use crate::events::EventRecorder;
use crate::{Store, StoreError};

/// What a pass hands to the cluster reconciler.
#[derive(PartialEq)]
pub(super) struct Output {
    /// The generation of the spec that the pass was made for.
    pub generation: Option<i64>,
    pub tasks: AgentTasks,
    pub archive: ArchiveStatus,
}

/// Measures how long a report that is due has been missing.
struct Silence {
    since: Instant,
}

impl Silence {
    fn measure(&mut self, is_report_missing: bool) -> Duration {
        if !is_report_missing {
            self.since = Instant::now();
        }
        self.since.elapsed()
    }
}

pub(super) struct BackupState {
    store: Arc<dyn Store>,
    events: EventRecorder,
    backups: Cache<DatabaseBackup>,
    access: AccessCache,
    /// The archive's latest status. The cluster reconciler stores it.
    archive: ArchiveStatus,
    /// The UIDs of the backups whose stored status says that they wait for the cluster.
    awaiting_cluster: BTreeSet<String>,
    in_charge_since: Instant,
    archive_silence: Silence,
    backup_silence: Silence,
}

impl BackupState {
    pub fn new(
        store: Arc<dyn Store>,
        events: EventRecorder,
        backups: Cache<DatabaseBackup>,
        archive: ArchiveStatus,
    ) -> Self {
        let now = Instant::now();
        Self {
            access: AccessCache::new(store.clone()),
            store,
            events,
            backups,
            archive,
            awaiting_cluster: BTreeSet::new(),
            in_charge_since: now,
            archive_silence: Silence { since: now },
            backup_silence: Silence { since: now },
        }
    }

    pub async fn pass(
        &mut self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
        view: &View<'_>,
    ) -> Result<Output, StoreError> {
        // The store may be slow, so each part of the pass reads the clock again.
        let context = || BackupContext { cluster, profile, view, now: Timestamp::now() };
        let current = self.advance_backups(&context()).await?;

        let destination = cluster.spec.backup.as_ref().map(|policy| &policy.destination);
        let freshness = if self.archive.refused { Freshness::Recent } else { Freshness::Any };
        let archive = self.access_to(cluster, destination, freshness).await?;
        self.update_archive_status(&context(), archive.as_ref());
        self.run_schedule(&context()).await?;

        let source = backups::restore_source(&context());
        let restore = self.access_to(cluster, source, Freshness::Recent).await?;
        let input = TaskInput {
            current: current.as_ref(),
            archive: archive.as_ref(),
            archive_status: &self.archive,
            restore: restore.as_ref(),
            time_in_charge: self.in_charge_since.elapsed(),
        };
        Ok(Output {
            generation: cluster.metadata.generation,
            tasks: backups::tasks(&context(), &input),
            archive: self.archive.clone(),
        })
    }

    async fn access_to(
        &mut self,
        cluster: &DatabaseCluster,
        destination: Option<&Destination>,
        freshness: Freshness,
    ) -> Result<Option<Access>, StoreError> {
        let Some(destination) = destination else { return Ok(None) };
        self.access.get(cluster, destination, freshness).await.map(Some)
    }

    /// Stores the next status of each unfinished backup, and returns the one at the head of the queue.
    async fn advance_backups(
        &mut self,
        context: &BackupContext<'_>,
    ) -> Result<Option<CurrentBackup>, StoreError> {
        let all = self.backups.oldest_first();
        self.awaiting_cluster.retain(|uid| all.iter().any(|backup| backup.metadata.uid == *uid));
        let mut current = None;
        for (backup, position) in backups::queue(context, &all) {
            match position {
                QueuePosition::Other(update) => drop(self.store_status(backup, *update).await?),
                QueuePosition::Current(destination) => {
                    current = Some(self.advance_current(context, backup, destination).await?);
                }
            }
        }
        Ok(current)
    }

    async fn advance_current(
        &mut self,
        context: &BackupContext<'_>,
        backup: &DatabaseBackup,
        destination: &Destination,
    ) -> Result<CurrentBackup, StoreError> {
        let is_starting = backups::needs_fresh_credentials(context, backup);
        let freshness = if is_starting { Freshness::Uncached } else { Freshness::Any };
        let access = self.access.get(context.cluster, destination, freshness).await?;
        let silence = self.backup_silence.measure(backups::awaits_backup_report(context, backup));
        let update = backups::advance(context, backup, &access, silence);
        Ok(CurrentBackup { backup: self.store_status(backup, update).await?, access })
    }

    /// Stores a backup's status if it has changed, and returns the backup with that status.
    async fn store_status(
        &mut self,
        backup: &DatabaseBackup,
        update: BackupUpdate,
    ) -> Result<DatabaseBackup, StoreError> {
        let uid = &backup.metadata.uid;
        let event = backups::event(backup, &update, self.awaiting_cluster.contains(uid));
        let next = DatabaseBackup { status: Some(update.status), ..backup.clone() };
        if next.status != backup.status {
            self.backups.insert(self.store.swap_status(&next).await?);
            self.events.record(event);
        }
        if update.awaits_cluster {
            self.awaiting_cluster.insert(uid.clone());
        } else {
            self.awaiting_cluster.remove(uid);
        }
        Ok(next)
    }

    fn update_archive_status(&mut self, context: &BackupContext, access: Option<&Access>) {
        let silence = self.archive_silence.measure(backups::awaits_archive_report(context));
        let all = self.backups.oldest_first();
        let (status, event) =
            backups::archive_status(context, &self.archive, &all, access, silence);
        self.archive = status;
        self.events.record(event);
    }

    async fn run_schedule(&mut self, context: &BackupContext<'_>) -> Result<(), StoreError> {
        let all = self.backups.oldest_first();
        let schedule = backups::schedule(context, &self.archive, &all);
        if let Some(backup) = schedule.create {
            self.create(backup).await?;
        }
        // `next_backup` moves on only now, so that a backup whose creation failed is still due.
        self.archive = schedule.status;
        for old in schedule.delete {
            self.store.delete(old).await?;
            self.backups.remove(&old.metadata.uid);
        }
        Ok(())
    }

    /// Creates a backup unless it exists. It is cached at once, because the watch may be slow.
    async fn create(&self, backup: DatabaseBackup) -> Result<(), StoreError> {
        let key = backup.metadata.key();
        if self.store.get::<DatabaseBackup>(&key).await?.is_none() {
            self.store.apply(&Resource::Backup(backup)).await?;
        }
        if let Some(stored) = self.store.get(&key).await? {
            self.backups.insert(stored);
        }
        Ok(())
    }
}

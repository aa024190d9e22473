//! The backups that nobody asks for: those of the schedule, and one for logs to go on from.

use jiff::{SignedDuration, Timestamp};
use quorate_api::{
    BackupPolicy, BackupSpec, DatabaseBackup, DatabaseCluster, Metadata, OperationPhase, Resource,
};
use quorate_protocol::ArchiveProgress;

use super::Desk;
use crate::StoreError;

const SCHEDULE: &str = "schedule";
const BASE: &str = "base";

/// So many of their resources are kept. What is in the archive is up to the retention.
const KEPT: usize = 10;

/// A base that fails is tried so often in that time.
const BASES: (usize, SignedDuration) = (3, SignedDuration::from_mins(10));

const NO_BASE: &str = "The archive is stalled: the primary finds no backup in it to go on from. \
    Either backups fail, and the events say why, or the members do not share its folder.";

fn origin(backup: &DatabaseBackup) -> Option<&str> {
    backup.metadata.labels.get(DatabaseBackup::ORIGIN_LABEL).map(String::as_str)
}

impl Desk {
    pub(super) async fn automate(
        &mut self,
        cluster: &DatabaseCluster,
        news: Option<&ArchiveProgress>,
    ) -> Result<(), StoreError> {
        let (all, now) = (self.backups.all(), Timestamp::now());
        let open = || all.iter().filter(|backup| !backup.phase().is_final());
        let schedule = cluster.spec.backup.as_ref().and_then(|policy| policy.schedule().ok());
        // One that came while no operator ran is made up for, unless the schedule has changed.
        let is_due = |time: &Timestamp| {
            let before = time.checked_sub(SignedDuration::from_secs(1)).ok();
            *time <= now
                && schedule.as_ref().zip(before).and_then(|(it, before)| it.next(before))
                    == Some(*time)
        };
        if let Some(time) = self.status.next_backup.filter(is_due)
            && !cluster.spec.stopped
            && open().all(|backup| origin(backup) != Some(SCHEDULE))
        {
            self.create(cluster, SCHEDULE, time).await?;
        }
        self.status.next_backup = schedule.and_then(|schedule| schedule.next(now));

        let ended = all.iter().rfind(|it| origin(it) == Some(SCHEDULE) && it.phase().is_final());
        if let Some(failed) = ended.filter(|it| {
            it.phase() == OperationPhase::Failed
                && self.status.next_backup.is_some()
                && it.metadata.creation_timestamp > self.status.last_success
        }) {
            let why = failed.status.as_ref().map_or("", |status| &status.message);
            let problem = format!("The scheduled backup {} failed. {why}", failed.metadata.name);
            self.status.problem.get_or_insert(problem);
        }

        let survey = news.filter(|it| it.error.is_none()).and_then(|news| news.restorable.as_ref());
        let bases = |period| {
            let is_within = move |at| now.duration_since(at) < period;
            all.iter().filter(move |it| {
                origin(it) == Some(BASE) && it.metadata.creation_timestamp.is_some_and(is_within)
            })
        };
        if survey.is_some_and(|it| it.range.is_none()) {
            if bases(BASES.1 * 2).filter(|it| it.phase().is_final()).count() >= BASES.0 {
                self.status.problem.get_or_insert_with(|| NO_BASE.to_owned());
                self.status.refused = true;
            }
            if survey.is_some_and(|it| it.after == self.status.last_success)
                && self.backups.all().iter().all(|backup| backup.phase().is_final())
                && bases(BASES.1).count() < BASES.0
            {
                self.create(cluster, BASE, now).await?;
            }
        }
        for old in
            all.iter().rev().filter(|it| origin(it).is_some() && it.phase().is_final()).skip(KEPT)
        {
            self.store.delete(old).await?;
            self.backups.remove(&old.metadata.uid);
        }
        Ok(())
    }

    /// Its name follows from its time, so an operator that takes over makes no second one.
    async fn create(
        &self,
        cluster: &DatabaseCluster,
        origin: &str,
        time: Timestamp,
    ) -> Result<(), StoreError> {
        let owner = cluster.metadata.name.clone();
        let is_default = origin == SCHEDULE
            && cluster.spec.backup.as_ref().is_some_and(BackupPolicy::has_default_schedule);
        let suffix = if is_default { DatabaseBackup::DEFAULT_SCHEDULE_SUFFIX } else { "" };
        let time = time.strftime("%Y%m%d-%H%M%S");
        let key = cluster.metadata.sibling(format!("{owner}-{origin}-{time}{suffix}"));
        let labels = [(DatabaseBackup::ORIGIN_LABEL, origin), (Metadata::CLUSTER_LABEL, &owner)];
        let labels = labels.map(|(label, value)| (label.to_owned(), value.to_owned())).into();
        let metadata = Metadata { labels, ..Metadata::named(key.clone()) };
        if self.store.get::<DatabaseBackup>(&key).await?.is_none() {
            let spec = BackupSpec { cluster: owner, ..BackupSpec::default() };
            self.store.apply(&Resource::Backup(DatabaseBackup::new(metadata, spec))).await?;
        }
        self.store
            .get::<DatabaseBackup>(&key)
            .await?
            .into_iter()
            .for_each(|stored| self.backups.insert(stored));
        Ok(())
    }
}

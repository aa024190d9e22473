//! Deletes what has expired, and never what a kept backup needs.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use quorate_api::{DatabaseBackup, Retention};

use crate::store::Entry;
use crate::{Archive, Backup, Error, Listed, Log, backups, logs};

/// Parts that have had no manifest for so many seconds belong to an attempt that was killed.
const ABANDONED_AFTER: i64 = 24 * 3600;

/// How far back the default schedule's backups reach, unless the spec gives an age.
const DEFAULT_AGE: SignedDuration = SignedDuration::from_hours(14 * 24);

/// Whether the default schedule took it, which names it `CLUSTER-default-schedule-DATE-TIME`.
fn is_of_default_schedule(backup: &Backup) -> bool {
    let before_date = backup.name.rsplitn(3, '-').nth(2);
    before_date.is_some_and(|start| start.ends_with(DatabaseBackup::DEFAULT_SCHEDULE_WORD))
}

/// The backups that are too old, and older than enough whole ones.
fn expired<'a>(all: &'a [Listed], retention: &Retention, now: Timestamp) -> Vec<&'a Backup> {
    let limit = match &retention.max_age {
        Some(age) => now.checked_sub(age.duration()).ok(),
        // The age counts from the newest of them, so none expires once a user has set a schedule.
        None => (all.iter().filter_map(Listed::whole))
            .rfind(|backup| is_of_default_schedule(backup))
            .and_then(|newest| newest.finished_at.checked_sub(DEFAULT_AGE).ok()),
    };
    let mut whole = all.iter().enumerate().rev().filter(|(_, it)| it.whole().is_some());
    let kept = usize::from(retention.min_count.unwrap_or(1)).max(1);
    let first_kept = whole.nth(kept - 1).map_or(0, |(at, _)| at);
    let older = all[..first_kept].iter().filter_map(|it| it.backup.as_ref());
    older
        .filter(|backup| retention.max_age.is_some() || is_of_default_schedule(backup))
        .filter(|backup| limit.is_some_and(|limit| backup.finished_at < limit))
        .collect()
}

impl Archive {
    /// Deletes what has expired, and gives the backups that are left.
    pub async fn prune(&self, retention: &Retention, now: Timestamp) -> Result<Vec<Listed>, Error> {
        let mut all = self.backups().await?;
        let gone: Vec<_> = expired(&all, retention, now).iter().map(|it| it.id.clone()).collect();
        for id in &gone {
            self.delete_backup(id).await?;
        }
        all.retain(|listed| !gone.contains(&listed.id));
        if retention.max_age.is_some() {
            self.prune_logs(&all).await?;
        } else if !gone.is_empty() {
            // Older backups that users took stay, and each still restores without logs.
            let needs_logs =
                |listed: &Listed| listed.backup.as_ref().is_none_or(is_of_default_schedule);
            self.prune_logs(&all[all.iter().position(needs_logs).unwrap_or(0)..]).await?;
        }
        self.prune_abandoned(&all, now).await?;
        Ok(all)
    }

    /// Deletes the logs before the last one that every backup holds.
    async fn prune_logs(&self, all: &[Listed]) -> Result<(), Error> {
        // Nobody knows what a backup needs whose manifest cannot be read.
        let kept: Option<Vec<_>> = all.iter().map(|listed| listed.backup.as_ref()).collect();
        let Some(kept) = kept else { return Ok(()) };
        let Some(oldest) = kept.iter().map(|backup| backup.started_at).min() else { return Ok(()) };
        let names = self.log_names(None).await?;
        for (at, name) in names.iter().enumerate().rev().filter(|(_, it)| it.until < oldest) {
            let Ok(Log { holds, .. }) = self.0.require(&name.key()).await else { continue };
            if kept.iter().all(|backup| backup.at_least.contains(&holds.writes())) {
                self.0.delete(names[..at].iter().map(logs::Name::key).collect()).await?;
                let first_kept = name.stem(logs::DATA);
                let earlier = move |part: Entry| Some(part.key).filter(|key| *key < first_kept);
                return self.0.delete(self.0.pick(logs::DATA, None, earlier).await?).await;
            }
        }
        Ok(())
    }

    async fn prune_abandoned(&self, all: &[Listed], now: Timestamp) -> Result<(), Error> {
        let parts = self.0.list(backups::DATA).await?;
        let ids = |recent: bool| -> BTreeSet<_> {
            let chosen =
                parts.iter().filter(|it| (now.as_second() - it.second < ABANDONED_AFTER) == recent);
            chosen.filter_map(|part| part.key.split('/').nth(1)).collect()
        };
        for id in ids(false).difference(&ids(true)) {
            if all.iter().all(|listed| listed.id != *id) {
                self.abandon_backup(id).await?;
            }
        }
        Ok(())
    }
}

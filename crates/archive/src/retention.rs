//! Deletes what has expired, and never what a kept backup needs.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use quorate_api::{DatabaseBackup, Retention};

use crate::layout::{BACKUP_DATA, LOG_DATA};
use crate::logs::LogName;
use crate::store::Entry;
use crate::{Archive, Backup, Error, Listed, Log};

/// Parts that have had no manifest for this long belong to an attempt that was killed.
const ABANDONED_AFTER_SECONDS: i64 = 24 * 3600;

/// How far back the default schedule's backups reach, unless the spec gives an age.
const DEFAULT_AGE: SignedDuration = SignedDuration::from_hours(14 * 24);

/// Whether the default schedule took a backup. It names them `CLUSTER-schedule-DATE-TIME-default`.
fn is_of_default_schedule(backup: &Backup) -> bool {
    let name = backup.name.strip_suffix(DatabaseBackup::DEFAULT_SCHEDULE_SUFFIX);
    name.is_some_and(|name| name.rsplit('-').nth(2) == Some("schedule"))
}

/// The backups that match `counts` and finished before `limit`, except for the newest `minCount`
/// undamaged ones and any after those.
fn expired_among<'a>(
    all: &'a [Listed],
    counts: impl Fn(&Backup) -> bool,
    retention: &Retention,
    limit: Option<Timestamp>,
) -> Vec<&'a Backup> {
    let mut whole =
        all.iter().enumerate().rev().filter(|(_, listed)| listed.whole().is_some_and(&counts));
    let kept = usize::from(retention.min_count.unwrap_or(1)).max(1);
    let first_kept = whole.nth(kept - 1).map_or(0, |(index, _)| index);
    let earlier = all[..first_kept].iter().filter_map(|listed| listed.backup.as_ref());
    earlier
        .filter(|backup| counts(backup) && limit.is_some_and(|limit| backup.finished_at < limit))
        .collect()
}

/// What retention decides about the backups, by their IDs.
struct Verdict {
    expired: Vec<String>,
    /// Backups that stay only because a user took them. Each can be restored by name, but no logs
    /// are kept for it.
    without_logs: Vec<String>,
}

/// Applies the retention policy. The default schedule's backups never count toward the minimum of
/// those that users asked for.
fn decide(all: &[Listed], retention: &Retention, now: Timestamp) -> Verdict {
    let ids = |backups: &[&Backup]| Vec::from_iter(backups.iter().map(|backup| backup.id.clone()));
    let is_of_user = |backup: &Backup| !is_of_default_schedule(backup);
    let Some(age) = &retention.max_age else {
        // The age counts from the default schedule's newest backup, so none of them expires once
        // the user has set a schedule.
        let newest =
            all.iter().filter_map(Listed::whole).rfind(|backup| is_of_default_schedule(backup));
        let limit = newest.and_then(|newest| newest.finished_at.checked_sub(DEFAULT_AGE).ok());
        let of_users = all.iter().filter_map(|listed| listed.backup.as_ref());
        return Verdict {
            expired: ids(&expired_among(all, is_of_default_schedule, retention, limit)),
            without_logs: ids(&Vec::from_iter(of_users.filter(|backup| is_of_user(backup)))),
        };
    };
    let limit = now.checked_sub(age.duration()).ok();
    let of_users = ids(&expired_among(all, is_of_user, retention, limit));
    let (expired, spared): (Vec<_>, Vec<_>) = expired_among(all, |_| true, retention, limit)
        .into_iter()
        .partition(|backup| is_of_default_schedule(backup) || of_users.contains(&backup.id));
    Verdict { expired: ids(&expired), without_logs: ids(&spared) }
}

impl Archive {
    /// Deletes what has expired, and returns the backups that are left.
    pub async fn prune(&self, retention: &Retention, now: Timestamp) -> Result<Vec<Listed>, Error> {
        let mut all = self.backups().await?;
        let Verdict { expired, without_logs } = decide(&all, retention, now);
        for id in &expired {
            self.delete_backup(id).await?;
        }
        all.retain(|listed| !expired.contains(&listed.id));
        if retention.max_age.is_some() || !expired.is_empty() {
            let first = all.iter().position(|listed| !without_logs.contains(&listed.id));
            self.prune_logs(&all[first.unwrap_or(0)..]).await?;
        }
        self.prune_abandoned(&all, now).await?;
        Ok(all)
    }

    /// Deletes the logs before the last one that every backup holds.
    async fn prune_logs(&self, all: &[Listed]) -> Result<(), Error> {
        // A backup whose manifest cannot be read may need any log.
        let kept: Option<Vec<_>> = all.iter().map(|listed| listed.backup.as_ref()).collect();
        let Some(kept) = kept else { return Ok(()) };
        let Some(oldest) = kept.iter().map(|backup| backup.started_at).min() else { return Ok(()) };
        let names = self.log_names(None).await?;
        for (index, name) in names.iter().enumerate().rev().filter(|(_, name)| name.until < oldest)
        {
            let Ok(Log { holds, .. }) = self.store.require(&name.key()).await else { continue };
            if kept.iter().all(|backup| backup.at_least.contains(&holds.writes())) {
                self.store.delete(names[..index].iter().map(LogName::key).collect()).await?;
                let first_kept = name.stem(LOG_DATA);
                let earlier = move |part: Entry| Some(part.key).filter(|key| *key < first_kept);
                return self
                    .store
                    .delete(self.store.list_filtered(LOG_DATA, None, earlier).await?)
                    .await;
            }
        }
        Ok(())
    }

    async fn prune_abandoned(&self, all: &[Listed], now: Timestamp) -> Result<(), Error> {
        let parts = self.store.list(BACKUP_DATA).await?;
        let (recent, old): (Vec<_>, Vec<_>) = parts
            .iter()
            .partition(|part| now.as_second() - part.modified_second < ABANDONED_AFTER_SECONDS);
        let [recent, old] = [recent, old].map(|parts| {
            BTreeSet::from_iter(parts.into_iter().filter_map(|part| part.key.split('/').nth(1)))
        });
        for id in old.difference(&recent) {
            if all.iter().all(|listed| listed.id != *id) {
                self.abandon_backup(id).await?;
            }
        }
        Ok(())
    }
}

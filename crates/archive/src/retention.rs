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

/// Whether the default schedule took it, which names it `CLUSTER-schedule-DATE-TIME-default`.
fn is_of_default_schedule(backup: &Backup) -> bool {
    let name = backup.name.strip_suffix(DatabaseBackup::DEFAULT_SCHEDULE_SUFFIX);
    name.is_some_and(|name| name.rsplit('-').nth(2) == Some("schedule"))
}

/// Of the backups that `counts` chooses, those that are older than `limit` and than enough whole ones.
fn older<'a>(
    all: &'a [Listed],
    counts: impl Fn(&Backup) -> bool,
    retention: &Retention,
    limit: Option<Timestamp>,
) -> Vec<&'a Backup> {
    let mut whole = all.iter().enumerate().rev().filter(|(_, it)| it.whole().is_some_and(&counts));
    let kept = usize::from(retention.min_count.unwrap_or(1)).max(1);
    let first_kept = whole.nth(kept - 1).map_or(0, |(at, _)| at);
    let earlier = all[..first_kept].iter().filter_map(|listed| listed.backup.as_ref());
    earlier
        .filter(|backup| counts(backup) && limit.is_some_and(|limit| backup.finished_at < limit))
        .collect()
}

/// What retention makes of the backups, by their IDs.
struct Verdict {
    expired: Vec<String>,
    /// Those that stay only because users took them. Each restores by its name, and keeps no logs.
    without_logs: Vec<String>,
}

/// The default schedule's backups never take the place of those that users asked for.
fn judge(all: &[Listed], retention: &Retention, now: Timestamp) -> Verdict {
    let ids = |backups: &[&Backup]| Vec::from_iter(backups.iter().map(|backup| backup.id.clone()));
    let is_of_user = |backup: &Backup| !is_of_default_schedule(backup);
    let Some(age) = &retention.max_age else {
        // The age counts from the newest of them, so none expires once a user has set a schedule.
        let newest = all.iter().filter_map(Listed::whole).rfind(|it| is_of_default_schedule(it));
        let limit = newest.and_then(|newest| newest.finished_at.checked_sub(DEFAULT_AGE).ok());
        let of_users = all.iter().filter_map(|listed| listed.backup.as_ref());
        return Verdict {
            expired: ids(&older(all, is_of_default_schedule, retention, limit)),
            without_logs: ids(&Vec::from_iter(of_users.filter(|backup| is_of_user(backup)))),
        };
    };
    let limit = now.checked_sub(age.duration()).ok();
    let of_users = ids(&older(all, is_of_user, retention, limit));
    let (expired, spared): (Vec<_>, Vec<_>) = older(all, |_| true, retention, limit)
        .into_iter()
        .partition(|backup| is_of_default_schedule(backup) || of_users.contains(&backup.id));
    Verdict { expired: ids(&expired), without_logs: ids(&spared) }
}

impl Archive {
    /// Deletes what has expired, and gives the backups that are left.
    pub async fn prune(&self, retention: &Retention, now: Timestamp) -> Result<Vec<Listed>, Error> {
        let mut all = self.backups().await?;
        let Verdict { expired, without_logs } = judge(&all, retention, now);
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

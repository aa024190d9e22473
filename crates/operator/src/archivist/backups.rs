//! A cluster's `DatabaseBackup`s, one at a time and in order.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use quorate_api::{
    ArchiveAccess, BackupStatus, DatabaseBackup, Destination, EventType, OperationPhase, Ordinal,
};
use quorate_planner::{
    BackupAttempt, EventDraft, RepositoryAccess, backup_attempt, backup_source, repository_access,
};
use quorate_protocol::{BackupTask, ClusterTemplate};
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Brief, Desk};
use crate::StoreError;
use crate::dispatch::is_newer;
use crate::link::Observations;

/// Time for a Secret that was applied together with a backup to arrive.
const GRACE: SignedDuration = SignedDuration::from_secs(10);

const NOT_READY: &str = "Waiting until the cluster is ready.";

/// By UID.
#[derive(Clone, Default)]
pub(crate) struct Backups(watch::Sender<BTreeMap<String, DatabaseBackup>>);

impl Backups {
    pub fn insert(&self, backup: DatabaseBackup) {
        self.0.send_if_modified(|all| {
            let known = all.get(&backup.metadata.uid);
            let is_news = known.is_none_or(|known| is_newer(&backup.metadata, &known.metadata));
            all.extend(is_news.then(|| (backup.metadata.uid.clone(), backup)));
            is_news
        });
    }

    pub fn remove(&self, uid: &str) {
        self.0.send_if_modified(|all| all.remove(uid).is_some());
    }

    pub(super) fn changes(&self) -> watch::Receiver<impl Sized + use<>> {
        self.0.subscribe()
    }

    /// Oldest first.
    pub(super) fn all(&self) -> Vec<DatabaseBackup> {
        let mut all = Vec::from_iter(self.0.borrow().values().cloned());
        all.sort_by_key(|backup| {
            (backup.metadata.creation_timestamp, backup.metadata.name.clone())
        });
        all
    }
}

/// A fault that may pass gets this long to.
const RETRY: SignedDuration = SignedDuration::from_secs(3);

fn told(status: BackupStatus, phase: OperationPhase, message: String) -> BackupStatus {
    let completed_at = phase.is_final().then(Timestamp::now);
    BackupStatus { phase, message, completed_at, includes: None, ..status }
}

impl Desk {
    /// Moves each backup on, and gives the archive of the one whose turn it is, and its task.
    pub(super) async fn advance(
        &mut self,
        brief: &Brief,
        seen: &Observations,
    ) -> Result<(Option<ArchiveAccess>, Option<(Ordinal, BackupTask)>), StoreError> {
        let mut open = self.backups.all();
        open.retain(|backup| !backup.phase().is_final());
        open.sort_by_key(|backup| backup.phase() != OperationPhase::Running);
        let (mut head, mut archive, mut task) = (None, None, None);
        for backup in open {
            let (status, name) = (backup.status.clone().unwrap_or_default(), &backup.metadata.name);
            let Brief { cluster, profile } = brief;
            let lacking =
                backup.validate().ok().and_then(|()| backup.lacks_repository(cluster, profile));
            let destination = backup.validate().and_then(|()| backup.destination(cluster, profile));
            let next = match (destination, &head) {
                // It holds no other up meanwhile.
                _ if let Some(lacking) = lacking.filter(|_| !backup.spec.cancel) => {
                    told(status, OperationPhase::Pending, format!("{NOT_READY} {lacking}."))
                }
                (Err(invalid), _) => told(status, OperationPhase::Failed, format!("{invalid}.")),
                _ if backup.spec.cancel => {
                    told(status, OperationPhase::Cancelled, "It was given up.".into())
                }
                (_, Some(head)) => {
                    told(status, OperationPhase::Pending, format!("Waiting for backup {head}."))
                }
                (Ok(destination), None) => {
                    head = Some(name.clone());
                    // A fleet goes on waiting here, and its members then say whether they get in.
                    if status.phase == OperationPhase::Pending
                        && source(brief, seen).is_some()
                        && (!profile.kind.is_self_managed() || status.message.is_empty())
                    {
                        self.vaults.forget(destination);
                    }
                    let vault = self.vaults.open(&brief.cluster, destination, false).await?;
                    let next = self.next(brief, seen, &backup, &vault);
                    archive = vault.ok().filter(|_| !next.phase.is_final());
                    task = archive.clone().and_then(|vault| task_of(brief, &backup, &next, vault));
                    next
                }
            };
            self.store_status(backup, next).await?;
        }
        Ok((archive, task))
    }

    fn next(
        &mut self,
        brief: &Brief,
        seen: &Observations,
        backup: &DatabaseBackup,
        vault: &Result<ArchiveAccess, String>,
    ) -> BackupStatus {
        let (status, cluster) =
            (backup.status.clone().unwrap_or_default(), &brief.cluster.metadata.name);
        let (name, now) = (&backup.metadata.name, Timestamp::now());
        let place = match vault {
            Ok(vault) => &vault.destination,
            Err(why) => {
                let phase =
                    if is_new(backup) { OperationPhase::Pending } else { OperationPhase::Failed };
                return told(status, phase, format!("{why}."));
            }
        };
        if status.phase == OperationPhase::Pending {
            if status.started_at.is_some_and(|at| now.duration_since(at).abs() < RETRY) {
                return status;
            }
            let Some((member, includes)) = source(brief, seen) else {
                return told(status, OperationPhase::Pending, NOT_READY.to_owned());
            };
            if let Some(status) = held_up(brief, seen, backup, place) {
                return status;
            }
            let member = member.name(cluster);
            self.backup_heard = Instant::now();
            return BackupStatus {
                phase: OperationPhase::Running,
                message: format!("Copying from {member} to {place}."),
                member: Some(member),
                id: Some(format!("{}-{name}", now.strftime("%Y%m%d-%H%M%S%.3f"))),
                attempts: status.attempts.saturating_add(1),
                started_at: Some(now),
                includes: Some(includes),
                ..status
            };
        }
        let seen = status.member.as_ref().and_then(|it| seen.get(&Ordinal::of(cluster, it)?));
        if seen.is_some_and(|seen| seen.tasks.as_ref().is_some_and(|it| it.backup.is_some())) {
            self.backup_heard = Instant::now();
        }
        match backup_attempt(&status, seen, self.backup_heard.elapsed()) {
            BackupAttempt::Running => status,
            BackupAttempt::Stored(size, time) => BackupStatus {
                size: Some(size),
                restorable_from: Some(time),
                restorable_to: Some(time),
                ..told(status, OperationPhase::Succeeded, format!("It was stored in {place}."))
            },
            BackupAttempt::Retry(why) => {
                let message =
                    format!("Attempt {} failed, and another follows: {why}.", status.attempts);
                told(status, OperationPhase::Pending, message)
            }
            BackupAttempt::Failed(why) => {
                told(status, OperationPhase::Failed, format!("No backup was stored: {why}."))
            }
        }
    }

    async fn store_status(
        &self,
        backup: DatabaseBackup,
        status: BackupStatus,
    ) -> Result<(), StoreError> {
        if backup.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let is_held = |status: &BackupStatus| status.message.starts_with(NOT_READY);
        let event = match status.phase {
            OperationPhase::Succeeded => Some((EventType::Normal, "BackupSucceeded")),
            OperationPhase::Failed => Some((EventType::Warning, "BackupFailed")),
            OperationPhase::Cancelled => Some((EventType::Normal, "BackupCancelled")),
            OperationPhase::Pending
                if is_held(&status) && !backup.status.as_ref().is_some_and(is_held) =>
            {
                Some((EventType::Warning, "BackupCloudNotReady"))
            }
            OperationPhase::Pending if backup.phase() == OperationPhase::Running => {
                Some((EventType::Warning, "BackupRetried"))
            }
            OperationPhase::Pending | OperationPhase::Running => None,
        };
        let message = format!("{}: {}", backup.metadata.name, status.message);
        let next = DatabaseBackup { status: Some(status), ..backup };
        self.backups.insert(self.store.swap_status(&next).await?);
        if let Some((kind, reason)) = event {
            self.announcer.say(EventDraft { kind, reason, message });
        }
        Ok(())
    }
}

fn source(brief: &Brief, observations: &Observations) -> Option<(Ordinal, quorate_api::History)> {
    let phase = brief.cluster.status.as_ref()?.phase;
    brief.ask(observations, |view| backup_source(view, phase))
}

/// The status of a backup that cannot begin, because not every server can write it.
fn held_up(
    brief: &Brief,
    seen: &Observations,
    backup: &DatabaseBackup,
    place: &Destination,
) -> Option<BackupStatus> {
    let name = |member: Ordinal| member.name(&brief.cluster.metadata.name);
    let (phase, message) = match brief.ask(seen, |view| repository_access(view, place)) {
        _ if !brief.profile.kind.is_self_managed() => return None,
        RepositoryAccess::Available => return None,
        RepositoryAccess::Failed(member, why) if why.is_permanent => (
            OperationPhase::Failed,
            format!("No backup was stored: on {}, {}.", name(member), why.message),
        ),
        RepositoryAccess::Failed(member, why) if !is_new(backup) => (
            OperationPhase::Pending,
            format!("{NOT_READY} {} is not: {}.", name(member), why.message),
        ),
        _ => (OperationPhase::Pending, format!("Checking that every member reaches {place}.")),
    };
    Some(told(backup.status.clone().unwrap_or_default(), phase, message))
}

fn is_new(backup: &DatabaseBackup) -> bool {
    backup.metadata.creation_timestamp.is_some_and(|it| Timestamp::now().duration_since(it) < GRACE)
}

fn task_of(
    brief: &Brief,
    backup: &DatabaseBackup,
    status: &BackupStatus,
    vault: ArchiveAccess,
) -> Option<(Ordinal, BackupTask)> {
    let Brief { cluster, profile } = brief;
    let member = status.member.as_ref().filter(|_| status.phase == OperationPhase::Running)?;
    let blueprint = ClusterTemplate {
        resources: cluster.spec.resources.clone(),
        series: cluster.series(profile).to_owned(),
        members: cluster.spec.members,
        volume_size: cluster.spec.volume_size(),
        parameters: cluster.record()?.rollout.settings.clone(),
    };
    let (id, includes) = (status.id.clone()?, status.includes.clone().unwrap_or_default());
    let task = BackupTask {
        access: vault,
        owner: brief.owner(),
        id,
        name: backup.metadata.name.clone(),
        includes,
        cluster_template: blueprint,
        collections: backup.spec.collections.clone(),
    };
    Some((Ordinal::of(&cluster.metadata.name, member)?, task))
}

//! The order of a cluster's backups, which run one at a time.

use quorate_api::{DatabaseBackup, Destination, OperationPhase};

use super::{BackupContext, BackupUpdate};
use crate::shared::events::{EventDraft, normal, warning};

/// Where an unfinished backup is in the queue.
#[derive(Debug, PartialEq)]
pub enum QueuePosition<'a> {
    /// The backup is the one to run, and goes to this archive. See [`super::advance`].
    Current(&'a Destination),
    /// The backup waits or ends, with this status.
    Other(Box<BackupUpdate>),
}

/// The unfinished backups, the running one first. `backups` must be sorted oldest first.
pub fn queue<'a>(
    context: &BackupContext<'a>,
    backups: &'a [DatabaseBackup],
) -> Vec<(&'a DatabaseBackup, QueuePosition<'a>)> {
    let mut unfinished: Vec<_> =
        backups.iter().filter(|backup| !backup.phase().is_final()).collect();
    unfinished.sort_by_key(|backup| backup.phase() != OperationPhase::Running);
    let mut current: Option<&str> = None;
    let mut queue = Vec::new();
    for backup in unfinished {
        let position = match (check_can_run(context, backup), current) {
            (Err(update), _) => QueuePosition::Other(update),
            (Ok(_), Some(current)) => {
                let message = format!("Waiting for backup {current}.");
                QueuePosition::Other(BackupUpdate::pending(backup, message).into())
            }
            (Ok(destination), None) => {
                current = Some(&backup.metadata.name);
                QueuePosition::Current(destination)
            }
        };
        queue.push((backup, position));
    }
    queue
}

/// Where the backup goes, or the status of a backup that cannot run and so holds up no other.
fn check_can_run<'a>(
    context: &BackupContext<'a>,
    backup: &'a DatabaseBackup,
) -> Result<&'a Destination, Box<BackupUpdate>> {
    let BackupContext { cluster, profile, now, .. } = *context;
    let end = |phase, message| Box::new(BackupUpdate::ended(backup, phase, message, now));
    let fail = |invalid| end(OperationPhase::Failed, format!("{invalid}."));
    backup.validate().map_err(fail)?;
    // The repository may yet be added to the cluster's spec.
    if let Some(missing) = backup.lacks_repository(cluster, profile)
        && !backup.spec.cancel
    {
        return Err(BackupUpdate::awaiting_cluster(backup, Some(missing.to_string())).into());
    }
    let destination = backup.destination(cluster, profile).map_err(fail)?;
    if backup.spec.cancel {
        return Err(end(OperationPhase::Cancelled, "The backup was cancelled.".to_owned()));
    }
    Ok(destination)
}

/// The event to record once `update` has replaced the status of `backup`. `awaited_cluster` is the
/// [`BackupUpdate::awaits_cluster`] of the update before, so that one wait gives one warning.
pub fn event(
    backup: &DatabaseBackup,
    update: &BackupUpdate,
    awaited_cluster: bool,
) -> Option<EventDraft> {
    let message = format!("{}: {}", backup.metadata.name, update.status.message);
    match update.status.phase {
        OperationPhase::Succeeded => Some(normal("BackupSucceeded", message)),
        OperationPhase::Failed => Some(warning("BackupFailed", message)),
        OperationPhase::Cancelled => Some(normal("BackupCancelled", message)),
        OperationPhase::Pending if update.awaits_cluster && !awaited_cluster => {
            Some(warning("BackupCloudNotReady", message))
        }
        OperationPhase::Pending if backup.phase() == OperationPhase::Running => {
            Some(warning("BackupRetried", message))
        }
        OperationPhase::Pending | OperationPhase::Running => None,
    }
}

//! A cluster's backups and its archive. The operator asks in this order, and reads or writes between
//! the questions:
//!
//! 1. [`queue`] and [`advance`]: the next status of each `DatabaseBackup`.
//! 2. [`archive_status`]: what the archive can restore, and why it is stalled.
//! 3. [`schedule`]: which backups to create and to delete.
//! 4. [`tasks`]: what each agent is to do. The agents do all the copying.

mod archive;
mod attempt;
mod queue;
mod schedule;
mod source;
mod tasks;

use jiff::Timestamp;
use quorate_api::{
    ArchiveAccess, BackupStatus, DatabaseBackup, DatabaseCluster, EngineProfile, OperationPhase,
    Ordinal,
};
use quorate_protocol::ArchiveProgress;

pub use self::archive::{archive_status, awaits_archive_report, obstacles};
pub use self::attempt::{advance, awaits_backup_report, needs_fresh_credentials};
pub use self::queue::{QueuePosition, event, queue};
pub use self::schedule::{Schedule, schedule};
pub use self::source::backup_source;
pub use self::tasks::{AgentTasks, CurrentBackup, TaskInput, restore_source, tasks};
use crate::View;

/// An archive with its credentials, or why its Secret does not give any.
pub type Access = Result<ArchiveAccess, String>;

/// What every decision about backups is made from.
#[derive(Clone, Copy, Debug)]
pub struct BackupContext<'a> {
    /// The cluster, with its admitted spec and its stored status.
    pub cluster: &'a DatabaseCluster,
    /// The cluster's engine.
    pub profile: &'a EngineProfile,
    /// The cluster's members.
    pub view: &'a View<'a>,
    /// The time by the wall clock.
    pub now: Timestamp,
}

impl<'a> BackupContext<'a> {
    fn member_name(&self, member: Ordinal) -> String {
        member.name(&self.cluster.metadata.name)
    }

    /// The member that writes the archive: the primary, or the coordinator.
    fn archiving_member(&self) -> Option<Ordinal> {
        let record = self.cluster.record()?;
        record.self_managed.as_ref().map_or(record.primary(), |state| state.coordinator)
    }

    /// What the archiving member reports about the archive that the spec names now.
    fn archive_report(&self) -> Option<&'a ArchiveProgress> {
        let destination = &self.cluster.spec.backup.as_ref()?.destination;
        let seen = self.view.observations.get(&self.archiving_member()?)?;
        seen.tasks.as_ref()?.archive.as_ref().filter(|report| report.destination == *destination)
    }

    fn is_bootstrapped(&self) -> bool {
        self.cluster.record().is_some_and(|record| record.bootstrapped)
    }
}

/// The next status of one backup.
#[derive(Clone, Debug, PartialEq)]
pub struct BackupUpdate {
    /// The status, which may be the stored one.
    pub status: BackupStatus,
    /// Whether the backup cannot start because the cluster is not ready for it.
    pub awaits_cluster: bool,
}

impl BackupUpdate {
    fn unchanged(backup: &DatabaseBackup) -> Self {
        Self { status: backup.status.clone().unwrap_or_default(), awaits_cluster: false }
    }

    fn pending(backup: &DatabaseBackup, message: String) -> Self {
        Self::not_running(backup, OperationPhase::Pending, message, None)
    }

    fn awaiting_cluster(backup: &DatabaseBackup, cause: Option<String>) -> Self {
        let cause = cause.map(|cause| format!(" {cause}.")).unwrap_or_default();
        let message = format!("Waiting until the cluster is ready.{cause}");
        Self { awaits_cluster: true, ..Self::pending(backup, message) }
    }

    fn ended(
        backup: &DatabaseBackup,
        phase: OperationPhase,
        message: String,
        now: Timestamp,
    ) -> Self {
        Self::not_running(backup, phase, message, Some(now))
    }

    fn not_running(
        backup: &DatabaseBackup,
        phase: OperationPhase,
        message: String,
        completed_at: Option<Timestamp>,
    ) -> Self {
        let stored = backup.status.clone().unwrap_or_default();
        let status = BackupStatus { phase, message, completed_at, includes: None, ..stored };
        Self { status, awaits_cluster: false }
    }
}

//! The backups that the operator creates by itself: those of the schedule, and a base backup when
//! the archived logs have no backup to continue from.

use jiff::{SignedDuration, Timestamp};
use quorate_api::{
    ArchiveStatus, BackupPolicy, BackupSpec, DatabaseBackup, DatabaseCluster, Metadata,
    OperationPhase,
};

use super::BackupContext;

/// The values of [`DatabaseBackup::ORIGIN_LABEL`].
const SCHEDULED: &str = "schedule";
const BASE: &str = "base";

/// How many finished resources of automatic backups are kept. Deleting one leaves its data in the
/// archive, where the retention policy decides.
const KEPT_RESOURCES: usize = 10;

/// At most this many base backups are created within [`BASE_PERIOD`].
const MAX_BASES: usize = 3;
const BASE_PERIOD: SignedDuration = SignedDuration::from_mins(10);

const NO_BASE: &str = "The archive is stalled: the primary finds no backup in it to go on from. \
    Either backups fail, and the events say why, or the members do not share its folder.";

/// What to do about automatic backups, in this order.
#[derive(Debug)]
pub struct Schedule<'a> {
    /// The backup to create, unless one of its name exists. The name follows from the time that the
    /// backup is due, so an operator that takes over does not create a second one.
    pub create: Option<DatabaseBackup>,
    /// The archive's status once that backup exists.
    pub status: ArchiveStatus,
    /// The resources to delete.
    pub delete: Vec<&'a DatabaseBackup>,
}

/// Decides on automatic backups. `backups` must be sorted oldest first.
pub fn schedule<'a>(
    context: &BackupContext,
    archive: &ArchiveStatus,
    backups: &'a [DatabaseBackup],
) -> Schedule<'a> {
    let cluster = context.cluster;
    let scheduled =
        due_time(context, archive, backups).map(|due| new_backup(cluster, SCHEDULED, due));
    let base =
        || is_base_due(context, archive, backups).then(|| new_backup(cluster, BASE, context.now));

    let mut status = archive.clone();
    status.next_backup = next_time(cluster, context.now);
    status.problem = status.problem.take().or_else(|| scheduled_failure(&status, backups));
    if have_bases_failed(context, backups) {
        status.problem.get_or_insert_with(|| NO_BASE.to_owned());
        status.refused = true;
    }

    let finished_automatic =
        backups.iter().rev().filter(|backup| origin(backup).is_some() && is_finished(backup));
    let delete = finished_automatic.skip(KEPT_RESOURCES).collect();
    Schedule { create: scheduled.or_else(base), status, delete }
}

fn origin(backup: &DatabaseBackup) -> Option<&str> {
    backup.metadata.labels.get(DatabaseBackup::ORIGIN_LABEL).map(String::as_str)
}

fn is_finished(backup: &DatabaseBackup) -> bool {
    backup.phase().is_final()
}

fn next_time(cluster: &DatabaseCluster, after: Timestamp) -> Option<Timestamp> {
    cluster.spec.backup.as_ref()?.schedule().ok()?.next(after)
}

/// The time of the scheduled backup that is due now. A time that passed while no operator ran is
/// made up for, unless the schedule has changed and no longer has it.
fn due_time(
    context: &BackupContext,
    archive: &ArchiveStatus,
    backups: &[DatabaseBackup],
) -> Option<Timestamp> {
    let due = archive.next_backup.filter(|time| *time <= context.now)?;
    let just_before = due.checked_sub(SignedDuration::from_secs(1)).ok()?;
    let is_on_schedule = next_time(context.cluster, just_before) == Some(due);
    let is_previous_unfinished =
        backups.iter().any(|backup| origin(backup) == Some(SCHEDULED) && !is_finished(backup));
    (is_on_schedule && !context.cluster.spec.stopped && !is_previous_unfinished).then_some(due)
}

/// Says that the last scheduled backup failed, until any backup has succeeded after it.
fn scheduled_failure(archive: &ArchiveStatus, backups: &[DatabaseBackup]) -> Option<String> {
    let last =
        backups.iter().rfind(|backup| origin(backup) == Some(SCHEDULED) && is_finished(backup))?;
    let failure = last.status.as_ref().filter(|status| status.phase == OperationPhase::Failed)?;
    let still_matters =
        archive.next_backup.is_some() && last.metadata.creation_timestamp > archive.last_success;
    still_matters
        .then(|| format!("The scheduled backup {} failed. {}", last.metadata.name, failure.message))
}

/// The agent's finding that the archive works but restores nothing, as the
/// [`ArchiveStatus::last_success`] that it had been told of when it looked.
struct MissingBase {
    after: Option<Timestamp>,
}

fn missing_base(context: &BackupContext) -> Option<MissingBase> {
    // A self-managed cluster archives no logs.
    if context.profile.kind.is_self_managed() {
        return None;
    }
    let report = context.archive_report().filter(|report| report.error.is_none())?;
    let restorable = report.restorable.as_ref()?;
    restorable.range.is_none().then_some(MissingBase { after: restorable.after })
}

fn is_base_due(
    context: &BackupContext,
    archive: &ArchiveStatus,
    backups: &[DatabaseBackup],
) -> bool {
    // A finding from before the last backup may be out of date.
    missing_base(context).is_some_and(|finding| finding.after == archive.last_success)
        && backups.iter().all(is_finished)
        && recent_bases(backups, context.now, BASE_PERIOD).count() < MAX_BASES
}

/// This looks back twice as far as the limit on new attempts does, so that the status does not flap
/// when the attempts resume.
fn have_bases_failed(context: &BackupContext, backups: &[DatabaseBackup]) -> bool {
    let recent = recent_bases(backups, context.now, BASE_PERIOD * 2);
    missing_base(context).is_some() && recent.filter(|base| is_finished(base)).count() >= MAX_BASES
}

fn recent_bases(
    backups: &[DatabaseBackup],
    now: Timestamp,
    period: SignedDuration,
) -> impl Iterator<Item = &DatabaseBackup> {
    backups.iter().filter(move |backup| {
        let created = backup.metadata.creation_timestamp;
        origin(backup) == Some(BASE)
            && created.is_some_and(|time| now.duration_since(time) < period)
    })
}

fn new_backup(cluster: &DatabaseCluster, origin: &str, time: Timestamp) -> DatabaseBackup {
    let name = &cluster.metadata.name;
    let has_default_schedule =
        cluster.spec.backup.as_ref().is_some_and(BackupPolicy::has_default_schedule);
    let is_of_default_schedule = origin == SCHEDULED && has_default_schedule;
    let suffix = if is_of_default_schedule { DatabaseBackup::DEFAULT_SCHEDULE_SUFFIX } else { "" };
    let time = time.strftime("%Y%m%d-%H%M%S");
    let key = cluster.metadata.sibling(format!("{name}-{origin}-{time}{suffix}"));
    let labels = [(DatabaseBackup::ORIGIN_LABEL, origin), (Metadata::CLUSTER_LABEL, name)];
    let labels = labels.map(|(label, value)| (label.to_owned(), value.to_owned())).into();
    let spec = BackupSpec { cluster: name.clone(), ..BackupSpec::default() };
    DatabaseBackup::new(Metadata { labels, ..Metadata::named(key) }, spec)
}

//! Makes the observation of a SQL member from the values that its parts publish.

use std::time::Duration;

use quorate_api::History;
use quorate_protocol::{
    Activity, ArchiveProgress, BackupProgress, Observation, OpaqueRecord, Role, Server, TaskStatus,
    Warning,
};
use tokio::time::Instant;

use super::credentials::{self, AppliedKeyring};
use super::provisioning::ProvisioningStatus;
use super::readings::{FRESH_FOR, Report, Status, same_role_and_epoch};
use super::saved::SavedTotals;
use super::settings::AppliedSettings;
use crate::observation::{self, MemberSnapshot, NO_ANSWER};
use crate::server::PerProcess;
use crate::space::SpaceStatus;
use crate::volume::Volume;

/// The time beyond `detect_after` that an isolated asynchronous primary has to fence itself.
const SELF_FENCE_MARGIN: Duration = Duration::from_secs(1);

/// The state of every part, all taken with no await in between.
pub(super) struct Inputs<'a> {
    pub member: &'a MemberSnapshot,
    pub server: &'a Status,
    pub settings: &'a AppliedSettings,
    pub credentials: &'a PerProcess<AppliedKeyring>,
    pub provisioning: &'a ProvisioningStatus,
    pub space: &'a SpaceStatus,
    pub saved: &'a SavedTotals,
    pub backup: Option<(String, BackupProgress)>,
    pub archive: Option<ArchiveProgress>,
    pub warnings: Vec<Warning>,
    pub conflicting: History,
    pub has_quarantine_file: bool,
    pub has_pending_copy: bool,
    /// Since when the server is known not to receive from a primary.
    pub detached_since: Option<Instant>,
}

/// Whether the stored assignment orders a copy that has not been made yet.
pub(super) fn has_pending_copy(volume: &Volume) -> bool {
    volume.assignment().is_some_and(
        |assignment| matches!(&assignment.role, Role::Copy(order) if !volume.has_copied(order.number)),
    )
}

pub(super) fn observe(inputs: &Inputs<'_>) -> Observation<OpaqueRecord> {
    let Inputs { member, server, .. } = inputs;
    let tasks = TaskStatus {
        archive: inputs.archive.clone(),
        backup: inputs.backup.clone(),
        restore: inputs.provisioning.restore,
        repository: None,
    };
    let mut observation = observation::base(member, server, server.report().is_some(), &tasks);

    // The confirmation and the position come from one report, and the confirmation holds only for
    // the very assignment whose record this observation carries.
    let fresh = inputs.relevant_report().filter(|report| member.now - report.at < FRESH_FOR);
    observation.confirmed = match fresh {
        Some(report) => report.finding.confirmed && report.assignment == member.assignment,
        None => observation.server == Server::Empty && inputs.role() == Some(&Role::Fenced),
    };
    observation.replication.position = fresh.map(|report| report.position.clone());
    observation.replication.activity = inputs.activity();
    observation.replication.failure =
        inputs.relevant_report().and_then(|report| report.finding.failure);
    observation.ready = !inputs.has_pending_copy
        && !inputs.has_quarantine_file
        && inputs.recent_report().is_some_and(|report| report.finding.ready);
    observation.problem = observation.problem.or_else(|| inputs.problem());

    if let (Some(process), Some(assignment)) = (&server.process, &member.assignment) {
        observation.settings = inputs.settings.state_for(process, assignment);
    }
    if let Some(keyring) = inputs.applied_keyring() {
        observation.credentials.applied = keyring.applied;
        observation.credentials.problem.clone_from(&keyring.problem);
    }
    observation.volume_filling.clone_from(&inputs.space.filling);
    observation.room_for_copy = !inputs.space.lacks_room_for_copy;
    observation.has_quarantine_file = inputs.has_quarantine_file;
    observation.saved = inputs.saved.all.clone();
    observation.unlogged = inputs.saved.unlogged.clone();
    observation.conflicting = inputs.conflicting.clone();
    observation.warnings.clone_from(&inputs.warnings);
    observation
}

impl Inputs<'_> {
    fn role(&self) -> Option<&Role> {
        self.member.assignment.as_ref().map(|assignment| &assignment.role)
    }

    /// The latest report, unless it was made under another epoch or another kind of role.
    fn relevant_report(&self) -> Option<&Report> {
        let assignment = self.member.assignment.as_deref();
        self.server
            .report()
            .filter(|report| same_role_and_epoch(report.assignment.as_deref(), assignment))
    }

    fn recent_report(&self) -> Option<&Report> {
        self.server.recent_report(self.member.assignment.as_deref(), self.member.now)
    }

    fn applied_keyring(&self) -> Option<&AppliedKeyring> {
        self.credentials.of(self.server.process.as_ref()?)
    }

    fn activity(&self) -> Activity {
        if self.has_pending_copy {
            return Activity::Copying;
        }
        if matches!(self.role(), Some(Role::Primary(_))) && self.server.report().is_none() {
            return Activity::Resigned;
        }
        let report = self.relevant_report();
        let reported_role = report.and_then(|report| Some(&report.assignment.as_ref()?.role));
        match report.and_then(|report| report.finding.activity) {
            // A replica that gains or loses its vote is about to attach again.
            Some(Activity::Following { lag, .. }) if reported_role != self.role() => {
                Activity::Following { receiving: false, lag }
            }
            Some(activity) => activity,
            None => Activity::Detached { quiet: self.is_quiet() },
        }
    }

    /// Whether the member has been detached for so long that an asynchronous primary, which misses
    /// it, must have fenced itself.
    fn is_quiet(&self) -> bool {
        let (Some(since), Some(assignment)) = (self.detached_since, &self.member.assignment) else {
            return false;
        };
        self.member.now - since >= assignment.detect_after + SELF_FENCE_MARGIN
    }

    /// The problem that is nearest to the root: each one in the list can cause those after it.
    fn problem(&self) -> Option<String> {
        let generation = self.member.assignment.as_ref().map(|assignment| assignment.generation);
        let failed_restore = self.provisioning.failed_restore.as_ref().zip(generation);
        let has_report = self.server.report().is_some();
        let is_silent = has_report && self.recent_report().is_none();
        let is_locked_out = matches!(self.activity(), Activity::Leading { .. })
            && self.applied_keyring().is_some_and(|keyring| keyring.is_locked_out);
        let ranked = [
            self.provisioning.problem.as_deref(),
            failed_restore.and_then(|(failed, generation)| failed.message_for(generation)),
            self.server.problem.as_deref(),
            self.server.readings.step_error.as_deref().filter(|_| has_report),
            is_silent.then_some(NO_ANSWER),
            self.relevant_report().and_then(|report| report.finding.problem.as_deref()),
            is_locked_out.then_some(credentials::LOCKED_OUT),
        ];
        ranked.into_iter().flatten().next().map(str::to_owned)
    }
}

#[cfg(test)]
mod tests;

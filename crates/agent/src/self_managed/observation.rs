//! Makes the observation of a self-managed member from the values that its parts publish.

use std::time::Duration;

use quorate_engines::Health;
use quorate_protocol::{Observation, OpaqueRecord, SelfManagedStatus, SettingsState, Topology};

use super::backups::BackupStatus;
use super::context::cluster_of;
use super::coordinator::CoordinatorStatus;
use super::credentials::AppliedKeyring;
use super::readings::{Status, changed_parameters};
use crate::observation::{self, MemberSnapshot, NO_ANSWER};
use crate::server::PerProcess;
use crate::space::SpaceStatus;

/// How long a server keeps its clients after it was last live. No server is live during an election.
const ELECTION_GRACE: Duration = Duration::from_secs(3);

/// How long a topology is reported after its reading began.
const TOPOLOGY_FRESH_FOR: Duration = Duration::from_secs(5);

const DAMAGE_ADVICE: &str = "correct the cause, and restart it. If its files are damaged and another \
    member has that shard active, \"quorate rebuild\" copies it from there";

/// The state of every part, all taken with no await in between.
pub(super) struct Inputs<'a> {
    pub member: &'a MemberSnapshot,
    pub server: &'a Status,
    pub coordinator: &'a CoordinatorStatus,
    pub credentials: &'a PerProcess<AppliedKeyring>,
    pub backups: &'a BackupStatus,
    pub space: &'a SpaceStatus,
    pub is_closed: bool,
    pub is_drained: bool,
    /// The change of the keyring that the running server takes only at a restart.
    pub needs_restart_for: Option<&'static str>,
}

pub(super) fn observe(inputs: &Inputs<'_>) -> Observation<OpaqueRecord> {
    let Inputs { member, server, coordinator, backups, .. } = inputs;
    let order = member.assignment.as_ref().map(|assignment| &assignment.order);
    let health = server.fresh_health(member.now).cloned().unwrap_or_default();
    let was_live = server.readings.live_at.is_some_and(|at| member.now - at < ELECTION_GRACE);
    let topology =
        coordinator.topology.as_ref().filter(|(at, _)| member.now - *at < TOPOLOGY_FRESH_FOR);

    let mut observation =
        observation::base(member, server, server.readings.health.is_some(), &backups.tasks);
    observation.confirmed = health.live;
    observation.ready = (health.live || was_live)
        && !inputs.is_closed
        && order.is_some_and(|order| order.bootstrapped);
    observation.self_managed = Some(Box::new(SelfManagedStatus {
        live: health.live,
        healthy: health.healthy,
        is_leader: health.is_leader,
        drained: inputs.is_drained,
        restored: backups.restored.is_some()
            && order.is_some_and(|order| order.restored == backups.restored),
        topology: topology.map(|(_, topology)| Topology {
            failures: coordinator.failures.clone(),
            ..topology.clone()
        }),
    }));
    observation.problem = observation.problem.or_else(|| inputs.problem(&health));
    observation.settings = inputs.settings_state().unwrap_or(SettingsState::Unknown);
    observation.volume_filling.clone_from(&inputs.space.filling);
    if let Some(keyring) =
        server.process.as_ref().and_then(|process| inputs.credentials.of(process))
    {
        observation.credentials.applied = keyring.applied;
        observation.credentials.problem.clone_from(&keyring.problem);
    }
    // A rotation must not go on while this server lacks a part of the keyring.
    if inputs.needs_restart_for.is_some() {
        observation.credentials.known = 0;
    }
    observation
}

impl Inputs<'_> {
    /// The problem that is nearest to the root: each one in the list can cause those after it.
    fn problem(&self, health: &Health) -> Option<String> {
        let Self { member, server, .. } = self;
        let is_silent = member.has_data
            && server.readings.health.is_some()
            && server.fresh_health(member.now).is_none();
        let generation = member.assignment.as_ref().map(|assignment| assignment.generation);
        let failed_restore = self.backups.failed_restore.as_ref().zip(generation);
        let restore_error =
            failed_restore.and_then(|(failed, generation)| failed.message_for(generation));
        let ranked = [
            server.problem.clone(),
            is_silent.then(|| NO_ANSWER.to_owned()),
            health.damage.as_ref().map(|damage| format!("{damage}; {DAMAGE_ADVICE}")),
            self.coordinator.problem.clone(),
            restore_error.map(|error| format!("it cannot restore the data: {error}")),
        ];
        ranked.into_iter().flatten().next()
    }

    fn settings_state(&self) -> Option<SettingsState> {
        let process = self.server.process.as_ref()?;
        let assignment = self.member.assignment.as_ref()?;
        let readings = &self.server.readings;
        let wanted = assignment.settings();
        let rejection = process.rejection_of(wanted);

        let mut at_restart = cluster_of(assignment)
            .map_or(Vec::new(), |cluster| readings.startup_config.lacks(&cluster.startup_config));
        // Another restart would not help with settings on which the server has already failed.
        if rejection.is_none() {
            at_restart.extend(changed_parameters(&process.started_with.settings, wanted));
        }
        at_restart.extend(self.needs_restart_for.map(str::to_owned));
        if !at_restart.is_empty() {
            return Some(SettingsState::NeedsRestart(at_restart));
        }
        Some(match (rejection, readings.settings_check.as_ref()?) {
            (Some(error), _) => SettingsState::Refused(error.to_owned()),
            (None, Err(mismatch)) => SettingsState::Refused(mismatch.clone()),
            (None, Ok(())) => SettingsState::Applied,
        })
    }
}

#[cfg(test)]
mod tests;

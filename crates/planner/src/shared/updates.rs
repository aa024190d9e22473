//! The update that a member needs: a restart, a new instance or a rebuild.
//!
//! The answer is read from the members each time and never stored, so a newer spec simply changes it.

use quorate_api::{Ordinal, UpdateAction};
use quorate_protocol::{Server, SettingsState};

use super::canary;
use super::facts::Facts;
use super::view::RequestedAction;

/// The update that a member of the goal needs, if any.
pub(crate) fn due(facts: &Facts, member: Ordinal) -> Option<UpdateAction> {
    if !facts.view.goal.members.contains(&member) {
        return None;
    }
    if facts.is_being_rebuilt(member) {
        return Some(UpdateAction::Rebuild);
    }
    if let Some(instance) = facts.view.outdated_instance(member) {
        return Some(UpdateAction::Replace(instance.clone()));
    }
    // Upgrading the operator restarts nothing. An old agent is replaced when a user asks to restart.
    let restart_after = requested_restart(facts);
    if restart_after.is_some()
        && let Some(resources) = facts.view.existing.get(&member)
        && resources.has_old_agent
        && let Some(instance) = &resources.instance
    {
        return Some(UpdateAction::Replace(instance.clone()));
    }
    let seen = facts.observation(member).filter(|seen| seen.server == Server::Running)?;
    let restart_is_requested = restart_after.is_some_and(|after| seen.started_under < after);
    // Settings that one member has refused restart no other, but the canary for their fix goes on.
    let may_apply_settings =
        facts.is_canary(member) || canary::refusal_of_common_settings(facts).is_none();
    let after = facts.record.revision + 1;
    match facts.settings_state(member).filter(|_| may_apply_settings) {
        Some(SettingsState::PrimaryFirst(_)) if facts.is_primary(member) => {
            Some(UpdateAction::RestartAsPrimary(after))
        }
        Some(SettingsState::NeedsRestart(_)) => Some(UpdateAction::Restart(after)),
        _ => restart_is_requested.then_some(UpdateAction::Restart(after)),
    }
}

/// Whether the member needs an update, or is in the middle of one.
pub(crate) fn is_unfinished(facts: &Facts, member: Ordinal) -> bool {
    due(facts, member).is_some() || facts.is_disrupted(member)
}

/// Whether the member's server was started under `revision` or a later one.
pub(crate) fn has_restarted(facts: &Facts, member: Ordinal, revision: u64) -> bool {
    facts.observation(member).is_some_and(|seen| seen.started_under >= revision)
}

/// Whether the member no longer has the instance with the UID `old`.
pub(crate) fn is_replaced(facts: &Facts, member: Ordinal, old: &String) -> bool {
    let resources = facts.view.existing.get(&member);
    resources.is_none_or(|resources| resources.instance.as_ref() != Some(old))
}

/// The revision that accepted the restart operation in progress, if there is one.
fn requested_restart(facts: &Facts) -> Option<u64> {
    let request = facts.view.accepted_member().and(facts.view.request)?;
    let is_restart = request.action == RequestedAction::Restart && !request.cancelled;
    facts.record.rollout.restart_after.filter(|_| is_restart)
}

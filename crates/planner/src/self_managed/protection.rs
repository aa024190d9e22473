//! Brings servers to require [`StartupConfig::protection`], never leaving two of them more than a step apart.

use quorate_api::{Record, StartupConfig};
use quorate_protocol::SettingsState;

use super::Context;
use crate::{View, shared::agents};

/// The outfit of a first record. No server runs before there is one, so all can start strict.
pub(super) fn first_outfit(view: &View) -> StartupConfig {
    let mut outfit = view.goal.self_managed.startup_config.clone();
    if view.observations.keys().all(|member| agents::speaks(view, *member, agents::PROTECTION)) {
        outfit.protection = outfit.protection.next(false);
    }
    outfit
}

/// Takes the next step once every member runs on the present one. A member that is silent, or whose
/// agent would ignore the step, holds it up: the others would stop working with that member.
pub(super) fn advance(context: &Context) -> Option<Record> {
    let (outfit, seats) = (&context.fleet.startup_config, &context.record.members);
    let is_ready = |member| {
        agents::speaks(context.view, member, agents::PROTECTION)
            && context.is_whole(member)
            && context.settings_state(member) == Some(&SettingsState::Applied)
    };
    // The members of an ensemble that requires TLS of its clients have always used it themselves.
    let is_needless = context.is_ensemble() && outfit.tls;
    let is_quiet = context.is_steady() && context.fleet.disruptions.is_empty();
    if is_needless || !is_quiet || !context.members().chain(seats.keys().copied()).all(is_ready) {
        return None;
    }
    let have_peers = context.is_ensemble() && seats.len() > 1;
    context.amend(|_, fleet| fleet.startup_config.protection = outfit.protection.next(have_peers))
}

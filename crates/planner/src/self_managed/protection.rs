//! Brings servers to require [`StartupConfig::protection`], never leaving two of them more than one
//! step apart.

use quorate_api::{Record, StartupConfig};
use quorate_protocol::SettingsState;

use super::context::Context;
use crate::shared::agents;
use crate::shared::view::View;

/// The startup config of a first record. No server runs before there is one, so all can start strict.
pub(super) fn first_config(view: &View) -> StartupConfig {
    let mut config = view.goal.self_managed.startup_config.clone();
    if view.observations.keys().all(|member| agents::speaks(view, *member, agents::PROTECTION)) {
        config.protection = config.protection.next(false);
    }
    config
}

/// Takes the next step once every member runs on the present one. A member that is silent, or whose
/// agent would ignore the step, holds it up: the others would stop working with that member.
pub(super) fn advance(context: &Context) -> Option<Record> {
    let (config, recorded) = (&context.state.startup_config, &context.record.members);
    let is_ready = |member| {
        agents::speaks(context.view, member, agents::PROTECTION)
            && context.is_healthy(member)
            && context.settings_state(member) == Some(&SettingsState::Applied)
    };
    // The members of an ensemble that requires TLS of its clients have always used it themselves.
    let is_needless = context.is_ensemble() && config.tls;
    let is_idle = context.is_steady() && context.state.disruptions.is_empty();
    if is_needless || !is_idle || !context.members().chain(recorded.keys().copied()).all(is_ready) {
        return None;
    }
    let have_peers = context.is_ensemble() && recorded.len() > 1;
    context.amend(|_, state| state.startup_config.protection = config.protection.next(have_peers))
}

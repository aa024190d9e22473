//! What the expiry of the servers' certificate means for a cluster.

use quorate_api::Kind;
use quorate_protocol::Expiry;

use super::view::View;

fn expiry(view: &View) -> Option<Expiry> {
    view.observations.values().filter_map(|seen| seen.credentials.expiry).min()
}

/// Whether an expired certificate keeps members from opening new connections to each other.
pub(crate) fn blocks_connections(view: &View) -> bool {
    match view.goal.kind {
        Kind::Replicated => view.goal.members.len() > 1 && expiry(view) == Some(Expiry::Past),
        // The members of a group verify each other by another certificate.
        Kind::Group => false,
        // These servers may have to restart to load the renewed certificate, so nothing may wait.
        Kind::Ensemble | Kind::Shards { .. } => false,
    }
}

/// A warning that the servers' certificate has expired, or is about to.
pub(crate) fn warning(view: &View) -> Option<String> {
    let is_in_use = match view.goal.kind {
        Kind::Shards { .. } => view.goal.self_managed.startup_config.tls,
        Kind::Replicated | Kind::Group | Kind::Ensemble => true,
    };
    Some(match expiry(view).filter(|_| is_in_use && !view.goal.stopped)? {
        Expiry::Near(end) => format!("The servers' certificate expires at {end:.0}."),
        Expiry::Past if blocks_connections(view) => {
            "The servers' certificate has expired, so members cannot open new connections to each \
             other. Switchovers, restarts and failovers wait until it is renewed."
                .to_owned()
        }
        Expiry::Past => "The servers' certificate has expired.".to_owned(),
    })
}

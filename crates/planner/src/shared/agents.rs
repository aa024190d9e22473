//! Which protocol each member's agent speaks. An agent stays until its member restarts.

use std::collections::BTreeSet;

use quorate_api::Ordinal;
use quorate_protocol::PROTOCOL;

use crate::View;
use crate::shared::wait::names;

/// The protocol with which agents follow [`quorate_api::Protection`].
pub(crate) const PROTECTION: u32 = 2;

/// Whether a member's agent answers, and speaks that protocol or a later one. A step that an earlier
/// agent could not read has to wait until this holds for every member that gets it.
pub(crate) fn speaks(view: &View, member: Ordinal, protocol: u32) -> bool {
    view.observations.get(&member).is_some_and(|seen| seen.protocol >= protocol)
}

/// Names the members whose agent is of an earlier protocol, and so lacks some of this release.
pub(crate) fn warning(cluster: &str, view: &View) -> Option<String> {
    let earlier = view.observations.values().filter(|seen| seen.protocol < PROTOCOL);
    let members: BTreeSet<_> = earlier.map(|seen| seen.member).collect();
    (!members.is_empty()).then(|| {
        format!(
            "This release's safeguards wait for a new agent on {}: run \"quorate restart {cluster}\".",
            names(cluster, &members)
        )
    })
}

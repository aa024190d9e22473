//! Warnings that do not change a cluster's phase.

use std::collections::BTreeSet;

use quorate_api::Kind;
use quorate_protocol::PROTOCOL;

use super::view::View;
use super::wait::names;

/// A warning if the number of members is even, so that half of them can stop the rest.
pub fn size_warning(kind: Kind, size: usize) -> Option<String> {
    (matches!(kind, Kind::Group | Kind::Ensemble) && size.is_multiple_of(2)).then(|| {
        format!(
            "{size} members survive no more crashes than {}, and an even split stops both halves. \
             Use an odd number.",
            size - 1
        )
    })
}

/// Names the members whose agent speaks an earlier protocol, and so lacks some of this release.
pub(crate) fn old_agents(cluster: &str, view: &View) -> Option<String> {
    let old = view.observations.values().filter(|seen| seen.protocol < PROTOCOL);
    let members: BTreeSet<_> = old.map(|seen| seen.member).collect();
    (!members.is_empty()).then(|| {
        format!(
            "This release's safeguards wait for a new agent on {}: run \"quorate restart {cluster}\".",
            names(cluster, &members)
        )
    })
}

/// Names the members whose volume is nearly full, and those that keep them from purging logs.
pub(crate) fn full_volumes(cluster: &str, view: &View) -> Option<String> {
    let (full, lagging): (Vec<_>, Vec<_>) = (view.observations.values())
        .filter_map(|seen| Some((&seen.member, seen.volume_filling.as_ref()?)))
        .unzip();
    if full.is_empty() {
        return None;
    }
    let mut message = format!(
        "The volume is nearly full on {}: grow it with \"quorate expand {cluster} SIZE\".",
        names(cluster, full)
    );
    let lagging: BTreeSet<_> = lagging.into_iter().flatten().collect();
    if !lagging.is_empty() {
        message += &format!(
            " Logs cannot be purged until {} has caught up, or is rebuilt or removed.",
            names(cluster, lagging)
        );
    }
    Some(message)
}

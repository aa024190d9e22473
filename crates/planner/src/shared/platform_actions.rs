//! What a platform is to run, replace and delete under a stored record.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{History, Ordinal, UpdateAction};

use super::facts::{Facts, is_down_with_problem};
use super::origin;
use super::view::View;

/// What a platform is to do for a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlatformActions {
    /// The members to keep. The platform removes any other.
    pub members: BTreeSet<Ordinal>,
    /// Whether the members are to have only their volumes, and no instances.
    pub stopped: bool,
    /// The UIDs of the instances to replace with ones made from the current spec.
    pub replace: BTreeMap<Ordinal, String>,
    /// The UID of a volume to delete, after its member's instance.
    pub discard: Option<(Ordinal, String)>,
    /// Saved transactions to copy to another volume, before their own is deleted.
    pub transfer: Option<SavedTransfer>,
}

/// Saved transactions that are to outlive their member's volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedTransfer {
    /// The member that has saved the transactions.
    pub from: Ordinal,
    /// The member whose volume is to keep them.
    pub to: Ordinal,
    /// The transactions to copy.
    pub transactions: History,
}

/// The members that are to have a volume and, unless the cluster is stopped, an agent.
pub fn members(view: &View) -> BTreeSet<Ordinal> {
    let mut members = view.goal.members.clone();
    match Facts::of(view) {
        Some(facts) => {
            members.retain(|member| !facts.has_quarantine() || view.existing.contains_key(member));
            members.extend(facts.record.members.keys());
        }
        // Any volume may hold the newest record, or the newest data.
        None => {
            members.extend(view.existing.keys());
            let stored = origin::highest_stored(view);
            members.extend(stored.iter().flat_map(|record| record.members.keys()));
        }
    }
    members
}

/// Whether the cluster is to be stopped, and the record says that writes have ended.
pub(crate) fn may_stop_members(view: &View) -> bool {
    view.goal.stopped && Facts::of(view).is_none_or(|facts| facts.record.rollout.stopped)
}

/// The actions that all kinds share. `updates` are the member updates that may be carried out now.
pub(crate) fn common<'a>(
    view: &View,
    updates: impl IntoIterator<Item = (Ordinal, &'a UpdateAction)>,
) -> PlatformActions {
    // Replacing a member that cannot start takes nothing out of service, and the new spec may fix
    // it. So it does not wait for the rollout, unless its data would go with its instance.
    let mut replace: BTreeMap<_, _> = (view.observations.values())
        .filter(|seen| is_down_with_problem(seen) && !view.goal.self_managed.ephemeral)
        .filter_map(|seen| Some((seen.member, view.outdated_instance(seen.member)?.clone())))
        .collect();
    for (member, action) in updates {
        if let UpdateAction::Replace(instance) = action {
            replace.entry(member).or_insert_with(|| instance.clone());
        }
    }
    let rebuild = Facts::of(view).and_then(|facts| facts.record.rollout.rebuild.as_ref());
    PlatformActions {
        members: members(view),
        stopped: may_stop_members(view),
        replace,
        discard: rebuild.and_then(|rebuild| Some((rebuild.member, rebuild.volume.clone()?))),
        transfer: None,
    }
}

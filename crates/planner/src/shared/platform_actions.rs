//! What a platform is to run, replace and delete under a stored record.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{DisruptionPhase, History, Ordinal, UpdateAction};

use crate::shared::facts::Facts;
use crate::{View, primary::origin, primary::rebuild, primary::rollout};

/// What a platform is to do for a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlatformActions {
    /// The members. Any other is removed.
    pub members: BTreeSet<Ordinal>,
    /// Whether they keep only their volumes.
    pub stopped: bool,
    /// The instances to make anew from the spec, by UID.
    pub replace: BTreeMap<Ordinal, String>,
    /// The volume to delete, by UID, after its member's instance.
    pub discard: Option<(Ordinal, String)>,
    /// The saved transactions to carry to another volume, before that.
    pub transfer: Option<SavedTransfer>,
}

/// Saved transactions that are to outlive their member's volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedTransfer {
    /// Who has them.
    pub from: Ordinal,
    /// Who is to keep them.
    pub to: Ordinal,
    /// Which.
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
            members.extend(origin::highest_stored(view).iter().flat_map(|r| r.members.keys()));
        }
    }
    members
}

/// What a platform is to do under the view's record.
pub fn platform_actions(view: &View) -> PlatformActions {
    let rollout = Facts::of(view).map(|facts| &facts.record.rollout);
    // These take nothing away, and the new spec may be their cure, so they wait for no turn.
    let broken = view
        .observations
        .values()
        .filter(|seen| rollout::is_stranded(seen) && !view.goal.self_managed.ephemeral);
    let mut replace: BTreeMap<_, _> = broken
        .filter_map(|seen| Some((seen.member, view.outdated_instance(seen.member)?.clone())))
        .collect();
    if let Some(turn) = rollout.and_then(|rollout| rollout.update.as_ref())
        && let UpdateAction::Replace(instance) = &turn.action
    {
        replace.entry(turn.member).or_insert_with(|| instance.clone());
    }
    let fleet = Facts::of(view).and_then(|facts| facts.record.self_managed.as_ref());
    for (member, absence) in fleet.iter().flat_map(|fleet| &fleet.disruptions) {
        if let (UpdateAction::Replace(instance), DisruptionPhase::Updating) =
            (&absence.action, absence.phase)
        {
            replace.entry(*member).or_insert_with(|| instance.clone());
        }
    }
    let rebuild = rollout.and_then(|rollout| rollout.rebuild.as_ref());
    PlatformActions {
        members: members(view),
        stopped: view.goal.stopped && rollout.is_none_or(|rollout| rollout.stopped),
        replace,
        transfer: Facts::of(view).filter(|_| fleet.is_none()).and_then(|facts| {
            let (from, errant) = rebuild::unsaved(&facts)?;
            facts.observation(from).filter(|seen| seen.saved.contains(errant))?;
            Some(SavedTransfer { from, to: facts.record.primary()?, transactions: errant.clone() })
        }),
        discard: rebuild.and_then(|rebuild| Some((rebuild.member, rebuild.volume.clone()?))),
    }
}

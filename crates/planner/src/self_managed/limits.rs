//! The limits on members that are out of service at once, and the order of their updates. A shard
//! never loses its last active replica, and an ensemble never its majority.
//!
//! Several members can be chosen in one record. `going` are those that were chosen for it so far.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{Ordinal, ShardId, UpdateAction};
use quorate_protocol::{Replica, ReplicaRole, ReplicaState, Shard, Topology};

use super::context::{Context, all_replicas, can_lead, has_replica_on};

/// Why a member may not go out of service yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Blocker {
    /// These members are unavailable already, and no more may be.
    Unavailable(BTreeSet<Ordinal>),
    /// The member leads the cluster, and others are still to be updated.
    Leader,
    /// The other voters would be no majority.
    Majority,
    /// Too many other replicas of this shard are unavailable.
    Replicas(ShardId),
    /// This shard has no other replica that could lead.
    OnlyReplica(ShardId),
    /// The member still holds a replica of this shard, and is about to lose its data.
    HoldsReplica(ShardId),
}

impl Blocker {
    /// Whether copying a replica to another member ends the blocker.
    pub fn needs_copy(&self) -> bool {
        matches!(self, Self::OnlyReplica(_) | Self::HoldsReplica(_))
    }
}

/// The members in the order of their updates: those that are down, then those with the fewest shard
/// leaders and replicas, and the cluster's leader last.
pub(super) fn order(context: &Context) -> Vec<Ordinal> {
    let mut loads: BTreeMap<_, (usize, usize)> = BTreeMap::new();
    for replica in context.topology.into_iter().flat_map(all_replicas) {
        let (leaders, replicas) = loads.entry(replica.member).or_default();
        *leaders += usize::from(replica.role == ReplicaRole::Leader);
        *replicas += 1;
    }
    let all: BTreeSet<_> =
        context.members().chain(context.record.members.keys().copied()).collect();
    let leader = context.leader();
    let mut members = Vec::from_iter(all);
    members.sort_by_key(|&member| {
        (context.is_live(member), leader == Some(member), loads.get(&Some(member)), Reverse(member))
    });
    members
}

/// Whether the member's restart or replacement has to wait for another member to try new settings.
pub(super) fn awaits_canary(context: &Context, member: Ordinal, action: &UpdateAction) -> bool {
    let rollout = &context.record.rollout;
    let is_undecided = match &rollout.canary {
        Some(canary) => canary.refusal.is_none() && canary.member != member,
        None => rollout.settings != context.view.goal.settings,
    };
    is_undecided && is_restart(action)
}

fn is_restart(action: &UpdateAction) -> bool {
    matches!(action, UpdateAction::Restart(_) | UpdateAction::Replace(_))
}

/// Why the member's disruption may not begin.
pub(super) fn blocks_beginning(
    context: &Context,
    member: Ordinal,
    action: &UpdateAction,
    going: &BTreeSet<Ordinal>,
) -> Option<Blocker> {
    let others = || context.members().filter(move |other| *other != member);
    let is_chosen = |other: Ordinal| going.contains(&other) || context.has_disruption(other);
    if context.is_ensemble() {
        let recorded = context.record.members.keys().copied();
        let chosen: BTreeSet<_> =
            recorded.filter(|&other| other != member && is_chosen(other)).collect();
        if !chosen.is_empty() {
            return Some(Blocker::Unavailable(chosen));
        }
    } else if *action == UpdateAction::Remove {
        // A member that leaves goes on serving until it holds nothing, so no limit applies.
        return None;
    } else if *action != UpdateAction::Rebuild {
        let unavailable: BTreeSet<_> =
            others().filter(|&other| is_chosen(other) || !context.is_healthy(other)).collect();
        if unavailable.len() >= context.view.goal.self_managed.max_unavailable_members {
            return Some(Blocker::Unavailable(unavailable));
        }
    }
    let canary = context.record.rollout.canary.as_ref();
    let goes_last = is_restart(action)
        && context.leader() == Some(member)
        && canary.is_none_or(|canary| canary.member != member);
    let is_unfinished = |other| is_chosen(other) || context.due(other).is_some();
    (goes_last && others().any(is_unfinished)).then_some(Blocker::Leader)
}

/// Why the member may not stop serving.
pub(super) fn blocks_stopping(
    context: &Context,
    topology: &Topology,
    member: Ordinal,
    action: &UpdateAction,
    going: &BTreeSet<Ordinal>,
) -> Option<Blocker> {
    if context.is_ensemble() {
        return (!keeps_majority(context, topology, member, action)).then_some(Blocker::Majority);
    }
    let mut shards = topology.shards.iter().filter(|shard| has_replica_on(shard, member));
    if context.loses_data(action) {
        return shards.next().map(|shard| Blocker::HoldsReplica(shard.id.clone()));
    }
    // A blocker that no copy ends comes first, or copies would be made for a member that cannot go.
    shards
        .filter_map(|shard| shard_blocker(context, shard, member, going))
        .min_by_key(Blocker::needs_copy)
}

/// Why the shard cannot do without its replicas on the member.
pub(super) fn shard_blocker(
    context: &Context,
    shard: &Shard,
    member: Ordinal,
    going: &BTreeSet<Ordinal>,
) -> Option<Blocker> {
    let (own, others): (Vec<_>, Vec<_>) =
        shard.replicas.iter().partition(|replica| replica.member == Some(member));
    // Replicas that are out of service already cost nothing to stop.
    if own.iter().all(|replica| replica.state != ReplicaState::Active) {
        return None;
    }
    if !others.iter().any(|replica| can_lead(replica)) {
        return Some(Blocker::OnlyReplica(shard.id.clone()));
    }
    let stays = |replica: &Replica| {
        context.serves(replica) && replica.member.is_none_or(|holder| !going.contains(&holder))
    };
    let keeps_a_leader = others.iter().any(|replica| can_lead(replica) && stays(replica));
    let unavailable = others.iter().filter(|replica| !stays(replica)).count();
    let limit = context.view.goal.self_managed.max_unavailable_replicas.of(shard.replicas.len());
    // Several replicas on one member can only go together, so they alone may exceed the limit.
    let exceeds_limit = unavailable > 0 && unavailable + own.len() > limit;
    (!keeps_a_leader || exceeds_limit).then(|| Blocker::Replicas(shard.id.clone()))
}

/// Whether an ensemble keeps its majority without the member. One of one or two members cannot, so it
/// is allowed to pause while a member restarts.
fn keeps_majority(
    context: &Context,
    topology: &Topology,
    member: Ordinal,
    action: &UpdateAction,
) -> bool {
    if !topology.voters.contains(&member) {
        return true;
    }
    let voters = topology.voters.len();
    let others = topology.voters.iter().filter(|voter| **voter != member);
    let serving = others.filter(|voter| context.takes_clients(**voter)).count();
    match action {
        UpdateAction::Remove => serving > (voters - 1) / 2,
        UpdateAction::Rebuild => serving > voters / 2,
        _ => serving > voters / 2 || serving == voters - 1,
    }
}

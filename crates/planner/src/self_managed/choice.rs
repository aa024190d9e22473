//! Who may be away at once, and in which order. A shard never loses its last active replica, and
//! an ensemble never its majority.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{Ordinal, ShardId, UpdateAction};
use quorate_protocol::{Replica, ReplicaRole, ReplicaState, Shard, Topology};

use super::{Context, held_by};

/// Why a member may not go yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    /// So many members are unavailable already.
    Members(BTreeSet<Ordinal>),
    /// It leads, and others are still to be done.
    Leader,
    /// The other voters would be no majority.
    Majority,
    /// Too many other replicas of this shard are unavailable.
    Replicas(ShardId),
    /// This shard has no other replica that could lead. A copy cures that.
    OnlyReplica(ShardId),
    /// It still holds this shard, and is about to lose its data. A move cures that.
    Holds(ShardId),
}

impl Hold {
    /// Whether a chore can end it.
    pub fn is_curable(&self) -> bool {
        matches!(self, Self::OnlyReplica(_) | Self::Holds(_))
    }
}

/// Members that are down come first, then those whose going moves the least, and the leader last.
pub(super) fn order(context: &Context) -> Vec<Ordinal> {
    let mut weights: BTreeMap<_, (usize, usize)> = BTreeMap::new();
    for replica in context.chart.iter().flat_map(|it| &it.shards).flat_map(|it| &it.replicas) {
        let (leaders, replicas) = weights.entry(replica.member).or_default();
        *leaders += usize::from(replica.role == ReplicaRole::Leader);
        *replicas += 1;
    }
    let all: BTreeSet<_> =
        context.members().chain(context.record.members.keys().copied()).collect();
    let (mut members, leader) = (Vec::from_iter(all), context.leader());
    members.sort_by_key(|&member| {
        (
            context.is_live(member),
            leader == Some(member),
            weights.get(&Some(member)),
            Reverse(member),
        )
    });
    members
}

/// Why it may not begin its absence, beside the members that are `going` with it.
pub(super) fn hold_turn(
    context: &Context,
    member: Ordinal,
    measure: &UpdateAction,
    going: &BTreeSet<Ordinal>,
) -> Option<Hold> {
    let others = || context.members().filter(move |other| *other != member);
    let is_taken = |other: &Ordinal| going.contains(other) || context.is_absent(*other);
    if context.is_ensemble() {
        let away = context.record.members.keys().filter(|it| is_taken(it) && **it != member);
        if let away @ [_, ..] = &Vec::from_iter(away.copied())[..] {
            return Some(Hold::Members(away.iter().copied().collect()));
        }
    } else if *measure == UpdateAction::Remove {
        // It serves until it holds nothing.
        return None;
    } else if *measure != UpdateAction::Rebuild {
        let away: BTreeSet<_> =
            others().filter(|it| is_taken(it) || !context.is_whole(*it)).collect();
        if away.len() >= context.view.goal.self_managed.max_unavailable_members {
            return Some(Hold::Members(away));
        }
    }
    let is_update = matches!(measure, UpdateAction::Restart(_) | UpdateAction::Replace(_));
    let is_on_trial = context.record.rollout.canary.as_ref().is_some_and(|it| it.member == member);
    let is_open = |other| is_taken(&other) || context.due(other).is_some();
    (is_update && !is_on_trial && context.leader() == Some(member) && others().any(is_open))
        .then_some(Hold::Leader)
}

/// Why it may not stop serving, beside the members that are `going` with it.
pub(super) fn hold_stop(
    context: &Context,
    chart: &Topology,
    member: Ordinal,
    measure: &UpdateAction,
    going: &BTreeSet<Ordinal>,
) -> Option<Hold> {
    if context.is_ensemble() {
        return hold_voter(context, chart, member, measure);
    }
    let mut shards =
        chart.shards.iter().filter(|it| it.replicas.iter().any(|it| it.member == Some(member)));
    if context.empties(measure) {
        return shards.next().map(|shard| Hold::Holds(shard.id.clone()));
    }
    // What no chore cures comes first, or copies would be made for a member that cannot go anyway.
    shards
        .filter_map(|shard| hold_shard(context, shard, member, going))
        .min_by_key(Hold::is_curable)
}

pub(super) fn hold_shard(
    context: &Context,
    shard: &Shard,
    member: Ordinal,
    going: &BTreeSet<Ordinal>,
) -> Option<Hold> {
    let (own, others): (Vec<_>, Vec<_>) =
        shard.replicas.iter().partition(|it| it.member == Some(member));
    let stays =
        |it: &Replica| context.serves(it) && it.member.is_none_or(|it| !going.contains(&it));
    let can_lead = |it: &Replica| it.role != ReplicaRole::Reader;
    let away = others.iter().filter(|it| !stays(it)).count();
    let most = context.view.goal.self_managed.max_unavailable_replicas.of(shard.replicas.len());
    let id = || shard.id.clone();
    match () {
        // What is out of service already costs nothing to take away.
        () if own.iter().all(|it| it.state != ReplicaState::Active) => None,
        () if !others.iter().any(|it| can_lead(it)) => Some(Hold::OnlyReplica(id())),
        () if !others.iter().any(|it| can_lead(it) && stays(it)) => Some(Hold::Replicas(id())),
        // Several on one member can only go together.
        () => (away > 0 && away + own.len() > most).then(|| Hold::Replicas(id())),
    }
}

/// An ensemble of one or two has no majority to keep, so it pauses while a member restarts.
fn hold_voter(
    context: &Context,
    chart: &Topology,
    member: Ordinal,
    measure: &UpdateAction,
) -> Option<Hold> {
    let others = chart.voters.iter().filter(|it| **it != member);
    let (all, left) = (others.clone().count(), others.filter(|it| context.is_open(**it)).count());
    let is_spared = match measure {
        _ if !chart.voters.contains(&member) => true,
        UpdateAction::Remove => left > all / 2,
        UpdateAction::Rebuild => left > chart.voters.len() / 2,
        _ => left > chart.voters.len() / 2 || left == all,
    };
    (!is_spared).then_some(Hold::Majority)
}

/// Whether there is any other member that could take a copy of what it holds.
pub(super) fn has_company(context: &Context, chart: &Topology, member: Ordinal) -> bool {
    context.members().any(|other| other != member) || held_by(chart, member).next().is_none()
}

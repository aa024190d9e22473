//! What is out of service in a self-managed cluster, and what a user can do about it.

use std::collections::BTreeSet;

use quorate_api::{Kind, Ordinal, ShardAdvice};
use quorate_protocol::{Replica, ReplicaRole, ReplicaState, Shard, Topology};

use crate::self_managed::context::{Context, can_lead, leaderless};
use crate::self_managed::membership::SERVING;
use crate::shared::wait::names;

/// An ensemble or a shard that takes no writes.
pub(super) struct Outage {
    pub message: String,
    /// Whether the outage lasts until a user acts.
    pub needs_user: bool,
}

pub(super) fn outage(cluster: &str, context: &Context) -> Option<Outage> {
    let Kind::Shards { advice, .. } = context.view.goal.kind else {
        return lost_majority(cluster, context);
    };
    let topology = context.topology?;
    // A wait for the newest writes does not end by itself, so it is reported during a start too.
    leaderless(topology)
        .find_map(|shard| only_stale_replicas(cluster, context, topology, shard, advice))
        .or_else(|| no_active_replica(cluster, context, topology, advice))
}

/// Explains an ensemble that cannot elect a leader, because too many of its voters lost their disks.
fn lost_majority(cluster: &str, context: &Context) -> Option<Outage> {
    let voters = context.record.voters().map(|(member, _)| member);
    let with_data: Vec<_> = voters.filter(|voter| !context.state.wiped.contains(voter)).collect();
    let is_lost = with_data.len() <= context.record.voters().count() / 2
        && context.state.bootstrap_disks.is_empty();
    if !is_lost || !context.record.bootstrapped || context.leader().is_some() {
        return None;
    }
    let last_resort = match with_data.first() {
        Some(from) => format!(
            "\"quorate recover {cluster} --from {} --accept-data-loss\" continues from what is \
             left, and loses any newer writes.",
            from.name(cluster)
        ),
        None => "no member has data, and only a new cluster can serve again.".to_owned(),
    };
    let message = format!(
        "No leader: too many disks are lost to be sure of every write. If the lost volumes still \
         exist, put them back. Otherwise {last_resort}"
    );
    Some(Outage { message, needs_user: true })
}

/// Explains the first shard that has no replica in service, once the cluster has started.
fn no_active_replica(
    cluster: &str,
    context: &Context,
    topology: &Topology,
    advice: &ShardAdvice,
) -> Option<Outage> {
    if context.record.stage != SERVING {
        return None;
    }
    let is_up = |replica: &Replica| {
        replica.state == ReplicaState::Active
            && !replica.is_behind
            && can_lead(replica)
            && replica.member.is_none_or(|member| !context.is_down(member))
    };
    let mut offline = topology.shards.iter().filter(|shard| !shard.replicas.iter().any(is_up));
    let shard = offline.next()?;
    let holders: BTreeSet<_> = shard.replicas.iter().filter_map(|replica| replica.member).collect();
    let is_foreign = holders.is_empty() && !shard.replicas.is_empty();
    let is_lost = !holders.is_empty() && holders.is_subset(&context.state.wiped);
    let holders = names(cluster, &holders);
    let explanation = if is_foreign {
        "all are on nodes that are not members. If the collection is another cluster's, give this \
         one a path of its own in the ensemble. Otherwise bring those nodes back."
            .to_owned()
    } else if is_lost {
        format!(
            "its data was lost with the disk of {holders}. If that volume still exists, put it back. \
             Otherwise restore a backup into a new cluster, or {}.",
            advice.refill_shard
        )
    } else {
        format!("waiting for {holders}.")
    };
    let more = if offline.next().is_some() { " Other shards have none either." } else { "" };
    let message = format!("{} has no active replica: {explanation}{more}", shard.id);
    Some(Outage { message, needs_user: is_foreign || is_lost })
}

/// Explains a shard whose running replicas all lack acknowledged writes.
fn only_stale_replicas(
    cluster: &str,
    context: &Context,
    topology: &Topology,
    shard: &Shard,
    advice: &ShardAdvice,
) -> Option<Outage> {
    let is_wiped = |member: &Ordinal| context.state.wiped.contains(member);
    let runs = |member: &Ordinal| context.is_live(*member) && !is_wiped(member);
    let holders = |is_behind: bool| -> BTreeSet<_> {
        let candidates = shard.replicas.iter().filter(|replica| can_lead(replica));
        let alike = candidates.filter(|replica| replica.is_behind == is_behind);
        alike.filter_map(|replica| replica.member).collect()
    };
    let (stale, current) = (holders(true), holders(false));
    if !stale.iter().any(runs) || current.iter().any(runs) {
        return None;
    }
    let is_gone = current.iter().all(is_wiped);
    let holders = names(cluster, &current);
    let can_force = would_force_a_leader(topology, shard);
    let once_it_works = |sentence| if can_force { sentence } else { String::new() };
    let force = advice.force_leader;
    let explanation = if current.is_empty() {
        let last_resort = once_it_works(format!(" To go on without them, {force}."));
        format!("no replica has its newest writes.{last_resort}")
    } else if is_gone {
        format!(
            "its newest writes were only on the lost disk of {holders}. If that volume still \
             exists, put it back. To go on without those writes, {}.",
            advice.force_leader_after_disk_loss
        )
    } else {
        let last_resort =
            once_it_works(format!(" Only if those are gone for good, {force}, which loses them."));
        format!(
            "waiting for {holders}, because no other replica has its newest writes.{last_resort}"
        )
    };
    let message = format!("{} has no active replica: {explanation}", shard.id);
    Some(Outage { message, needs_user: is_gone })
}

/// Whether [`ShardAdvice::force_leader`] would have an effect now. Servers do not remember a request
/// that came too early.
///
/// Servers refuse the request while they list a dead server's replica as the leader, which they do
/// until another replica has loaded and begun an election. They ignore the request while the server
/// of a replica with the newest writes still counts as live.
fn would_force_a_leader(topology: &Topology, shard: &Shard) -> bool {
    shard.replicas.iter().filter(|replica| can_lead(replica)).all(|replica| {
        let is_live = replica.member.is_some_and(|member| topology.live.contains(&member));
        if is_live { replica.is_behind } else { replica.role != ReplicaRole::Leader }
    })
}

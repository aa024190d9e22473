//! The member table of a self-managed cluster, whose servers elect their own leaders.

use quorate_api::{DatabaseCluster, Kind, Ordinal};
use quorate_protocol::{ReplicaRole, ReplicaState};

use super::{Observations, UNKNOWN, table};

/// Adapts the usual member rows to the kind of engine: roles get its names, and a sharded cluster
/// shows replica counts in place of votes.
pub(super) fn members(
    cluster: &DatabaseCluster,
    seen: Option<&Observations>,
    rows: impl Iterator<Item = [String; 8]>,
) -> String {
    let rename = |role: String, leader: &str, other: &str| match role.as_str() {
        "primary" => leader.to_owned(),
        "replica" => other.to_owned(),
        _ => role,
    };
    if crate::lookup::profile(cluster).is_ok_and(|profile| profile.kind == Kind::Ensemble) {
        let rows = rows.map(|[name, role, ready, vote, address, version, _, notes]| {
            [name, rename(role, "leader", "follower"), ready, vote, address, version, notes]
        });
        return table(["MEMBER", "ROLE", "READY", "VOTE", "ADDRESS", "VERSION", "NOTES"], rows);
    }
    let topologies = seen
        .into_iter()
        .flat_map(|all| all.values())
        .filter_map(|observation| observation.self_managed.as_ref()?.topology.as_ref());
    let topology = topologies.max_by_key(|topology| topology.revision);
    let rows = rows.map(|[name, role, ready, _, address, version, _, notes]| {
        let member = Ordinal::of(&cluster.metadata.name, &name);
        let [replicas, leaders] = topology.map_or([UNKNOWN.into(), UNKNOWN.into()], |topology| {
            let held = || {
                topology
                    .shards
                    .iter()
                    .flat_map(|shard| &shard.replicas)
                    .filter(|replica| replica.member == member)
            };
            let active = || held().filter(|replica| replica.state == ReplicaState::Active);
            let leaders = active().filter(|replica| replica.role == ReplicaRole::Leader).count();
            [format!("{}/{}", active().count(), held().count()), leaders.to_string()]
        });
        [name, rename(role, "overseer", "node"), ready, replicas, leaders, address, version, notes]
    });
    table(["MEMBER", "ROLE", "READY", "REPLICAS", "LEADERS", "ADDRESS", "VERSION", "NOTES"], rows)
}

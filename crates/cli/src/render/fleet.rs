//! The members of a cluster whose servers elect their own leaders.

use quorate_api::{DatabaseCluster, Kind, Ordinal};
use quorate_protocol::{ReplicaRole, ReplicaState};

use super::{Observations, UNKNOWN, table};

/// The usual rows, in the engine's words. Where there are shards, those take the place of votes.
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
    if crate::lookup::profile(cluster).is_ok_and(|it| it.kind == Kind::Ensemble) {
        let rows = rows.map(|[name, role, ready, vote, address, version, _, notes]| {
            [name, rename(role, "leader", "follower"), ready, vote, address, version, notes]
        });
        return table(["MEMBER", "ROLE", "READY", "VOTE", "ADDRESS", "VERSION", "NOTES"], rows);
    }
    let charts = seen
        .into_iter()
        .flat_map(|all| all.values())
        .filter_map(|it| it.self_managed.as_ref()?.topology.as_ref());
    let chart = charts.max_by_key(|it| it.revision);
    let rows = rows.map(|[name, role, ready, _, address, version, _, notes]| {
        let member = Ordinal::of(&cluster.metadata.name, &name);
        let [replicas, leaders] = chart.map_or([UNKNOWN.into(), UNKNOWN.into()], |chart| {
            let held =
                || chart.shards.iter().flat_map(|it| &it.replicas).filter(|it| it.member == member);
            let active = || held().filter(|it| it.state == ReplicaState::Active);
            let leaders = active().filter(|it| it.role == ReplicaRole::Leader).count();
            [format!("{}/{}", active().count(), held().count()), leaders.to_string()]
        });
        [name, rename(role, "overseer", "node"), ready, replicas, leaders, address, version, notes]
    });
    table(["MEMBER", "ROLE", "READY", "REPLICAS", "LEADERS", "ADDRESS", "VERSION", "NOTES"], rows)
}

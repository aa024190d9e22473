//! The cluster's collections, shards and replicas, as Solr's `CLUSTERSTATUS` reports them.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{Ordinal, ShardId};
use quorate_protocol::{Replica, ReplicaRole, ReplicaState, Shard, Topology};
use serde::Deserialize;

use super::client::{COLLECTIONS, Client};
use crate::Error;

/// The cluster's state, as `CLUSTERSTATUS` gives it.
#[derive(Deserialize)]
pub(super) struct ClusterState {
    collections: BTreeMap<String, Collection>,
    live_nodes: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Collection {
    shards: BTreeMap<String, Slice>,
}

/// Solr's name for a shard. Its replicas are listed by keys such as `core_node3`, which the shard's
/// terms and its election use too.
#[derive(Deserialize)]
struct Slice {
    state: String,
    replicas: BTreeMap<String, Core>,
}

/// One replica.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Core {
    core: String,
    node_name: String,
    pub state: String,
    #[serde(rename = "type")]
    pub kind: String,
    leader: Option<String>,
}

/// A shard that has no leader, as one node takes part in its election.
pub(super) struct Election {
    pub shard: ShardId,
    /// The keys of the shard's replicas on that node.
    pub own_replicas: Vec<String>,
    /// How many of the shard's replicas, on any node, are of a type that can lead.
    pub eligible_replicas: usize,
}

impl Core {
    pub fn role(&self) -> ReplicaRole {
        if self.kind == "PULL" {
            ReplicaRole::Reader
        } else if self.leader.as_deref() == Some("true") {
            ReplicaRole::Leader
        } else {
            ReplicaRole::Follower
        }
    }
}

impl ClusterState {
    /// Reads the state of one collection, or of all.
    pub async fn read(client: &Client, collection: Option<&str>) -> Result<Self, Error> {
        let mut query = vec![("action", "CLUSTERSTATUS")];
        query.extend(collection.map(|name| ("collection", name)));
        let mut answer = client.read("read the cluster's state", COLLECTIONS, &query).await?;
        serde_json::from_value(answer["cluster"].take())
            .map_err(|error| Error::Parse(error.to_string()))
    }

    /// The core names of the replicas on that node.
    pub fn cores_on(&self, node: &str) -> impl Iterator<Item = &String> {
        let slices = self.collections.values().flat_map(|collection| collection.shards.values());
        let cores = slices.flat_map(|slice| slice.replicas.values());
        cores.filter(move |core| core.node_name == node).map(|core| &core.core)
    }

    /// A replica's state. One on a dead node is down, whatever state it last published.
    pub fn state_of(&self, core: &Core) -> ReplicaState {
        match core.state.as_str() {
            _ if !self.live_nodes.contains(&core.node_name) => ReplicaState::Down,
            "active" => ReplicaState::Active,
            "recovering" => ReplicaState::Recovering,
            _ => ReplicaState::Down,
        }
    }

    /// The replicas of a shard, each with its key.
    pub fn cores<'a>(
        &'a self,
        shard: &ShardId,
    ) -> impl Iterator<Item = (&'a String, &'a Core)> + use<'a> {
        let slice = self
            .collections
            .get(&shard.collection)
            .and_then(|collection| collection.shards.get(&shard.name));
        slice.into_iter().flat_map(|slice| &slice.replicas)
    }

    /// The replica with that core name, and its key.
    pub fn find(&self, shard: &ShardId, name: &str) -> Option<(&String, &Core)> {
        self.cores(shard).find(|(_, core)| core.core == name)
    }

    /// The shards that have no leader.
    pub fn leaderless(&self) -> impl Iterator<Item = ShardId> {
        let is_active_leader = |core: &Core| {
            core.role() == ReplicaRole::Leader && self.state_of(core) == ReplicaState::Active
        };
        self.collections.iter().flat_map(move |(name, collection)| {
            let shards = collection.shards.iter();
            shards
                .filter(move |(_, slice)| !slice.replicas.values().any(is_active_leader))
                .map(|(shard, _)| ShardId { collection: name.clone(), name: shard.clone() })
        })
    }

    /// The elections in which that node has a replica.
    pub fn elections(&self, node: &str) -> Vec<Election> {
        let election = |shard| {
            let can_lead = |(_, core): &(&String, &Core)| core.role() != ReplicaRole::Reader;
            let eligible = Vec::from_iter(self.cores(&shard).filter(can_lead));
            let own = eligible.iter().filter(|(_, core)| core.node_name == node);
            let own_replicas = own.map(|(key, _)| (*key).clone()).collect();
            Election { shard, own_replicas, eligible_replicas: eligible.len() }
        };
        self.leaderless()
            .map(election)
            .filter(|election| !election.own_replicas.is_empty())
            .collect()
    }

    /// The state in the planner's terms. `members` has each member's ordinal by its node name.
    pub fn topology(&self, members: &BTreeMap<String, Ordinal>) -> Topology {
        let replica = |core: &Core| Replica {
            name: core.core.clone(),
            member: members.get(&core.node_name).copied(),
            state: self.state_of(core),
            role: core.role(),
            is_behind: false,
        };
        let shards = self.collections.iter().flat_map(|(collection_name, collection)| {
            // The parent of a split shard stays in the state as inactive, and serves nothing.
            collection.shards.iter().filter(|(_, slice)| slice.state != "inactive").map(
                |(name, slice)| Shard {
                    id: ShardId { collection: collection_name.clone(), name: name.clone() },
                    replicas: slice.replicas.values().map(replica).collect(),
                },
            )
        });
        let live = self.live_nodes.iter().filter_map(|node| members.get(node).copied());
        Topology { live: live.collect(), shards: shards.collect(), ..Topology::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_replica_on_a_dead_node_is_down_whatever_it_last_said() {
        let core = |node: &str, kind: &str| json!({"core": node, "node_name": node, "state": "active", "type": kind});
        let state: ClusterState = serde_json::from_value(json!({
            "live_nodes": ["a:1_solr"],
            "collections": {"books": {"shards": {
                "old": {"state": "inactive", "replicas": {}},
                "new": {"state": "active", "replicas": {"1": core("a:1_solr", "PULL"), "2": core("b:1_solr", "NRT")}},
            }}},
        }))
        .unwrap();
        let topology = state.topology(&[("a:1_solr".into(), Ordinal(3))].into());
        let all = topology
            .shards
            .iter()
            .flat_map(|shard| &shard.replicas)
            .map(|replica| (replica.member, replica.state, replica.role));
        assert_eq!(topology.shards.len(), 1);
        assert_eq!(
            Vec::from_iter(all),
            [
                (Some(Ordinal(3)), ReplicaState::Active, ReplicaRole::Reader),
                (None, ReplicaState::Down, ReplicaRole::Follower)
            ]
        );
    }
}

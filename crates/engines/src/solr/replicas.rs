//! Where the replicas are, and making and deleting one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_api::{Address, Ordinal, ShardId};
use quorate_protocol::{Replica, ReplicaRole, ReplicaState, Shard, Topology};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::client::COLLECTIONS;
use super::{Life, node_name};
use crate::Error;

const POLL: Duration = Duration::from_millis(300);

/// How long a new replica may stay down, and not even recover.
const PATIENCE: Duration = Duration::from_secs(120);

/// The cluster's state, as `CLUSTERSTATUS` gives it.
#[derive(Deserialize)]
pub(super) struct State {
    collections: BTreeMap<String, Collection>,
    live_nodes: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Collection {
    shards: BTreeMap<String, Slice>,
}

#[derive(Deserialize)]
struct Slice {
    state: String,
    replicas: BTreeMap<String, Core>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Core {
    core: String,
    node_name: String,
    state: String,
    #[serde(rename = "type")]
    kind: String,
    leader: Option<String>,
}

/// A shard that has no leader.
pub(super) struct Election {
    pub shard: ShardId,
    /// The keys of one node's replicas of it.
    pub own: Vec<String>,
    /// How many of all its replicas are of a type that can lead.
    pub voters: usize,
}

impl Core {
    fn part(&self) -> ReplicaRole {
        match () {
            () if self.kind == "PULL" => ReplicaRole::Reader,
            () if self.leader.as_deref() == Some("true") => ReplicaRole::Leader,
            () => ReplicaRole::Follower,
        }
    }
}

impl State {
    fn state_of(&self, core: &Core) -> ReplicaState {
        match core.state.as_str() {
            _ if !self.live_nodes.contains(&core.node_name) => ReplicaState::Down,
            "active" => ReplicaState::Active,
            "recovering" => ReplicaState::Recovering,
            _ => ReplicaState::Down,
        }
    }

    fn cores<'a>(
        &'a self,
        shard: &ShardId,
    ) -> impl Iterator<Item = (&'a String, &'a Core)> + use<'a> {
        let slice =
            self.collections.get(&shard.collection).and_then(|it| it.shards.get(&shard.name));
        slice.into_iter().flat_map(|it| &it.replicas)
    }

    fn find(&self, shard: &ShardId, name: &str) -> Option<(&String, &Core)> {
        self.cores(shard).find(|(_, it)| it.core == name)
    }

    /// The shards that have no leader.
    fn leaderless(&self) -> impl Iterator<Item = ShardId> {
        let leads = |core: &Core| {
            core.part() == ReplicaRole::Leader && self.state_of(core) == ReplicaState::Active
        };
        self.collections.iter().flat_map(move |(name, collection)| {
            let shards = collection.shards.iter();
            shards
                .filter(move |(_, slice)| !slice.replicas.values().any(leads))
                .map(|(shard, _)| ShardId { collection: name.clone(), name: shard.clone() })
        })
    }

    /// The elections in which that node has a replica.
    pub fn elections(&self, node: &str) -> Vec<Election> {
        let election = |shard| {
            let voters =
                || self.cores(&shard).filter(|(_, core)| core.part() != ReplicaRole::Reader);
            let own = voters().filter(|(_, core)| core.node_name == node);
            let (own, voters) = (own.map(|(key, _)| key.clone()).collect(), voters().count());
            Election { shard, own, voters }
        };
        self.leaderless().map(election).filter(|election| !election.own.is_empty()).collect()
    }

    fn chart(&self, peers: &BTreeMap<Ordinal, Address>) -> Topology {
        let members: BTreeMap<_, _> =
            peers.iter().map(|(member, at)| (node_name(at), *member)).collect();
        let replica = |core: &Core| Replica {
            name: core.core.clone(),
            member: members.get(&core.node_name).copied(),
            state: self.state_of(core),
            role: core.part(),
            is_behind: false,
        };
        let shards = self.collections.iter().flat_map(|(collection, it)| {
            // A shard that was split stays, and serves nothing.
            it.shards.iter().filter(|(_, it)| it.state != "inactive").map(|(name, it)| Shard {
                id: ShardId { collection: collection.clone(), name: name.clone() },
                replicas: it.replicas.values().map(replica).collect(),
            })
        });
        let live = self.live_nodes.iter().filter_map(|node| members.get(node).copied());
        Topology { live: live.collect(), shards: shards.collect(), ..Topology::default() }
    }
}

impl Life {
    pub(super) async fn state(&self, collection: Option<&str>) -> Result<State, Error> {
        let mut query = vec![("action", "CLUSTERSTATUS")];
        query.extend(collection.map(|it| ("collection", it)));
        let mut answer = self.client.ask("read the cluster's state", COLLECTIONS, &query).await?;
        serde_json::from_value(answer["cluster"].take())
            .map_err(|error| Error::Parse(error.to_string()))
    }

    /// Reads the whole cluster, and the terms of each shard that has no leader.
    pub(super) async fn chart(
        &self,
        peers: &BTreeMap<Ordinal, Address>,
    ) -> Result<Topology, Error> {
        let state = self.state(None).await?;
        let (mut chart, leaderless) = (state.chart(peers), BTreeSet::from_iter(state.leaderless()));
        for shard in chart.shards.iter_mut().filter(|shard| leaderless.contains(&shard.id)) {
            let terms = self.ensemble.terms(&shard.id).await?;
            for replica in &mut shard.replicas {
                let found = state.find(&shard.id, &replica.name);
                replica.is_behind = found.is_some_and(|(key, _)| terms.is_behind(key));
            }
        }
        Ok(chart)
    }

    /// A replica that the server had, and has failed to load. It does not list every such failure.
    pub(super) async fn unopened(&self) -> Result<Option<String>, Error> {
        let has_loaded = self.client.is_healthy(true).await?;
        let cores = self.cores(None).await?;
        let mut failed = BTreeSet::new();
        for core in &self.folders {
            // One that is still loading is in no list, but is known by its name.
            let is_unlisted = has_loaded && cores["status"][core].is_null();
            if !cores["initFailures"][core].is_null()
                || is_unlisted && self.cores(Some(core)).await?["status"][core]["name"].is_null()
            {
                failed.insert(core);
            }
        }
        // Read last, or one that has just been deleted would count.
        let state = self.state(None).await?;
        let slices = state.collections.into_values().flat_map(|it| it.shards.into_values());
        let own =
            slices.flat_map(|it| it.replicas.into_values()).filter(|it| it.node_name == self.node);
        Ok(own.map(|it| it.core).find(|core| failed.contains(core)))
    }

    async fn cores(&self, only: Option<&str>) -> Result<serde_json::Value, Error> {
        let query =
            Vec::from_iter([("indexInfo", "false")].into_iter().chain(only.map(|it| ("core", it))));
        self.client.ask("list its cores", "admin/cores", &query).await
    }

    /// The same with Solr's reason, of those that it does list. It is cheap while there are none.
    pub(super) async fn damage(&self) -> Result<Option<String>, Error> {
        let failures = &self.cores(None).await?["initFailures"];
        if failures.as_object().is_none_or(serde_json::Map::is_empty) {
            return Ok(None);
        }
        Ok(self.unopened().await?.map(|core| {
            let why = failures[&core].as_str().and_then(|it| it.rsplit("Exception:").next());
            let why = why.unwrap_or("its log says why").trim();
            format!("the replica {core} does not open ({why:.200})")
        }))
    }

    /// Makes a replica with that name on that node, and waits until it is active.
    pub(super) async fn copy(
        &self,
        shard: &ShardId,
        like: &str,
        name: &str,
        node: &str,
    ) -> Result<(), Error> {
        const STEP: &str = "add a replica";
        let failed =
            |message: &str| Err(Error::Statement { step: STEP, message: message.to_owned() });
        let state = self.state(Some(&shard.collection)).await?;
        if state.find(shard, name).is_none() {
            let Some((_, like)) = state.find(shard, like) else {
                return failed("its model is gone");
            };
            let query = [
                ("action", "ADDREPLICA"),
                ("collection", &shard.collection),
                ("shard", &shard.name),
                ("node", node),
                ("name", name),
                ("type", &like.kind),
            ];
            self.client.order(STEP, COLLECTIONS, &query).await?;
        }
        let mut progressed = Instant::now();
        while progressed.elapsed() < PATIENCE {
            // The chart shows what became of it, even if this server cannot say just now.
            if let Ok(state) = self.state(Some(&shard.collection)).await {
                match state.find(shard, name).map(|(_, it)| (it.state.as_str(), state.state_of(it)))
                {
                    Some(("recovery_failed", _)) => return failed("it could not catch up"),
                    Some((_, ReplicaState::Active)) => return Ok(()),
                    Some((_, ReplicaState::Recovering)) => progressed = Instant::now(),
                    _ => {}
                }
            }
            sleep(POLL).await;
        }
        failed("it stays down")
    }

    /// Deletes a replica, unless no other has every acknowledged write at this very moment.
    pub(super) async fn drop_replica(&self, shard: &ShardId, name: &str) -> Result<(), Error> {
        const STEP: &str = "delete a replica";
        let state = self.state(Some(&shard.collection)).await?;
        let Some((doomed, _)) = state.find(shard, name) else { return Ok(()) };
        let terms = self.ensemble.terms(shard).await?;
        let can_lead = |(key, core): (&String, &Core)| {
            key != doomed
                && core.part() != ReplicaRole::Reader
                && state.state_of(core) == ReplicaState::Active
                && terms.has_all(key)
        };
        if !state.cores(shard).any(can_lead) {
            return Err(Error::Statement {
                step: STEP,
                message: format!("no other replica of {shard} could lead"),
            });
        }
        let query = [
            ("action", "DELETEREPLICA"),
            ("collection", &shard.collection),
            ("shard", &shard.name),
            ("replica", doomed),
        ];
        self.client.order(STEP, COLLECTIONS, &query).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_replica_on_a_dead_node_is_down_whatever_it_last_said() {
        let core = |node: &str, kind: &str| json!({"core": node, "node_name": node, "state": "active", "type": kind});
        let state: State = serde_json::from_value(json!({
            "live_nodes": ["a:1_solr"],
            "collections": {"books": {"shards": {
                "old": {"state": "inactive", "replicas": {}},
                "new": {"state": "active", "replicas": {"1": core("a:1_solr", "PULL"), "2": core("b:1_solr", "NRT")}},
            }}},
        }))
        .unwrap();
        let chart = state.chart(&[(Ordinal(3), Address { host: "a".into(), port: 1 })].into());
        let all = chart
            .shards
            .iter()
            .flat_map(|it| &it.replicas)
            .map(|it| (it.member, it.state, it.role));
        assert_eq!(chart.shards.len(), 1);
        assert_eq!(
            Vec::from_iter(all),
            [
                (Some(Ordinal(3)), ReplicaState::Active, ReplicaRole::Reader),
                (None, ReplicaState::Down, ReplicaRole::Follower)
            ]
        );
    }
}

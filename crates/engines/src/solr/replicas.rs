//! The coordinator's work on replicas: reading where they are, adding one and deleting one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_api::{Address, Ordinal, ShardId};
use quorate_protocol::{ReplicaRole, ReplicaState, Topology};
use tokio::time::{Instant, sleep};

use super::client::COLLECTIONS;
use super::cluster_state::{ClusterState, Core};
use super::process::{ServerProcess, node_name};
use crate::Error;

const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// How long a new replica may stay down without recovering.
const NEW_REPLICA_TIMEOUT: Duration = Duration::from_secs(120);

impl ServerProcess {
    /// Reads the whole cluster. For each shard that has no leader, it also reads which replicas are
    /// behind.
    pub(super) async fn topology(
        &self,
        peers: &BTreeMap<Ordinal, Address>,
    ) -> Result<Topology, Error> {
        let state = ClusterState::read(&self.client, None).await?;
        let members = peers.iter().map(|(member, address)| (node_name(address), *member));
        let mut topology = state.topology(&members.collect());
        let leaderless = BTreeSet::from_iter(state.leaderless());
        for shard in topology.shards.iter_mut().filter(|shard| leaderless.contains(&shard.id)) {
            let terms = self.ensemble.terms(&shard.id).await?;
            for replica in &mut shard.replicas {
                let found = state.find(&shard.id, &replica.name);
                replica.is_behind = found.is_some_and(|(key, _)| terms.is_behind(key));
            }
        }
        Ok(topology)
    }

    /// Adds a replica called `name` on `node`, of the same type as the replica `like`, and waits
    /// until it is active.
    pub(super) async fn add_replica(
        &self,
        shard: &ShardId,
        like: &str,
        name: &str,
        node: &str,
    ) -> Result<(), Error> {
        const STEP: &str = "add a replica";
        let failed =
            |message: &str| Err(Error::Statement { step: STEP, message: message.to_owned() });
        let state = ClusterState::read(&self.client, Some(&shard.collection)).await?;
        if state.find(shard, name).is_none() {
            let Some((_, like)) = state.find(shard, like) else {
                return failed("the replica that it was to be a copy of no longer exists");
            };
            let query = [
                ("action", "ADDREPLICA"),
                ("collection", &shard.collection),
                ("shard", &shard.name),
                ("node", node),
                ("name", name),
                ("type", &like.kind),
            ];
            self.client.change(STEP, COLLECTIONS, &query).await?;
        }
        let mut last_progress = Instant::now();
        while last_progress.elapsed() < NEW_REPLICA_TIMEOUT {
            // A failed reading is ignored. If this server cannot answer, the topology still shows
            // the planner what became of the replica.
            if let Ok(state) = ClusterState::read(&self.client, Some(&shard.collection)).await {
                match state
                    .find(shard, name)
                    .map(|(_, core)| (core.state.as_str(), state.state_of(core)))
                {
                    Some(("recovery_failed", _)) => {
                        return failed("the new replica could not catch up");
                    }
                    Some((_, ReplicaState::Active)) => return Ok(()),
                    Some((_, ReplicaState::Recovering)) => last_progress = Instant::now(),
                    _ => {}
                }
            }
            sleep(POLL_INTERVAL).await;
        }
        failed("the new replica stays down")
    }

    /// Deletes a replica. It refuses unless another active replica has every acknowledged write at
    /// this moment.
    pub(super) async fn drop_replica(&self, shard: &ShardId, name: &str) -> Result<(), Error> {
        const STEP: &str = "delete a replica";
        let state = ClusterState::read(&self.client, Some(&shard.collection)).await?;
        let Some((dropped_key, _)) = state.find(shard, name) else { return Ok(()) };
        let terms = self.ensemble.terms(shard).await?;
        let can_lead = |(key, core): (&String, &Core)| {
            key != dropped_key
                && core.role() != ReplicaRole::Reader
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
            ("replica", dropped_key),
        ];
        self.client.change(STEP, COLLECTIONS, &query).await.map(drop)
    }
}

//! What the agent of a self-managed server reports about its member and its cluster.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{Ordinal, ShardId};
use serde::{Deserialize, Serialize};

// The parts of the name of a replica that Quorate adds.
const BEFORE_PURPOSE: &str = "_replica_";
const PERMANENT: &str = "q";
const SPARE: &str = "spare";

/// A member's state in a self-managed cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SelfManagedStatus {
    /// Whether the server answers, and is part of the cluster.
    pub live: bool,
    /// Whether the server is live, and all data that it holds is in service.
    #[serde(rename = "whole")]
    pub healthy: bool,
    /// Whether the server leads the cluster as a whole.
    #[serde(rename = "leads")]
    pub is_leader: bool,
    /// Whether the member has had no new clients for long enough to be stopped.
    pub drained: bool,
    /// Whether the member has restored the cluster's first data.
    pub restored: bool,
    /// The cluster as this server sees it. Only the coordinator reports it, or a member that just
    /// was the coordinator.
    #[serde(rename = "chart", skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
}

/// A whole cluster, as one of its servers sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Topology {
    /// The revision that the coordinator had stored before it began this reading.
    pub revision: u64,
    /// The members that the cluster considers live. A killed server stays here until its session
    /// expires.
    pub live: BTreeSet<Ordinal>,
    /// The members that vote, in an ensemble.
    pub voters: BTreeSet<Ordinal>,
    /// Every shard.
    pub shards: Vec<Shard>,
    /// Why the last attempt at a coordinator task failed, by the task's key.
    pub failures: BTreeMap<String, String>,
}

/// A part of a collection.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shard {
    /// The shard's collection and name.
    pub id: ShardId,
    /// The shard's replicas.
    pub replicas: Vec<Replica>,
}

/// One copy of a shard.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Replica {
    /// The replica's name, which is unique in the cluster.
    pub name: String,
    /// The member that holds the replica, or `None` if its server is not a member.
    pub member: Option<Ordinal>,
    /// The state that the replica last published, or down if its server is not live.
    pub state: ReplicaState,
    /// The replica's role in its shard.
    #[serde(rename = "part")]
    pub role: ReplicaRole,
    /// Whether the replica lacks acknowledged writes, and so may not lead. It is set only while the
    /// shard has no leader.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_behind: bool,
}

impl Replica {
    /// The name of the replica that the [`quorate_api::CoordinatorTask::Copy`] with this key adds.
    ///
    /// The name is part of the protocol. The coordinator gives it to the replica, and the planner
    /// uses it to find the replica in a [`Topology`], or to drop one that is still being created.
    pub fn name_of_copy(shard: &ShardId, task_key: &str, replaces: bool) -> String {
        let purpose = if replaces { PERMANENT } else { SPARE };
        format!("{}_{}{BEFORE_PURPOSE}{purpose}{task_key}", shard.collection, shard.name)
    }

    /// Whether the replica is a temporary spare, which keeps a shard available while its only other
    /// replica restarts.
    pub fn is_spare(&self) -> bool {
        self.name.rsplit_once(BEFORE_PURPOSE).is_some_and(|(_, end)| end.starts_with(SPARE))
    }
}

/// What a replica is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicaState {
    /// The replica has every acknowledged write, and serves.
    Active,
    /// The replica is catching up with its leader.
    Recovering,
    /// The replica neither serves nor catches up.
    Down,
}

/// A replica's role in its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicaRole {
    /// The replica takes the shard's writes.
    Leader,
    /// The replica can become the leader.
    Follower,
    /// The replica only copies the leader's index. It can never lead, so it does not keep a shard
    /// available.
    Reader,
}

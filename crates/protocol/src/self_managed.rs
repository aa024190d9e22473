//! What the agent of a server that elects its own leaders says of its cluster.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{Ordinal, ShardId};
use serde::{Deserialize, Serialize};

/// A member's part in its fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SelfManagedStatus {
    /// Whether its server answers, and is part of the cluster.
    pub live: bool,
    /// Whether all that it holds is in service too.
    #[serde(rename = "whole")]
    pub healthy: bool,
    /// Whether it leads the cluster as a whole.
    #[serde(rename = "leads")]
    pub is_leader: bool,
    /// Whether it has had no new clients for long enough to be stopped.
    pub drained: bool,
    /// Whether it has restored the cluster's first data.
    pub restored: bool,
    /// The cluster as its server sees it, if it is the steward or just was.
    #[serde(rename = "chart", skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
}

/// A whole cluster, as one of its servers sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Topology {
    /// The revision that the steward had stored before it began to look.
    pub revision: u64,
    /// The members that the cluster counts on. One that was killed stays for a while.
    pub live: BTreeSet<Ordinal>,
    /// The members that vote, in an ensemble.
    pub voters: BTreeSet<Ordinal>,
    /// Every shard.
    pub shards: Vec<Shard>,
    /// Why the last try at each of these chores failed.
    pub failures: BTreeMap<String, String>,
}

/// A part of a collection.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shard {
    /// Which.
    pub id: ShardId,
    /// Its copies.
    pub replicas: Vec<Replica>,
}

/// One copy of a shard.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Replica {
    /// Its name, which no other has.
    pub name: String,
    /// Who holds it, if that is a member.
    pub member: Option<Ordinal>,
    /// What it last said of itself, or down if its server is not live.
    pub state: ReplicaState,
    /// Its part in the shard.
    #[serde(rename = "part")]
    pub role: ReplicaRole,
    /// Whether its shard has no leader, and it may not lead because it lacks acknowledged writes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_behind: bool,
}

impl Replica {
    /// Whether it was made only to stand in for a shard's one replica.
    pub fn is_spare(&self) -> bool {
        self.name.rsplit_once("_replica_").is_some_and(|(_, end)| end.starts_with(ShardId::SPARE))
    }
}

/// What a replica is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicaState {
    /// It has every acknowledged write, and serves.
    Active,
    /// It is catching up.
    Recovering,
    /// Neither.
    Down,
}

/// A replica's part in its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicaRole {
    /// It takes the shard's writes.
    Leader,
    /// It could.
    Follower,
    /// It only copies, and so keeps no shard going.
    Reader,
}

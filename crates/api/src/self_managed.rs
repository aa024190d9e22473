//! The record's state for a self-managed cluster: one whose servers elect their own leaders.
//!
//! Every server takes clients, so there is no primary to choose or fence. The operator decides only
//! which members may be unavailable, and where replicas and votes go meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Destination, DiskId, Ordinal, UpdateAction};

/// The part of the record that only a self-managed cluster has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SelfManaged {
    /// The member whose agent reads the topology and carries out `tasks`.
    #[serde(rename = "steward", skip_serializing_if = "Option::is_none")]
    pub coordinator: Option<Ordinal>,
    /// What servers are started with, in addition to their settings.
    #[serde(rename = "outfit")]
    pub startup_config: StartupConfig,
    /// The members that are being taken out of service.
    #[serde(rename = "absences", skip_serializing_if = "BTreeMap::is_empty")]
    pub disruptions: BTreeMap<Ordinal, Disruption>,
    /// The coordinator's tasks. A key is `REVISION_INDEX`, from the revision that added the task.
    #[serde(rename = "chores", skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<String, CoordinatorTask>,
    /// How many copies of replicas have failed in a row, and the last one's error message.
    #[serde(rename = "setbacks", skip_serializing_if = "Option::is_none")]
    pub copy_failures: Option<(u32, String)>,
    /// The members that came back with an empty disk, and have not got their data back yet.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub wiped: BTreeSet<Ordinal>,
    /// The empty disks that may vote. Any other empty disk first has to get the data from a leader.
    #[serde(rename = "founders", skip_serializing_if = "BTreeSet::is_empty")]
    pub bootstrap_disks: BTreeSet<DiskId>,
    /// Whether replicas are to be spread evenly, once nothing else is left to do.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rebalances: bool,
}

impl SelfManaged {
    /// Whether the member is out of the endpoints because of a disruption.
    pub fn is_closed(&self, member: Ordinal) -> bool {
        self.disruptions
            .get(&member)
            .is_some_and(|disruption| disruption.phase != DisruptionPhase::Preparing)
    }
}

/// What servers are started with, in addition to their settings. A change needs a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StartupConfig {
    /// The connection string of the ensemble that keeps the cluster's state, once that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ensemble: Option<String>,
    /// The object stores that servers can write backups to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<Destination>,
    /// Whether servers require TLS.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tls: bool,
    /// How far the servers have come with security measures that all of them have to adopt
    /// together.
    #[serde(skip_serializing_if = "Protection::is_offered")]
    pub protection: Protection,
}

/// The steps by which running servers adopt stricter security. Each step is a rolling restart, and
/// servers that are one step apart still work together.
///
/// In an ensemble, the protection is mutual TLS between members. In a cluster of shards, servers
/// use no files outside their own folders and their archives, and agents with a relay encrypt the
/// traffic between servers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Protection {
    /// Servers use no protection. One whose agent speaks protocol 2 accepts it from others.
    #[default]
    Offered,
    /// Servers use the protection, and still accept peers that do not.
    Used,
    /// Servers accept only peers that use the protection.
    Required,
}

impl Protection {
    fn is_offered(&self) -> bool {
        !self.is_used()
    }

    /// Whether servers use the protection.
    pub fn is_used(self) -> bool {
        self != Self::Offered
    }

    /// Whether servers refuse peers that do not use the protection.
    pub fn is_required(self) -> bool {
        self == Self::Required
    }

    /// The next step. [`Self::Used`] is needed only if running servers connect to each other.
    pub fn next(self, have_peers: bool) -> Self {
        if have_peers && self == Self::Offered { Self::Used } else { Self::Required }
    }
}

impl StartupConfig {
    /// Names each part of `wanted` that a server with this configuration lacks. An extra repository
    /// does no harm, and is not named.
    pub fn lacks(&self, wanted: &Self) -> Vec<String> {
        let repositories =
            wanted.repositories.iter().filter(|repository| !self.has_repository(repository));
        let others = [
            ("its ensemble", self.ensemble != wanted.ensemble),
            ("TLS", self.tls != wanted.tls),
            ("stricter security", self.protection != wanted.protection),
        ];
        let others = others.into_iter().filter(|(_, differs)| *differs);
        repositories
            .map(ToString::to_string)
            .chain(others.map(|(name, _)| name.to_owned()))
            .collect()
    }

    /// The configuration to record when the spec asks for `wanted`. It keeps the present
    /// protection, and the present ensemble if `wanted` has none.
    pub fn revised(&self, wanted: &Self) -> Self {
        let ensemble = wanted.ensemble.clone().or_else(|| self.ensemble.clone());
        Self { ensemble, protection: self.protection, ..wanted.clone() }
    }

    /// Whether servers with this configuration can write to `wanted`. A folder needs no setup.
    pub fn has_repository(&self, wanted: &Destination) -> bool {
        wanted.is_folder()
            || self.repositories.iter().any(|repository| repository.is_same_repository(wanted))
    }
}

/// One member's planned time out of service. It lasts until everything that the member holds is in
/// service again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Disruption {
    /// What is done to the member.
    #[serde(rename = "measure")]
    pub action: UpdateAction,
    /// How far the disruption has come.
    #[serde(rename = "leg")]
    pub phase: DisruptionPhase,
}

/// How far a [`Disruption`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DisruptionPhase {
    /// The member still serves, while the replicas that depend on it are copied or moved.
    Preparing,
    /// The member gets no new clients, and finishes the requests that it has.
    Draining,
    /// The disruption's action is carried out.
    #[serde(rename = "away")]
    Updating,
}

/// A task for the coordinator. Each is safe to repeat, and is done once the topology shows its
/// result.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum CoordinatorTask {
    /// Add a replica to a shard. The replica's name includes the task's key.
    Copy {
        /// The shard that gets the replica.
        shard: ShardId,
        /// The member that gets the replica.
        to: Ordinal,
        /// The name of an existing replica, whose type the new one gets.
        like: String,
        /// Whether the new replica replaces `like`. If not, it is a temporary spare.
        replaces: bool,
    },
    /// Delete a replica, once its shard has another that is active and can lead.
    Drop {
        /// The replica's shard.
        shard: ShardId,
        /// The replica's name.
        replica: String,
    },
    /// Give a member a vote.
    #[serde(rename = "admit")]
    AddVoter(Ordinal),
    /// Take a member's vote away.
    #[serde(rename = "dismiss")]
    RemoveVoter(Ordinal),
}

/// Names a shard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId {
    /// The shard's collection.
    pub collection: String,
    /// The shard's name within its collection.
    pub name: String,
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.collection, self.name)
    }
}

//! What the record says of servers that elect their own leaders.
//!
//! Any of them takes clients, so there is no primary to choose or fence. What is left to decide is
//! who may be away, and where replicas and votes go meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Destination, DiskId, Ordinal, UpdateAction};

/// A fleet's part of the record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SelfManaged {
    /// The member whose agent draws the chart and does the chores.
    #[serde(rename = "steward", skip_serializing_if = "Option::is_none")]
    pub coordinator: Option<Ordinal>,
    /// What servers are started with, beside their settings.
    #[serde(rename = "outfit")]
    pub startup_config: StartupConfig,
    /// The members that are being taken away.
    #[serde(rename = "absences", skip_serializing_if = "BTreeMap::is_empty")]
    pub disruptions: BTreeMap<Ordinal, Disruption>,
    /// What the steward is to do, each by the revision that asked for it and its place there.
    #[serde(rename = "chores", skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<String, CoordinatorTask>,
    /// How many copies in a row have failed, and the words of the last.
    #[serde(rename = "setbacks", skip_serializing_if = "Option::is_none")]
    pub copy_failures: Option<(u32, String)>,
    /// The members that came back with an empty disk, and have not yet got what they lack.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub wiped: BTreeSet<Ordinal>,
    /// The empty disks that may vote. Any other first has to get the data from a leader.
    #[serde(rename = "founders", skip_serializing_if = "BTreeSet::is_empty")]
    pub bootstrap_disks: BTreeSet<DiskId>,
    /// Whether replicas are to be spread evenly, once nothing else is left to do.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rebalances: bool,
}

impl SelfManaged {
    /// Whether the member is to get no clients.
    pub fn is_closed(&self, member: Ordinal) -> bool {
        self.disruptions
            .get(&member)
            .is_some_and(|absence| absence.phase != DisruptionPhase::Preparing)
    }
}

/// What servers are started with, beside their settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StartupConfig {
    /// The connection string of the ensemble that keeps the cluster's state, once that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ensemble: Option<String>,
    /// The object stores that servers can write backups to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<Destination>,
    /// Whether servers speak TLS.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tls: bool,
    /// How far servers have come with the protections that all of them have to take up together.
    #[serde(skip_serializing_if = "Protection::is_offered")]
    pub protection: Protection,
}

/// The steps by which running servers take up a protection, each a rolling restart. Servers that
/// are one step apart still work together.
///
/// An ensemble's protection is mutual TLS between its members. That of a cluster of shards is that
/// servers use no files outside their own folders and their archives, and that agents with a
/// relay encrypt the traffic between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Protection {
    /// A server whose agent speaks protocol 2 accepts the protected way, and uses the other.
    #[default]
    Offered,
    /// Servers use the protected way, and still accept the other.
    Used,
    /// Servers accept only the protected way.
    Required,
}

impl Protection {
    fn is_offered(&self) -> bool {
        !self.is_used()
    }

    /// Whether servers use the protected way.
    pub fn is_used(self) -> bool {
        self != Self::Offered
    }

    /// Whether servers accept no other way.
    pub fn is_required(self) -> bool {
        self == Self::Required
    }

    /// The next step. Only running servers that connect to each other need the one in between.
    pub fn next(self, have_peers: bool) -> Self {
        if have_peers && self == Self::Offered { Self::Used } else { Self::Required }
    }
}

impl StartupConfig {
    /// What a server that was started with this lacks of `wanted`. A repository too many is harmless.
    pub fn lacks(&self, wanted: &Self) -> Vec<String> {
        let repositories = wanted.repositories.iter().filter(|it| !self.has_repository(it));
        let others = [
            ("its ensemble", self.ensemble != wanted.ensemble),
            ("TLS", self.tls != wanted.tls),
            ("stricter security", self.protection != wanted.protection),
        ];
        let others = others.into_iter().filter(|(_, differs)| *differs);
        repositories.map(ToString::to_string).chain(others.map(|(it, _)| it.to_owned())).collect()
    }

    /// What servers are to be started with, once the spec asks for `wanted`.
    pub fn revised(&self, wanted: &Self) -> Self {
        let ensemble = wanted.ensemble.clone().or_else(|| self.ensemble.clone());
        Self { ensemble, protection: self.protection, ..wanted.clone() }
    }

    /// Whether servers can write there. A folder takes no setting up.
    pub fn has_repository(&self, wanted: &Destination) -> bool {
        wanted.is_folder() || self.repositories.iter().any(|it| it.is_same_repository(wanted))
    }
}

/// One member's time away. It lasts until all that the member holds is in service again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Disruption {
    /// What is done to it.
    #[serde(rename = "measure")]
    pub action: UpdateAction,
    /// How far that has come.
    #[serde(rename = "leg")]
    pub phase: DisruptionPhase,
}

/// How far an absence has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DisruptionPhase {
    /// It serves, while what cannot do without it is copied or moved.
    Preparing,
    /// It gets no new clients, and finishes with those that it has.
    Draining,
    /// The measure is carried out.
    #[serde(rename = "away")]
    Updating,
}

/// Something that the steward does. Each may be repeated, and is over when the chart shows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum CoordinatorTask {
    /// Make one more replica of a shard. It is named after the chore.
    Copy {
        /// Which shard.
        shard: ShardId,
        /// Where.
        to: Ordinal,
        /// The replica that it is to be like.
        like: String,
        /// Whether it takes that one's place. If not, it is a spare.
        replaces: bool,
    },
    /// Delete a replica, once its shard has another that is active and can lead.
    Drop {
        /// Which shard.
        shard: ShardId,
        /// Which replica.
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
    /// Its collection.
    pub collection: String,
    /// Its name there.
    pub name: String,
}

impl ShardId {
    /// What marks the name of a replica that only stands in for another.
    pub const SPARE: &str = "spare";

    /// The name of the replica that the [`CoordinatorTask::Copy`] with this key makes.
    pub fn copy_name(&self, chore: &str, replaces: bool) -> String {
        let kind = if replaces { "q" } else { Self::SPARE };
        format!("{}_{}_replica_{kind}{chore}", self.collection, self.name)
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.collection, self.name)
    }
}

//! What the operator tells an agent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use crate::Order;
use quorate_api::{Address, CopyOrder, DiskId, History, Ordinal, Quorum, Record, Settings};

/// A record as an agent holds it: JSON that it stores and reports, and does not act on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpaqueRecord(Arc<Value>);

impl OpaqueRecord {
    /// Whether both are one record, also if two releases wrote it with different default fields.
    pub fn is_same(&self, other: &Self) -> bool {
        self == other || self.parse().is_ok_and(|own| other.parse().is_ok_and(|other| own == other))
    }

    fn parse(&self) -> serde_json::Result<Record> {
        Record::deserialize(&*self.0)
    }
}

/// All that an agent needs to do its part, with or without the operator. It holds no secret.
///
/// An agent refuses one for another member or disk, and one whose record is older than the one it
/// has stored, or as old but different. It stores the rest durably before it acts.
///
/// The operator writes an `Assignment<Record>`, which an agent reads with an [`OpaqueRecord`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment<R = OpaqueRecord> {
    /// The stored record. The agents' copies rebuild a lost one.
    pub record: R,
    /// What follows from that record for this member.
    pub order: Order,
    /// Whom it is for.
    pub member: Ordinal,
    /// The disk that it is for.
    pub disk: DiskId,
    /// What to be.
    pub role: Role,
    /// Where the members' servers listen.
    pub peers: BTreeMap<Ordinal, Address>,
    /// The generation of the spec that the fields below come from.
    pub generation: i64,
    /// The size that the volume was asked to have.
    pub volume_bytes: u64,
    /// How long a peer may be silent.
    pub detect_after: Duration,
    /// How far a replica may lag and still be ready.
    pub max_lag: Duration,
    /// Whether logs are kept until they are archived.
    #[serde(default)]
    pub archives: bool,
}

impl Assignment {
    /// Reads one that was stored or sent. In protocol 1 it had no order, so that is made from its
    /// record.
    pub fn read<'de, D: Deserializer<'de>>(json: D) -> Result<Box<Self>, D::Error> {
        let mut json = Map::deserialize(json)?;
        if !json.contains_key("order") {
            let field = |name| json.get(name).unwrap_or(&Value::Null);
            let record = Record::deserialize(field("record")).map_err(D::Error::custom)?;
            let member = Ordinal::deserialize(field("member")).map_err(D::Error::custom)?;
            json.insert("order".to_owned(), json!(Order::of(&record, member)));
        }
        serde_json::from_value(json.into()).map_err(D::Error::custom)
    }

    /// How to configure the server.
    pub fn settings(&self) -> &Settings {
        &self.order.settings
    }
}

/// What a member is to be.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// Make the cluster's first data unless there is data, then be as [`Role::Fenced`].
    Initialise,
    /// Commit nothing for clients and receive nothing, but go on applying what was received.
    /// Confirmed once that holds and the position was read afterwards; with no data, at once.
    Fenced,
    /// Lead. Only a server that has run without a break since it confirmed a fence in this epoch
    /// takes this up; any other stays fenced and reports [`crate::Activity::Resigned`].
    Primary(Leadership),
    /// Replicate, unless that would attach transactions that the source lacks.
    Replica {
        /// The primary.
        source: Ordinal,
        /// Whether to acknowledge commits. Only voters do.
        acknowledge: bool,
    },
    /// Serve as one of a fleet, whose servers elect their own leaders.
    #[serde(rename = "peer")]
    SelfManaged,
    /// As [`Role::Fenced`] while it copies. Confirmed once the copy runs in place of the old data.
    Copy(CopyOrder),
    /// Save the tail, delete the data and draw a new disk ID.
    Erase {
        /// Transactions to save to a file first.
        tail: History,
    },
}

/// The terms on which a primary leads.
///
/// It applies all that it received, takes up these terms, writes the epoch's marker as its first
/// write, and serves once the marker has met the quorum. It confirms when the terms are read back.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Leadership {
    /// What a commit needs.
    pub quorum: Quorum,
    /// The replicas that count toward it.
    pub voters: BTreeSet<Ordinal>,
    /// The only disks that may replicate from it. Any other is disconnected and locked out.
    pub admitted: BTreeSet<DiskId>,
    /// A barrier to write, after the terms are read back.
    pub barrier: Option<u64>,
    /// Errant transactions to commit as empty ones, while it serves.
    #[serde(rename = "cover")]
    pub inject_empty: History,
    /// Close clients and commit no more, but keep the replicas. Confirmed with the last position.
    pub paused: bool,
}

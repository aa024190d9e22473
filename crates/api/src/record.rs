//! The record: the one piece of state that decides who may write.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DiskId, Group, History, Ordinal, Rollout, SelfManaged, Source};

/// Orders records, and the assignments and routes derived from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// Rises whenever the primary is to be chosen again.
    pub epoch: u64,
    /// Rises with every change.
    pub revision: u64,
}

/// Who leads, who votes and what is in progress. Intent goes here before it is acted on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The version of this layout: [`Record::FORMAT`].
    pub format: u32,
    /// At most one primary is chosen in each epoch.
    pub epoch: u64,
    /// Rises with every change, across epochs too.
    pub revision: u64,
    /// How far the epoch has come.
    pub stage: Stage,
    /// What every acknowledged write is known to have met. The primary may be stricter.
    pub quorum: Quorum,
    /// The members.
    #[serde(rename = "seats")]
    pub members: BTreeMap<Ordinal, MemberRecord>,
    /// The primaries whose writes some member may still hold unjudged, oldest first.
    #[serde(rename = "reigns")]
    pub terms: Vec<Term>,
    /// Whether the cluster has once been as durable as asked. No route opens before that.
    #[serde(rename = "formed")]
    pub bootstrapped: bool,
    /// The last operation that was taken up, so that none is begun twice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Accepted>,
    /// How far a change of the spec has come.
    #[serde(default)]
    pub rollout: Rollout,
    /// The group that the servers form, if they are of that kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    /// The same for servers that elect their own leaders. Then no primary is ever chosen.
    #[serde(rename = "fleet", default, skip_serializing_if = "Option::is_none")]
    pub self_managed: Option<Box<SelfManaged>>,
    /// The disk that the cluster began on. Its archives know it by this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<DiskId>,
    /// What its first data is restored from: see [`crate::Restore::describe`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<String>,
}

impl Record {
    /// The layout that this build writes.
    pub const FORMAT: u32 = 1;

    /// Its place in the order of records.
    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.epoch, revision: self.revision }
    }

    /// The reign of this epoch, once a primary is chosen.
    pub fn term(&self) -> Option<&Term> {
        self.terms.last().filter(|reign| reign.epoch == self.epoch)
    }

    /// The primary of this epoch, once it is chosen.
    pub fn primary(&self) -> Option<Ordinal> {
        self.term().map(|reign| reign.member)
    }

    /// The step in progress.
    pub fn step(&self) -> Option<&Step> {
        match &self.stage {
            Stage::Serving { step } => step.as_ref(),
            _ => None,
        }
    }

    /// Whether clients cannot write until there is a later record.
    pub fn pauses_writes(&self) -> bool {
        matches!(
            self.stage,
            Stage::Fencing { .. }
                | Stage::Promoting { .. }
                | Stage::Serving { step: Some(Step::Pause { .. }) }
        )
    }

    /// The N members that the quorum is reckoned over, the primary among them.
    pub fn voters(&self) -> impl Iterator<Item = (Ordinal, &MemberRecord)> {
        let voting = self.members.iter().filter(|(_, seat)| seat.vote != Vote::None);
        voting.map(|(member, seat)| (*member, seat))
    }

    /// R = N − W: any so many voters hold every acknowledged write.
    pub fn read_quorum(&self) -> usize {
        self.voters().count().saturating_sub(self.quorum.acks)
    }
}

/// An operation that was taken up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Accepted {
    /// Its UID.
    pub id: String,
    /// The member that it is about. After a switchover or a recovery, it leads.
    pub member: Ordinal,
}

/// What a write needs before a client is told that it succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quorum {
    /// W: how many replicas must be with the primary.
    pub acks: usize,
    /// Whether each commit waits for them. If not, the primary only has to stay in touch with
    /// them, and fences itself when it is not.
    pub synchronous: bool,
}

impl Quorum {
    /// Whether a replica holds every acknowledged write.
    pub fn is_lossless(self) -> bool {
        self.synchronous && self.acks > 0
    }
}

/// How far an epoch has come.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// No data exists yet.
    Creating {
        /// The member that makes the first data.
        first: Ordinal,
    },
    /// There is no primary, and every member is to stop receiving.
    Fencing {
        /// Why the epoch was opened.
        cause: Cause,
    },
    /// A primary is chosen, and its marker is on the way to the replicas.
    Promoting {
        /// Why the epoch was opened.
        cause: Cause,
    },
    /// The primary has served clients.
    Serving {
        /// At most one change at a time.
        step: Option<Step>,
    },
}

/// Why an epoch was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// The cluster is new.
    Creation,
    /// The primary's agent reported that its server had stopped.
    Stopped,
    /// The primary came back with another disk.
    DiskLost,
    /// Enough voters found the primary's port closed.
    Refused,
    /// Enough voters heard nothing from the primary.
    Silent,
    /// The primary handed over.
    Switchover {
        /// The intended successor.
        to: Ordinal,
    },
    /// The cluster was stopped, or its only member restarted, as asked.
    Restart,
    /// A user gave up on the other voters.
    Recovery,
    /// The record was lost, and rebuilt from what the agents had stored.
    RecordLost,
}

/// A change that takes more than one revision. Opening an epoch cancels it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// Writes go on while the successor catches up.
    CatchUp {
        /// The successor.
        to: Ordinal,
    },
    /// The primary takes no more writes, and the successor receives the last ones.
    Pause {
        /// The successor.
        to: Ordinal,
    },
    /// A change that the primary makes first, and that is recorded after a barrier.
    Barrier(Change),
}

/// A stricter quorum, one voter fewer, or neither: any barrier ends probation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    /// The number of the barrier that the primary writes once it has made the change.
    pub barrier: u64,
    /// The quorum afterwards.
    pub quorum: Quorum,
    /// The voter that leaves.
    pub leaver: Option<Ordinal>,
}

/// A member's place in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemberRecord {
    /// The disk that all of this is true of.
    pub disk: DiskId,
    /// Its part in the quorum.
    pub vote: Vote,
    /// What it is to do when it is not the primary.
    #[serde(rename = "duty")]
    pub desired_state: DesiredState,
}

/// A member's part in the quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Vote {
    /// A joiner: not one of N.
    None,
    /// One of N whose disk was lost, with the writes that it acknowledged. It acknowledges nothing.
    Lost,
    /// It acknowledges again on a new disk, but counts toward R only after a barrier.
    Probation,
    /// It acknowledges, and counts toward R.
    Counted,
}

impl Vote {
    /// Whether the member acknowledges commits.
    pub fn acknowledges(self) -> bool {
        matches!(self, Self::Probation | Self::Counted)
    }
}

/// What a member other than the primary is to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DesiredState {
    /// Stay fenced until its history has been compared with the primary's. In a group: start no
    /// server until it has its turn to join.
    Hold,
    /// Replicate from the primary.
    Follow,
    /// Copy the data, keeping what it has until the copy is complete.
    Copy(CopyOrder),
    /// Make room for a copy: save the tail, then start again as an empty disk.
    Erase {
        /// Transactions to save to a file first.
        tail: History,
    },
    /// Stay fenced: it has transactions that must not be dropped unasked.
    Quarantine {
        /// What it has and the primary lacks.
        errant: History,
    },
}

/// One member's time as primary.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Term {
    /// The epoch that it was chosen in.
    pub epoch: u64,
    /// The primary.
    pub member: Ordinal,
    /// Its disk.
    pub disk: DiskId,
    /// The source of its writes.
    pub source: Source,
    /// All that it held when it was chosen.
    pub base: History,
    /// Whether it ended at a time when a write could be acknowledged that its successor lacks.
    pub lossy: bool,
}

/// An order to take a copy of another member's data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CopyOrder {
    /// The revision that gave the order. An agent carries out each order once.
    pub number: u64,
    /// Whom to copy.
    pub donor: Ordinal,
    /// Transactions to save to a file first.
    pub tail: History,
    /// Whether to change the old data in place. If that does not finish, the member is a new disk.
    #[serde(default)]
    pub rewind: bool,
}

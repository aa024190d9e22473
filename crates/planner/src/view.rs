//! What a decision is made from.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_api::{Durability, Observation, Ordinal, Record};

/// What the user wants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Goal {
    /// The members.
    pub members: BTreeSet<Ordinal>,
    /// Those of them that are about to be stopped, and so should not lead.
    pub draining: BTreeSet<Ordinal>,
    /// What a commit waits for.
    pub durability: Durability,
}

impl Goal {
    /// Whether a member is here to stay.
    pub(crate) fn may_lead(&self, member: Ordinal) -> bool {
        self.members.contains(&member) && !self.draining.contains(&member)
    }
}

/// The operation at the head of the queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// The operation's UID.
    pub id: String,
    /// What it asks for.
    pub act: Act,
    /// Whether the user has given it up.
    pub cancelled: bool,
}

/// What an operation asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Act {
    /// Move the primary role, by default to the successor.
    Switchover(Option<Ordinal>),
    /// Go on from this member alone.
    Recover(Ordinal),
}

/// All that is known of a cluster. Any of it may be stale: a plan takes effect only by a
/// compare-and-swap of the record that it was made from.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    /// What the user wants.
    pub goal: &'a Goal,
    /// The stored record.
    pub record: Option<&'a Record>,
    /// The latest word of each agent that answers. The others are unknown.
    pub observations: &'a BTreeMap<Ordinal, Observation>,
    /// The members that have a volume or an agent.
    pub existing: &'a BTreeSet<Ordinal>,
    /// The operation at the head of the queue.
    pub request: Option<&'a Request>,
    /// How long the record's stage has been as it is. Safety never depends on it.
    pub stage_age: Duration,
}

impl<'a> View<'a> {
    /// The member that is to lead when the request is done, once it has been taken up.
    pub(crate) fn accepted(&self) -> Option<Ordinal> {
        let accepted = self.record?.request.as_ref()?;
        (accepted.id == self.request?.id).then_some(accepted.member)
    }

    /// The request, if it is still to be taken up.
    pub(crate) fn fresh_request(&self) -> Option<&'a Request> {
        self.request.filter(|request| !request.cancelled && self.accepted().is_none())
    }
}

//! Every decision, as pure functions: no I/O, no clock and no engine.

mod view;
use quorate_api::*;
use std::collections::*;
pub use view::{Act, Goal, Request, View};

/// What to do next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The record to swap in.
    pub record: Option<Record>,
}

/// Decides the next record.
pub fn plan(_view: &View) -> Plan {
    Plan::default()
}

/// What a member is to be under a record, if it has a seat.
pub fn role(_record: &Record, _member: Ordinal) -> Option<Role> {
    None
}

/// Where clients are sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routes {
    /// The record that they derive from; zero before there is one.
    pub stamp: Stamp,
    /// Gets the writes. Connections to any other member through that endpoint are closed.
    pub primary: Option<Ordinal>,
    /// The members whose role is replica, ready or not.
    pub replicas: BTreeSet<Ordinal>,
    /// Those of them that get new readers.
    pub readers: BTreeSet<Ordinal>,
    /// Takes over next.
    pub successor: Option<Ordinal>,
}

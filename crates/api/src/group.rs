//! The record's state for a group: a cluster whose servers agree on membership among themselves.
//!
//! The servers that can reach each other form a component. A component can commit only if it has a
//! majority of the previous one. Every server in it could take writes, so the record's primary is
//! merely the one that clients are sent to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{DiskId, Source};

/// One generation of a group, from its bootstrap until no component is left.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Group {
    /// The epoch in which this generation began. Servers of different generations cannot connect.
    #[serde(rename = "era")]
    pub generation: u64,
    /// The disk whose server bootstraps the group, once. No server may run until one is chosen.
    #[serde(rename = "founder")]
    pub bootstrap_disk: Option<DiskId>,
    /// Whether the bootstrap begins a new history, so that every other member needs a full copy.
    #[serde(rename = "anew")]
    pub starts_new_history: bool,
    /// Servers that have exited, or whose disk is hung. The others drop them without waiting for a time-out.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub expelled: BTreeSet<Source>,
}

impl Group {
    /// A generation for which no bootstrap disk is chosen yet.
    pub fn halted(generation: u64, starts_new_history: bool) -> Self {
        Self { generation, bootstrap_disk: None, starts_new_history, expelled: BTreeSet::new() }
    }
}

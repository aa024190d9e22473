//! What the record says of a cluster whose servers agree among themselves on
//! who belongs.
//!
//! Such servers form a component, and only one that has a majority of the last can commit. Each
//! could take writes, so the record's primary is merely the one that gets them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{DiskId, Source};

/// One run of a group, from its founding until no component is left.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Group {
    /// The epoch that it began in. Servers of different eras cannot reach each other.
    #[serde(rename = "era")]
    pub generation: u64,
    /// The disk that starts it, once. Until there is one, no server may run.
    #[serde(rename = "founder")]
    pub bootstrap_disk: Option<DiskId>,
    /// Whether that begins a new history, so that every other member needs a full copy.
    #[serde(rename = "anew")]
    pub starts_new_history: bool,
    /// Servers that are known to have exited. The others drop them without waiting for a time-out.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub expelled: BTreeSet<Source>,
}

impl Group {
    /// One that is still to be founded.
    pub fn halted(era: u64, anew: bool) -> Self {
        Self {
            generation: era,
            bootstrap_disk: None,
            starts_new_history: anew,
            expelled: BTreeSet::new(),
        }
    }
}

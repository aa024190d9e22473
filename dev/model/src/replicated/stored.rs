//! A record with the assignments that derive from it, shared among the states that hold it.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use quorate_api::{MemberRecord, Ordinal, Record, Rollout};
use quorate_protocol::Role;

use super::flaw::{self, Flaw};
use crate::members::{index, ordinal};

/// A hash that is equal for equal values in every run, so that a search can be repeated.
pub fn fingerprint(value: impl Hash) -> u64 {
    ahash::RandomState::with_seeds(1, 2, 3, 4).hash_one(value)
}

#[derive(Clone)]
pub struct Stored {
    fingerprint: u64,
    shared: Arc<(Record, BTreeMap<Ordinal, Role>)>,
}

impl Stored {
    pub fn new(record: Record, flaw: Option<Flaw>) -> Self {
        let members = record.members.keys();
        let roles = members.filter_map(|&m| Some((m, flaw::role(flaw, &record, m)?))).collect();
        Self { fingerprint: fingerprint(&record), shared: Arc::new((record, roles)) }
    }

    pub fn role(&self, member: usize) -> Option<&Role> {
        self.shared.1.get(&ordinal(member))
    }

    pub fn entry(&self, member: usize) -> Option<&MemberRecord> {
        self.members.get(&ordinal(member))
    }
}

impl Deref for Stored {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.shared.0
    }
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Hash for Stored {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wait = if self.quorum.synchronous { "" } else { " async" };
        write!(f, "e{} r{} W={}{wait}", self.epoch, self.revision, self.quorum.acks)?;
        write!(f, " {:?} primary={:?}", self.stage, self.primary().map(index))?;
        self.members.iter().try_for_each(|(member, entry)| {
            write!(f, " {}={:?}/{:?}", member.0, entry.vote, entry.desired_state)
        })?;
        if self.rollout == Rollout::default() { Ok(()) } else { write!(f, " {:?}", self.rollout) }
    }
}

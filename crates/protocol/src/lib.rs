//! What the operator and the agents send each other.
//!
//! ```text
//! operator ── Assignment   the member's Role and Order, and the record beside them ──► agent
//!          ── Tasks        what to do with archives ──►
//!          ── Question ──► ◄── Answer
//!          ◄── Observation what the server really does
//! ```
//!
//! A platform starts an agent with a [`Launch`], and gives it the [`Keyring`] as a file. Agents of an
//! earlier release keep running under a later operator: [`PROTOCOL`] has the rules for a change.

mod assignment;
pub mod comparison;
#[cfg(test)]
mod fixtures;
mod keyring;
mod launch;
mod membership;
mod observation;
mod order;
mod post;
mod question;
mod saved;
mod tasks;

pub use assignment::{Assignment, Leadership, OpaqueRecord, Role};
pub use keyring::{Expiry, Identity, KeyNews, Keyring, Login, Pending};
pub use launch::{AGENT_TLS_NAME, Launch, MAX_MESSAGE_BYTES, PROTOCOL, Relay};
pub use membership::{Membership, Standing};
pub use observation::{
    Activity, Breakage, Contact, Observation, Position, Replication, Server, Tuning, Warning,
};
pub use order::{Member, Order};
pub use post::{Chart, Post, Replica, ReplicaPart, ReplicaState, Shard};
pub use question::{Answer, Effects, Examination, Mishap, Question, Received, ToAgent};
pub use saved::{Part, Saved, SavedId, SavedKind, SavedLog};
pub use tasks::{
    ArchiveNews, ArchiveTask, BackupNews, BackupTask, Blueprint, Owner, Readiness, RepositoryTask,
    RestoreNews, RestoreTask, Setback, Survey, TaskNews, Tasks,
};

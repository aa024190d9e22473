//! What `quorate verify` and the agents say to each other while they compare the members' data.
//!
//! The command takes all members through the [`Step`]s together. An agent works in the background
//! and replies within a second, so each request also shows that the command is still there.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// An agent ends a comparison about which it has heard nothing for this long.
pub const LEASE: Duration = Duration::from_secs(15);

/// The most objects in one message.
pub const PAGE: usize = 500;

/// A request to one member's agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Lists the scopes. A scope is what one snapshot can read: a database on PostgreSQL, and the
    /// whole server, which has an empty name, on MySQL and MariaDB.
    ListScopes,
    /// Begins to compare the scope with this name.
    Begin(String),
    /// Starts the next step of a comparison, or only asks for its progress.
    Continue {
        /// The comparison.
        id: u64,
        /// The step to start.
        step: Option<Step>,
    },
    /// Ends the comparison with this ID.
    End(u64),
}

/// The steps of a comparison, in order. Only the engine understands the text of a position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// The primary reports its position.
    Locate,
    /// A replica waits until it has applied the primary's position.
    CatchUp {
        /// The result of [`Step::Locate`].
        position: String,
        /// How long to wait.
        patience: Duration,
    },
    /// A replica makes sure that it can still read the position that the primary is about to choose.
    Hold,
    /// The primary takes a snapshot no earlier than these results of [`Step::Hold`], and reports
    /// its position.
    Choose(Vec<String>),
    /// A replica takes a snapshot at the result of [`Step::Choose`].
    Match(String),
    /// A member reads these objects in its snapshot, or all objects if there is no list.
    Read(Option<BTreeSet<Object>>),
}

/// An agent's reply to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    /// The names of the scopes.
    Scopes(Vec<String>),
    /// The ID of the new comparison.
    Begun(u64),
    /// What has happened since the last reply.
    Progress(Progress),
    /// The comparison is over.
    Ended,
}

/// How far a member has come with its present step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Whether the step is still running, or has more fingerprints to send.
    pub busy: bool,
    /// The position that the step reported.
    pub position: Option<String>,
    /// The table that the member is reading.
    pub reading: Option<Object>,
    /// The objects that it has read since the last reply.
    pub fingerprints: Vec<(Object, Fingerprint)>,
}

/// Something that every member should have, such as a table, a view or an account.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Object {
    /// The database that holds the object. Empty for an object of the whole server, such as an account.
    pub database: String,
    /// The object's name. On PostgreSQL it begins with the schema's name.
    pub name: String,
    /// The kind of object, in the engine's words.
    pub kind: String,
}

impl Object {
    /// The object's name, after the name of its database if it has one.
    pub fn full_name(&self) -> String {
        if self.database.is_empty() {
            return self.name.clone();
        }
        format!("{}.{}", self.database, self.name)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.full_name())
    }
}

/// What one member has of an [`Object`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A hash of the object's definition.
    pub definition: u64,
    /// A summary of the object's rows. `None` for an object that stores no rows, such as a view.
    pub rows: Option<Rows>,
    /// Why the member could not read it.
    pub problem: Option<String>,
}

/// A summary of a table's rows that does not depend on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rows {
    /// How many there are.
    pub count: u64,
    /// The sum of their hashes, modulo 2^64. With XOR, two equal rows would cancel out.
    pub checksum: u64,
}

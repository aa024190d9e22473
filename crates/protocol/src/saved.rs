//! Transactions that a member had and its primary lacked, as they are kept on a volume.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use quorate_api::{History, Ordinal};

/// Names a saved set, on every volume that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SavedId {
    /// Whose transactions they were.
    pub member: Ordinal,
    /// The revision of the record under which they were saved.
    pub revision: u64,
}

/// A set of transactions, and the server's own logs that hold them among others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    /// The version of this layout: [`Saved::FORMAT`].
    pub format: u32,
    /// Which set.
    pub id: SavedId,
    /// Why the primary lacks them.
    pub kind: SavedKind,
    /// When.
    pub saved_at: Timestamp,
    /// All of them.
    pub transactions: History,
    /// Those that were in no log any more.
    pub missing: History,
    /// The logs, oldest first.
    pub logs: Vec<SavedLog>,
}

impl Saved {
    /// The layout that this build writes.
    pub const FORMAT: u32 = 1;
}

/// Why a primary lacks some transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SavedKind {
    /// A deposed primary logged them, and no client saw them acknowledged.
    Tail,
    /// Anything else. A client may have been told that they succeeded.
    Errant,
}

/// One file of a saved set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedLog {
    /// Its name, with no folder.
    pub name: String,
    /// Its size when it was saved. The server may have written more to it since.
    pub bytes: u64,
}

impl SavedLog {
    /// Whether its name is safe to put in a path.
    pub fn is_plain(&self) -> bool {
        self.name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self.name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    }
}

/// A place in a saved log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The set.
    pub id: SavedId,
    /// The log.
    pub log: SavedLog,
    /// How far into it.
    pub offset: u64,
}

impl Part {
    /// The most that one part holds. In base64 it still fits in a message.
    pub const BYTES: u64 = 512 << 10;

    /// All the parts of a log, in order. An empty log has one.
    pub fn all(id: SavedId, log: &SavedLog) -> impl Iterator<Item = Self> {
        let offsets = (0..log.bytes.max(1)).step_by(Self::BYTES as usize);
        offsets.map(move |offset| Self { id, log: log.clone(), offset })
    }
}

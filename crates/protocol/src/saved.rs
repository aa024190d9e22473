//! Transactions that a member had and its primary lacked, as they are kept on a volume.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use quorate_api::{History, Ordinal};

/// Names a saved set, on every volume that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SavedId {
    /// The member that had the transactions.
    pub member: Ordinal,
    /// The revision of the record under which they were saved.
    pub revision: u64,
}

/// A saved set of transactions, and the server's log files that hold them among others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    /// The version of this layout: [`Saved::FORMAT`].
    pub format: u32,
    /// The set's ID.
    pub id: SavedId,
    /// Why the primary lacks the transactions.
    pub kind: SavedKind,
    /// When the set was saved.
    pub saved_at: Timestamp,
    /// All transactions of the set.
    pub transactions: History,
    /// The transactions that were in no log any more.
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
    /// A former primary logged the transactions, and no client was told that they had succeeded.
    Tail,
    /// The transactions have any other origin. A client may have been told that they succeeded.
    Errant,
}

/// One file of a saved set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedLog {
    /// The file's name, with no folder.
    pub name: String,
    /// The file's size when it was saved. The server may have written more to it since.
    pub bytes: u64,
}

impl SavedLog {
    /// Whether the name is safe to join to a path.
    pub fn is_plain(&self) -> bool {
        self.name.starts_with(|character: char| character.is_ascii_alphanumeric())
            && self
                .name
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || "._-".contains(character))
    }
}

/// A chunk of a saved log, which is small enough for one message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The saved set that the log belongs to.
    pub id: SavedId,
    /// The log.
    pub log: SavedLog,
    /// The chunk's offset in the log, in bytes.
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

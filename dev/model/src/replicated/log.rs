//! Transactions, and the order that a server logged them in.

use std::fmt;

use quorate_api::{History, Source};

/// One server: a member, and how many times its data has been replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Writer {
    pub member: u8,
    pub generation: u8,
}

impl Writer {
    pub fn source(self) -> Source {
        Source::Server(format!("{}.{}", self.member, self.generation))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Transaction {
    Marker(u16),
    Barrier(u16),
    /// A client's write to a primary.
    Write(Writer, u16),
    /// A write made on a replica. The planner cannot tell it from the others by its name.
    Errant(Writer, u16),
    /// A statement that a replica logged under its own name, and that changes no row.
    Flush(Writer, u16),
    /// An empty transaction, which has the name of a write or a flush and none of its changes.
    Empty(Writer, u16),
}

impl Transaction {
    pub fn name(self) -> (Source, u64) {
        match self {
            Self::Marker(epoch) => (Source::Markers, epoch.into()),
            Self::Barrier(revision) => (Source::Barriers, revision.into()),
            Self::Write(writer, n)
            | Self::Errant(writer, n)
            | Self::Flush(writer, n)
            | Self::Empty(writer, n) => (writer.source(), n.into()),
        }
    }

    /// The empty transaction of this name.
    pub fn empty((source, number): (&Source, u64)) -> Option<Self> {
        let number = number as u16;
        Some(match source {
            Source::Markers => Self::Marker(number),
            Source::Barriers => Self::Barrier(number),
            Source::Server(name) => {
                let (member, generation) = name.split_once('.')?;
                let (member, generation) = (member.parse().ok()?, generation.parse().ok()?);
                Self::Empty(Writer { member, generation }, number)
            }
        })
    }

    /// The transaction without its changes. Replication compares only the name that is left.
    pub fn emptied(self) -> Self {
        match self {
            Self::Write(writer, n) | Self::Errant(writer, n) | Self::Flush(writer, n) => {
                Self::Empty(writer, n)
            }
            _ => self,
        }
    }

    /// The server that a user wrote it on, if it is a user's write.
    pub fn writer(self) -> Option<Writer> {
        match self {
            Self::Write(writer, _) | Self::Errant(writer, _) => Some(writer),
            Self::Marker(_) | Self::Barrier(_) | Self::Flush(..) | Self::Empty(..) => None,
        }
    }

    /// Whether `server` committed the transaction by itself.
    pub fn is_of(self, server: Writer) -> bool {
        self.writer() == Some(server) || matches!(self, Self::Flush(writer, _) if writer == server)
    }

    pub fn is_errant(self) -> bool {
        matches!(self, Self::Errant(..))
    }

    pub fn is_in(self, history: &History) -> bool {
        !history.is_empty() && {
            let (source, number) = self.name();
            history.holds(&source, number)
        }
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (source, number) = self.name();
        let kind = match self {
            Self::Errant(..) => "!",
            Self::Flush(..) => "~",
            Self::Empty(..) => "∅",
            _ => "",
        };
        write!(f, "{source}:{number}{kind}")
    }
}

/// The log as the planner sees it, with its order forgotten.
pub fn history(log: &[Transaction]) -> History {
    log.iter().map(|transaction| transaction.name()).map(|(source, n)| (source, n, n)).collect()
}

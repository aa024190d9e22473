//! Transactions, and the order that a server logged them in.

use std::fmt;

use quorate_api::{History, Source};

/// One server: a member, and how many times its data has been made anew.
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
}

impl Transaction {
    pub fn name(self) -> (Source, u64) {
        match self {
            Self::Marker(epoch) => (Source::Markers, epoch.into()),
            Self::Barrier(revision) => (Source::Barriers, revision.into()),
            Self::Write(writer, n) | Self::Errant(writer, n) => (writer.source(), n.into()),
        }
    }

    /// The server that it was a user's write on.
    pub fn writer(self) -> Option<Writer> {
        match self {
            Self::Write(writer, _) | Self::Errant(writer, _) => Some(writer),
            Self::Marker(_) | Self::Barrier(_) => None,
        }
    }

    pub fn is_errant(self) -> bool {
        matches!(self, Self::Errant(..))
    }

    pub fn is_in(self, history: &History) -> bool {
        let (source, number) = self.name();
        history.holds(&source, number)
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (source, number) = self.name();
        write!(f, "{source}:{number}{}", if self.is_errant() { "!" } else { "" })
    }
}

/// The log as the planner sees it, with its order forgotten.
pub fn history(log: &[Transaction]) -> History {
    log.iter().map(|transaction| transaction.name()).map(|(source, n)| (source, n, n)).collect()
}

//! One member: its disk, its server and its agent.

use std::fmt;

use quorate_api::{DiskId, History, Quorum};
use quorate_protocol::{ReplicationFailure, Role, Server};

use super::log::{Transaction, Writer};
use super::set::Set;
use super::stored::Stored;

#[derive(Clone, PartialEq, Hash)]
pub struct Member {
    /// Whether the platform has made it.
    pub exists: bool,
    pub disk: DiskId,
    pub writer: Writer,
    pub server: Server,
    /// All that it durably holds.
    pub log: Vec<Transaction>,
    /// How much of the log is committed here. The rest is a replica's relay log, or a primary's
    /// commits that still wait.
    pub applied: usize,
    /// How much of the log came with a copy, and so cannot be sent on.
    pub copied: usize,
    /// Whether it crashed with commits waiting, and has not been started since.
    pub awaits_recovery: bool,
    /// The last copy order that it carried out.
    pub order: u64,
    /// The disks that may replicate from it.
    pub admitted: Vec<DiskId>,
    /// Assignments on their way to this disk, oldest first.
    pub inbox: Vec<Stored>,
    pub stored: Option<Stored>,
    pub confirmed: bool,
    /// The epoch of the last fence that this run of the server confirmed.
    pub fenced_in: Option<u64>,
    pub mode: Mode,
    pub failure: Option<ReplicationFailure>,
    /// The asynchronous primaries that still believe that they are in touch with it.
    pub in_touch: Set,
    /// Whether its applier has fallen behind.
    pub lagging: bool,
    pub saw_primary: bool,
    /// Whether its data folder has the file that marks a quarantine.
    pub has_quarantine_file: bool,
    /// The transactions that are saved on its volume, whoever had them.
    pub saved: History,
}

/// What a server does, whatever its agent has since been told.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Mode {
    Detached,
    Resigned,
    Following { source: usize, acknowledge: bool },
    Leading(Lead),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Lead {
    pub epoch: u64,
    pub quorum: Quorum,
    pub voters: Set,
    pub paused: bool,
    /// Whether the marker has met the quorum.
    pub established: bool,
    /// The commits that wait, each with the replicas that have acknowledged it.
    pub waiting: Vec<(Transaction, Set)>,
}

impl Member {
    /// A member that the platform has yet to make.
    pub fn absent(member: usize) -> Self {
        Self {
            exists: false,
            disk: DiskId((member as u64) << 16),
            writer: Writer { member: member as u8, generation: 0 },
            server: Server::Empty,
            log: Vec::new(),
            applied: 0,
            copied: 0,
            awaits_recovery: false,
            order: 0,
            admitted: Vec::new(),
            inbox: Vec::new(),
            stored: None,
            confirmed: false,
            fenced_in: None,
            mode: Mode::Detached,
            failure: None,
            in_touch: Set::NONE,
            lagging: false,
            saw_primary: false,
            has_quarantine_file: false,
            saved: History::default(),
        }
    }

    /// Gives the member an empty disk with a new ID.
    pub fn wipe(&mut self) {
        *self = Self {
            exists: self.exists,
            disk: DiskId(self.disk.0 + 1),
            writer: Writer { generation: self.writer.generation + 1, ..self.writer },
            in_touch: self.in_touch,
            ..Self::absent(self.writer.member.into())
        };
    }

    pub fn is_running(&self) -> bool {
        self.server == Server::Running
    }

    /// Whether the member has a transaction of that name, which may be an empty one.
    pub fn holds(&self, transaction: Transaction) -> bool {
        let name = transaction.emptied();
        self.log.iter().any(|logged| logged.emptied() == name)
    }

    pub fn has_errant(&self) -> bool {
        self.log.iter().any(|transaction| transaction.is_errant())
    }

    /// The member's own transactions that its record does not know, if none of them changes a row.
    pub fn harmless(&self) -> Vec<Transaction> {
        let is_flush = |logged: &Transaction| matches!(logged, Transaction::Flush(..));
        // Most logs have none, and the rest of this is slow.
        let record = self.stored.as_ref().filter(|_| self.log.iter().any(is_flush));
        let latest = record.and_then(|record| record.terms.last());
        let Some(term) = latest.filter(|term| term.source != self.writer.source()) else {
            return Vec::new();
        };
        let own = self.log.iter().filter(|logged| logged.is_of(self.writer));
        let unknown: Vec<_> = own.filter(|logged| !logged.is_in(&term.base)).copied().collect();
        if unknown.iter().all(is_flush) { unknown } else { Vec::new() }
    }

    pub fn role(&self) -> Option<&Role> {
        self.stored.as_ref()?.role(self.writer.member.into())
    }

    pub fn lead(&self) -> Option<&Lead> {
        match &self.mode {
            Mode::Leading(lead) => Some(lead),
            _ => None,
        }
    }

    /// The part of the log that a replica can be sent.
    pub fn binlog(&self) -> &[Transaction] {
        if self.lead().is_some() { &self.log } else { &self.log[..self.applied] }
    }

    /// The number that its next write gets.
    pub fn next_number(&self) -> u16 {
        self.log.iter().filter(|logged| logged.is_of(self.writer)).count() as u16 + 1
    }

    /// Logs a primary's commit, which then waits for the quorum.
    pub fn begin_commit(&mut self, transaction: Transaction) {
        if let Mode::Leading(lead) = &mut self.mode {
            lead.waiting.push((transaction, Set::NONE));
            self.log.push(transaction);
        }
    }

    /// Stops leading and receiving. Commits that waited are committed here, and no client is told.
    pub fn detach(&mut self) {
        if self.lead().is_some() {
            self.applied = self.log.len();
        }
        self.mode = Mode::Detached;
        self.failure = None;
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (applied, rest) = self.log.split_at(self.applied);
        let stamp = self.stored.as_ref().map(|record| (record.epoch, record.revision));
        write!(f, "{} {:?} {applied:?}+{rest:?} {:?}", self.writer.member, self.server, self.mode)?;
        write!(f, " stored={stamp:?} confirmed={} failure={:?}", self.confirmed, self.failure)?;
        write!(f, " quarantine_file={} saved={}", self.has_quarantine_file, self.saved)
    }
}

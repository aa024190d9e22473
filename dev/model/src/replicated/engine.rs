//! What the servers do: replicate, commit and crash.

use quorate_protocol::Server;

use super::flaw::Flaw;
use super::log::Transaction;
use super::member::{Lead, Mode};
use super::set::Set;
use super::world::World;

impl World {
    /// Whether `m` can open a connection to the server of `other`.
    pub fn reaches(&self, m: usize, other: usize) -> bool {
        self.members[other].is_running() && self.partitioned.has(m) == self.partitioned.has(other)
    }

    fn admits(&self, source: usize, m: usize) -> bool {
        let listed = self.members[source].admitted.contains(&self.members[m].disk);
        self.reaches(m, source) && (listed || self.breaks(Flaw::ShareOneAccount))
    }

    /// The member that has let this replica in, though it may lack the log that the replica needs.
    fn admitted_by(&self, m: usize) -> Option<usize> {
        match self.members[m].mode {
            Mode::Following { source, .. } if self.admits(source, m) => Some(source),
            _ => None,
        }
    }

    pub fn log_is_gone(&self, m: usize) -> bool {
        self.admitted_by(m).is_some() && self.source_of(m).is_none()
    }

    /// The member that this replica is connected to.
    pub fn source_of(&self, m: usize) -> Option<usize> {
        self.admitted_by(m).filter(|&source| {
            let source = &self.members[source];
            source.log[..source.copied].iter().all(|&old| self.members[m].holds(old))
        })
    }

    pub fn next_for(&self, m: usize) -> Option<Transaction> {
        let binlog = self.members[self.source_of(m)?].binlog();
        binlog.iter().copied().find(|&logged| !self.members[m].holds(logged))
    }

    pub fn receive(&mut self, m: usize) {
        let next = self.next_for(m);
        self.members[m].log.extend(next);
    }

    /// The asynchronous primary that is in touch with this member now.
    pub fn touching(&self, m: usize) -> Set {
        let counts = |lead: &Lead| !lead.quorum.synchronous && lead.voters.has(m);
        let source = self.source_of(m).into_iter();
        source.filter(|&source| self.members[source].lead().is_some_and(counts)).collect()
    }

    /// The connected replicas that acknowledge, voters or not: the server cannot tell.
    pub fn acknowledgers(&self, primary: usize) -> Set {
        self.members_where(|m, member| {
            member.mode == Mode::Following { source: primary, acknowledge: true }
                && self.source_of(m) == Some(primary)
        })
    }

    fn is_in_touch(&self, primary: usize, lead: &Lead) -> bool {
        let with_it =
            self.members_where(|m, member| lead.voters.has(m) && member.in_touch.has(primary));
        with_it.count() >= lead.quorum.acks || self.breaks(Flaw::NeverFenceItself)
    }

    /// Whether the member lets clients in.
    pub fn serves(&self, m: usize) -> bool {
        self.members[m].lead().is_some_and(|lead| {
            (lead.established || self.breaks(Flaw::ServeBeforeMarker))
                && !lead.paused
                && (lead.quorum.synchronous || self.is_in_touch(m, lead))
        })
    }

    /// Whether a write sent to the member now would be acknowledged.
    pub fn commits(&self, m: usize) -> bool {
        let helped = |lead: &Lead| {
            !lead.quorum.synchronous || self.acknowledgers(m).count() >= lead.quorum.acks
        };
        self.serves(m) && self.members[m].lead().is_some_and(helped)
    }

    /// Takes every step that needs no decision. Commits are acknowledged as early as possible, which
    /// is the worst case.
    pub fn run_servers(&mut self) {
        for m in 0..self.members.len() {
            let touching = self.touching(m);
            let member = &mut self.members[m];
            member.in_touch = touching.iter().fold(member.in_touch, Set::with);
            if member.is_running() && !member.lagging && member.lead().is_none() {
                member.applied = member.log.len();
            }
        }
        for m in 0..self.members.len() {
            self.finish_commits(m);
        }
    }

    fn finish_commits(&mut self, m: usize) {
        let Some(mut lead) = self.members[m].lead().cloned() else { return };
        let acknowledgers = self.acknowledgers(m);
        for (transaction, acks) in &mut lead.waiting {
            let holders = acknowledgers.iter().filter(|&r| self.members[r].holds(*transaction));
            *acks = holders.fold(*acks, Set::with);
        }
        let timed_out = self.breaks(Flaw::TimeOutIntoAsync) && acknowledgers == Set::NONE;
        while let Some(&(transaction, acks)) = lead.waiting.first() {
            let met = if lead.quorum.synchronous {
                acks.count() >= lead.quorum.acks || (timed_out && lead.established)
            } else {
                self.is_in_touch(m, &lead)
            };
            if !met {
                break;
            }
            lead.waiting.remove(0);
            lead.established = true;
            self.track_commit(transaction, &lead);
        }
        let member = &mut self.members[m];
        let first = lead.waiting.first().map(|waiting| waiting.0);
        member.applied = member.log.iter().take_while(|&&logged| Some(logged) != first).count();
        member.has_quarantine_file &= !lead.established;
        member.mode = Mode::Leading(lead);
    }

    /// Tells every waiting client that its commit succeeded.
    pub fn release_waiting(&mut self, m: usize) {
        if let Some(lead) = self.members[m].lead().cloned() {
            lead.waiting.iter().for_each(|&(transaction, _)| self.track_commit(transaction, &lead));
        }
    }

    pub fn crash(&mut self, m: usize) {
        let member = &mut self.members[m];
        let leads = member.lead().is_some();
        let last_is_write = member.log.last().is_some_and(|last| last.writer().is_some());
        match self.flaw {
            Some(Flaw::UnsyncedBinlog) if leads && last_is_write => drop(member.log.pop()),
            Some(Flaw::UnsyncedRelayLog) if !leads => member.log.truncate(member.applied),
            _ => {}
        }
        member.awaits_recovery |=
            self.cuts_tails && member.lead().is_some_and(|lead| !lead.waiting.is_empty());
        member.detach();
        member.server = Server::Down;
        (member.confirmed, member.saw_primary, member.fenced_in) = (false, false, None);
    }
}

//! What agents and operators do about a quarantine: mark, save, deliver and cover.

use quorate_api::{DesiredState, History};
use quorate_protocol::Role;

use crate::log::Transaction;
use crate::member::Member;
use crate::set::Set;
use crate::stored::Stored;
use crate::world::World;

impl Stored {
    /// What a member is quarantined for.
    pub fn errant(&self, m: usize) -> Option<&History> {
        match &self.seat(m)?.desired_state {
            DesiredState::Quarantine { errant } => Some(errant),
            _ => None,
        }
    }
}

impl Member {
    /// What its agent knows it to be quarantined for.
    pub fn errant(&self) -> Option<&History> {
        self.stored.as_ref()?.errant(self.writer.member.into())
    }
}

impl World {
    pub fn quarantined(&self) -> Set {
        self.those(|m, _| self.last_record.as_ref().is_some_and(|it| it.errant(m).is_some()))
    }

    pub fn can_save(&self, m: usize) -> bool {
        let member = &self.members[m];
        member.is_running() && member.errant().is_some_and(|it| !member.saved.contains(it))
    }

    pub fn save(&mut self, m: usize, transactions: &History) {
        // Only a platform deletes volumes, so the other worlds pay no states for this.
        if self.platform.is_some() {
            self.members[m].saved = self.members[m].saved.union(transactions);
        }
    }

    /// The member that is to keep what this one has saved, if that can be carried there now.
    pub fn recipient(&self, m: usize) -> Option<usize> {
        let (from, to) = self.platform.as_ref()?.orders.delivery?;
        let answers = |m| self.has_agent(m) && !self.hidden.has(m);
        let is_news = || !self.members[to].saved.contains(&self.members[from].saved);
        (from == m && answers(from) && answers(to) && is_news()).then_some(to)
    }

    pub fn deliver(&mut self, m: usize) {
        if let Some(to) = self.recipient(m) {
            self.save(to, &self.members[m].saved.clone());
            self.ledger.delivered = self.ledger.delivered.union(&self.members[to].saved);
        }
    }

    /// The empty transaction that a primary would commit now.
    pub fn next_empty(&self, m: usize) -> Option<Transaction> {
        let member = &self.members[m];
        let Some(Role::Primary(terms)) = member.role() else { return None };
        let mut due = terms.inject_empty.each().filter_map(Transaction::empty);
        due.find(|&it| !member.holds(it)).filter(|_| member.confirmed && self.commits(m))
    }

    /// Whether an administrator writes to it directly. Nothing can save what comes after the last
    /// look at a member that is being rebuilt.
    pub fn is_open_to_administrators(&self, m: usize) -> bool {
        let member = &self.members[m];
        member.is_running()
            && member.confirmed
            && member.stored == self.record
            && member.errant().is_some()
            && self.record.as_ref().is_some_and(|it| it.rollout.rebuild.is_none())
    }
}

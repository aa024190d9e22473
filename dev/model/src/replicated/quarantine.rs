//! What agents and operators do about a quarantine: save, transfer, and inject empty transactions.

use quorate_api::{DesiredState, History};
use quorate_protocol::Role;

use super::log::Transaction;
use super::member::Member;
use super::set::Set;
use super::stored::Stored;
use super::world::World;

impl Stored {
    /// What a member is quarantined for.
    pub fn errant(&self, m: usize) -> Option<&History> {
        match &self.entry(m)?.desired_state {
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
        self.members_where(|m, _| {
            self.last_record.as_ref().is_some_and(|record| record.errant(m).is_some())
        })
    }

    pub fn can_save(&self, m: usize) -> bool {
        let member = &self.members[m];
        member.is_running() && member.errant().is_some_and(|errant| !member.saved.contains(errant))
    }

    pub fn save(&mut self, m: usize, transactions: &History) {
        // Only a platform deletes volumes, so the other worlds skip this and have fewer states.
        if self.platform.is_some() {
            self.members[m].saved = self.members[m].saved.union(transactions);
        }
    }

    /// The member that is to keep what this one has saved, if that can be copied there now.
    pub fn recipient(&self, m: usize) -> Option<usize> {
        let (from, to) = self.platform.as_ref()?.orders.transfer?;
        let answers = |m| self.has_agent(m) && !self.unreachable.has(m);
        let lacks_some = || !self.members[to].saved.contains(&self.members[from].saved);
        (from == m && answers(from) && answers(to) && lacks_some()).then_some(to)
    }

    pub fn transfer(&mut self, m: usize) {
        if let Some(to) = self.recipient(m) {
            self.save(to, &self.members[m].saved.clone());
            self.ledger.transferred = self.ledger.transferred.union(&self.members[to].saved);
        }
    }

    /// The empty transaction that a primary would commit now.
    pub fn next_empty(&self, m: usize) -> Option<Transaction> {
        let member = &self.members[m];
        let Some(Role::Primary(leadership)) = member.role() else { return None };
        let mut due = leadership.inject_empty.each().filter_map(Transaction::empty);
        due.find(|&empty| !member.holds(empty)).filter(|_| member.confirmed && self.commits(m))
    }

    /// Whether an administrator may write to a quarantined member. That is left out once a rebuild is
    /// ordered, because nothing could save a write that comes after the last observation.
    pub fn is_open_to_administrators(&self, m: usize) -> bool {
        let member = &self.members[m];
        member.is_running()
            && member.confirmed
            && member.stored == self.record
            && member.errant().is_some()
            && self.record.as_ref().is_some_and(|record| record.rollout.rebuild.is_none())
    }
}

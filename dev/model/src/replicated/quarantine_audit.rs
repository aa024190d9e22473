//! What a quarantine promises: errant data is not used, and goes only when asked and saved.

use quorate_api::{Cause, DesiredState, ErrantPolicy, Stage};

use super::log::Transaction;
use super::stored::Stored;
use super::world::World;
use crate::error::Violation;
use crate::members::{index, ordinal};

impl World {
    /// Checks a record that is about to take the place of the stored one.
    pub fn audit_quarantine(&mut self, next: &Stored) {
        self.track_injection(next);
        let Some(old) = self.record.clone() else { return };
        let was_quarantined = |member| old.errant(index(member)).is_some();
        let mut donors =
            next.members.iter().filter_map(|(member, entry)| match &entry.desired_state {
                DesiredState::Copy(order) if old.members.get(member) != Some(entry) => {
                    Some(order.donor)
                }
                _ => None,
            });
        if next.primary().is_some_and(was_quarantined) || donors.any(was_quarantined) {
            self.violate(Violation::ErrantUsed);
        }
        // In a recovery, the user has decided whose data is right.
        let is_recovery = next.stage == Stage::Promoting { cause: Cause::Recovery };
        let Some(primary) = next.primary().map(index).filter(|_| !is_recovery) else { return };
        let unrecorded = self.members_where(|m, member| {
            let Some(errant) = old.errant(m) else { return false };
            let mut kept = member
                .log
                .iter()
                .filter(|logged| logged.writer().is_some() && logged.is_in(errant));
            next.entry(m).is_some_and(|entry| entry.desired_state == DesiredState::Follow)
                && !next.rollout.differing.contains_key(&ordinal(m))
                && kept.any(|logged| self.members[primary].log.contains(&logged.emptied()))
        });
        if unrecorded.count() > 0 {
            self.violate(Violation::DifferenceUnrecorded);
        }
    }

    /// Whether a user asked for this resolution. A slow operator may act on a policy of the past.
    pub fn is_asked(&self, automatic: bool, policy: ErrantPolicy) -> bool {
        !automatic || self.ledger.policies.contains(&policy)
    }

    /// A user who asks for `inject-empty` accepts that the errant changes stay where they are.
    fn track_injection(&mut self, next: &Stored) {
        let Some(injection) = &next.rollout.inject_empty else { return };
        if self.is_asked(injection.automatic, ErrantPolicy::InjectEmpty) {
            self.ledger.injected = self.ledger.injected.union(&injection.transactions);
            self.accept_errant(|logged| logged.is_in(&injection.transactions));
        }
    }

    /// Turns the errant writes that a user has accepted into ordinary ones.
    pub fn accept_errant(&mut self, is_accepted: impl Fn(Transaction) -> bool) {
        for logged in self.members.iter_mut().flat_map(|member| &mut member.log) {
            if let Transaction::Errant(writer, number) = *logged
                && is_accepted(*logged)
            {
                *logged = Transaction::Write(writer, number);
            }
        }
    }

    /// Checks that each disk is rebuilt at the cost of one volume.
    pub fn audit_rebuild(&mut self, next: &Stored) {
        let Some(rebuild) = &next.rollout.rebuild else { return };
        let Some(volume) = &rebuild.volume else { return };
        match self.ledger.deleted_volumes.iter().find(|(disk, _)| *disk == rebuild.disk) {
            Some((_, first)) if first != volume => self.violate(Violation::DeletedTwice),
            Some(_) => {}
            None => {
                self.ledger.deleted_volumes.push((rebuild.disk, volume.clone()));
                // A primary that was once quarantined for the same transactions has them saved already.
                for other in self.members_where(|m, _| m != index(rebuild.member)).iter() {
                    self.ledger.transferred =
                        self.ledger.transferred.union(&self.members[other].saved);
                }
            }
        }
    }

    /// Checks a member whose volume is about to be deleted.
    pub fn audit_deletion(&mut self, m: usize) {
        let member = &self.members[m];
        let Some(record) = self.last_record.as_ref() else { return };
        let is_recorded_disk = record.entry(m).is_some_and(|entry| entry.disk == member.disk);
        let Some(errant) = record.errant(m).filter(|_| is_recorded_disk) else { return };
        let is_asked = self.ledger.rebuilt_disks.iter().any(|(disk, _)| *disk == member.disk);
        let mut own = member.log.iter().filter(|logged| logged.is_errant() || logged.is_in(errant));
        if !is_asked {
            self.violate(Violation::ErrantErased);
        } else if !own.all(|logged| logged.is_in(&self.ledger.transferred)) {
            self.violate(Violation::ErrantUnsaved);
        }
    }
}

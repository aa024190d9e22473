//! What a quarantine promises: errant data is not used, and goes only when asked and saved.

use quorate_api::{Cause, DesiredState, ErrantPolicy, Stage};

use crate::ledger::Violation;
use crate::log::Transaction;
use crate::stored::{Stored, index, ordinal};
use crate::world::World;

impl World {
    /// Checks a record that is about to take the place of the stored one.
    pub fn audit_quarantine(&mut self, next: &Stored) {
        self.note_cover(next);
        let Some(old) = self.record.clone() else { return };
        let was_apart = |member| old.errant(index(member)).is_some();
        let mut donors =
            next.members.iter().filter_map(|(member, seat)| match &seat.desired_state {
                DesiredState::Copy(order) if old.members.get(member) != Some(seat) => {
                    Some(order.donor)
                }
                _ => None,
            });
        if next.primary().is_some_and(was_apart) || donors.any(was_apart) {
            self.violate(Violation::ErrantUsed);
        }
        // A recovery is the user's word on whose data is true.
        let is_recovery = next.stage == Stage::Promoting { cause: Cause::Recovery };
        let Some(primary) = next.primary().map(index).filter(|_| !is_recovery) else { return };
        let untold = self.those(|m, member| {
            let Some(errant) = old.errant(m) else { return false };
            let mut kept = member.log.iter().filter(|it| it.writer().is_some() && it.is_in(errant));
            next.seat(m).is_some_and(|seat| seat.desired_state == DesiredState::Follow)
                && !next.rollout.differing.contains_key(&ordinal(m))
                && kept.any(|it| self.members[primary].log.contains(&it.emptied()))
        });
        if untold.count() > 0 {
            self.violate(Violation::DifferenceUntold);
        }
    }

    /// Whether a user asked for this cure. A slow operator may act on a policy of the past.
    pub fn is_asked(&self, automatic: bool, policy: ErrantPolicy) -> bool {
        !automatic || self.ledger.policies.contains(&policy)
    }

    /// Whoever asks for a cover accepts that these changes stay where they are.
    fn note_cover(&mut self, next: &Stored) {
        let Some(cover) = &next.rollout.inject_empty else { return };
        if self.is_asked(cover.automatic, ErrantPolicy::InjectEmpty) {
            self.ledger.covered = self.ledger.covered.union(&cover.transactions);
            self.pardon(|logged| logged.is_in(&cover.transactions));
        }
    }

    /// Makes ordinary writes of errant ones.
    pub fn pardon(&mut self, is_accepted: impl Fn(Transaction) -> bool) {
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
        match self.ledger.doomed.iter().find(|(disk, _)| *disk == rebuild.disk) {
            Some((_, first)) if first != volume => self.violate(Violation::DeletedTwice),
            Some(_) => {}
            None => {
                self.ledger.doomed.push((rebuild.disk, volume.clone()));
                // A primary that was once quarantined for the same needs no delivery.
                for other in self.those(|m, _| m != index(rebuild.member)).iter() {
                    self.ledger.delivered = self.ledger.delivered.union(&self.members[other].saved);
                }
            }
        }
    }

    /// The member's volume is about to be deleted.
    pub fn audit_deletion(&mut self, m: usize) {
        let member = &self.members[m];
        let Some(record) = self.last_record.as_ref() else { return };
        let is_its_seat = record.seat(m).is_some_and(|seat| seat.disk == member.disk);
        let Some(errant) = record.errant(m).filter(|_| is_its_seat) else { return };
        let is_asked = self.ledger.given_up.iter().any(|(disk, _)| *disk == member.disk);
        let mut own = member.log.iter().filter(|it| it.is_errant() || it.is_in(errant));
        if !is_asked {
            self.violate(Violation::ErrantErased);
        } else if !own.all(|it| it.is_in(&self.ledger.delivered)) {
            self.violate(Violation::ErrantUnsaved);
        }
    }
}

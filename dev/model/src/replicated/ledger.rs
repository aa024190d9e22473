//! What clients were told, and the promises that are checked against it. No planner sees this.

use quorate_api::{Cause, DesiredState, DiskId, ErrantPolicy, History, Stage};

use super::log::{Transaction, history};
use super::member::{Lead, Member};
use super::stored::Stored;
use super::world::World;
use crate::error::Violation;
use crate::members::index;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Ledger {
    known: Vec<KnownWrite>,
    /// How many disks have been lost.
    pub wipes: usize,
    /// Whether `required` has held all along with a replica to wait for, so that every
    /// acknowledgement is a promise whatever the record says.
    pub required: bool,
    /// Whether a healthy majority has to be enough, even where the record has come to need more.
    pub majority_suffices: bool,
    /// Whether the cluster has ever been allowed to lose an acknowledged write.
    lossy: bool,
    pub record_lost: bool,
    /// The user has accepted the loss of what was acknowledged before this epoch.
    recovered_in: u64,
    /// The disks that were ordered to drop their data because the user asked for a rebuild.
    pub rebuilt_disks: Vec<(DiskId, DesiredState)>,
    /// The volume that was deleted for each rebuilt disk.
    pub deleted_volumes: Vec<(DiskId, String)>,
    /// Every policy that the user has set.
    pub policies: Vec<ErrantPolicy>,
    /// What users have agreed to leave on some members only. Nothing more is promised of it.
    pub injected: History,
    /// What has been saved on a second volume.
    pub transferred: History,
    pub violations: Vec<Violation>,
}

/// A write that a client knows of.
#[derive(Clone, Debug, PartialEq, Hash)]
struct KnownWrite {
    write: Transaction,
    epoch: u64,
    /// Whether its client saw it commit. Otherwise it could only be read once a primary began to serve.
    acknowledged: bool,
    /// How many lost disks it is to survive, if it is promised to survive at all.
    survives: Option<usize>,
}

/// Whether the member last followed a primary that went missing with a lost record. Nobody can then know
/// what that primary acknowledged.
pub fn followed_unknown_primary(member: &Member, record: &Stored) -> bool {
    let marker = history(&member.log).last_marker();
    marker > 0 && record.terms.iter().all(|term| term.epoch != marker)
}

impl World {
    pub fn violate(&mut self, violation: Violation) {
        if !self.ledger.violations.contains(&violation) {
            self.ledger.violations.push(violation);
        }
    }

    fn track_known_write(&mut self, write: Transaction, lead: &Lead, acknowledged: bool) {
        if write.writer().is_none() || self.ledger.known.iter().any(|known| known.write == write) {
            return;
        }
        let recorded = self.last_record.as_ref().filter(|record| record.quorum.is_lossless());
        let survives = (recorded.map(|record| record.quorum.acks))
            .or(self.ledger.required.then_some(1))
            .or(lead.quorum.is_lossless().then_some(0))
            .filter(|_| lead.epoch >= self.ledger.recovered_in);
        self.ledger.known.push(KnownWrite { write, epoch: lead.epoch, acknowledged, survives });
    }

    pub fn track_commit(&mut self, transaction: Transaction, lead: &Lead) {
        self.track_known_write(transaction, lead, true);
    }

    pub fn track_swap(&mut self, record: &Stored) {
        let ledger = &mut self.ledger;
        if let Stage::Fencing { cause: Cause::Recovery }
        | Stage::Promoting { cause: Cause::Recovery } = record.stage
        {
            (ledger.recovered_in, ledger.lossy, ledger.required) = (record.epoch, true, false);
            ledger.known.iter_mut().for_each(|known| known.survives = None);
            // The user has declared this member's data the truth.
            let truth: Vec<_> =
                record.voters().flat_map(|(m, _)| self.members[index(m)].log.clone()).collect();
            self.accept_errant(|logged| truth.contains(&logged));
        }
        let rebuild = record.rollout.rebuild.as_ref();
        let rebuild = rebuild.filter(|order| self.is_asked(order.automatic, ErrantPolicy::Rebuild));
        let ledger = &mut self.ledger;
        // With the record and every disk gone, nothing tells this cluster from a new one.
        if self.record.is_none() && self.members.iter().all(|member| member.log.is_empty()) {
            *ledger = Ledger { policies: ledger.policies.clone(), ..Ledger::default() };
        }
        let rebuilt = rebuild.and_then(|order| record.members.get(&order.member));
        let rebuilt = rebuilt.map(|entry| (entry.disk, entry.desired_state.clone()));
        ledger.rebuilt_disks.extend(rebuilt.filter(|pair| !ledger.rebuilt_disks.contains(pair)));
        ledger.lossy |= record.bootstrapped && !record.quorum.is_lossless();

        // A lossless record vouches for all that its primary has acknowledged, however it did.
        let durable = record.quorum.is_lossless() && matches!(record.stage, Stage::Serving { .. });
        let primary = record.primary().filter(|_| durable).map(|m| &self.members[index(m)]);
        for known in &mut ledger.known {
            let vouched = primary.is_some_and(|primary| primary.log.contains(&known.write))
                && !known.write.is_in(&ledger.injected);
            let acks = record.quorum.acks.max(ledger.required.into());
            known.survives = known.survives.map(|old| old.min(acks)).or(vouched.then_some(acks));
        }

        let wrongly_quarantined = record.members.iter().any(|(&m, entry)| {
            let member = &self.members[index(m)];
            let old = self.last_record.as_ref().and_then(|old| old.members.get(&m));
            matches!(entry.desired_state, DesiredState::Quarantine { .. })
                && old != Some(entry)
                && member.disk == entry.disk
                && !member.has_errant()
                && !member
                    .log
                    .iter()
                    .any(|logged| logged.writer().is_some() && logged.is_in(&ledger.injected))
                && old
                    .is_none_or(|old| !matches!(old.desired_state, DesiredState::Quarantine { .. }))
                && !(ledger.record_lost && followed_unknown_primary(member, record))
        });
        if wrongly_quarantined && !ledger.lossy {
            self.violate(Violation::TailQuarantined);
        }
    }

    pub fn audit_attach(&mut self, m: usize) {
        if self.members[m].has_errant() {
            self.violate(Violation::ErrantUsed);
        }
    }

    /// Checks a member that is about to lose its data, having saved `tail`.
    pub fn audit_discard(&mut self, m: usize, tail: &History) {
        let Some(record) = self.members[m].stored.clone() else { return };
        let Some(term) = record.terms.last() else { return };
        if record.entry(m).is_some_and(|entry| {
            self.ledger.rebuilt_disks.contains(&(entry.disk, entry.desired_state.clone()))
        }) {
            let member = &self.members[m];
            if member.has_quarantine_file
                && member.log.iter().any(|logged| logged.is_errant() && !logged.is_in(tail))
            {
                self.violate(Violation::ErrantUnsaved);
            }
            return;
        }
        for write in self.members[m].log.clone() {
            let Some(writer) = write.writer() else { continue };
            if write.is_in(&term.base) || (writer.source() == term.source && !write.is_errant()) {
                continue;
            }
            // A member that was never quarantined may have the originals too, and nothing shows that.
            if write.is_in(&self.ledger.injected) {
                continue;
            }
            let mut known = self.ledger.known.iter();
            if write.is_errant() || known.any(|known| known.write == write && known.acknowledged) {
                self.violate(Violation::NotQuarantined);
            }
            if !write.is_in(tail) {
                self.violate(Violation::TailUnsaved);
            }
        }
    }

    /// Checks what must be true of every state.
    pub fn audit(&mut self) {
        let mut committing = 0;
        for m in 0..self.members.len() {
            let member = &self.members[m];
            let Some(epoch) = member.lead().map(|lead| lead.epoch) else { continue };
            if member.has_errant() {
                self.violate(Violation::ErrantUsed);
            }
            // In a recovery, the user has declared that the earlier primaries are gone.
            if self.serves(m) && epoch >= self.ledger.recovered_in {
                committing += usize::from(self.commits(m));
                self.audit_primary(m);
            }
        }
        if committing > 1 {
            self.violate(Violation::TwoPrimaries);
        }
        let destroyed = self.ledger.known.iter().any(|known| {
            known.acknowledged
                && known.survives.is_some_and(|survives| self.ledger.wipes <= survives)
                && !self.members.iter().any(|member| member.log.contains(&known.write))
        });
        if destroyed {
            self.violate(Violation::WriteDestroyed);
        }
    }

    fn audit_primary(&mut self, m: usize) {
        let member = &self.members[m];
        let Some(lead) = member.lead().cloned() else { return };
        let owed =
            self.ledger.known.iter().filter(|t| t.survives.is_some() && t.epoch <= lead.epoch);
        let missing = owed.filter(|known| !member.log.contains(&known.write));
        let worst = missing.map(|known| known.acknowledged).max();

        let marker = Transaction::Marker(lead.epoch as u16);
        let inherited = member.log[..member.applied].iter().take_while(|&&old| old != marker);
        let is_promised =
            |old: &Transaction| old.writer().is_some() && !old.is_in(&self.ledger.injected);
        for write in inherited.copied().filter(is_promised).collect::<Vec<_>>() {
            self.track_known_write(write, &lead, false);
        }
        match worst {
            Some(true) => self.violate(Violation::ServedWithoutWrite),
            Some(false) => self.violate(Violation::ReadUndone),
            None => {}
        }
    }
}

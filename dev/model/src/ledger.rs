//! What clients were told, and the promises that are checked against it. No planner sees this.

use quorate_api::{Cause, DesiredState, DiskId, ErrantPolicy, History, Stage};

use crate::log::{Transaction, history};
use crate::member::{Lead, Member};
use crate::stored::{Stored, index};
use crate::world::World;

/// A broken promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Violation {
    /// A primary serves without a write that was acknowledged as durable.
    ServedWithoutWrite,
    /// No disk holds such a write, though no more disks were lost than it was meant to survive.
    WriteDestroyed,
    /// A primary serves without a write that an earlier one inherited and let clients read.
    ReadUndone,
    /// Two members would each acknowledge a new write.
    TwoPrimaries,
    /// A member with errant transactions was attached or leads.
    ErrantUsed,
    /// A tail was discarded without being saved.
    TailUnsaved,
    /// An errant or acknowledged write that the primary lacks was discarded, not quarantined.
    NotQuarantined,
    /// A member with no more than a tail was quarantined in a lossless cluster.
    TailQuarantined,
    /// A quarantined member's volume was deleted, and no user or policy had asked for that.
    ErrantErased,
    /// A rebuild dropped errant transactions that were not saved where they outlive it.
    ErrantUnsaved,
    /// Two volumes were given up for the rebuild of one disk.
    DeletedTwice,
    /// A member rejoins with changes that the primary lacks, and the record does not say so.
    DifferenceUntold,
    /// Every member is back, and a quarantine lasts that is not a user's to end.
    NotCured,
    /// A majority is healthy, and no primary comes to commit.
    NoPrimary,
    /// Every member is back, and the cluster does not come to rest at full strength.
    NotRestored,
    /// Nor does it come to rest on its spec, or on the earlier settings with a refusal reported.
    NotConverged,
    /// It is at rest on its spec, and the operation has no end.
    NeverEnds,
    /// An operation is said to have succeeded, and has not.
    FalseSuccess,
    /// Settings that no server takes reach a primary that has a replica.
    PrimaryMistuned,
    /// With no fault, a rollout leaves the primary short of its quorum.
    QuorumShort,
    /// With no fault, a rollout has more or fewer switchovers than it needs.
    WrongSwitchovers,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Ledger {
    told: Vec<Told>,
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
    /// The user has given up what was acknowledged before this epoch.
    recovered_in: u64,
    /// The disks that were ordered to drop their data because the user asked for a rebuild.
    pub given_up: Vec<(DiskId, DesiredState)>,
    /// The volume that was given up for each rebuilt disk.
    pub doomed: Vec<(DiskId, String)>,
    /// Every policy that the user has set.
    pub policies: Vec<ErrantPolicy>,
    /// What users have agreed to leave on some members only. Nothing more is promised of it.
    pub covered: History,
    /// What has been saved on a second volume.
    pub delivered: History,
    pub violations: Vec<Violation>,
}

/// A write that a client knows of.
#[derive(Clone, Debug, PartialEq, Hash)]
struct Told {
    write: Transaction,
    epoch: u64,
    /// If not, it was only there to be read when a primary began to serve.
    acknowledged: bool,
    /// How many lost disks it is to survive, if it is promised to survive at all.
    survives: Option<usize>,
}

/// Whether it last followed a primary that went missing with a lost record. Nobody can then know
/// what that primary acknowledged.
pub fn has_unknown_reign(member: &Member, record: &Stored) -> bool {
    let marker = history(&member.log).last_marker();
    marker > 0 && record.terms.iter().all(|reign| reign.epoch != marker)
}

impl World {
    pub fn violate(&mut self, violation: Violation) {
        if !self.ledger.violations.contains(&violation) {
            self.ledger.violations.push(violation);
        }
    }

    fn tell(&mut self, write: Transaction, lead: &Lead, acknowledged: bool) {
        if write.writer().is_none() || self.ledger.told.iter().any(|told| told.write == write) {
            return;
        }
        let recorded = self.last_record.as_ref().filter(|record| record.quorum.is_lossless());
        let survives = (recorded.map(|record| record.quorum.acks))
            .or(self.ledger.required.then_some(1))
            .or(lead.quorum.is_lossless().then_some(0))
            .filter(|_| lead.epoch >= self.ledger.recovered_in);
        self.ledger.told.push(Told { write, epoch: lead.epoch, acknowledged, survives });
    }

    pub fn note_commit(&mut self, transaction: Transaction, lead: &Lead) {
        self.tell(transaction, lead, true);
    }

    pub fn note_swap(&mut self, record: &Stored) {
        let ledger = &mut self.ledger;
        if let Stage::Fencing { cause: Cause::Recovery }
        | Stage::Promoting { cause: Cause::Recovery } = record.stage
        {
            (ledger.recovered_in, ledger.lossy, ledger.required) = (record.epoch, true, false);
            ledger.told.iter_mut().for_each(|told| told.survives = None);
            // The user has declared this member's data the truth.
            let truth: Vec<_> =
                record.voters().flat_map(|(m, _)| self.members[index(m)].log.clone()).collect();
            self.pardon(|logged| truth.contains(&logged));
        }
        let rebuild = record.rollout.rebuild.as_ref();
        let rebuild = rebuild.filter(|it| self.is_asked(it.automatic, ErrantPolicy::Rebuild));
        let ledger = &mut self.ledger;
        // With the record and every disk gone, nothing tells this cluster from a new one.
        if self.record.is_none() && self.members.iter().all(|member| member.log.is_empty()) {
            *ledger = Ledger { policies: ledger.policies.clone(), ..Ledger::default() };
        }
        let rebuilt = rebuild.and_then(|it| record.members.get(&it.member));
        let rebuilt = rebuilt.map(|seat| (seat.disk, seat.desired_state.clone()));
        ledger.given_up.extend(rebuilt.filter(|it| !ledger.given_up.contains(it)));
        ledger.lossy |= record.bootstrapped && !record.quorum.is_lossless();

        // A lossless record vouches for all that its primary has acknowledged, however it did.
        let durable = record.quorum.is_lossless() && matches!(record.stage, Stage::Serving { .. });
        let primary = record.primary().filter(|_| durable).map(|m| &self.members[index(m)]);
        for told in &mut ledger.told {
            let vouched = primary.is_some_and(|primary| primary.log.contains(&told.write))
                && !told.write.is_in(&ledger.covered);
            let acks = record.quorum.acks.max(ledger.required.into());
            told.survives = told.survives.map(|old| old.min(acks)).or(vouched.then_some(acks));
        }

        let innocent = record.members.iter().any(|(&m, seat)| {
            let member = &self.members[index(m)];
            let old = self.last_record.as_ref().and_then(|old| old.members.get(&m));
            matches!(seat.desired_state, DesiredState::Quarantine { .. })
                && old != Some(seat)
                && member.disk == seat.disk
                && !member.has_errant()
                && !member.log.iter().any(|it| it.writer().is_some() && it.is_in(&ledger.covered))
                && old
                    .is_none_or(|old| !matches!(old.desired_state, DesiredState::Quarantine { .. }))
                && !(ledger.record_lost && has_unknown_reign(member, record))
        });
        if innocent && !ledger.lossy {
            self.violate(Violation::TailQuarantined);
        }
    }

    pub fn note_attach(&mut self, m: usize) {
        if self.members[m].has_errant() {
            self.violate(Violation::ErrantUsed);
        }
    }

    /// The member is about to lose its data, having saved `tail`.
    pub fn note_discard(&mut self, m: usize, tail: &History) {
        let Some(record) = self.members[m].stored.clone() else { return };
        let Some(reign) = record.terms.last() else { return };
        if record.seat(m).is_some_and(|seat| {
            self.ledger.given_up.contains(&(seat.disk, seat.desired_state.clone()))
        }) {
            let member = &self.members[m];
            if member.marked && member.log.iter().any(|it| it.is_errant() && !it.is_in(tail)) {
                self.violate(Violation::ErrantUnsaved);
            }
            return;
        }
        for write in self.members[m].log.clone() {
            let Some(writer) = write.writer() else { continue };
            if write.is_in(&reign.base) || (writer.source() == reign.source && !write.is_errant()) {
                continue;
            }
            // A member that was never quarantined may have the originals too, and nothing tells.
            if write.is_in(&self.ledger.covered) {
                continue;
            }
            let mut told = self.ledger.told.iter();
            if write.is_errant() || told.any(|told| told.write == write && told.acknowledged) {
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
            // A recovery is the user's word that the earlier primaries are gone.
            if self.serves(m) && epoch >= self.ledger.recovered_in {
                committing += usize::from(self.commits(m));
                self.audit_primary(m);
            }
        }
        if committing > 1 {
            self.violate(Violation::TwoPrimaries);
        }
        let destroyed = self.ledger.told.iter().any(|told| {
            told.acknowledged
                && told.survives.is_some_and(|survives| self.ledger.wipes <= survives)
                && !self.members.iter().any(|member| member.log.contains(&told.write))
        });
        if destroyed {
            self.violate(Violation::WriteDestroyed);
        }
    }

    fn audit_primary(&mut self, m: usize) {
        let member = &self.members[m];
        let Some(lead) = member.lead().cloned() else { return };
        let owed =
            self.ledger.told.iter().filter(|t| t.survives.is_some() && t.epoch <= lead.epoch);
        let missing = owed.filter(|told| !member.log.contains(&told.write));
        let worst = missing.map(|told| told.acknowledged).max();

        let marker = Transaction::Marker(lead.epoch as u16);
        let inherited = member.log[..member.applied].iter().take_while(|&&old| old != marker);
        let is_promised =
            |old: &Transaction| old.writer().is_some() && !old.is_in(&self.ledger.covered);
        for write in inherited.copied().filter(is_promised).collect::<Vec<_>>() {
            self.tell(write, &lead, false);
        }
        match worst {
            Some(true) => self.violate(Violation::ServedWithoutWrite),
            Some(false) => self.violate(Violation::ReadUndone),
            None => {}
        }
    }
}

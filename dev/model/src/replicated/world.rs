//! The whole state of a cluster, and how each action changes it.

use std::fmt;

use quorate_api::{Durability, ErrantPolicy};
use quorate_planner::RequestedAction;
use quorate_protocol::Server;

use super::action::Action;
use super::flaw::Flaw;
use super::ledger::Ledger;
use super::log::Transaction;
use super::member::{Member, Mode};
use super::platform::Platform;
use super::reading::Reading;
use super::set::Set;
use super::spec::Spec;
use super::stored::Stored;

#[derive(Clone, PartialEq, Hash)]
pub struct World {
    /// The one rule that is broken, if any.
    pub flaw: Option<Flaw>,
    pub desired: Desired,
    pub record: Option<Stored>,
    /// The last record that was stored, even if it was then lost.
    pub last_record: Option<Stored>,
    /// What a slow operator has planned and not yet swapped in.
    pub prepared: Option<Stored>,
    /// Old readings that some operator may still take for the latest.
    pub stale: Vec<Reading>,
    pub members: Vec<Member>,
    /// These members reach each other and none of the rest.
    pub partitioned: Set,
    /// No operator reaches these.
    pub unreachable: Set,
    /// Whether the disks have room for a second copy of the data.
    pub room_for_copy: bool,
    /// Whether a crashed primary can remove its tail before it starts, as on MySQL.
    pub cuts_tails: bool,
    pub platform: Option<Box<Platform>>,
    pub ledger: Ledger,
}

/// What the user has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Desired {
    pub members: Set,
    pub durability: Durability,
    pub policy: ErrantPolicy,
    pub spec: Spec,
    pub generation: i64,
    /// How many operations there have been, and the last one.
    pub requests: u8,
    pub action: Option<RequestedAction>,
    pub cancelled: bool,
}

impl World {
    /// A cluster that has been asked for, and of which nothing exists.
    pub fn new(members: usize, durability: Durability) -> Self {
        Self {
            flaw: None,
            desired: Desired {
                members: (0..members).collect(),
                durability,
                policy: ErrantPolicy::Manual,
                spec: Spec::default(),
                generation: 1,
                requests: 0,
                action: None,
                cancelled: false,
            },
            record: None,
            last_record: None,
            prepared: None,
            stale: Vec::new(),
            members: (0..members).map(Member::absent).collect(),
            partitioned: Set::NONE,
            unreachable: Set::NONE,
            room_for_copy: true,
            cuts_tails: false,
            platform: None,
            ledger: Ledger::default(),
        }
    }

    pub fn breaks(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    pub fn members_where(&self, test: impl Fn(usize, &Member) -> bool) -> Set {
        (0..self.members.len()).filter(|&m| test(m, &self.members[m])).collect()
    }

    /// The steps that one member may take next, in the order that a prompt member takes them.
    pub fn steps_of(&self, m: usize) -> impl Iterator<Item = Action> {
        let inbox = (0..self.members[m].inbox.len()).rev().map(move |at| Action::Store(m, at));
        let work = [
            Action::ReachRole(m),
            Action::Receive(m),
            Action::AddOrRemove(m),
            Action::InjectEmpty(m),
        ];
        let changes = [
            Action::PlatformStep,
            Action::SendGeneration,
            Action::ApplySettings,
            Action::ShutDown,
            Action::Save,
            Action::Transfer,
        ];
        let changes = self.platform.is_some().then_some(changes).into_iter().flatten();
        let timed = [Action::Apply(m), Action::LoseContact(m), Action::Start(m)];
        inbox.chain(work).chain(changes.map(move |step| step(m))).chain(timed)
    }

    /// Whether the action can happen now and would change something.
    pub fn allows(&self, action: &Action) -> bool {
        let member = |m: usize| &self.members[m];
        match *action {
            Action::Write(m)
            | Action::Crash(m)
            | Action::Wipe(m)
            | Action::WriteErrant(m)
            | Action::Flush(m)
            | Action::Lag(m)
            | Action::KeepReading(m)
                if m >= self.members.len() =>
            {
                false
            }
            Action::Store(m, _)
            | Action::ReachRole(m)
            | Action::Start(m)
            | Action::SendGeneration(m)
            | Action::KeepReading(m)
                if !self.has_agent(m) =>
            {
                false
            }
            Action::AddOrRemove(m) => member(m).exists != self.is_wanted(m) && !self.is_withheld(m),
            Action::Save(m) => self.can_save(m),
            Action::Transfer(m) => self.recipient(m).is_some(),
            Action::InjectEmpty(m) => self.next_empty(m).is_some(),
            Action::Store(m, at) => at < member(m).inbox.len() && !self.unreachable.has(m),
            Action::ReachRole(m) => self.can_reach_role(m),
            Action::Receive(m) => self.next_for(m).is_some(),
            Action::Apply(m) => member(m).lagging && member(m).is_running(),
            Action::LoseContact(m) => member(m).in_touch != self.touching(m),
            Action::Start(m) => {
                member(m).server == Server::Down
                    && self.host(m).is_none_or(|host| !host.supervisor.has_failed)
            }
            Action::SendGeneration(m) => self.can_send_generation(m),
            Action::ApplySettings(m) => self.can_apply_settings(m),
            Action::ShutDown(m) => self.must_shut_down(m),
            Action::PlatformStep(m) => self.has_platform_step(m),
            Action::Evict(m) => self.host(m).is_some_and(|host| !host.vacant),
            Action::Remove(m) => self.desired.members.has(m) && self.desired.members.count() > 1,
            Action::Order(_) | Action::Edit(_) | Action::SetPolicy(_) => self.platform.is_some(),
            Action::SwapPrepared => self.prepared.is_some(),
            Action::Write(m) => {
                self.serves(m)
                    && member(m).stored.as_ref().is_some_and(|record| record.bootstrapped)
            }
            Action::Cancel => self.desired.action.is_some() && !self.desired.cancelled,
            Action::EndRequest => self.desired.action.is_some(),
            Action::Crash(m) => member(m).is_running(),
            Action::Wipe(m) | Action::KeepReading(m) => member(m).exists,
            Action::WriteErrant(m)
                if self.platform.is_some() && self.is_open_to_administrators(m) =>
            {
                true
            }
            // Until it has its primary's marker, a former primary's own write looks like a tail.
            Action::WriteErrant(m) => self.source_of(m).is_some_and(|source| {
                let marker = member(source).lead().map(|l| Transaction::Marker(l.epoch as u16));
                !member(m).lagging && marker.is_some_and(|marker| member(m).holds(marker))
            }),
            Action::Flush(m) => {
                let has_applied_all = member(m).applied == member(m).log.len();
                member(m).is_running() && member(m).lead().is_none() && has_applied_all
            }
            Action::Lag(m) => {
                !member(m).lagging && matches!(member(m).mode, Mode::Following { .. })
            }
            Action::LoseRecord => self.record.is_some(),
            Action::Partition { partitioned, unreachable } => {
                (partitioned, unreachable) != (self.partitioned, self.unreachable)
            }
            Action::Swap(_)
            | Action::Prepare(_)
            | Action::Scale(_)
            | Action::SetDurability(_)
            | Action::Request(_) => true,
        }
    }

    /// Carries out an action that is allowed, and checks the state that it leads to.
    pub fn act(&mut self, action: &Action) {
        match *action {
            Action::AddOrRemove(m) => self.add_or_remove(m),
            Action::Store(m, at) => self.store(m, at),
            Action::ReachRole(m) => self.reach_role(m),
            Action::Receive(m) => self.receive(m),
            Action::Apply(m) => self.members[m].lagging = false,
            Action::LoseContact(m) => self.members[m].in_touch = self.touching(m),
            Action::Start(m) => self.start(m),
            Action::SendGeneration(m) => self.send_generation(m),
            Action::ApplySettings(m) => self.apply_settings(m),
            Action::Order(ref orders) => {
                self.platform.iter_mut().for_each(|platform| platform.orders = orders.clone())
            }
            Action::PlatformStep(m) => self.take_platform_step(m),
            Action::Save(m) => self.save(m, &self.members[m].errant().cloned().unwrap_or_default()),
            Action::Transfer(m) => self.transfer(m),
            Action::InjectEmpty(m) => {
                self.next_empty(m)
                    .into_iter()
                    .for_each(|empty| self.members[m].begin_commit(empty));
            }
            Action::Evict(m) => self.evict(m),
            Action::Swap(ref record) => self.swap(record.clone()),
            Action::SwapPrepared => {
                if let Some(record) = self.prepared.take() {
                    self.swap(record);
                }
            }
            Action::Write(m) => {
                let member = &mut self.members[m];
                member.begin_commit(Transaction::Write(member.writer, member.next_number()));
            }
            Action::Scale(members) => {
                self.members.extend((self.members.len()..members).map(Member::absent));
                self.resize((0..members).collect());
            }
            Action::Remove(m) => {
                self.resize(self.desired.members.iter().filter(|&other| other != m).collect())
            }
            Action::Edit(spec) => self.edit().spec = spec,
            Action::SetDurability(durability) => {
                self.edit().durability = durability;
                self.ledger.required = false;
            }
            Action::SetPolicy(policy) => {
                self.edit().policy = policy;
                self.ledger.policies.push(policy);
            }
            Action::Request(act) => {
                let requests = self.desired.requests + 1;
                self.desired =
                    Desired { requests, action: Some(act), cancelled: false, ..self.desired };
                self.track_request();
            }
            Action::Cancel => self.desired.cancelled = true,
            Action::EndRequest => self.desired.action = None,
            Action::Crash(m) | Action::ShutDown(m) => self.crash(m),
            Action::Wipe(m) => {
                self.members[m].wipe();
                self.ledger.wipes += 1;
            }
            Action::WriteErrant(m) => {
                let member = &mut self.members[m];
                member.log.push(Transaction::Errant(member.writer, member.next_number()));
            }
            Action::Flush(m) => {
                let member = &mut self.members[m];
                member.log.push(Transaction::Flush(member.writer, member.next_number()));
                member.applied += 1;
            }
            Action::Lag(m) => self.members[m].lagging = true,
            Action::Partition { partitioned, unreachable } => {
                (self.partitioned, self.unreachable) = (partitioned, unreachable)
            }
            Action::KeepReading(m) => self.keep_reading(m),
            Action::Prepare(ref record) => self.prepare(record),
            Action::LoseRecord => {
                (self.record, self.prepared, self.ledger.record_lost) = (None, None, true);
                // An operator that finds no record reads every member again.
                if !self.breaks(Flaw::RebuildFromOldReadings) {
                    self.stale.clear();
                }
            }
        }
        self.run_servers();
        self.audit();
    }

    /// The desired state, for a change. Only a world with a platform counts its generations.
    fn edit(&mut self) -> &mut Desired {
        self.desired.generation += i64::from(self.platform.is_some());
        &mut self.desired
    }

    fn resize(&mut self, members: Set) {
        self.edit().members = members;
        self.ledger.required &= members.count() > 1;
    }

    pub fn is_wanted(&self, m: usize) -> bool {
        let stored = self.members.iter().filter_map(|member| member.stored.as_ref());
        let lists_it = |record: &Stored| record.entry(m).is_some();
        self.desired.members.has(m)
            || self.record.as_ref().map_or_else(
                || {
                    self.members[m].exists
                        || stored.max_by_key(|record| record.stamp()).is_some_and(lists_it)
                },
                lists_it,
            )
    }

    fn add_or_remove(&mut self, m: usize) {
        if self.members[m].exists {
            self.delete_volume(m);
        }
        self.members[m].exists ^= true;
    }

    fn swap(&mut self, record: Stored) {
        // The slow operator's compare-and-swap will now fail.
        if !self.breaks(Flaw::SwapUnconditionally) {
            self.prepared = None;
        }
        self.track_swap(&record);
        self.audit_quarantine(&record);
        self.audit_rebuild(&record);
        self.audit_settings(&record);
        self.send(&record);
        self.last_record = Some(record.clone());
        self.record = Some(record);
    }

    fn prepare(&mut self, record: &Stored) {
        let early = self.record.as_ref().is_some_and(|old| match self.flaw {
            Some(Flaw::AddVoterOnPrimaryFirst) => record.voters().count() > old.voters().count(),
            Some(Flaw::LowerOnPrimaryFirst) => record.quorum.acks < old.quorum.acks,
            _ => false,
        });
        if early {
            self.send(record);
        }
        self.prepared = Some(record.clone());
    }

    fn send(&mut self, record: &Stored) {
        for (m, member) in self.members.iter_mut().enumerate() {
            let is_its_disk =
                member.exists && record.entry(m).is_some_and(|entry| entry.disk == member.disk);
            let newer = member.stored.as_ref().is_none_or(|old| old.stamp() < record.stamp());
            if is_its_disk && newer && !member.inbox.contains(record) {
                member.inbox.push(record.clone());
            }
        }
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "  {:?} partitioned={:?} unreachable={:?}",
            self.desired, self.partitioned, self.unreachable
        )?;
        writeln!(f, "  {:?}\n  {:?}", self.record, self.ledger)?;
        self.members_where(|_, member| member.exists).iter().try_for_each(|m| {
            writeln!(f, "  {:?}", self.members[m])?;
            self.host(m).map_or(Ok(()), |host| writeln!(f, "    {host:?}"))
        })
    }
}

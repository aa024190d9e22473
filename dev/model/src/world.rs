//! The whole state of a cluster, and all that can happen to it.

use std::fmt;

use quorate_api::{Durability, ErrantPolicy};
use quorate_planner::RequestedAction;
use quorate_protocol::Server;

use crate::flaw::Flaw;
use crate::ledger::Ledger;
use crate::log::Transaction;
use crate::member::{Member, Mode};
use crate::platform::{Orders, Platform};
use crate::reading::Reading;
use crate::set::Set;
use crate::spec::Spec;
use crate::stored::Stored;

#[derive(Clone, PartialEq, Hash)]
pub struct World {
    /// The one rule that is broken, if any.
    pub flaw: Option<Flaw>,
    pub wish: Wish,
    pub record: Option<Stored>,
    /// The last record that was stored, even if it was then lost.
    pub last_record: Option<Stored>,
    /// What a slow operator has planned and not yet swapped in.
    pub prepared: Option<Stored>,
    /// Old readings that some operator may still take for the latest.
    pub stale: Vec<Reading>,
    pub members: Vec<Member>,
    /// These members reach each other and none of the rest.
    pub apart: Set,
    /// No operator reaches these.
    pub hidden: Set,
    /// Whether the disks have room for a second copy of the data.
    pub room_for_copy: bool,
    pub platform: Option<Box<Platform>>,
    pub ledger: Ledger,
}

/// What the user has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Wish {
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

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    // What a healthy cluster does by itself.
    /// The platform makes a member, or removes one that has no seat.
    Provide(usize),
    /// An agent stores the assignment at this place in its inbox.
    Store(usize, usize),
    /// An agent brings its server to the stored role.
    Reach(usize),
    /// A replica receives one transaction.
    Receive(usize),
    /// A lagging replica catches up.
    Apply(usize),
    /// A primary notices that it has lost touch with this member.
    Lapse(usize),
    Start(usize),
    /// An agent hears of the spec's generation.
    Tell(usize),
    /// An agent brings its server to its settings, and reads them back.
    Tune(usize),
    /// An agent ends its server, because it has the turn to restart.
    WindDown(usize),
    /// An operator hands the platform its upkeep.
    Order(Orders),
    /// The platform takes one step with a member's instance or volume.
    Place(usize),
    /// A quarantined member's agent saves its errant transactions on its volume.
    Save(usize),
    /// An operator carries what this member has saved to another volume.
    Deliver(usize),
    /// A primary logs one empty transaction of a cover.
    Cover(usize),
    Swap(Stored),
    /// The slow operator's swap arrives.
    SwapPrepared,

    // What users do.
    Write(usize),
    Scale(usize),
    Remove(usize),
    Edit(Spec),
    SetDurability(Durability),
    SetPolicy(ErrantPolicy),
    Request(RequestedAction),
    Cancel,
    /// The operation leaves the queue, done or failed.
    EndRequest,

    // Faults.
    Crash(usize),
    /// The instance is lost, and the next is made from the present spec.
    Evict(usize),
    Wipe(usize),
    WriteErrant(usize),
    /// A reader runs a statement that the server logs, though it is read-only.
    Flush(usize),
    Lag(usize),
    Partition {
        apart: Set,
        hidden: Set,
    },
    /// An operator stops hearing from the member, and goes on believing its last reading.
    KeepReading(usize),
    /// An operator plans this record, and stalls.
    Prepare(Stored),
    LoseRecord,
}

impl Action {
    pub const HEAL: Self = Self::Partition { apart: Set::NONE, hidden: Set::NONE };

    /// Cuts a member off from its peers and the operators.
    pub fn isolate(member: usize) -> Self {
        Self::Partition { apart: Set::of(&[member]), hidden: Set::of(&[member]) }
    }
}

impl World {
    /// A cluster that has been asked for, and of which nothing exists.
    pub fn new(members: usize, durability: Durability) -> Self {
        Self {
            flaw: None,
            wish: Wish {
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
            apart: Set::NONE,
            hidden: Set::NONE,
            room_for_copy: true,
            platform: None,
            ledger: Ledger::default(),
        }
    }

    pub fn breaks(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    pub fn those(&self, test: impl Fn(usize, &Member) -> bool) -> Set {
        (0..self.members.len()).filter(|&m| test(m, &self.members[m])).collect()
    }

    /// The steps that one member may take next, in the order that a prompt member takes them.
    pub fn steps_of(&self, m: usize) -> impl Iterator<Item = Action> {
        let inbox = (0..self.members[m].inbox.len()).rev().map(move |at| Action::Store(m, at));
        let work = [Action::Reach(m), Action::Receive(m), Action::Provide(m), Action::Cover(m)];
        let changes = [
            Action::Place,
            Action::Tell,
            Action::Tune,
            Action::WindDown,
            Action::Save,
            Action::Deliver,
        ];
        let changes = self.platform.is_some().then_some(changes).into_iter().flatten();
        let timed = [Action::Apply(m), Action::Lapse(m), Action::Start(m)];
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
            | Action::Reach(m)
            | Action::Start(m)
            | Action::Tell(m)
            | Action::KeepReading(m)
                if !self.has_agent(m) =>
            {
                false
            }
            Action::Provide(m) => member(m).exists != self.is_wanted(m) && !self.is_withheld(m),
            Action::Save(m) => self.can_save(m),
            Action::Deliver(m) => self.recipient(m).is_some(),
            Action::Cover(m) => self.next_empty(m).is_some(),
            Action::Store(m, at) => at < member(m).inbox.len() && !self.hidden.has(m),
            Action::Reach(m) => self.can_reach(m),
            Action::Receive(m) => self.next_for(m).is_some(),
            Action::Apply(m) => member(m).lagging && member(m).is_running(),
            Action::Lapse(m) => member(m).in_touch != self.touching(m),
            Action::Start(m) => {
                member(m).server == Server::Down
                    && self.host(m).is_none_or(|it| !it.keeper.has_failed)
            }
            Action::Tell(m) => self.can_tell(m),
            Action::Tune(m) => self.can_tune(m),
            Action::WindDown(m) => self.winds_down(m),
            Action::Place(m) => self.can_place(m),
            Action::Evict(m) => self.host(m).is_some_and(|host| !host.vacant),
            Action::Remove(m) => self.wish.members.has(m) && self.wish.members.count() > 1,
            Action::Order(_) | Action::Edit(_) | Action::SetPolicy(_) => self.platform.is_some(),
            Action::SwapPrepared => self.prepared.is_some(),
            Action::Write(m) => {
                self.serves(m)
                    && member(m).stored.as_ref().is_some_and(|record| record.bootstrapped)
            }
            Action::Cancel => self.wish.action.is_some() && !self.wish.cancelled,
            Action::EndRequest => self.wish.action.is_some(),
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
            Action::Partition { apart, hidden } => (apart, hidden) != (self.apart, self.hidden),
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
            Action::Provide(m) => self.provide(m),
            Action::Store(m, at) => self.store(m, at),
            Action::Reach(m) => self.reach(m),
            Action::Receive(m) => self.receive(m),
            Action::Apply(m) => self.members[m].lagging = false,
            Action::Lapse(m) => self.members[m].in_touch = self.touching(m),
            Action::Start(m) => self.start(m),
            Action::Tell(m) => self.tell_generation(m),
            Action::Tune(m) => self.tune(m),
            Action::Order(ref orders) => {
                self.platform.iter_mut().for_each(|it| it.orders = orders.clone())
            }
            Action::Place(m) => self.place(m),
            Action::Save(m) => self.save(m, &self.members[m].errant().cloned().unwrap_or_default()),
            Action::Deliver(m) => self.deliver(m),
            Action::Cover(m) => {
                self.next_empty(m).into_iter().for_each(|it| self.members[m].begin_commit(it));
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
                self.resize(self.wish.members.iter().filter(|&it| it != m).collect())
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
                let requests = self.wish.requests + 1;
                self.wish = Wish { requests, action: Some(act), cancelled: false, ..self.wish };
                self.note_request();
            }
            Action::Cancel => self.wish.cancelled = true,
            Action::EndRequest => self.wish.action = None,
            Action::Crash(m) | Action::WindDown(m) => self.crash(m),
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
            Action::Partition { apart, hidden } => (self.apart, self.hidden) = (apart, hidden),
            Action::KeepReading(m) => self.keep_reading(m),
            Action::Prepare(ref record) => self.prepare(record),
            Action::LoseRecord => {
                (self.record, self.prepared, self.ledger.record_lost) = (None, None, true);
                // An operator that finds no record reads every member anew.
                if !self.breaks(Flaw::RebuildFromOldReadings) {
                    self.stale.clear();
                }
            }
        }
        self.run_servers();
        self.audit();
    }

    /// The wish, in its next generation where that matters.
    fn edit(&mut self) -> &mut Wish {
        self.wish.generation += i64::from(self.platform.is_some());
        &mut self.wish
    }

    fn resize(&mut self, members: Set) {
        self.edit().members = members;
        self.ledger.required &= members.count() > 1;
    }

    pub fn is_wanted(&self, m: usize) -> bool {
        let stored = self.members.iter().filter_map(|member| member.stored.as_ref());
        let seats = |record: &Stored| record.seat(m).is_some();
        self.wish.members.has(m)
            || self.record.as_ref().map_or_else(
                || self.members[m].exists || stored.max_by_key(|it| it.stamp()).is_some_and(seats),
                seats,
            )
    }

    fn provide(&mut self, m: usize) {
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
        self.note_swap(&record);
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
            let its = member.exists && record.seat(m).is_some_and(|seat| seat.disk == member.disk);
            let newer = member.stored.as_ref().is_none_or(|old| old.stamp() < record.stamp());
            if its && newer && !member.inbox.contains(record) {
                member.inbox.push(record.clone());
            }
        }
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {:?} apart={:?} hidden={:?}", self.wish, self.apart, self.hidden)?;
        writeln!(f, "  {:?}\n  {:?}", self.record, self.ledger)?;
        self.those(|_, member| member.exists).iter().try_for_each(|m| {
            writeln!(f, "  {:?}", self.members[m])?;
            self.host(m).map_or(Ok(()), |host| writeln!(f, "    {host:?}"))
        })
    }
}

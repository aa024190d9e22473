//! A group, its operator and its platform, and one tick of their time.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{DiskId, Durability, Kind, Ordinal, Record};
use quorate_planner::{Goal, PlatformActions, Request, Wait};
use quorate_protocol::Observation;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::agent::Agent;
use super::audit::Ledger;
use super::component::{Component, Log, Name, Server};
use super::faults::Fault;
use super::flaw::Flaw;
use crate::members::MAX_MEMBERS;

pub const TICK: Duration = Duration::from_millis(250);

/// What is counted, so that runs which do nothing cannot pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Fault(Fault),
    Commit,
    NewWriter,
    Halt,
    Bootstrap,
    JoinOrder,
    Expulsion,
    Reconnect,
    FullCopy,
    CatchUp,
    Discard,
    Recovery,
}

pub type Tally = BTreeMap<Event, u64>;

#[derive(Debug)]
pub struct Disk {
    pub id: DiskId,
    /// All that its server has received. A crash leaves the first `flushed` entries.
    pub log: Option<Log>,
    pub flushed: usize,
    /// Whether its agent knows of the data.
    pub has_data: bool,
    pub record: Option<Rc<Record>>,
    /// The generation and the name of the last server on this disk that was in a component.
    pub last_server: Option<(u64, Name)>,
}

impl Disk {
    pub fn empty(id: u32) -> Self {
        let id = DiskId(id.into());
        Self { id, log: None, flushed: 0, has_data: false, record: None, last_server: None }
    }
}

pub struct Member {
    pub volume: Option<u32>,
    pub instance: Option<u32>,
    pub disk: Disk,
    pub agent: Option<Agent>,
    pub server: Option<Server>,
    /// The member's side of a partition among the servers.
    pub side: usize,
    /// Whether the operator cannot reach it.
    pub is_cut_off: bool,
    /// How many ticks a message to or from the operator may take.
    pub delay: u64,
    /// What is on the way, with the tick that it arrives in. `None` stands for a closed connection.
    pub observations_in_flight: VecDeque<(u64, Option<Observation>)>,
    pub records_in_flight: VecDeque<(u64, Rc<Record>)>,
}

pub struct World {
    pub random: StdRng,
    pub now: u64,
    last_number: u32,
    pub members: Vec<Member>,
    pub components: Vec<Component>,
    pub goal: Goal,
    pub request: Option<Request>,
    pub record: Option<Rc<Record>>,
    pub stage_began: u64,
    pub observations: BTreeMap<Ordinal, Observation>,
    pub wait: Option<Wait>,
    /// Whether the operator last found the phase Ready, and nothing to do.
    pub is_ready: bool,
    pub platform_actions: Option<PlatformActions>,
    /// Whether a member that is removed leaves its volume behind.
    pub keeps_volumes: bool,
    /// The platform takes a step, and a server flushes what others wrote, in one of so many ticks.
    pub platform_pace: u32,
    pub flush_pace: u32,
    pub ledger: Ledger,
    pub tally: Tally,
    pub trace: Vec<String>,
    pub flaw: Option<Flaw>,
}

impl World {
    pub fn new(seed: u64, size: u16, durability: Durability) -> Self {
        let member = |_| Member {
            volume: None,
            instance: None,
            disk: Disk::empty(0),
            agent: None,
            server: None,
            side: 0,
            is_cut_off: false,
            delay: 1,
            observations_in_flight: VecDeque::new(),
            records_in_flight: VecDeque::new(),
        };
        let mut random = StdRng::seed_from_u64(seed);
        Self {
            keeps_volumes: random.random(),
            platform_pace: if random.random_ratio(1, 4) { 20 } else { 3 },
            flush_pace: random.random_range(1..8),
            random,
            now: 0,
            last_number: 0,
            members: (0..MAX_MEMBERS).map(member).collect(),
            components: Vec::new(),
            goal: Goal { kind: Kind::Group, ..Goal::of_size(size, durability) },
            request: None,
            record: None,
            stage_began: 0,
            observations: BTreeMap::new(),
            wait: None,
            is_ready: false,
            platform_actions: None,
            ledger: Ledger::default(),
            tally: Tally::new(),
            trace: Vec::new(),
            flaw: None,
        }
    }

    /// A number that no earlier call has returned.
    pub fn unique_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    pub fn chance(&mut self, times: u32, of: u32) -> bool {
        self.random.random_ratio(times, of)
    }

    pub fn count(&mut self, event: Event) {
        *self.tally.entry(event).or_default() += 1;
    }

    pub fn log(&mut self, line: String) {
        self.trace.push(format!("{:4} {line}", self.now));
    }

    /// Runs one tick. Each part may skip it, so that their steps come in any order.
    pub fn tick(&mut self) {
        self.now += 1;
        for m in 0..MAX_MEMBERS {
            if self.chance(1, self.platform_pace) {
                self.take_platform_step(m);
            }
            if self.members[m].agent.is_some() {
                self.step_server(m);
                if self.chance(3, 4) {
                    self.step_agent(m);
                }
                if self.chance(1, 3) {
                    self.write(m);
                }
            }
            self.exchange_messages(m);
        }
        for c in 0..self.components.len() {
            self.regroup(c, false);
        }
        // An operator is much quicker than the rest, and so plans again on the same observations.
        while self.chance(7, 8) && self.operate() {}
        self.audit_writers();
    }

    /// The state in a few lines, for the end of a trace.
    pub fn describe(&self) -> String {
        let mut text = format!("{:?}\n{:?} {:?}\n", self.record, self.request, self.wait);
        for (m, member) in
            self.members.iter().enumerate().filter(|(_, member)| member.volume.is_some())
        {
            let seen = self.observe(m).map(|seen| (seen.membership, seen.replication.activity));
            let held = member.disk.log.as_ref().map(|log| log.position(log.entries.len()));
            let (disk, held) = (member.disk.id.0, held.unwrap_or_default());
            text += &format!("member {m} on disk {disk} [{held}] {:?} {seen:?}\n", member.server);
        }
        text
    }
}

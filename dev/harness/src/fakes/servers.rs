//! Database servers in memory, which replicate as MySQL does with semi-synchronous replication.
//!
//! A commit is written to the log, waits until enough replicas have received it, and only then is
//! applied and reported. A server that starts applies all of its log, acknowledged or not.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::{DiskId, History, Ordinal, Password, Settings, Source};
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::platform::Infrastructure;

/// How long one step of replication takes.
const TICK: Duration = Duration::from_millis(2);

/// What a transaction does.
#[derive(Clone)]
pub(super) enum Change {
    Nothing,
    Row(u64),
    Password(Password),
}

#[derive(Clone)]
pub(super) struct Transaction {
    pub source: Source,
    pub number: u64,
    pub change: Change,
}

impl Transaction {
    fn id(&self) -> History {
        History::from_iter([(self.source.clone(), self.number, self.number)])
    }
}

/// What a server keeps in its data folder.
#[derive(Clone)]
pub(super) struct Data {
    /// The source of its own writes.
    pub source: Source,
    pub log: Vec<Transaction>,
    pub logged: History,
    /// How much of the log is applied. The rest waits for acknowledgements.
    pub committed: usize,
    pub applied: History,
    pub relay_log: VecDeque<Transaction>,
    pub received: History,
    pub password: Password,
    pub admitted: BTreeSet<DiskId>,
    /// The member that the server replicates from or last did, and the disk ID that it logs in with.
    pub upstream: Option<(Ordinal, DiskId)>,
}

impl Data {
    pub fn new(source: Source, password: Password) -> Self {
        let (log, logged, committed, applied, relay_log, received, admitted, upstream) =
            Default::default();
        Self {
            source,
            log,
            logged,
            committed,
            applied,
            relay_log,
            received,
            password,
            admitted,
            upstream,
        }
    }

    /// Writes a transaction to the log, unless it is there already.
    pub fn append(&mut self, transaction: Transaction) {
        if !self.logged.holds(&transaction.source, transaction.number) {
            self.logged = self.logged.union(&transaction.id());
            self.log.push(transaction);
        }
    }

    /// Writes a transaction of the server's own, and gives the length of the log after it.
    pub fn append_own(&mut self, change: Change) -> usize {
        let (source, number) = (self.source.clone(), self.logged.last(&self.source) + 1);
        self.append(Transaction { source, number, change });
        self.log.len()
    }

    pub fn commit_up_to(&mut self, length: usize) {
        for transaction in self.log.get(self.committed..length).unwrap_or_default() {
            self.applied = self.applied.union(&transaction.id());
            if let Change::Password(password) = &transaction.change {
                self.password = password.clone();
            }
        }
        self.committed = self.committed.max(length);
    }

    pub fn is_waiting(&self) -> bool {
        self.committed < self.log.len()
    }

    pub fn rows(&self) -> BTreeSet<u64> {
        let row = |transaction: &Transaction| match transaction.change {
            Change::Row(row) => Some(row),
            _ => None,
        };
        self.log[..self.committed].iter().filter_map(row).collect()
    }
}

/// A replica's connection to its source.
#[derive(Default)]
pub(super) enum Receiver {
    #[default]
    Stopped,
    Connecting,
    Connected {
        /// The source's process.
        pid: u32,
        /// What the replica had when it connected. The source sends none of that.
        skipped: History,
        /// How much of the source's log has been sent or skipped.
        read: usize,
        /// An acknowledgement on its way, up to that length of the source's log.
        acknowledgement: Option<usize>,
    },
}

/// A running server. It starts read-only, closed to clients and not replicating.
#[derive(Default)]
pub(super) struct Server {
    pub pid: u32,
    /// The index of the server's data in [`State::data`].
    pub data: usize,
    pub settings: Settings,
    pub writable: bool,
    pub online: bool,
    /// Rises whenever the clients' sessions are ended.
    pub sessions_ended: u64,
    pub acks: usize,
    /// How much of the log each replica has acknowledged.
    pub acknowledged: BTreeMap<DiskId, usize>,
    pub receiver: Receiver,
    pub acknowledging: bool,
    pub applying: bool,
}

/// A disk on which a server finishes nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DiskState {
    Hung,
    /// The server is receiving a transaction that is too large for its disk's speed.
    Slow,
}

pub(super) struct State {
    /// Every data folder that there has been.
    pub data: Vec<Data>,
    pub running: BTreeMap<Ordinal, Server>,
    pub frozen: BTreeSet<Ordinal>,
    /// The disks that are not healthy, and since when.
    pub disks: BTreeMap<Ordinal, (DiskState, Instant)>,
    pub rng: StdRng,
    pub last_pid: u32,
}

/// All servers of a simulation.
pub(super) struct Servers {
    pub infrastructure: Arc<Infrastructure>,
    state: RefCell<State>,
    changed: Notify,
}

impl Servers {
    pub fn new(infrastructure: Arc<Infrastructure>, rng: StdRng) -> Self {
        // No real process has so high an ID.
        let (data, running, frozen, disks) = Default::default();
        let state = State { data, running, frozen, disks, rng, last_pid: 1 << 30 };
        Self { infrastructure, state: state.into(), changed: Notify::new() }
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.borrow())
    }

    /// Gives the state for a change, and has all who wait look at it again afterwards.
    pub fn change(&self) -> RefMut<'_, State> {
        self.changed.notify_waiters();
        self.state.borrow_mut()
    }

    /// Waits until `check` gives something.
    pub async fn when<T>(&self, mut check: impl FnMut(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            match self.read(&mut check) {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    /// Whether messages get from one member's machine to another's, and back.
    pub fn can_reach(&self, state: &State, from: Ordinal, to: Ordinal) -> bool {
        let isolated = self.infrastructure.isolated.borrow();
        let is_cut = from != to && (isolated.contains(&from) || isolated.contains(&to));
        !is_cut && !state.frozen.contains(&from) && !state.frozen.contains(&to)
    }

    /// Moves transactions from log to log, for ever. Each step happens at a random tick.
    pub async fn replicate(&self) -> Infallible {
        loop {
            let due = self.when(|state| Some(self.due_steps(state)).filter(|due| !due.is_empty()));
            due.await;
            sleep(TICK).await;
            let due = self.read(|state| self.due_steps(state));
            let mut state = self.change();
            for (member, step) in due {
                if state.rng.random_bool(0.7) {
                    state.take_step(member, step);
                }
            }
        }
    }

    fn due_steps(&self, state: &State) -> Vec<(Ordinal, Step)> {
        let mut due = Vec::new();
        let is_stuck = |member| state.frozen.contains(member) || state.disks.contains_key(member);
        for (&member, server) in state.running.iter().filter(|(member, _)| !is_stuck(*member)) {
            let data = &state.data[server.data];
            if data.is_waiting() && state.durable_length(server) > data.committed {
                due.push((member, Step::Commit));
            }
            if server.applying && !data.relay_log.is_empty() {
                due.push((member, Step::Apply));
            }
            let upstream =
                data.upstream.filter(|(source, _)| self.can_reach(state, member, *source));
            due.extend(
                upstream.and_then(|to| state.step_of_link(server, to)).map(|step| (member, step)),
            );
        }
        due
    }
}

/// Something that a server does by itself.
#[derive(Clone, Copy)]
enum Step {
    Commit,
    Apply,
    Connect,
    Disconnect,
    Receive,
    Acknowledge,
}

impl State {
    /// A running server, with its data.
    pub fn server(&mut self, member: Ordinal) -> Option<(&mut Server, &mut Data)> {
        let server = self.running.get_mut(&member)?;
        let data = &mut self.data[server.data];
        Some((server, data))
    }

    /// The replicas whose connection the server of `source` has.
    pub fn attached(&self, source: &Server) -> BTreeSet<DiskId> {
        let is_attached = |replica: &&Server| matches!(replica.receiver, Receiver::Connected { pid, .. } if pid == source.pid);
        let replicas = self.running.values().filter(is_attached);
        let disks = replicas.filter_map(|replica| Some(self.data[replica.data].upstream?.1));
        disks.filter(|disk| self.data[source.data].admitted.contains(disk)).collect()
    }

    /// How much of its log enough replicas have acknowledged.
    fn durable_length(&self, server: &Server) -> usize {
        let mut lengths = Vec::from_iter(server.acknowledged.values().copied());
        lengths.push(self.data[server.data].log.len());
        lengths.sort_unstable();
        lengths.into_iter().nth_back(server.acks).unwrap_or(0)
    }

    fn step_of_link(&self, replica: &Server, (source, disk): (Ordinal, DiskId)) -> Option<Step> {
        let source = self
            .running
            .get(&source)
            .filter(|server| self.data[server.data].admitted.contains(&disk));
        match (&replica.receiver, source) {
            (Receiver::Stopped, _) => None,
            (Receiver::Connecting, Some(_)) => Some(Step::Connect),
            (Receiver::Connected { pid, read, acknowledgement, .. }, Some(source))
                if *pid == source.pid =>
            {
                let is_behind = *read < self.data[source.data].log.len();
                acknowledgement.map(|_| Step::Acknowledge).or(is_behind.then_some(Step::Receive))
            }
            _ => Some(Step::Disconnect),
        }
    }

    fn take_step(&mut self, member: Ordinal, step: Step) -> Option<()> {
        let durable = self.durable_length(self.running.get(&member)?);
        let (server, data) = self.server(member)?;
        match step {
            Step::Commit => data.commit_up_to(durable),
            Step::Apply => std::mem::take(&mut data.relay_log)
                .into_iter()
                .for_each(|received| data.append(received)),
            Step::Disconnect => server.receiver = Receiver::Stopped,
            Step::Connect => {
                let (source, skipped) = (data.upstream?.0, data.applied.union(&data.received));
                let pid = self.running.get(&source)?.pid;
                self.server(member)?.0.receiver =
                    Receiver::Connected { pid, skipped, read: 0, acknowledgement: None };
            }
            Step::Receive => self.receive(member)?,
            Step::Acknowledge => {
                let Receiver::Connected { acknowledgement, .. } = &mut server.receiver else {
                    return None;
                };
                let (length, (source, disk)) = (acknowledgement.take()?, data.upstream?);
                self.server(source)?.0.acknowledged.insert(disk, length);
            }
        }
        Some(())
    }

    fn receive(&mut self, member: Ordinal) -> Option<()> {
        let (server, data) = self.server(member)?;
        let Receiver::Connected { read: from, .. } = server.receiver else { return None };
        let source = data.upstream?.0;
        let sent = self.server(source)?.1.log[from..].to_vec();
        let (server, data) = self.server(member)?;
        let Receiver::Connected { skipped, read, acknowledgement, .. } = &mut server.receiver
        else {
            return None;
        };
        for transaction in sent {
            *read += 1;
            if !skipped.holds(&transaction.source, transaction.number) {
                data.received = data.received.union(&transaction.id());
                data.relay_log.push_back(transaction);
                *acknowledgement = server.acknowledging.then_some(*read);
            }
        }
        Some(())
    }
}

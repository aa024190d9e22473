//! A connection to a fake server, from its own agent or from another member's.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use quorate_api::{Address, DiskId, History, Ordinal, Settings};
use quorate_engines::{
    Error, Link, LogOffset, Logs, Offer, Probe, Reading, RemoteSession, ServerMode, Session,
    SettingsSession, SwitchoverSession, Upstream,
};
use quorate_protocol::{Effects, Position};
use tokio::time::{sleep, timeout};

use super::{FILE, STATIC_SETTING};
use crate::fakes::platform::{address, member_at};
use crate::fakes::servers::{
    Change, Data, DiskState, Receiver, Server, Servers, State, Transaction,
};

/// How long a statement takes.
const LATENCY: Duration = Duration::from_millis(1);

/// How long a change to read-only waits for the commits in progress.
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    servers: Rc<Servers>,
    from: Ordinal,
    to: Ordinal,
    /// The process that it leads to.
    pid: u32,
}

fn refused<T>(step: &'static str, message: &str) -> Result<T, Error> {
    Err(Error::Statement { step, message: message.to_owned() })
}

impl Connection {
    pub async fn open(servers: Rc<Servers>, from: Ordinal, to: Ordinal) -> Result<Self, Error> {
        sleep(LATENCY).await;
        let listening = |state: &State| {
            servers
                .can_reach(state, from, to)
                .then(|| state.running.get(&to).map(|server| server.pid))
        };
        let pid = servers.when(listening).await.ok_or(Error::Refused)?;
        Ok(Self { servers, from, to, pid })
    }

    /// Waits until the server can be reached and `check` gives something, or the server has ended.
    async fn when<T>(
        &self,
        mut check: impl FnMut(&State, &Server, &Data) -> Option<T>,
    ) -> Result<T, Error> {
        let answer = |state: &State| {
            self.servers.can_reach(state, self.from, self.to).then_some(())?;
            match state.running.get(&self.to).filter(|server| server.pid == self.pid) {
                Some(server) => check(state, server, &state.data[server.data]).map(Ok),
                None => Some(Err(Error::Connect("the connection was closed".to_owned()))),
            }
        };
        self.servers.when(answer).await
    }

    pub async fn ask<T>(&self, ask: impl Fn(&State, &Server, &Data) -> T) -> Result<T, Error> {
        sleep(LATENCY).await;
        self.when(|state, server, data| Some(ask(state, server, data))).await
    }

    async fn run<T>(&self, change: impl FnOnce(&mut Server, &mut Data) -> T) -> Result<T, Error> {
        self.ask(|_, _, _| ()).await?;
        let mut state = self.servers.change();
        let (server, data) = state.server(self.to).ok_or(Error::Refused)?;
        Ok(change(server, data))
    }

    async fn await_commit(&self, length: usize) -> Result<(), Error> {
        self.when(|_, _, data| (data.committed >= length).then_some(())).await
    }

    /// Commits a transaction of the server's own, if it takes writes.
    pub async fn commit(&self, change: Change) -> Result<(), Error> {
        match self.run(|server, data| server.writable.then(|| data.append_own(change))).await? {
            Some(length) => self.await_commit(length).await,
            None => refused("write", "the server is read-only"),
        }
    }
}

fn reading(state: &State, server: &Server, data: &Data) -> Reading {
    let upstream = |(source, disk)| Upstream {
        address: address(source),
        disk: Some(disk),
        link: match server.receiver {
            Receiver::Stopped => Link::Stopped,
            Receiver::Connecting => Link::Connecting,
            Receiver::Connected { .. } => Link::Connected,
        },
        acknowledging: server.acknowledging,
        applying: server.applying,
        awaits_log: false,
        lag: Duration::ZERO,
        link_error: None,
        applier_error: None,
    };
    Reading {
        position: Position {
            source: data.source.clone(),
            applied: data.applied.clone(),
            received: data.received.clone(),
        },
        settled: true,
        mode: ServerMode::Any,
        version: "1.0.0".to_owned(),
        writable: server.writable,
        online: server.online,
        committing: data.is_waiting(),
        acks: server.acks,
        waiting: data.is_waiting() && server.acks > 0,
        blocks_logins: false,
        admitted: data.admitted.clone(),
        has_stale_logins: false,
        attached: state.attached(server),
        hazard: None,
        upstream: data.upstream.map(upstream),
    }
}

#[async_trait(?Send)]
impl SettingsSession for Connection {
    async fn preview_settings(
        &mut self,
        _: &Settings,
        wanted: &Settings,
    ) -> Result<Effects, Error> {
        let running = self.ask(|_, server, _| server.settings.clone()).await?;
        let names = BTreeSet::from_iter(running.keys().chain(wanted.keys()).cloned());
        let differing = names.into_iter().filter(|name| running.get(name) != wanted.get(name));
        let (at_restart, at_once) = differing.partition(|name| name == STATIC_SETTING);
        Ok(Effects { at_once, at_restart, ..Effects::default() })
    }

    async fn apply_settings(
        &mut self,
        wanted: &Settings,
        names: &[String],
    ) -> Result<Option<String>, Error> {
        let changed = wanted.clone().into_iter().filter(|(name, _)| names.contains(name));
        self.run(|server, _| {
            server.settings.retain(|name, _| !names.contains(name));
            server.settings.extend(changed);
            None
        })
        .await
    }
}

/// A fake server has no pages to write, and each of its transactions is one statement.
#[async_trait(?Send)]
impl SwitchoverSession for Connection {
    async fn checkpoint(&mut self) -> Result<(), Error> {
        Ok(())
    }

    async fn open_transactions(&mut self) -> Result<BTreeSet<String>, Error> {
        Ok(BTreeSet::new())
    }
}

#[async_trait(?Send)]
impl Session for Connection {
    async fn read(&mut self, _: u64) -> Result<Reading, Error> {
        self.ask(reading).await
    }

    /// A fake server is always in [`ServerMode::Any`], so it needs no promotion.
    async fn promote(&mut self, _: u64) -> Result<(), Error> {
        Ok(())
    }

    /// A fake server logs nothing once it is read-only, so a fence does not have to stop it.
    async fn step_down(&mut self, _: bool) -> Result<(), Error> {
        Ok(())
    }

    async fn shut_out_clients(&mut self) -> Result<(), Error> {
        self.run(|server, _| {
            server.online = false;
            server.sessions_ended += 1;
        })
        .await
    }

    async fn make_read_only(&mut self) -> Result<(), Error> {
        let idle = self.when(|_, _, data| (!data.is_waiting()).then_some(()));
        match timeout(LOCK_WAIT, idle).await {
            Ok(idle) => idle?,
            Err(_) => return refused("make the server read-only", "commits are in progress"),
        }
        self.run(|server, _| server.writable = false).await
    }

    /// No fake client can write to a read-only server.
    async fn bar_writes(&mut self, _: bool) -> Result<(), Error> {
        Ok(())
    }

    async fn open_for_writes(&mut self) -> Result<(), Error> {
        self.run(|server, _| (server.writable, server.online) = (true, true)).await
    }

    async fn set_online(&mut self, online: bool) -> Result<(), Error> {
        self.run(|server, _| {
            server.online = online;
            server.sessions_ended += u64::from(!online);
        })
        .await
    }

    async fn require_acks(&mut self, acks: usize) -> Result<(), Error> {
        self.run(|server, _| server.acks = acks).await
    }

    async fn admit(&mut self, disks: &BTreeSet<DiskId>) -> Result<(), Error> {
        self.run(|_, data| data.admitted.clone_from(disks)).await
    }

    async fn commit_empty(&mut self, transactions: &History) -> Result<(), Error> {
        for (source, number) in transactions.each() {
            let empty = Transaction { source: source.clone(), number, change: Change::Nothing };
            self.run(|_, data| data.append(empty)).await?;
            self.when(|_, _, data| data.applied.holds(source, number).then_some(())).await?;
        }
        Ok(())
    }

    async fn request_acknowledgement(&mut self) -> Result<(), Error> {
        let length = self.run(|_, data| data.append_own(Change::Nothing)).await?;
        self.await_commit(length).await
    }

    async fn follow(
        &mut self,
        source: &Address,
        disk: DiskId,
        acknowledge: bool,
    ) -> Result<(), Error> {
        self.run(|server, data| {
            data.upstream = member_at(source).map(|source| (source, disk));
            server.receiver = Receiver::Connecting;
            (server.acknowledging, server.applying) = (acknowledge, true);
        })
        .await
    }

    async fn stop_receiving(&mut self) -> Result<(), Error> {
        self.run(|server, _| server.receiver = Receiver::Stopped).await
    }

    async fn start_applying(&mut self) -> Result<(), Error> {
        self.run(|server, _| server.applying = true).await
    }

    /// A fake server has no plugins.
    async fn copy_plugins(&mut self, _: &Address) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    async fn forget_source(&mut self) -> Result<(), Error> {
        self.run(|server, data| {
            if !data.applied.contains(&data.received)
                || !matches!(server.receiver, Receiver::Stopped)
            {
                return refused("end replication", "not all that was received is applied yet");
            }
            (data.upstream, data.received, server.applying) = (None, History::default(), false);
            Ok(())
        })
        .await?
    }

    async fn logs_holding(&mut self, transactions: &History) -> Result<Logs, Error> {
        let held = self.ask(|_, _, data| data.logged.union(&data.received)).await?;
        Ok(Logs { files: vec![FILE.into()], missing: transactions.without(&held), reused: false })
    }

    async fn are_harmless(&mut self, transactions: &History) -> Result<bool, Error> {
        let is_among = |logged: &&Transaction| transactions.holds(&logged.source, logged.number);
        let changes_nothing = |logged: &Transaction| matches!(logged.change, Change::Nothing);
        self.ask(|_, _, data| data.log.iter().filter(is_among).all(changes_nothing)).await
    }

    /// A fake log takes no space.
    async fn limit_logs(&mut self, _: u64) -> Result<(), Error> {
        Ok(())
    }

    async fn excess_logs(&mut self, _: u64) -> Result<History, Error> {
        Ok(History::default())
    }

    async fn purge_logs(&mut self, _: &History) -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait(?Send)]
impl RemoteSession for Connection {
    async fn probe(&mut self, hold: Duration) -> Result<Probe, Error> {
        // A server that ends meanwhile closes the connection at once.
        if let Ok(closed) = timeout(hold, self.when(|_, _, _| None)).await {
            return closed;
        }
        self.ask(|state, server, data| {
            let is_receiving = matches!(server.receiver, Receiver::Connected { .. });
            let source = data.upstream.filter(|_| is_receiving);
            let source = source.and_then(|(source, _)| state.running.get(&source));
            let last = data.applied.last(&data.source);
            Probe {
                last_write: (last > 0).then(|| (data.source.clone(), last)),
                writable: server.writable && server.online,
                follows: source.map(|source| state.data[source.data].source.clone()),
                purged: History::default(),
            }
        })
        .await
    }

    /// Each transaction counts as one file. A slow disk takes one byte of it in each millisecond.
    async fn received_offset(&mut self) -> Result<Option<LogOffset>, Error> {
        self.ask(|state, server, _| {
            let Receiver::Connected { read, .. } = server.receiver else { return None };
            let bytes = match state.disks.get(&self.to) {
                Some((DiskState::Slow, since)) => since.elapsed().as_millis() as u64,
                _ => 0,
            };
            Some(LogOffset { file: read as u64, bytes })
        })
        .await
    }

    async fn offer(&mut self, disk: DiskId) -> Result<Offer, Error> {
        self.ask(|_, server, data| Offer {
            held: data.logged.union(&data.received),
            purged: History::default(),
            is_primary: server.writable,
            admitted: data.admitted.contains(&disk),
        })
        .await
    }
}

//! Clients that write numbered rows, and remember which were acknowledged.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::Ordinal;
use tokio::time::{Instant, sleep, timeout};

use super::locked;
use super::servers::{Change, Servers, State};

/// The pause after each attempt of the client that follows the routes.
const PACE: Duration = Duration::from_millis(50);

/// The pause after each attempt of the clients that go to one member directly, whatever its role.
const DIRECT_PACE: Duration = Duration::from_millis(170);

/// How long a client waits for its commit.
const WAIT_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct Clients {
    servers: Rc<Servers>,
    pub is_paused: Cell<bool>,
    last_row: Cell<u64>,
    /// When each row was acknowledged.
    pub acknowledged: RefCell<BTreeMap<u64, Instant>>,
    /// When a row was last acknowledged through the read-write endpoint.
    pub last_routed: Cell<Option<Instant>>,
}

impl Clients {
    pub fn new(servers: Rc<Servers>) -> Self {
        let (is_paused, last_row, acknowledged, last_routed) = Default::default();
        Self { servers, is_paused, last_row, acknowledged, last_routed }
    }

    pub async fn run(&self) -> Infallible {
        let routed = async {
            loop {
                sleep(PACE).await;
                let primary = locked(&self.servers.infrastructure.routes)
                    .as_ref()
                    .and_then(|routes| routes.primary);
                if let Some(primary) = primary
                    && self.write(primary).await.is_some()
                {
                    self.last_routed.set(Some(Instant::now()));
                }
            }
        };
        // Routes are no fence, so a primary that was replaced has to refuse these by itself.
        let direct = async {
            loop {
                sleep(DIRECT_PACE).await;
                let members =
                    self.servers.read(|state| Vec::from_iter(state.running.keys().copied()));
                futures::future::join_all(members.into_iter().map(|member| self.write(member)))
                    .await;
            }
        };
        tokio::select! {
            never = routed => never,
            never = direct => never,
        }
    }

    /// Gives nothing unless the row was acknowledged.
    async fn write(&self, member: Ordinal) -> Option<()> {
        let session = |state: &State| {
            let server = state.running.get(&member)?;
            Some((server.pid, server.sessions_ended))
        };
        let is_open = |state: &State| {
            let server = state.running.get(&member).filter(|_| !state.frozen.contains(&member));
            server.is_some_and(|server| server.writable && server.online)
        };
        let opened = self.servers.read(|state| session(state).filter(|_| is_open(state)));
        let opened = opened.filter(|_| !self.is_paused.get())?;
        let row = self.last_row.replace(self.last_row.get() + 1);
        let length = self.servers.change().server(member)?.1.append_own(Change::Row(row));
        let answer = self.servers.when(|state| {
            if session(state) != Some(opened) {
                return Some(false);
            }
            (state.data[state.running[&member].data].committed >= length).then_some(true)
        });
        timeout(WAIT_LIMIT, answer).await.ok()?.then_some(())?;
        self.acknowledged.borrow_mut().insert(row, Instant::now());
        Some(())
    }
}

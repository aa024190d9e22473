//! Listens to every member's agent, and records when each member changes.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::future::{join_all, pending};
use quorate_api::{DatabaseCluster, Ordinal, Stage};
use quorate_operator::AgentStream;
use quorate_protocol::{Activity, Observation};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::host::Host;

/// After this much silence a member counts as away. A healthy agent reports twice in this time.
const SILENCE: Duration = Duration::from_millis(1100);

/// What a member is to clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Primary,
    Replica,
    /// The agent answers, but the server takes no clients.
    Waiting,
    /// The agent does not answer.
    #[default]
    Away,
}

/// The parts of an observation that a drill uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemberState {
    pub role: Role,
    pub epoch: u64,
    pub revision: u64,
    /// Whether the member's record pauses writes.
    pub pauses_writes: bool,
    /// Whether the member's record names this epoch's primary.
    pub primary_is_chosen: bool,
    pub pid: Option<u32>,
    pub started_under: u64,
}

impl MemberState {
    fn of(observation: &Observation) -> Self {
        let Some(record) = &observation.record else {
            return Self { role: Role::Waiting, ..Self::default() };
        };
        let role = match observation.replication.activity {
            Activity::Leading { serving: true, .. } => Role::Primary,
            Activity::Leading { .. } => Role::Waiting,
            _ if observation.ready => Role::Replica,
            _ => Role::Waiting,
        };
        Self {
            role,
            epoch: record.epoch,
            revision: record.revision,
            pauses_writes: record.pauses_writes(),
            primary_is_chosen: !matches!(record.stage, Stage::Fencing { .. }),
            pid: observation.pid,
            started_under: observation.started_under,
        }
    }
}

/// Each member's changes of state, oldest first.
pub type Timeline = BTreeMap<Ordinal, Vec<(Instant, MemberState)>>;

/// Builds the [`Timeline`] of a cluster.
#[derive(Default)]
pub struct Monitor(RefCell<Timeline>);

impl Monitor {
    pub fn timeline(&self) -> Ref<'_, Timeline> {
        self.0.borrow()
    }

    pub fn latest(&self, member: Ordinal) -> MemberState {
        self.timeline().get(&member).and_then(|changes| Some(changes.last()?.1)).unwrap_or_default()
    }

    fn record(&self, member: Ordinal, at: Instant, state: MemberState) {
        if self.latest(member) != state {
            self.0.borrow_mut().entry(member).or_default().push((at, state));
        }
    }

    /// Listens to every member until the future is dropped.
    pub async fn listen(&self, host: &dyn Host, cluster: &DatabaseCluster) -> Infallible {
        let members = cluster.members().into_iter();
        join_all(members.map(|member| self.follow(host, cluster, member))).await;
        pending().await
    }

    async fn follow(&self, host: &dyn Host, cluster: &DatabaseCluster, member: Ordinal) {
        loop {
            if let Ok(stream) =
                AgentStream::reach(&*host.store(), &*host.access(), cluster, member).await
            {
                self.read_until_closed(member, stream).await;
            }
            self.record(member, Instant::now(), MemberState::default());
            sleep(host.poll_interval()).await;
        }
    }

    async fn read_until_closed(&self, member: Ordinal, mut stream: AgentStream) {
        let mut last_heard = Instant::now();
        loop {
            match timeout(SILENCE, stream.receive()).await {
                Ok(Ok(observation)) => {
                    last_heard = Instant::now();
                    self.record(member, last_heard, MemberState::of(&observation));
                }
                Ok(Err(_)) => return,
                // A silent stream is kept for a while, because a frozen agent resumes on it. It is
                // not kept for ever, because a port-forward may outlive its pod.
                Err(_) if last_heard.elapsed() > SILENCE * 10 => return,
                Err(_) => self.record(member, last_heard, MemberState::default()),
            }
        }
    }
}

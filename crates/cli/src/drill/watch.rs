//! Listens to every member's agent.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::future::{join_all, pending};
use quorate_api::{DatabaseCluster, Ordinal, Stage};
use quorate_operator::Stream;
use quorate_protocol::{Activity, Observation};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::Target;

/// An agent reports twice in this time, even with no news.
const SILENCE: Duration = Duration::from_millis(1100);

/// What a member is to clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    Primary,
    Replica,
    /// It answers, and serves nobody.
    Waiting,
    /// Its agent does not answer.
    #[default]
    Away,
}

/// What matters of an observation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sight {
    pub part: Part,
    pub epoch: u64,
    pub revision: u64,
    /// Whether its record has clients wait.
    pub pauses: bool,
    /// Whether its record is past the choice of this epoch's primary.
    pub has_chosen: bool,
    pub pid: Option<u32>,
    pub started_under: u64,
}

impl Sight {
    fn of(seen: &Observation) -> Self {
        let Some(record) = &seen.record else {
            return Self { part: Part::Waiting, ..Self::default() };
        };
        let part = match seen.replication.activity {
            Activity::Leading { serving: true, .. } => Part::Primary,
            Activity::Leading { .. } => Part::Waiting,
            _ if seen.ready => Part::Replica,
            _ => Part::Waiting,
        };
        Self {
            part,
            epoch: record.epoch,
            revision: record.revision,
            pauses: record.pauses_writes(),
            has_chosen: !matches!(record.stage, Stage::Fencing { .. }),
            pid: seen.pid,
            started_under: seen.started_under,
        }
    }
}

/// Each change of each member, in the order of time.
pub type History = BTreeMap<Ordinal, Vec<(Instant, Sight)>>;

#[derive(Default)]
pub struct Watch(pub RefCell<History>);

impl Watch {
    pub fn latest(&self, member: Ordinal) -> Sight {
        self.0.borrow().get(&member).and_then(|all| Some(all.last()?.1)).unwrap_or_default()
    }

    fn note(&self, member: Ordinal, at: Instant, sight: Sight) {
        if self.latest(member) != sight {
            self.0.borrow_mut().entry(member).or_default().push((at, sight));
        }
    }

    /// Listens until it is dropped.
    pub async fn listen(&self, target: &dyn Target, cluster: &DatabaseCluster) -> Infallible {
        join_all(cluster.members().into_iter().map(|it| self.follow(target, cluster, it))).await;
        pending().await
    }

    async fn follow(&self, target: &dyn Target, cluster: &DatabaseCluster, member: Ordinal) {
        loop {
            if let Ok(mut stream) =
                Stream::reach(&*target.store(), &*target.access(), cluster, member).await
            {
                let mut heard = Instant::now();
                loop {
                    match timeout(SILENCE, stream.receive()).await {
                        Ok(Ok(seen)) => {
                            heard = Instant::now();
                            self.note(member, heard, Sight::of(&seen));
                        }
                        Ok(Err(_)) => break,
                        // A frozen one goes on where it was, and a port-forward may outlast its pod.
                        Err(_) if heard.elapsed() > SILENCE * 10 => break,
                        Err(_) => self.note(member, heard, Sight::default()),
                    }
                }
            }
            self.note(member, Instant::now(), Sight::default());
            sleep(target.pace()).await;
        }
    }
}

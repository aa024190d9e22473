//! The replicas of the real operator. One that dies is started again, and loses the Lease.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorate_operator::Metrics;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::platform::{FakePlatform, Infrastructure};
use super::store::{Contents, FakeStore};
use super::{Calls, StoreFaults, engine};

/// How long an operator that died takes to run again.
const RESTART: Duration = Duration::from_millis(500);

pub(super) struct Operators {
    contents: Arc<Mutex<Contents>>,
    infrastructure: Arc<Infrastructure>,
    pub faults: Arc<Mutex<StoreFaults>>,
    /// The calls of each replica since its last start.
    calls_by_replica: RefCell<BTreeMap<usize, Calls>>,
    /// Whether each replica believes that it holds the Lease.
    holds_lease: Vec<watch::Sender<bool>>,
    seed: Cell<u64>,
}

impl Operators {
    pub fn new(
        contents: Arc<Mutex<Contents>>,
        infrastructure: Arc<Infrastructure>,
        replicas: usize,
        seed: u64,
    ) -> Self {
        let holds_lease = (0..replicas).map(|replica| watch::Sender::new(replica == 0)).collect();
        Self {
            contents,
            infrastructure,
            faults: Arc::default(),
            calls_by_replica: RefCell::default(),
            holds_lease,
            seed: seed.into(),
        }
    }

    /// The calls of the replica that leads, once it runs.
    pub async fn leader(&self) -> Calls {
        loop {
            let replica = self
                .holds_lease
                .iter()
                .position(|holds_lease| *holds_lease.borrow())
                .unwrap_or_default();
            let calls = self.calls_by_replica.borrow().get(&replica).cloned();
            match calls.filter(|calls| !calls.is_dead()) {
                Some(calls) => return calls,
                None => sleep(RESTART / 10).await,
            }
        }
    }

    pub async fn run(&self) -> Infallible {
        let replicas =
            (0..self.holds_lease.len()).map(|replica| Box::pin(self.keep_running(replica)));
        futures::future::select_all(replicas).await.0
    }

    async fn keep_running(&self, replica: usize) -> Infallible {
        loop {
            let calls =
                Calls::new(self.seed.replace(self.seed.get().wrapping_add(1)), self.faults.clone());
            self.calls_by_replica.borrow_mut().insert(replica, calls.clone());
            let store = FakeStore { contents: self.contents.clone(), calls: calls.clone() };
            let platform = FakePlatform {
                infrastructure: self.infrastructure.clone(),
                calls: calls.clone(),
                started: Instant::now(),
            };
            let operator = quorate_operator::run(
                Arc::new(store),
                Arc::new(platform),
                &[&engine::PROFILE],
                self.holds_lease[replica].subscribe(),
                Metrics::default(),
            );
            tokio::select! {
                () = operator => {}
                () = calls.death() => tracing::warn!(replica, "the operator dies"),
            }
            sleep(RESTART).await;
            if self.holds_lease[replica].send_replace(false) {
                self.holds_lease[(replica + 1) % self.holds_lease.len()].send_replace(true);
            }
        }
    }
}

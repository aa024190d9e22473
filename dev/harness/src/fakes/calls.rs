//! What happens to one operator's calls on their way: delays, failures, and the operator's death.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorate_operator::StoreError;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;
use tokio::time::sleep;

use super::locked;

/// How the store treats an operator's calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct StoreFaults {
    /// A call takes up to this long on its way there, and again on its way back.
    pub latency: Duration,
    /// A write of an operation's status takes this much longer.
    pub operation_latency: Duration,
    /// The share of calls that fail. A write that fails may have happened, or may happen later.
    pub failure_rate: f64,
    /// How far the watch and the platform's cache are behind. An operator takes it up at its start.
    pub staleness: Duration,
}

/// The calls of one operator, from its start to its death.
#[derive(Clone)]
pub struct Calls {
    faults: Arc<Mutex<StoreFaults>>,
    rng: Arc<Mutex<StdRng>>,
    /// How many more steps the operator lives for. There is no number while it has no end set.
    steps_left: watch::Sender<Option<usize>>,
    pub(super) staleness: Duration,
}

fn timed_out<T>() -> Result<T, StoreError> {
    Err(StoreError::Unavailable("the store did not answer in time".to_owned()))
}

impl Calls {
    pub(super) fn new(seed: u64, faults: Arc<Mutex<StoreFaults>>) -> Self {
        let (rng, staleness) = (StdRng::seed_from_u64(seed), locked(&faults).staleness);
        Self { faults, rng: Arc::new(rng.into()), steps_left: watch::Sender::new(None), staleness }
    }

    /// Has the operator die after that many more steps. A step is a change that it makes in the
    /// store or on the platform, or a message that it sends to an agent. It does not learn how the
    /// last one went.
    pub fn die_after(&self, steps: usize) {
        self.steps_left.send_replace(Some(steps));
    }

    /// Cancels [`Calls::die_after`], and says whether the operator has died already.
    pub fn cancel_death(&self) -> bool {
        self.steps_left.send_if_modified(|left| left.take_if(|left| *left > 0).is_some());
        self.is_dead()
    }

    pub(super) fn is_dead(&self) -> bool {
        *self.steps_left.borrow() == Some(0)
    }

    pub(super) async fn death(&self) {
        self.steps_left.subscribe().wait_for(|left| *left == Some(0)).await.ok();
    }

    /// Makes a change, unless the operator is dead. A dead operator gets no answer.
    pub(super) async fn step<T>(&self, change: impl FnOnce() -> T) -> T {
        if self.is_dead() {
            return pending().await;
        }
        let outcome = change();
        self.steps_left.send_if_modified(|left| left.as_mut().map(|left| *left -= 1).is_some());
        if self.is_dead() { pending().await } else { outcome }
    }

    pub(super) fn faults(&self) -> StoreFaults {
        *locked(&self.faults)
    }

    fn latency(&self) -> Duration {
        self.faults().latency.mul_f64(locked(&self.rng).random()) + Duration::from_millis(1)
    }

    fn fails(&self) -> bool {
        locked(&self.rng).random_bool(self.faults().failure_rate)
    }

    /// Reads the store.
    pub(super) async fn read<T>(&self, read: impl FnOnce() -> T) -> Result<T, StoreError> {
        sleep(self.latency()).await;
        let found = read();
        sleep(self.latency()).await;
        if self.fails() { timed_out() } else { Ok(found) }
    }

    /// Writes to the store.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        const LATEST: Duration = Duration::from_secs(5);
        sleep(self.latency()).await;
        if !self.fails() {
            let outcome = self.step(write).await;
            sleep(self.latency()).await;
            return outcome;
        }
        let (outcome, share): (u8, f64) = {
            let mut rng = locked(&self.rng);
            (rng.random_range(0..3), rng.random())
        };
        match outcome {
            0 => {}
            1 => drop(self.step(write).await),
            _ if self.is_dead() => {}
            _ => drop(tokio::spawn(async move {
                sleep(LATEST.mul_f64(share)).await;
                write().ok()
            })),
        }
        timed_out()
    }
}

//! A client that writes numbered rows, and remembers which were acknowledged.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::{Login, Session, Timeouts, eventually};

/// The pause after each attempt, whatever came of it.
const PACE: Duration = Duration::from_millis(10);

/// How many new rows show that writes flow.
const PROGRESS: usize = 20;

/// A row number that this process has not used.
pub fn next_row() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[derive(Clone, Copy, Debug)]
struct Acknowledgement {
    row: u64,
    sent: Instant,
    answered: Instant,
    /// Whether the row was the first on its connection.
    is_first: bool,
}

/// The rows that a server acknowledged, in the order of its answers.
#[derive(Clone, Debug, Default)]
pub struct Ledger(Vec<Acknowledgement>);

impl Ledger {
    /// Whether nothing was acknowledged.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The acknowledged rows that are not among `present`.
    pub fn missing_from(&self, present: &BTreeSet<u64>) -> Vec<u64> {
        self.0.iter().map(|entry| entry.row).filter(|row| !present.contains(row)).collect()
    }

    /// The rows that were sent after `moment`.
    pub fn since(&self, moment: Instant) -> Self {
        Self(self.0.iter().copied().filter(|entry| entry.sent > moment).collect())
    }

    /// The longest time between two acknowledgements.
    pub fn longest_gap(&self) -> Option<Duration> {
        self.0.windows(2).map(|pair| pair[1].answered - pair[0].answered).max()
    }

    /// How often a writer with one connection had to connect again, or waited for longer than this.
    pub fn pauses(&self, long: Duration) -> usize {
        let pairs = self.0.windows(2);
        pairs.filter(|pair| pair[1].is_first || pair[1].answered - pair[0].answered > long).count()
    }

    /// This ledger, followed by a later one.
    pub fn and(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }
}

struct State {
    login: Login,
    ledger: Ledger,
    last_error: String,
}

struct Shared {
    state: Mutex<State>,
    timeouts: Timeouts,
    stopping: AtomicBool,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_until_stopped(&self) {
        let mut session = None;
        while !self.stopping.load(Ordering::Relaxed) {
            session = self
                .write_one(session)
                .inspect_err(|error| self.state().last_error = format!("{error:#}"))
                .ok();
            thread::sleep(PACE);
        }
    }

    /// A row is never sent twice, because one that failed may have been committed all the same.
    fn write_one(&self, session: Option<Session>) -> Result<Session> {
        let (login, is_first) = (self.state().login.clone(), session.is_none());
        let mut session = session.map_or_else(|| login.connect_within(self.timeouts), Ok)?;
        let (row, sent) = (next_row(), Instant::now());
        session.insert(row)?;
        self.state().ledger.0.push(Acknowledgement {
            row,
            sent,
            answered: Instant::now(),
            is_first,
        });
        Ok(session)
    }
}

/// Connections that each insert a row, pause for 10 ms, and reconnect after any error.
pub struct Writer {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Writer {
    /// Starts writing, and returns once writes flow.
    pub fn start(login: Login, connections: usize) -> Result<Self> {
        Self::with_timeouts(login, connections, Timeouts::default())
    }

    pub(crate) fn with_timeouts(
        login: Login,
        connections: usize,
        timeouts: Timeouts,
    ) -> Result<Self> {
        let state = State { login, ledger: Ledger::default(), last_error: "none".into() };
        let shared =
            Arc::new(Shared { state: Mutex::new(state), timeouts, stopping: false.into() });
        let spawn = |shared: Arc<Shared>| thread::spawn(move || shared.write_until_stopped());
        let threads = (0..connections).map(|_| spawn(shared.clone())).collect();
        let writer = Self { shared, threads };
        writer.wait_for_progress()?;
        Ok(writer)
    }

    /// Waits until some rows that were sent after this call are acknowledged.
    pub fn wait_for_progress(&self) -> Result<()> {
        let now = Instant::now();
        eventually("writes to be acknowledged", || {
            let state = self.shared.state();
            ensure!(
                state.ledger.since(now).0.len() >= PROGRESS,
                "last error: {}",
                state.last_error
            );
            Ok(())
        })
    }

    /// What has been acknowledged so far.
    pub fn ledger(&self) -> Ledger {
        self.shared.state().ledger.clone()
    }

    /// Waits for more progress, then stops once every open statement has its answer.
    pub fn finish(mut self) -> Result<Ledger> {
        self.wait_for_progress()?;
        self.shared.stopping.store(true, Ordering::Relaxed);
        for thread in self.threads.drain(..) {
            thread.join().map_err(|_| anyhow!("a writer's thread panicked"))?;
        }
        Ok(self.ledger())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(start: Instant, rows: &[(u64, u64)]) -> Ledger {
        let entry = |&(row, millis)| {
            let moment = start + Duration::from_millis(millis);
            Acknowledgement { row, sent: moment, answered: moment, is_first: false }
        };
        Ledger(rows.iter().map(entry).collect())
    }

    #[test]
    fn only_acknowledged_rows_can_be_missing() {
        let ledger = ledger(Instant::now(), &[(1, 0), (3, 10), (4, 20)]);
        assert_eq!(ledger.missing_from(&[1, 2, 4].into()), [3]);
    }

    #[test]
    fn the_gap_is_the_longest_time_between_two_acknowledgements() {
        let ledger = ledger(Instant::now(), &[(1, 0), (2, 10), (3, 310), (4, 320)]);
        assert_eq!(ledger.longest_gap(), Some(Duration::from_millis(300)));
        assert_eq!(ledger.pauses(Duration::from_millis(100)), 1);
    }
}

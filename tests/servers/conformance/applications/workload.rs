//! Clients that keep an application's tables changing.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use quorate_harness::{Login, eventually};

use super::{DATABASE, ENGINE, statements};

const CLIENTS: usize = 3;

/// The pause before a client connects again, so that it leaves the processors to a failover.
const RECONNECT_AFTER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Workload {
    stopped: AtomicBool,
    /// How often a client has run all of its statements.
    rounds: AtomicU64,
}

/// Stops the clients even if the test panics, which would otherwise wait for them for ever.
struct StopOnDrop<'a>(&'a Workload);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::Relaxed);
    }
}

impl Workload {
    /// Runs `test` while the clients write through `login`.
    pub fn during(login: &Login, test: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let workload = Self::default();
        thread::scope(|scope| {
            let _stop = StopOnDrop(&workload);
            for _ in 0..CLIENTS {
                scope.spawn(|| {
                    while workload.run_until_stopped(login).is_err() {
                        thread::sleep(RECONNECT_AFTER);
                    }
                });
            }
            workload.wait_for_progress()?;
            test(&workload)
        })
    }

    fn run_until_stopped(&self, login: &Login) -> Result<()> {
        let script =
            ENGINE.pick(include_str!("mysql_workload.sql"), include_str!("postgres_workload.sql"));
        let is_stopped = || self.stopped.load(Ordering::Relaxed);
        if is_stopped() {
            return Ok(());
        }
        let mut session = login.connect_to(DATABASE)?;
        while !is_stopped() {
            statements(script).try_for_each(|statement| session.execute(statement))?;
            self.rounds.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Waits until a client has run all of its statements since this call.
    pub fn wait_for_progress(&self) -> Result<()> {
        let wanted = self.rounds.load(Ordering::Relaxed) + CLIENTS as u64 + 1;
        eventually("the workload to make progress", || {
            ensure!(self.rounds.load(Ordering::Relaxed) >= wanted, "it is stuck");
            Ok(())
        })
    }
}

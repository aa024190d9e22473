//! An application's schema, with all that such schemas hold, and clients that keep it changing.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::{Engine, Login, eventually};

const CLIENTS: usize = 3;

/// The pause after a round of statements or an error, which leaves the processors to a failover.
const PAUSE: Duration = Duration::from_millis(50);

/// The application's clients.
#[derive(Default)]
pub struct Workload {
    stopped: AtomicBool,
    /// How often a client has run all of its statements.
    rounds: AtomicU64,
    last_error: Mutex<String>,
}

/// Stops the clients even if the test panics, which would otherwise wait for them for ever.
struct StopOnDrop<'a>(&'a Workload);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::Relaxed);
    }
}

fn statements(script: &str) -> impl Iterator<Item = &str> {
    script.split("\n\n")
}

impl Workload {
    /// The application's database.
    pub const DATABASE: &str = "app";

    /// Creates the database, with its schema.
    pub fn create_schema(login: &Login) -> Result<()> {
        login.connect()?.execute(&format!("CREATE DATABASE {}", Self::DATABASE))?;
        let mut session = login.connect_to(Self::DATABASE)?;
        let common = login.engine.pick(
            include_str!("application/mysql_schema.sql"),
            include_str!("application/postgres_schema.sql"),
        );
        let mariadb = (login.engine == Engine::MariaDb)
            .then_some(include_str!("application/mariadb_schema.sql"));
        let mut all = [common].into_iter().chain(mariadb).flat_map(statements);
        all.try_for_each(|statement| session.execute(statement))
    }

    /// Runs `test` while the clients write through `login`.
    pub fn during<T>(login: &Login, test: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let workload = Self::default();
        thread::scope(|scope| {
            let _stop = StopOnDrop(&workload);
            for _ in 0..CLIENTS {
                scope.spawn(|| {
                    while let Err(error) = workload.run_until_stopped(login) {
                        *workload.last_error() = format!("{error:#}");
                        thread::sleep(PAUSE);
                    }
                });
            }
            workload.wait_for_progress()?;
            test(&workload)
        })
    }

    fn last_error(&self) -> MutexGuard<'_, String> {
        self.last_error.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_until_stopped(&self, login: &Login) -> Result<()> {
        let script = login.engine.pick(
            include_str!("application/mysql_workload.sql"),
            include_str!("application/postgres_workload.sql"),
        );
        let is_stopped = || self.stopped.load(Ordering::Relaxed);
        if is_stopped() {
            return Ok(());
        }
        let mut session = login.connect_to(Self::DATABASE)?;
        while !is_stopped() {
            statements(script).try_for_each(|statement| session.execute(statement))?;
            self.rounds.fetch_add(1, Ordering::Relaxed);
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    /// Waits until a client has run all of its statements since this call.
    pub fn wait_for_progress(&self) -> Result<()> {
        let wanted = self.rounds.load(Ordering::Relaxed) + CLIENTS as u64 + 1;
        eventually("the workload to make progress", || {
            let has_progressed = self.rounds.load(Ordering::Relaxed) >= wanted;
            ensure!(has_progressed, "its last error was: {}", self.last_error());
            Ok(())
        })
    }
}

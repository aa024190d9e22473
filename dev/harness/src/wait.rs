//! Waiting for a condition.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// How long anything may take. It only bounds a failure, so it allows for a busy machine.
pub const WAIT_LIMIT: Duration = Duration::from_secs(120);

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// Calls `probe` until it succeeds. After [`WAIT_LIMIT`], its last error says what was missing.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match probe() {
            Ok(found) => return Ok(found),
            Err(error) if started.elapsed() > WAIT_LIMIT => {
                return Err(error.context(format!("waited {WAIT_LIMIT:?} for {what}")));
            }
            // Most probes run a command, which would take the processor from what is awaited.
            Err(_) => thread::sleep((started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)),
        }
    }
}

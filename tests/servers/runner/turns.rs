//! Limits how many tests run servers at a time.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

struct Slots {
    taken: usize,
    limit: usize,
}

/// A test mostly waits, so two cores carry three, but more would starve them.
static SLOTS: Mutex<Slots> = Mutex::new(Slots { taken: 0, limit: 3 });
static SLOT_FREED: Condvar = Condvar::new();

/// Local tests hold this for reading. Starting the test bed holds it for writing, because that
/// keeps every core busy, and no server would answer in time beside it.
pub static PROCESSORS: RwLock<()> = RwLock::new(());

thread_local! {
    static TURN_BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

fn slots() -> MutexGuard<'static, Slots> {
    SLOTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sets how many tests may run servers at a time.
pub fn set_limit(limit: usize) {
    slots().limit = limit.max(1);
}

/// Notes that this thread's test has stopped waiting, and begins to run.
pub fn begin_turn() {
    TURN_BEGAN.set(Some(Instant::now()));
}

/// How long this thread's test has run since [`begin_turn`].
pub fn time_since_turn_began() -> Duration {
    TURN_BEGAN.take().map(|began| began.elapsed()).unwrap_or_default()
}

/// Permission to run servers on this machine, until it is dropped.
pub struct Slot;

impl Slot {
    /// Waits until a slot is free.
    pub fn wait() -> Self {
        let free = SLOT_FREED.wait_while(slots(), |slots| slots.taken >= slots.limit);
        free.unwrap_or_else(PoisonError::into_inner).taken += 1;
        Self
    }

    /// Takes a slot even if none is free. The limit holds again once another test ends.
    pub fn take_now() -> Self {
        slots().taken += 1;
        Self
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        slots().taken -= 1;
        SLOT_FREED.notify_one();
    }
}

//! The real operator and the real agents, on a fake store, platform and engine, and a paused clock.
//!
//! ```text
//! operator ── Calls ─┬─ store      resources, with compare-and-swap and a watch that may lag
//!                    └─ platform   volumes, instances and routes
//!                          └─ nodes ── agent ── engine ── servers   replicate as MySQL does
//!                                                            ▲
//!                                                         clients   note what was acknowledged
//! ```
//!
//! Everything runs on one thread, and time passes only while all of it waits. So a minute of
//! failovers takes a fraction of a second, and a duration that a test measures is exact. Agents keep
//! their files in a temporary folder, and speak their real protocol over TLS.
//!
//! A seed fixes the faults and the delays. It does not fix the order of tasks that are ready at the
//! same moment, so a failure prints the whole log of its run.

mod calls;
mod clients;
mod engine;
mod logs;
mod nodes;
mod operators;
mod platform;
mod servers;
mod simulation;
mod store;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::calls::{Calls, StoreFaults};
pub use self::engine::{REFUSED_SETTING, STATIC_SETTING};
pub use self::simulation::{Fault, Simulation};

/// The name of the one cluster in a simulation.
pub const CLUSTER: &str = "shop";

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Injects faults into a cluster under a checked write load, and measures each outage.
//!
//! ```text
//! Load    ─► acknowledged rows, with their times ─┬─► FaultOutcome ─► Report ─► table, JSON, HTML
//! Monitor ─► each member's state, with its time  ─┘
//! ```
//!
//! Every time is taken from this process's clock, so the members' clocks need not agree.

mod fault;
mod host;
mod html;
pub mod load;
mod monitor;
mod outcome;
mod report;
mod runner;

pub use self::fault::Fault;
pub use self::host::{Error, Host};
pub use self::html::html;
pub use self::outcome::FaultOutcome;
pub use self::report::Report;
pub use self::runner::{Runner, check_ready};

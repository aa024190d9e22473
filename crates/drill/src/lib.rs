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
pub mod mix;
mod monitor;
mod outcome;
mod report;
mod runner;
mod summary;

pub use self::fault::Fault;
pub use self::host::{Error, Host};
pub use self::html::html;
pub use self::outcome::FaultOutcome;
pub use self::report::Report;
pub use self::runner::{Findings, Runner, check_ready};
pub use self::summary::{Summary, median};

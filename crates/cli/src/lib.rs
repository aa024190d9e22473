//! The commands of Quorate.
//!
//! ```text
//! files ─► manifest ─► admission ─► Store ─► wait ─► terminal
//!                                     │
//!          a Target gives the Store, and the Access to members
//! ```
//!
//! Results go to standard output; progress, notices and errors go to standard error.

mod admission;
mod archives;
mod arguments;
mod commands;
mod error;
mod lookup;
mod plan;
mod render;
mod session;
mod target;
mod terminal;
mod wait;

pub use arguments::{Invocation, Manifests};
pub use target::{Claim, Kubernetes, Machine, StateFolder, Target, TargetError};

//! The commands of Quorate.
//!
//! ```text
//! files ─► manifest ─► admission ─► Store ─► wait ─► terminal
//!                                     │
//!          a Target (a state folder or Kubernetes) provides the Store, and the Access to members
//! ```
//!
//! Results go to standard output; progress, notes and errors go to standard error.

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

pub use arguments::Invocation;
pub use commands::run;

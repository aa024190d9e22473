//! The conformance suite on PostgreSQL, and what is particular to it.

mod administrators;
mod commits;
#[path = "../conformance/mod.rs"]
#[allow(clippy::duplicate_mod, reason = "every engine runs these tests")]
mod conformance;
mod drills;
mod replay;
#[path = "../replicated/mod.rs"]
#[allow(clippy::duplicate_mod, reason = "every engine of this kind runs these tests")]
mod replicated;
mod settings;
mod timelines;
mod versions;
mod wal;

use quorate_harness::Engine;

const ENGINE: Engine = Engine::Postgres;
const EXAMPLE: &str = include_str!("../../../examples/postgres.yaml");

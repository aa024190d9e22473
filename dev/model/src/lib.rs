//! The real planner among modelled agents, servers and operators. Each kind of cluster has a model
//! of its own:
//!
//! ```text
//! replicated  a model checker and a simulator, for a primary and its replicas
//! group       a simulator with a clock, for servers that form a group
//! shards      a simulator for servers that hold shards
//! ```
//!
//! `docs/verification.md` has the properties, the bounds and what is left out.

mod error;
mod group;
mod members;
mod replicated;
mod shards;

use std::ops::Range;

pub use crate::error::{Error, Violation};
pub use crate::shards::{Layout, update_rounds};

/// Goes deeper than the tests: searches every scenario `extra_records` past its bound on records,
/// then simulates `seeds`. Each part that passes is told to `progress` in one line.
pub fn explore(
    extra_records: u64,
    seeds: Range<u64>,
    mut progress: impl FnMut(&str),
) -> Result<(), Error> {
    replicated::explore(extra_records, seeds.clone(), &mut progress)?;
    progress(&format!("Groups, seeds {seeds:?}: {:?}", group::simulate(seeds.clone())?));
    let [stops, copies] = shards::simulate(seeds.clone())?;
    progress(&format!("Shards, seeds {seeds:?}: {stops} stops, {copies} copies"));
    Ok(())
}

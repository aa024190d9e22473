//! The real planner among the modelled agents, servers and operators of a replicated cluster.
//!
//! ```text
//! World ── Action ──► World     the members, the record, and a Ledger of what clients were told
//!   ├─ checker    every order of a scenario's steps and faults, with stateright
//!   ├─ simulator  one long random order for each seed
//!   ├─ faultless  random rollouts with no fault, which promise more
//!   └─ liveness   from any state: stop the faults, run fairly, and see where that ends
//! ```

mod action;
mod agent;
mod checker;
mod convergence;
mod engine;
mod faultless;
mod flaw;
mod ledger;
mod liveness;
mod log;
mod member;
mod operator;
mod platform;
mod quarantine;
mod quarantine_audit;
mod reading;
mod scenario;
mod scenarios;
mod set;
mod simulator;
mod spec;
mod stored;
mod supervisor;
#[cfg(test)]
mod tests;
mod world;

use std::ops::Range;

use self::scenario::Scenario;
use self::simulator::{Mix, Tally};
use crate::error::Error;

/// The replicated cluster's part of [`crate::explore`].
pub fn explore(
    extra_records: u64,
    seeds: Range<u64>,
    progress: &mut impl FnMut(&str),
) -> Result<(), Error> {
    for (name, prepare) in scenarios::ALL {
        let mut scenario = prepare(None);
        scenario.revisions += extra_records;
        progress(&format!("{name}: {} states", check(name, scenario)?));
    }
    for mix in [Mix::Faults, Mix::FaultsAndChanges, Mix::Divergence] {
        let Tally { writes, epochs, updates, resolutions } = simulate(seeds.clone(), mix)?;
        progress(&format!(
            "{mix:?}, seeds {seeds:?}: {writes} writes, {epochs} epochs, {updates} updates, {resolutions} resolutions"
        ));
    }
    let switchovers = seeds.clone().map(faultless::run).sum::<Result<u64, _>>()?;
    progress(&format!("No faults, seeds {seeds:?}: {switchovers} switchovers"));
    Ok(())
}

/// The number of states, if all are sound.
fn check(name: &str, scenario: Scenario) -> Result<usize, Error> {
    let outcome = checker::search(scenario, None);
    outcome.counterexample.map_or(Ok(outcome.states), |found| {
        Err(Error::Check { scenario: name.into(), violation: found.violation, trace: found.trace })
    })
}

fn simulate(seeds: Range<u64>, mix: Mix) -> Result<Tally, Error> {
    let mut total = Tally::default();
    for seed in seeds {
        let tally = simulator::run(seed, mix, None)?;
        (total.updates, total.resolutions) =
            (total.updates + tally.updates, total.resolutions + tally.resolutions);
        (total.writes, total.epochs) = (total.writes + tally.writes, total.epochs + tally.epochs);
    }
    Ok(total)
}

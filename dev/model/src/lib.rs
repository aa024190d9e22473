//! The real planner among modelled agents, servers and operators.
//!
//! ```text
//! World ── Action ──► World        members, the record, and a Ledger of what clients were told
//!   ├─ checker     every order of a scenario's steps and faults, with stateright
//!   ├─ simulator   one long random order for each seed
//!   ├─ faultless   the same for rollouts with no fault, which promise more
//!   └─ recovery    from any state: stop the faults, run fairly, and see where it ends
//!
//! group             a world and a simulator of their own, for servers that form a group
//! shards            the same, for servers that hold shards
//! ```
//!
//! `docs/verification.md` has the properties, the bounds and what is left out.

mod agent;
mod checker;
mod convergence;
mod custody;
mod engine;
mod faultless;
mod flaw;
mod group;
mod keeper;
mod ledger;
mod log;
mod member;
mod operator;
mod platform;
mod quarantine;
mod reading;
mod recovery;
mod scenario;
mod scenarios;
mod set;
mod shards;
mod simulator;
mod spec;
mod stored;
mod world;

use std::ops::Range;

pub use crate::ledger::Violation;
use crate::scenario::Scenario;
pub use crate::shards::{Layout, update_rounds};
use crate::simulator::{Mix, Tally};

const MAX_MEMBERS: usize = 9;

/// An execution that breaks a promise.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The checker found it.
    #[error("{trace}\n{violation:?} in the scenario {scenario}")]
    Check {
        /// The scenario's name, which is also its test's.
        scenario: String,
        /// What went wrong.
        violation: Violation,
        /// The steps that lead there.
        trace: String,
    },
    /// The simulator found it.
    #[error("{trace}\n{violation:?} with seed {seed}")]
    Simulate {
        /// Repeats the run.
        seed: u64,
        /// What went wrong.
        violation: Violation,
        /// The steps that lead there.
        trace: String,
    },
    /// The simulator of groups found it.
    #[error("{trace}\nIn a group with seed {seed}, {violation}")]
    Group {
        /// Repeats the run.
        seed: u64,
        /// What went wrong.
        violation: String,
        /// The faults and records that lead there.
        trace: String,
    },
    /// The simulator of shards found it.
    #[error("Among shards with seed {seed}, {violation}")]
    Shards {
        /// Repeats the run.
        seed: u64,
        /// What went wrong.
        violation: String,
    },
}

/// Goes deeper than the tests: searches every scenario `extra_records` past its bound on records,
/// then simulates `seeds`. Each part that passes is told to `progress` in one line.
pub fn explore(
    extra_records: u64,
    seeds: Range<u64>,
    mut progress: impl FnMut(&str),
) -> Result<(), Error> {
    for (name, prepare) in scenarios::ALL {
        let mut scenario = prepare(None);
        scenario.revisions += extra_records;
        progress(&format!("{name}: {} states", check(name, scenario)?));
    }
    for mix in [Mix::Faults, Mix::FaultsAndChanges, Mix::Divergence] {
        let Tally { writes, epochs, turns, cures } = simulate(seeds.clone(), mix)?;
        progress(&format!(
            "{mix:?}, seeds {seeds:?}: {writes} writes, {epochs} epochs, {turns} turns, {cures} cures"
        ));
    }
    let switchovers = seeds.clone().map(faultless::run).sum::<Result<u64, _>>()?;
    progress(&format!("No faults, seeds {seeds:?}: {switchovers} switchovers"));
    progress(&format!("Groups, seeds {seeds:?}: {:?}", group::simulate(seeds.clone())?));
    let [stops, copies] = shards::simulate(seeds.clone())?;
    progress(&format!("Shards, seeds {seeds:?}: {stops} stops, {copies} copies"));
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
        (total.turns, total.cures) = (total.turns + tally.turns, total.cures + tally.cures);
        (total.writes, total.epochs) = (total.writes + tally.writes, total.epochs + tally.epochs);
    }
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Thirty for each size and durability.
    const SEEDS: u64 = 810;

    #[test]
    fn random_runs_of_every_size_and_durability_keep_every_promise() {
        let tally = simulate(0..SEEDS, Mix::Faults).unwrap_or_else(|error| panic!("{error}"));
        println!("{} writes in {} epochs", tally.writes, tally.epochs);
        assert!(
            tally.writes as u64 > SEEDS && tally.epochs > 2 * SEEDS,
            "the runs did next to nothing"
        );
    }

    #[test]
    fn random_changes_among_faults_converge() {
        let seeds = SEEDS / 5;
        let tally = simulate(0..seeds, Mix::FaultsAndChanges).unwrap_or_else(|it| panic!("{it}"));
        println!("{} writes in {} epochs and {} turns", tally.writes, tally.epochs, tally.turns);
        assert!(tally.turns as u64 > seeds, "the runs rolled next to nothing out");
    }

    #[test]
    fn random_quarantines_among_faults_are_cured() {
        let seeds = SEEDS / 6;
        let tally = simulate(0..seeds, Mix::Divergence).unwrap_or_else(|it| panic!("{it}"));
        println!("{} writes in {} epochs, and {} cures", tally.writes, tally.epochs, tally.cures);
        assert!(tally.cures as u64 > seeds / 2, "the runs cured next to nothing");
    }

    #[test]
    fn a_cure_that_is_unasked_or_saves_nothing_is_noticed() {
        for (flaw, sought) in [
            (flaw::Flaw::RebuildUnasked, Violation::ErrantErased),
            (flaw::Flaw::DeleteUnsaved, Violation::ErrantUnsaved),
        ] {
            let found = (0..SEEDS).map(|seed| simulator::run(seed, Mix::Divergence, Some(flaw))).any(
                |run| matches!(run, Err(Error::Simulate { violation, .. }) if violation == sought),
            );
            assert!(found, "{flaw:?} does not lead to {sought:?}");
        }
    }

    #[test]
    fn rollout_without_faults_keeps_the_quorum_and_switches_over_once() {
        let switchovers = (0..63).map(faultless::run).sum::<Result<u64, _>>();
        assert!(switchovers.unwrap_or_else(|error| panic!("{error}")) > 63);
    }

    #[test]
    fn a_failing_run_names_a_seed_that_repeats_it() {
        let flaw = Some(flaw::Flaw::ChooseBeforeR);
        let error =
            (0..SEEDS).find_map(|seed| simulator::run(seed, Mix::Faults, flaw).err()).unwrap();
        let Error::Simulate { seed, .. } = error else { panic!("{error}") };
        assert_eq!(
            simulator::run(seed, Mix::Faults, flaw).err().unwrap().to_string(),
            error.to_string()
        );
    }
}

//! The simulator's tests. Those of the model checker are in `scenarios`.

use super::*;
use crate::error::Violation;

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
    let tally = simulate(0..seeds, Mix::FaultsAndChanges).unwrap_or_else(|error| panic!("{error}"));
    println!("{} writes in {} epochs and {} updates", tally.writes, tally.epochs, tally.updates);
    assert!(tally.updates as u64 > seeds, "the runs rolled next to nothing out");
}

#[test]
fn random_quarantines_among_faults_are_resolved() {
    let seeds = SEEDS / 6;
    let tally = simulate(0..seeds, Mix::Divergence).unwrap_or_else(|error| panic!("{error}"));
    println!(
        "{} writes in {} epochs, and {} resolutions",
        tally.writes, tally.epochs, tally.resolutions
    );
    assert!(tally.resolutions as u64 > seeds / 2, "the runs resolved next to nothing");
}

#[test]
fn a_resolution_that_is_unasked_or_saves_nothing_is_noticed() {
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
    let error = (0..SEEDS).find_map(|seed| simulator::run(seed, Mix::Faults, flaw).err()).unwrap();
    let Error::Simulate { seed, .. } = error else { panic!("{error}") };
    assert_eq!(
        simulator::run(seed, Mix::Faults, flaw).err().unwrap().to_string(),
        error.to_string()
    );
}

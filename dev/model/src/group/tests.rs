//! The random runs, and some orders of events that they would seldom find.

use quorate_api::{Ordinal, Stage};

use super::flaw::Flaw;
use super::*;

/// Twenty-five for each entry of the sizes, with each durability.
const SEEDS: u64 = 400;

fn expect_sound(run: Result<Tally, Error>) -> Tally {
    run.unwrap_or_else(|error| panic!("{error}"))
}

fn assert_noticed(flaw: Flaw, sought: &str, size: u16, script: fn(&mut World)) {
    let is_noticed = (0..SEEDS).any(|seed| {
        let mut world = World::new(seed, size, Durability::Required);
        world.flaw = Some(flaw);
        let run = run(seed, world, script);
        matches!(run, Err(Error::Group { violation, .. }) if violation.contains(sought))
    });
    assert!(is_noticed, "{flaw:?} does not lead to \"{sought}\"");
}

fn for_seeds(size: u16, seeds: u64, script: fn(&mut World)) {
    for seed in 0..seeds {
        expect_sound(run(seed, World::new(seed, size, Durability::Required), script));
    }
}

fn until(world: &mut World, holds: impl Fn(&World) -> bool) {
    for _ in 0..MAX_STEPS {
        if holds(world) {
            return;
        }
        world.tick();
    }
    world.fail("the script's condition never comes true".into());
}

fn pass(world: &mut World, ticks: u64) {
    (0..ticks).for_each(|_| world.tick());
}

#[test]
fn random_runs_of_every_size_keep_every_promise() {
    use Event::*;
    let tally = expect_sound(simulate(0..SEEDS));
    println!("{tally:?}");
    let events =
        [Commit, NewWriter, Halt, Bootstrap, JoinOrder, Expulsion, Reconnect, FullCopy, CatchUp];
    let faults = super::Fault::ALL.map(Fault);
    for event in events.into_iter().chain([Discard, Recovery]).chain(faults) {
        assert!(tally.get(&event).is_some_and(|times| *times >= 10), "next to no {event:?}");
    }
}

/// The audit checks the members that are asked for and the roles, at every pass of the operator.
#[test]
fn deleting_the_writer_again_and_again_leaves_one_writer_and_one_backup() {
    const ROUNDS: u64 = 6;
    for size in [5, 7, 9] {
        for_seeds(size, 4, |world| {
            settle(world);
            for round in 0..ROUNDS {
                let writer = world.writer().expect("it is ready");
                let fault = if round % 2 == 0 { Fault::DeletePod } else { Fault::CrashAgent };
                world.inject(fault, writer);
                settle(world);
            }
            assert!(world.tally[&Event::NewWriter] > ROUNDS && world.goal.draining.is_empty());
            assert!(!world.tally.contains_key(&Event::Halt));
        });
    }
}

#[test]
fn record_that_is_lost_with_its_choice_of_a_bootstrapper_is_rebuilt() {
    for_seeds(3, 16, |world| {
        settle(world);
        world.inject(Fault::CrashAll, 0);
        let bootstrapper = |world: &World| world.record.as_ref()?.group.as_ref()?.bootstrap_disk;
        until(world, |world| bootstrapper(world).is_none());
        until(world, |world| bootstrapper(world).is_some());
        // Only the bootstrapper's assignment is on the way, and the rebuilt record is slow to follow.
        let record = world.record.clone().expect("it has a bootstrapper");
        let is_bootstrapper = |m: &usize| Some(world.members[*m].disk.id) == bootstrapper(world);
        let m = (0..3).find(is_bootstrapper).expect("it is a member");
        world.inject(Fault::LoseRecord, 0);
        world.members[m]
            .records_in_flight
            .extend([(world.now + 8, record.clone()), (world.now + 16, record)]);
        settle(world);
    });
}

/// The assignment that makes a member the writer reaches it after the group has dropped it, has chosen
/// another, and has taken it back.
fn promote_late(world: &mut World, restarts: bool) {
    settle(world);
    world.inject(Fault::DeletePod, world.writer().expect("it is ready"));
    let is_chosen = |world: &World| {
        world.record.iter().any(|record| matches!(record.stage, Stage::Promoting { .. }))
    };
    until(world, is_chosen);
    let (m, promotion) = (world.writer().expect("it is chosen"), world.record.clone());
    world.inject(Fault::CutOff, m);
    pass(world, 160);
    if restarts {
        world.inject(Fault::CrashServer, m);
    } else {
        world.members[m].side = 1;
    }
    until(world, |world| world.writer() != Some(m));
    world.members[m].side = 0;
    pass(world, 60);
    world.deliver(m, promotion.expect("it is chosen"));
    pass(world, 20);
    world.heal();
    settle(world);
}

#[test]
fn member_that_was_dropped_does_not_lead_on_a_late_assignment() {
    let scripts: [fn(&mut World); 2] =
        [|world| promote_late(world, true), |world| promote_late(world, false)];
    for script in scripts {
        for_seeds(5, 4, script);
        assert_noticed(Flaw::LeadOnAnyFence, "can still commit", 5, script);
    }
}

/// Two joiners go on without the only voter, and their views take numbers that it uses for commits.
fn outrun_the_bootstrapper(world: &mut World) {
    settle(world);
    world.goal.members.extend([Ordinal(1), Ordinal(2)]);
    world.ledger.was_scaled = true;
    for _ in 0..2 {
        let joiner = |world: &World| {
            (1..3).find(|&m| world.members[m].server.is_some() && !world.members[m].is_cut_off)
        };
        until(world, |world| joiner(world).is_some());
        world.inject(Fault::CutOff, joiner(world).expect("it has started"));
    }
    for m in [0, 2] {
        pass(world, 60);
        world.inject(Fault::DeletePod, m);
    }
    pass(world, 120);
    world.heal();
    settle(world);
}

#[test]
fn joiner_that_is_ahead_of_the_bootstrapper_takes_a_full_copy() {
    for_seeds(1, 8, outrun_the_bootstrapper);
    assert_noticed(Flaw::CatchUpWithoutComparing, "other commits", 1, outrun_the_bootstrapper);
}

#[test]
fn broken_rules_are_noticed() {
    for (flaw, sought) in [
        (Flaw::BootstrapWithoutAll, "a bootstrapper is chosen before"),
        (Flaw::BootstrapByOrder, "the bootstrapper is behind"),
        (Flaw::SkipOldWriter, "can still commit"),
        (Flaw::JoinAtOnce, "both have a turn"),
    ] {
        assert_noticed(flaw, sought, 3, random_faults);
    }
}

//! The real planner among the modelled members of a group, in seeded runs with a clock.
//!
//! ```text
//! faults ──► world ──► audit                  what clients were told, and the properties
//!              ├─ operator                    the planner, its links and the platform
//!              ├─ agent, observation          as the real agent
//!              └─ component, server              components, and how a server gets into one
//! ```

mod agent;
mod audit;
mod component;
mod faults;
mod flaw;
mod observation;
mod operator;
mod server;
#[cfg(test)]
mod tests;
mod world;

use std::ops::Range;

use quorate_api::Durability;
use quorate_planner::Wait;
use rand::RngExt;
use rand::seq::IndexedRandom;

use self::faults::Fault;
use self::world::{Event, Tally, World};
use crate::error::Error;
use crate::members::index;

const SIZES: [u16; 8] = [1, 2, 3, 3, 4, 5, 7, 9];
const DURABILITIES: [Durability; 2] = [Durability::Required, Durability::Preferred];

/// The ticks of a run in which things go wrong.
const FAULT_TICKS: u64 = 300;

/// A fair run that takes longer is stuck. It is less than a switchover may wait for its successor.
const MAX_STEPS: u64 = 1000;

/// Ready has to last for so many ticks, since the operator may not have heard of the last fault.
const STEADY: u64 = 20;

/// Runs each seed with faults, and then with none until it is ready.
pub fn simulate(seeds: Range<u64>) -> Result<Tally, Error> {
    let mut total = Tally::new();
    for seed in seeds {
        for (event, times) in run(seed, world(seed), random_faults)? {
            *total.entry(event).or_default() += times;
        }
    }
    Ok(total)
}

fn world(seed: u64) -> World {
    let durability = DURABILITIES[seed as usize / SIZES.len() % DURABILITIES.len()];
    World::new(seed, SIZES[seed as usize % SIZES.len()], durability)
}

fn run(seed: u64, mut world: World, script: fn(&mut World)) -> Result<Tally, Error> {
    script(&mut world);
    match world.ledger.violation.take() {
        None => Ok(world.tally),
        Some(violation) => {
            let trace = format!("{}\n{}", world.trace.join("\n"), world.describe());
            Err(Error::Group { seed, violation, trace })
        }
    }
}

fn random_faults(world: &mut World) {
    if world.chance(7, 8) {
        settle(world);
    }
    // Each run has only some kinds, so that the rare kinds occur together.
    let kinds: Vec<_> = Fault::ALL.into_iter().filter(|_| world.chance(1, 3)).collect();
    let ticks_per_fault = world.random.random_range(5..40);
    for _ in 0..FAULT_TICKS {
        if world.ledger.violation.is_some() {
            return;
        }
        if let Some(&fault) =
            kinds.choose(&mut world.random).filter(|_| world.chance(1, ticks_per_fault))
        {
            let choose_target = world.choose_target();
            world.inject(fault, choose_target);
        } else if world.chance(1, 60) {
            world.heal();
        }
        world.tick();
    }
    await_majority_writer(world);
    world.heal();
    settle(world);
}

/// With no new fault, a majority that the operator reaches commits, though the rest stay cut off.
fn await_majority_writer(world: &mut World) {
    world.members.iter_mut().for_each(|member| member.delay = 1);
    let before = world.tally.get(&Event::Commit).copied();
    for _ in 0..MAX_STEPS {
        world.tick();
        if !has_majority(world) || world.tally.get(&Event::Commit).copied() > before {
            return;
        }
    }
    world.fail("a majority gets no writer".into());
}

fn has_majority(world: &World) -> bool {
    let Some(record) =
        world.record.as_ref().filter(|record| record.bootstrapped && !world.goal.stopped)
    else {
        return false;
    };
    let generation = record.group.as_ref().map(|group| group.generation);
    let is_in = |m: &usize| {
        world.component_of(*m).is_some_and(|c| Some(world.components[c].generation.1) == generation)
    };
    let inside = record.voters().map(|(member, _)| index(member)).filter(is_in);
    let (cut_off, reached): (Vec<_>, Vec<_>) = inside.partition(|&m| world.members[m].is_cut_off);
    // A writer that stays in the component has to say that it has closed its clients.
    reached.len() * 2 > record.voters().count()
        && world.writer().is_none_or(|writer| !cut_off.contains(&writer))
}

/// Runs with no fault until the cluster is ready and commits.
fn settle(world: &mut World) {
    let commits = |world: &World| world.tally.get(&Event::Commit).copied();
    let (mut since, mut before) = (world.now, commits(world));
    for _ in 0..MAX_STEPS {
        world.tick();
        if !world.is_ready {
            (since, before) = (world.now, commits(world));
        }
        let is_over = world.now > since + STEADY && commits(world) > before;
        if is_over || world.ledger.violation.is_some() {
            return;
        }
        if world.ledger.was_wiped && world.now > world.stage_began + STEADY {
            recover_as_a_user(world);
        }
    }
    world.fail("a fair run does not end in the phase Ready".into());
}

/// Only lost disks excuse a wait for a user, who then recovers from any member that has data.
fn recover_as_a_user(world: &mut World) {
    if world.is_recovering() || !world.wait.as_ref().is_some_and(Wait::needs_user) {
        return;
    }
    let mut members = world.observations.keys().copied().map(index);
    match members.find(|&m| world.members[m].disk.has_data) {
        Some(from) => world.inject(Fault::Recover, from),
        // With no data left, the cluster is created again.
        None => {
            (0..world.members.len()).for_each(|m| world.inject(Fault::Wipe, m));
            world.inject(Fault::LoseRecord, 0);
            world.members.iter_mut().for_each(|member| member.records_in_flight.clear());
            (world.request, world.wait) = (None, None);
        }
    }
}

//! The real planner among modelled servers that hold shards.
//!
//! Each run lays shards out at random, asks for a change, and checks every step toward it. Servers
//! come back, and copies finish, either at random or all together once the planner has nothing more
//! to do. Each such moment is a round.

mod audit;
mod servers;
#[cfg(test)]
mod tests;
mod world;

use std::ops::Range;

use quorate_api::{Allowance, Ordinal};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::world::World;
use crate::error::Error;

/// How many members hold how many shards.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The number of members.
    pub members: u16,
    /// The number of shards.
    pub shards: usize,
    /// The number of replicas of each shard. They are put on members at random.
    pub replicas: usize,
}

/// The rounds that an update of every member takes with the default limits, and one at a time.
pub fn update_rounds(layout: Layout, seed: u64) -> Result<[u32; 2], Error> {
    let run = |most: Allowance| {
        let mut world =
            World::new(seed, layout.members, |_| (layout.replicas, false), layout.shards);
        world.goal.self_managed.max_unavailable_members = most.of(layout.members.into());
        (world.spec_version, world.in_rounds) = (1, true);
        world.converge().map_err(|violation| Error::Shards { seed, violation })?;
        Ok(world.rounds)
    };
    Ok([run(Allowance::Percent(25))?, run(Allowance::Count(1))?])
}

/// A world with a random layout, random limits, and a change that is asked for.
fn random_world(seed: u64) -> World {
    let mut random = StdRng::seed_from_u64(!seed);
    let (members, shards) = (random.random_range(2..=12), random.random_range(0..=14));
    let shape = |random: &mut StdRng| (random.random_range(1..=4), random.random_bool(0.15));
    let mut world = World::new(seed, members, shape, shards);
    let state = &mut world.goal.self_managed;
    state.max_unavailable_members = random.random_range(1..=members.into());
    state.max_unavailable_replicas =
        [Allowance::Count(1), Allowance::Count(2), Allowance::Percent(100)]
            [random.random_range(0..3)];
    state.ephemeral = random.random_bool(0.3);
    match random.random_range(0..5) {
        0 => world.goal.members = (0..random.random_range(1..=14)).map(Ordinal).collect(),
        1 => {
            world.goal.members = (0..random.random_range(2..=14)).map(Ordinal).collect();
            world.spec_version = 1;
        }
        2 => world.goal.settings = [("setting".into(), quorate_api::Scalar::Bool(true))].into(),
        _ => world.spec_version = 1,
    }
    world
}

/// Runs each seed without faults, and then with servers that crash and copies that fail. Returns
/// how many times a member was stopped, and how many copies were made.
pub(crate) fn simulate(seeds: Range<u64>) -> Result<[usize; 2], Error> {
    let mut tally = [0, 0];
    for (seed, faults) in seeds.flat_map(|seed| [(seed, 0), (seed, 6)]) {
        let mut world = random_world(seed);
        world.faults = faults;
        world.converge().map_err(|violation| Error::Shards { seed, violation })?;
        tally = [tally[0] + world.stopped.len(), tally[1] + world.copies];
    }
    Ok(tally)
}

//! Properties of the choice of members, over random layouts.

use quorate_api::DisruptionPhase;
use quorate_protocol::ReplicaRole;

use super::*;

const SEEDS: u64 = 600;

#[test]
fn changes_over_random_layouts_keep_every_promise() {
    let [stopped, copies] = simulate(0..SEEDS).unwrap_or_else(|error| panic!("{error}"));
    assert!(
        stopped as u64 > 4 * SEEDS && copies as u64 > 4 * SEEDS,
        "{stopped} stops, {copies} copies"
    );
}

/// The members whose disruption the planner's next record begins, and the phase of each.
fn chosen(world: &mut World) -> Vec<(Ordinal, DisruptionPhase)> {
    let stored = world.record.clone().unwrap();
    world.read_topology(stored.self_managed.unwrap().coordinator.unwrap(), stored.revision);
    let record = world.with_view(quorate_planner::plan).record.unwrap();
    record
        .self_managed
        .unwrap()
        .disruptions
        .into_iter()
        .map(|(member, disruption)| (member, disruption.phase))
        .collect()
}

fn outdated(seed: u64) -> World {
    let mut world = World::new(seed, 8, |random| (random.random_range(2..=3), false), 12);
    (world.spec_version, world.goal.self_managed.max_unavailable_members) = (1, 1);
    world
}

#[test]
fn the_first_to_go_has_the_fewest_leaders_and_then_the_fewest_replicas() {
    for seed in 0..200 {
        let mut world = outdated(seed);
        let [(first, DisruptionPhase::Draining)] = chosen(&mut world)[..] else {
            panic!("seed {seed}")
        };
        let load = |member| {
            let leaders =
                world.held_by(member).filter(|replica| replica.role == ReplicaRole::Leader).count();
            (leaders, world.held_by(member).count())
        };
        let others = world.members.keys().filter(|ordinal| world.cluster_leader != Some(**ordinal));
        assert_eq!(Some(load(first)), others.map(|ordinal| load(*ordinal)).min(), "seed {seed}");
    }
}

#[test]
fn members_that_do_not_run_go_first_whatever_the_limits() {
    for seed in 0..200 {
        let mut world = outdated(seed);
        let coordinator =
            world.record.as_ref().and_then(|record| record.self_managed.as_ref()?.coordinator);
        let down = Vec::from_iter(
            world
                .members
                .keys()
                .copied()
                .filter(|ordinal| Some(*ordinal) != coordinator)
                .skip(seed as usize % 5)
                .take(2),
        );
        down.iter().for_each(|member| world.halt(*member));
        assert_eq!(
            chosen(&mut world),
            Vec::from_iter(down.iter().map(|ordinal| (*ordinal, DisruptionPhase::Updating))),
            "seed {seed}"
        );
    }
}

#[test]
fn a_lone_member_with_a_shard_waits_and_says_why() {
    let mut world = World::new(0, 1, |_| (1, false), 1);
    world.spec_version = 1;
    let stuck = world.converge().unwrap_err();
    assert!(
        stuck.contains("s-0 holds the only replica of c/0, and no other member could take a copy"),
        "{stuck}"
    );
    assert_eq!(world.stopped, []);
}

#[test]
fn new_members_get_an_even_share() {
    for seed in 0..50 {
        let mut world = World::new(seed, 3, |_| (2, false), 9);
        world.goal.members = (0..6).map(Ordinal).collect();
        world.converge().unwrap();
        assert!(
            world.members.keys().all(|ordinal| world.held_by(*ordinal).count() == 3),
            "seed {seed}"
        );
    }
}

#[test]
fn thirty_members_take_at_most_a_third_of_the_rounds() {
    for seed in 0..5 {
        let [managed, single] =
            update_rounds(Layout { members: 30, shards: 30, replicas: 3 }, seed).unwrap();
        assert!(single == 30 && managed <= 10, "{managed} and {single} with seed {seed}");
    }
}

//! Servers that agree among themselves on who belongs.

use std::time::Duration;

use quorate_api::{
    DesiredState, DiskId, Durability, Group, History, Kind, OperationPhase, Ordinal, Source,
};
use quorate_planner::{RequestedAction, Wait, routes};
use quorate_protocol::{Activity, GroupState, Membership, Server};

use crate::scene::{Scene, source, writes};

/// Member 0 writes, and all are in its component.
fn group(size: u16) -> Scene {
    let mut scene = Scene::serving(size, Durability::Required);
    scene.goal.kind = Kind::Group;
    let group = Group { bootstrap_disk: Some(DiskId(0)), ..Group::halted(0, false) };
    scene.record.as_mut().expect("there is a record").group = Some(group);
    let all = Vec::from_iter(0..size);
    scene.deliver(&all);
    unite(&mut scene, &all);
    scene
}

fn unite(scene: &mut Scene, members: &[u16]) {
    for &member in members {
        let component = members.iter().map(|&it| (source(it), Ordinal(it))).collect();
        scene.seen(member).membership = Some(Membership {
            superseded: None,
            changes_schema: false,
            state: GroupState::Synced,
            component,
            ended: None,
        });
    }
}

fn stand(scene: &mut Scene, member: u16, standing: GroupState) {
    let membership = Membership {
        superseded: None,
        changes_schema: false,
        state: standing,
        component: Default::default(),
        ended: None,
    };
    scene.seen(member).membership = Some(membership);
}

/// It has stored the record, has no server, and holds this.
fn halt(scene: &mut Scene, member: u16, applied: History) {
    scene.deliver(&[member]);
    stand(scene, member, GroupState::Halted);
    let seen = scene.seen(member);
    (seen.server, seen.confirmed, seen.ready) = (Server::Down, true, false);
    seen.replication.activity = Activity::Detached { quiet: false };
    let (source, received) = (Source::Server(String::new()), History::default());
    seen.replication.position = Some(quorate_protocol::Position { source, applied, received });
}

/// Every server has crashed, and the members hold so many writes.
fn halted(held: &[u64]) -> Scene {
    let mut scene = group(held.len() as u16);
    for member in 0..held.len() as u16 {
        scene.crash(member);
        stand(&mut scene, member, GroupState::Joining);
    }
    scene.step();
    scene.step();
    assert_eq!(founder(&scene), None);
    (0..).zip(held).for_each(|(member, held)| halt(&mut scene, member, writes(*held)));
    scene
}

/// Its new disk gets the seat.
fn wipe(scene: &mut Scene, member: u16) {
    let seen = scene.seen(member);
    (seen.disk, seen.server) = (DiskId(100 + u64::from(member)), Server::Empty);
    (seen.record, seen.replication.position) = (None, None);
    scene.step();
}

fn founder(scene: &Scene) -> Option<DiskId> {
    scene.record().group.as_ref()?.bootstrap_disk
}

#[test]
fn no_time_out_picks_a_worse_founder_and_the_wait_names_the_silent_member() {
    let mut scene = halted(&[10, 10, 12]);
    let late = scene.silence(2);
    for seconds in [0, 60, 86_400] {
        scene.stage_age = Duration::from_secs(seconds);
        assert_eq!(scene.plan().wait, Some(Wait::ForPositions([Ordinal(2)].into())));
        assert!(scene.report().message.contains("Waiting for shop-2 to report what it holds"));
    }
    scene.observations.insert(Ordinal(2), late);
    scene.advance();
    assert_eq!(founder(&scene), Some(DiskId(2)));
}

#[test]
fn emptied_member_is_never_the_founder() {
    let mut scene = halted(&[12, 9, 10]);
    wipe(&mut scene, 0);
    scene.advance();
    assert_eq!(founder(&scene), Some(DiskId(2)));
}

#[test]
fn loss_of_most_disks_needs_a_user() {
    let mut scene = halted(&[10, 10, 10]);
    wipe(&mut scene, 0);
    wipe(&mut scene, 1);
    assert_eq!(scene.plan().wait, Some(Wait::DisksLost(Some(Ordinal(2)))));
    let report = scene.report();
    assert!(report.stuck && report.message.contains("--from shop-2 --accept-data-loss"));
}

#[test]
fn backup_writer_takes_over_first() {
    let mut scene = group(5);
    scene.goal.draining.insert(Ordinal(1));
    let backup = scene.look(routes).successor;
    assert_eq!(backup, Some(Ordinal(2)));
    scene.silence(0);
    unite(&mut scene, &[1, 2, 3, 4]);
    scene.step();
    assert_eq!(scene.advance().primary(), backup);
}

#[test]
fn even_size_earns_a_caution() {
    assert!(
        group(4).report().size_warning.is_some_and(|words| words.contains("Use an odd number"))
    );
    assert_eq!(group(5).report().size_warning, None);
    assert_eq!(Scene::serving(4, Durability::Required).report().size_warning, None);
}

#[test]
fn only_voter_founds_again_though_it_flushed_no_position() {
    let mut scene = halted(&[10]);
    halt(&mut scene, 0, History::default());
    scene.advance();
    assert_eq!(founder(&scene), Some(DiskId(0)));
}

#[test]
fn next_joiner_waits_until_the_last_has_heard_of_its_turn() {
    let mut scene = halted(&[10, 10, 10]);
    scene.advance();
    scene.deliver(&[0]);
    scene.seen(0).server = Server::Running;
    unite(&mut scene, &[0]);
    stand(&mut scene, 1, GroupState::Outside);
    while scene.plan().record.is_some() {
        scene.advance();
    }
    assert_eq!([scene.duty(1), scene.duty(2)], [&DesiredState::Follow, &DesiredState::Hold]);
}

#[test]
fn record_that_is_lost_before_a_founder_is_known_opens_another_era() {
    let mut scene = halted(&[10, 10, 10]);
    scene.record = None;
    let rebuilt = scene.advance();
    assert_eq!(rebuilt.group, Some(Group::halted(rebuilt.epoch, false)));
}

#[test]
fn recovery_fails_if_its_member_loses_its_disk() {
    let mut scene = halted(&[10, 10, 10]);
    scene.ask(RequestedAction::Recover(Ordinal(1)));
    scene.advance();
    assert_eq!(scene.phase(), OperationPhase::Running);
    wipe(&mut scene, 1);
    assert_eq!(scene.phase(), OperationPhase::Failed);
}

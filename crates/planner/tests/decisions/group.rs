//! Servers that agree among themselves on who belongs.

use std::time::Duration;

use quorate_api::{
    DesiredState, DiskId, Durability, Group, History, Kind, OperationPhase, Ordinal, Source,
};
use quorate_planner::{RequestedAction, Wait, routes};
use quorate_protocol::{Activity, GroupState, Membership, Server};

use crate::test_cluster::{TestCluster, source, writes};

/// Member 0 writes, and all are in its component.
fn group(size: u16) -> TestCluster {
    let mut cluster = TestCluster::serving(size, Durability::Required);
    cluster.goal.kind = Kind::Group;
    let group = Group { bootstrap_disk: Some(DiskId(0)), ..Group::halted(0, false) };
    cluster.record.as_mut().expect("there is a record").group = Some(group);
    let all = Vec::from_iter(0..size);
    cluster.deliver(&all);
    unite(&mut cluster, &all);
    cluster
}

fn unite(cluster: &mut TestCluster, members: &[u16]) {
    for &member in members {
        let component = members.iter().map(|&member| (source(member), Ordinal(member))).collect();
        cluster.seen(member).membership = Some(Membership {
            superseded: None,
            changes_schema: false,
            state: GroupState::Synced,
            component,
            ended: None,
        });
    }
}

fn set_state(cluster: &mut TestCluster, member: u16, state: GroupState) {
    let membership = Membership {
        superseded: None,
        changes_schema: false,
        state,
        component: Default::default(),
        ended: None,
    };
    cluster.seen(member).membership = Some(membership);
}

/// Makes a member store the record, stop its server, and report that it holds `applied`.
fn halt(cluster: &mut TestCluster, member: u16, applied: History) {
    cluster.deliver(&[member]);
    set_state(cluster, member, GroupState::Halted);
    let seen = cluster.seen(member);
    (seen.server, seen.confirmed, seen.ready) = (Server::Down, true, false);
    seen.replication.activity = Activity::Detached { quiet: false };
    let (source, received) = (Source::Server(String::new()), History::default());
    seen.replication.position = Some(quorate_protocol::Position { source, applied, received });
}

/// Every server has crashed, and the members hold so many writes.
fn halted(held: &[u64]) -> TestCluster {
    let mut cluster = group(held.len() as u16);
    for member in 0..held.len() as u16 {
        cluster.crash(member);
        set_state(&mut cluster, member, GroupState::Joining);
    }
    cluster.step();
    cluster.step();
    assert_eq!(bootstrap_disk(&cluster), None);
    (0..).zip(held).for_each(|(member, held)| halt(&mut cluster, member, writes(*held)));
    cluster
}

/// Gives a member an empty disk, and lets the planner record that.
fn wipe(cluster: &mut TestCluster, member: u16) {
    let seen = cluster.seen(member);
    (seen.disk, seen.server) = (DiskId(100 + u64::from(member)), Server::Empty);
    (seen.record, seen.replication.position) = (None, None);
    cluster.step();
}

fn bootstrap_disk(cluster: &TestCluster) -> Option<DiskId> {
    cluster.record().group.as_ref()?.bootstrap_disk
}

#[test]
fn no_time_out_picks_a_worse_member_to_bootstrap_and_the_wait_names_the_silent_member() {
    let mut cluster = halted(&[10, 10, 12]);
    let late = cluster.disconnect(2);
    for seconds in [0, 60, 86_400] {
        cluster.stage_age = Duration::from_secs(seconds);
        assert_eq!(cluster.plan().wait, Some(Wait::ForPositions([Ordinal(2)].into())));
        assert!(cluster.report().message.contains("Waiting for shop-2 to report what it holds"));
    }
    cluster.observations.insert(Ordinal(2), late);
    cluster.advance();
    assert_eq!(bootstrap_disk(&cluster), Some(DiskId(2)));
}

#[test]
fn emptied_member_never_bootstraps_the_group() {
    let mut cluster = halted(&[12, 9, 10]);
    wipe(&mut cluster, 0);
    cluster.advance();
    assert_eq!(bootstrap_disk(&cluster), Some(DiskId(2)));
}

#[test]
fn loss_of_most_disks_needs_a_user() {
    let mut cluster = halted(&[10, 10, 10]);
    wipe(&mut cluster, 0);
    wipe(&mut cluster, 1);
    assert_eq!(cluster.plan().wait, Some(Wait::DisksLost(Some(Ordinal(2)))));
    let report = cluster.report();
    assert!(report.stuck && report.message.contains("--from shop-2 --accept-data-loss"));
}

#[test]
fn backup_writer_takes_over_first() {
    let mut cluster = group(5);
    cluster.goal.draining.insert(Ordinal(1));
    let backup = cluster.with_view(routes).successor;
    assert_eq!(backup, Some(Ordinal(2)));
    cluster.disconnect(0);
    unite(&mut cluster, &[1, 2, 3, 4]);
    cluster.step();
    assert_eq!(cluster.advance().primary(), backup);
}

#[test]
fn even_size_gets_a_warning() {
    assert!(
        group(4).report().size_warning.is_some_and(|words| words.contains("Use an odd number"))
    );
    assert_eq!(group(5).report().size_warning, None);
    assert_eq!(TestCluster::serving(4, Durability::Required).report().size_warning, None);
}

#[test]
fn only_voter_bootstraps_again_though_it_flushed_no_position() {
    let mut cluster = halted(&[10]);
    halt(&mut cluster, 0, History::default());
    cluster.advance();
    assert_eq!(bootstrap_disk(&cluster), Some(DiskId(0)));
}

#[test]
fn next_joiner_waits_until_the_last_has_heard_of_its_turn() {
    let mut cluster = halted(&[10, 10, 10]);
    cluster.advance();
    cluster.deliver(&[0]);
    cluster.seen(0).server = Server::Running;
    unite(&mut cluster, &[0]);
    set_state(&mut cluster, 1, GroupState::Outside);
    while cluster.plan().record.is_some() {
        cluster.advance();
    }
    assert_eq!(
        [cluster.desired_state(1), cluster.desired_state(2)],
        [&DesiredState::Follow, &DesiredState::Hold]
    );
}

#[test]
fn record_that_is_lost_before_a_member_is_chosen_to_bootstrap_opens_another_generation() {
    let mut cluster = halted(&[10, 10, 10]);
    cluster.record = None;
    let rebuilt = cluster.advance();
    assert_eq!(rebuilt.group, Some(Group::halted(rebuilt.epoch, false)));
}

#[test]
fn recovery_fails_if_its_member_loses_its_disk() {
    let mut cluster = halted(&[10, 10, 10]);
    cluster.ask(RequestedAction::Recover(Ordinal(1)));
    cluster.advance();
    assert_eq!(cluster.phase(), OperationPhase::Running);
    wipe(&mut cluster, 1);
    assert_eq!(cluster.phase(), OperationPhase::Failed);
}

//! What becomes of a member that returns.

use quorate_api::{DesiredState, DiskId, Durability, History, Ordinal, Source, Vote};
use quorate_protocol::{ReplicationFailure, Server};

use crate::test_cluster::{TestCluster, source, writes};

/// Member 0 comes back with `history`, after member 1 took over.
fn returned(durability: Durability, history: History) -> TestCluster {
    let mut cluster = TestCluster::serving(3, durability);
    let old = cluster.seen(0).clone();
    cluster.crash(0);
    cluster.advance();
    cluster.deliver(&[0, 1, 2]);
    cluster.advance();
    cluster.deliver(&[0, 1, 2]);
    for member in [1, 2] {
        cluster.position(member).applied =
            writes(10).union(&History::from_iter([(Source::Markers, 2, 2)]));
    }
    cluster.advance();
    *cluster.seen(0) = old;
    cluster.position(0).applied = history;
    cluster.deliver(&[0, 1, 2]);
    cluster
}

fn eleventh() -> History {
    writes(11).without(&writes(10))
}

#[test]
fn deposed_primary_with_nothing_extra_follows() {
    let mut cluster = returned(Durability::Required, writes(10));
    cluster.advance();
    assert_eq!(cluster.desired_state(0), &DesiredState::Follow);
}

#[test]
fn tail_is_saved_and_the_old_data_kept_while_there_is_room() {
    let mut cluster = returned(Durability::Required, writes(11));
    cluster.advance();
    assert!(
        matches!(cluster.desired_state(0), DesiredState::Copy(order) if order.tail == eleventh())
    );
}

#[test]
fn full_disk_is_generationsed_only_while_another_replica_holds_the_marker() {
    let mut cluster = returned(Durability::Required, writes(11));
    cluster.seen(0).room_for_copy = false;
    let desired_state = |cluster: &TestCluster| {
        cluster.plan().record.map(|next| next.members[&Ordinal(0)].desired_state.clone())
    };
    assert_eq!(desired_state(&cluster), Some(DesiredState::Erase { tail: eleventh() }));
    cluster.disconnect(2);
    assert!(matches!(desired_state(&cluster), Some(DesiredState::Copy(_))));
}

#[test]
fn tail_under_async_is_errant() {
    let mut cluster = returned(Durability::Async, writes(11));
    cluster.advance();
    assert_eq!(cluster.desired_state(0), &DesiredState::Quarantine { errant: eleventh() });
}

#[test]
fn replica_ahead_of_the_primarys_report_is_left_alone() {
    let mut cluster = TestCluster::three();
    cluster.position(1).applied = writes(50);
    assert_eq!(cluster.plan().record, None);
}

#[test]
fn write_on_a_replica_quarantines_it() {
    let errant = History::from_iter([(source(1), 1, 3)]);
    let mut cluster = TestCluster::three();
    cluster.position(1).applied = writes(10).union(&errant);
    cluster.advance();
    assert_eq!(cluster.desired_state(1), &DesiredState::Quarantine { errant });
}

#[test]
fn wiped_voter_stays_one_of_the_voters_and_does_not_count() {
    let mut cluster = TestCluster::three();
    let seen = cluster.seen(2);
    (seen.disk, seen.server, seen.record) = (DiskId(99), Server::Empty, None);
    let record = cluster.advance();
    assert_eq!((record.members[&Ordinal(2)].vote, record.read_quorum()), (Vote::Lost, 2));
}

#[test]
fn tail_is_rewound_in_place_only_once_another_replica_holds_the_marker() {
    let mut cluster = returned(Durability::Required, writes(11));
    cluster.goal.log.rewinds = true;
    let rewinds =
        |cluster: &TestCluster| match &cluster.plan().record?.members[&Ordinal(0)].desired_state {
            DesiredState::Copy(order) => Some(order.rewind),
            _ => None,
        };
    assert_eq!(rewinds(&cluster), Some(true));
    cluster.position(2).applied = writes(10);
    assert_eq!(rewinds(&cluster), None);
    cluster.disconnect(2);
    assert_eq!(rewinds(&cluster), Some(false));
}

#[test]
fn copy_from_the_primary_goes_on_past_one_late_reading() {
    let mut cluster = TestCluster::three();
    let seen = cluster.seen(2);
    (seen.replication.failure, seen.problem) =
        (Some(ReplicationFailure::ApplierStuck), Some("duplicate".into()));
    cluster.step();
    assert!(
        matches!(cluster.desired_state(2), DesiredState::Copy(order) if order.donor == Ordinal(0))
    );
    (cluster.seen(2).confirmed, cluster.seen(0).replication.position) = (false, None);
    assert_eq!(cluster.plan().record, None);
}

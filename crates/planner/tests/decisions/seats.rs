//! What becomes of a member that returns.

use quorate_api::{DesiredState, DiskId, Durability, History, Ordinal, Source, Vote};
use quorate_protocol::{ReplicationFailure, Server};

use crate::scene::{Scene, source, writes};

/// Member 0 comes back with `history`, after member 1 took over.
fn returned(durability: Durability, history: History) -> Scene {
    let mut scene = Scene::serving(3, durability);
    let old = scene.seen(0).clone();
    scene.crash(0);
    scene.advance();
    scene.deliver(&[0, 1, 2]);
    scene.advance();
    scene.deliver(&[0, 1, 2]);
    for member in [1, 2] {
        scene.position(member).applied =
            writes(10).union(&History::from_iter([(Source::Markers, 2, 2)]));
    }
    scene.advance();
    *scene.seen(0) = old;
    scene.position(0).applied = history;
    scene.deliver(&[0, 1, 2]);
    scene
}

fn eleventh() -> History {
    writes(11).without(&writes(10))
}

#[test]
fn deposed_primary_with_nothing_extra_follows() {
    let mut scene = returned(Durability::Required, writes(10));
    scene.advance();
    assert_eq!(scene.duty(0), &DesiredState::Follow);
}

#[test]
fn tail_is_saved_and_the_old_data_kept_while_there_is_room() {
    let mut scene = returned(Durability::Required, writes(11));
    scene.advance();
    assert!(matches!(scene.duty(0), DesiredState::Copy(order) if order.tail == eleventh()));
}

#[test]
fn full_disk_is_erased_only_while_another_replica_holds_the_marker() {
    let mut scene = returned(Durability::Required, writes(11));
    scene.seen(0).room_for_copy = false;
    let duty = |scene: &Scene| {
        scene.plan().record.map(|next| next.members[&Ordinal(0)].desired_state.clone())
    };
    assert_eq!(duty(&scene), Some(DesiredState::Erase { tail: eleventh() }));
    scene.silence(2);
    assert!(matches!(duty(&scene), Some(DesiredState::Copy(_))));
}

#[test]
fn tail_under_async_is_errant() {
    let mut scene = returned(Durability::Async, writes(11));
    scene.advance();
    assert_eq!(scene.duty(0), &DesiredState::Quarantine { errant: eleventh() });
}

#[test]
fn replica_ahead_of_the_primarys_report_is_left_alone() {
    let mut scene = Scene::three();
    scene.position(1).applied = writes(50);
    assert_eq!(scene.plan().record, None);
}

#[test]
fn write_on_a_replica_quarantines_it() {
    let forged = History::from_iter([(source(1), 1, 3)]);
    let mut scene = Scene::three();
    scene.position(1).applied = writes(10).union(&forged);
    scene.advance();
    assert_eq!(scene.duty(1), &DesiredState::Quarantine { errant: forged });
}

#[test]
fn wiped_voter_stays_one_of_the_voters_and_does_not_count() {
    let mut scene = Scene::three();
    let seen = scene.seen(2);
    (seen.disk, seen.server, seen.record) = (DiskId(99), Server::Empty, None);
    let record = scene.advance();
    assert_eq!((record.members[&Ordinal(2)].vote, record.read_quorum()), (Vote::Lost, 2));
}

#[test]
fn tail_is_rewound_in_place_only_once_another_replica_holds_the_marker() {
    let mut scene = returned(Durability::Required, writes(11));
    scene.goal.log.rewinds = true;
    let rewinds = |scene: &Scene| match &scene.plan().record?.members[&Ordinal(0)].desired_state {
        DesiredState::Copy(order) => Some(order.rewind),
        _ => None,
    };
    assert_eq!(rewinds(&scene), Some(true));
    scene.position(2).applied = writes(10);
    assert_eq!(rewinds(&scene), None);
    scene.silence(2);
    assert_eq!(rewinds(&scene), Some(false));
}

#[test]
fn copy_from_the_primary_goes_on_past_one_late_reading() {
    let mut scene = Scene::three();
    let seen = scene.seen(2);
    (seen.replication.failure, seen.problem) =
        (Some(ReplicationFailure::ApplierStuck), Some("duplicate".into()));
    scene.step();
    assert!(matches!(scene.duty(2), DesiredState::Copy(order) if order.donor == Ordinal(0)));
    (scene.seen(2).confirmed, scene.seen(0).replication.position) = (false, None);
    assert_eq!(scene.plan().record, None);
}

//! Who is suspected, and who is chosen.

use std::time::Duration;

use quorate_api::{Cause, Durability, History, Ordinal, Stage, Step};
use quorate_planner::{Plan, Wait};
use quorate_protocol::{Activity, Contact};

use crate::scene::{Scene, source, writes};

#[test]
fn healthy_cluster_needs_no_plan() {
    for members in 1..=9 {
        assert_eq!(Scene::serving(members, Durability::Required).plan(), Plan::default());
    }
}

#[test]
fn primary_that_only_the_operator_cannot_reach_stays() {
    let mut scene = Scene::three();
    scene.silence(0);
    scene.seen(1).replication.contact = Contact::Silent;
    assert_eq!(scene.plan(), Plan::default());
    scene.seen(2).replication.contact = Contact::Silent;
    assert_eq!(scene.advance().stage, Stage::Fencing { cause: Cause::Silent });
}

#[test]
fn marker_that_replicas_hold_and_never_acknowledge_is_written_again() {
    let mut scene = Scene::three();
    scene.record.as_mut().unwrap().stage = Stage::Promoting { cause: Cause::Stopped };
    scene.deliver(&[0, 1, 2]);
    scene.seen(0).replication.activity = Activity::Leading { serving: false, starved: true };
    assert_eq!(scene.plan().record, None);
    scene.stage_age = Duration::MAX;
    assert_eq!(scene.advance().stage, Stage::Fencing { cause: Cause::Silent });
}

#[test]
fn stale_replica_is_not_promoted_alone() {
    let mut scene = Scene::three();
    scene.silence(1);
    scene.fail_over(&[2]);
    scene.stage_age = Duration::MAX;
    assert!(matches!(scene.plan().wait, Some(Wait::ForFencedVoters { needed: 2, .. })));
}

#[test]
fn replica_that_received_most_wins_though_it_applied_least() {
    let mut scene = Scene::three();
    (scene.position(2).applied, scene.position(2).received) = (writes(1), writes(11));
    scene.fail_over(&[1, 2]);
    assert_eq!(scene.advance().primary(), Some(Ordinal(2)));
}

#[test]
fn errant_replica_is_passed_over_and_blocks_if_it_alone_has_the_newest() {
    let forged = History::from_iter([(source(1), 1, 1)]);
    let mut scene = Scene::three();
    scene.fail_over(&[1, 2]);
    scene.position(1).applied = writes(10).union(&forged);
    assert_eq!(scene.plan().record.and_then(|record| record.primary()), Some(Ordinal(2)));
    scene.position(1).applied = writes(11).union(&forged);
    assert_eq!(scene.plan().wait, Some(Wait::BestCannotLead(Ordinal(1))));
}

#[test]
fn primary_cut_off_from_its_peers_is_not_chosen_again() {
    let mut scene = Scene::three();
    scene.position(0).applied = writes(11);
    scene.seen(1).replication.contact = Contact::Silent;
    scene.seen(2).replication.contact = Contact::Silent;
    scene.advance();
    scene.deliver(&[0]);
    assert_eq!(scene.plan().record, None);
    scene.deliver(&[1, 2]);
    assert_eq!(scene.advance().primary(), Some(Ordinal(1)));
}

#[test]
fn async_failover_waits_out_a_primary_that_cannot_be_reached() {
    let mut scene = Scene::serving(3, Durability::Async);
    scene.fail_over(&[1, 2]);
    assert_eq!(scene.plan().wait, Some(Wait::ForSelfFence(Ordinal(0))));
    for member in [1, 2] {
        scene.seen(member).replication.activity = Activity::Detached { quiet: true };
    }
    assert_eq!(scene.advance().primary(), Some(Ordinal(1)));
}

#[test]
fn only_preferred_goes_on_without_its_replica() {
    for (durability, acks) in [(Durability::Preferred, Some(0)), (Durability::Required, None)] {
        let mut scene = Scene::serving(2, durability);
        scene.crash(1);
        assert_eq!(scene.plan().record, None, "the primary may have died with it");
        scene.seen(0).replication.activity = Activity::Leading { serving: true, starved: true };
        assert_eq!(scene.plan().record.map(|record| record.quorum.acks), acks);
    }
}

#[test]
fn lost_record_is_rebuilt_only_when_every_voter_answers() {
    let mut scene = Scene::three();
    scene.record = None;
    let late = scene.silence(2);
    assert_eq!(scene.plan().wait, Some(Wait::ForStoredRecords([Ordinal(2)].into())));
    scene.observations.insert(Ordinal(2), late);
    assert!(scene.advance().epoch > 2);
}

#[test]
fn primary_is_not_deposed_for_a_successor_that_has_stopped_answering() {
    let mut scene = Scene::three();
    scene.ask(quorate_planner::RequestedAction::Switchover(Some(Ordinal(2))));
    scene.advance();
    scene.deliver(&[0, 1]);
    assert_eq!(scene.plan().record, None);
    scene.stage_age = Duration::from_secs(6);
    assert_eq!(scene.advance().primary(), Some(Ordinal(0)));
}

#[test]
fn draining_primary_hands_over_only_to_a_member_that_stays() {
    let mut scene = Scene::three();
    scene.goal.draining = [0, 1, 2].map(Ordinal).into();
    assert_eq!(scene.plan(), Plan::default());
    scene.goal.draining.remove(&Ordinal(2));
    assert!(!scene.plan().urgent);
    assert_eq!(scene.advance().step(), Some(&Step::Pause { to: Ordinal(2) }));
}

#[test]
fn every_step_of_a_failover_is_urgent() {
    let mut scene = Scene::three();
    scene.crash(0);
    for _open_choose_serve in 0..3 {
        assert!(scene.plan().urgent);
        scene.advance();
        scene.deliver(&[1, 2]);
    }
}

#[test]
fn evictions_leave_a_majority_but_can_always_take_one_member() {
    let keep = |size| Scene::serving(size, Durability::Required).look(quorate_planner::routes).keep;
    assert_eq!([1, 2, 3, 4, 5, 9].map(keep), [0, 1, 2, 3, 3, 5]);
}

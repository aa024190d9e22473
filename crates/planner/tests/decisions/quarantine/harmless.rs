//! Transactions on a replica that change no row, and so are no reason for a quarantine.

use quorate_api::{DesiredState, History, Ordinal, Phase};

use super::forged;
use crate::scene::{Scene, source, writes};

/// Readers have run `FLUSH TABLES` on both replicas.
fn flushed() -> Scene {
    let mut scene = Scene::three();
    for member in [1, 2] {
        scene.give(&[member], &forged(member));
        scene.seen(member).harmless = forged(member);
    }
    scene
}

#[test]
fn harmless_transactions_are_covered_while_their_replicas_go_on_following() {
    let mut scene = flushed();
    for member in [1, 2] {
        assert_eq!(scene.next_reasons(), [""; 0]);
        scene.step();
        assert_eq!(
            scene.record().rollout.inject_empty.as_ref().unwrap().transactions,
            forged(member)
        );
        assert_eq!((scene.duty(1), scene.duty(2)), (&DesiredState::Follow, &DesiredState::Follow));
        assert_eq!(scene.report().phase, Phase::Ready);
        scene.give(&[0, 1, 2], &forged(member));
        scene.step();
        scene.seen(member).harmless = History::default();
    }
    assert_eq!((scene.plan().record, scene.record().rollout.differing.len()), (None, 0));
}

#[test]
fn harmless_transactions_neither_stop_a_failover_nor_outweigh_a_write() {
    let mut scene = flushed();
    scene.give(&[1], &History::from_iter([(source(1), 4, 9)]));
    scene.seen(1).harmless = History::from_iter([(source(1), 1, 9)]);
    scene.give(&[2], &writes(11));
    scene.fail_over(&[1, 2]);
    assert_eq!(scene.advance().primary(), Some(Ordinal(2)));
    scene.deliver(&[1, 2]);
    scene.settle();
    assert_eq!(scene.duty(1), &DesiredState::Follow);
}

//! Transactions on a replica that change no row, and so are no reason for a quarantine.

use quorate_api::{DesiredState, History, Ordinal, Phase};

use super::errant;
use crate::test_cluster::{TestCluster, source, writes};

/// Readers have run `FLUSH TABLES` on both replicas.
fn flushed() -> TestCluster {
    let mut cluster = TestCluster::three();
    for member in [1, 2] {
        cluster.give(&[member], &errant(member));
        cluster.seen(member).harmless = errant(member);
    }
    cluster
}

#[test]
fn harmless_transactions_get_empty_ones_while_their_replicas_go_on_following() {
    let mut cluster = flushed();
    for member in [1, 2] {
        assert_eq!(cluster.next_reasons(), [""; 0]);
        cluster.step();
        assert_eq!(
            cluster.record().rollout.inject_empty.as_ref().unwrap().transactions,
            errant(member)
        );
        assert_eq!(
            (cluster.desired_state(1), cluster.desired_state(2)),
            (&DesiredState::Follow, &DesiredState::Follow)
        );
        assert_eq!(cluster.report().phase, Phase::Ready);
        cluster.give(&[0, 1, 2], &errant(member));
        cluster.step();
        cluster.seen(member).harmless = History::default();
    }
    assert_eq!((cluster.plan().record, cluster.record().rollout.differing.len()), (None, 0));
}

#[test]
fn harmless_transactions_neither_stop_a_failover_nor_outweigh_a_write() {
    let mut cluster = flushed();
    cluster.give(&[1], &History::from_iter([(source(1), 4, 9)]));
    cluster.seen(1).harmless = History::from_iter([(source(1), 1, 9)]);
    cluster.give(&[2], &writes(11));
    cluster.fail_over(&[1, 2]);
    assert_eq!(cluster.advance().primary(), Some(Ordinal(2)));
    cluster.deliver(&[1, 2]);
    cluster.settle();
    assert_eq!(cluster.desired_state(1), &DesiredState::Follow);
}

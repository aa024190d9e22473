//! What a hung or full disk leads to.

use quorate_api::{Cause, Durability, Ordinal, Stage, Step};
use quorate_protocol::{DiskFault, DiskFaultKind};

use crate::test_cluster::TestCluster;

/// The stage that follows when the primary has a lasting fault of that kind.
fn next_stage(mut cluster: TestCluster, kind: DiskFaultKind) -> Option<Stage> {
    cluster.seen(0).disk_fault = Some(DiskFault { kind, is_lasting: true });
    cluster.plan().record.map(|record| record.stage)
}

#[test]
fn a_primary_with_a_faulty_disk_stays_unless_its_successor_would_have_a_quorum() {
    let failover = Some(Stage::Fencing { cause: Cause::DiskFault });
    for (members, expected) in [(1, None), (2, None), (3, failover.clone()), (4, failover)] {
        let cluster = TestCluster::serving(members, Durability::Required);
        assert_eq!(next_stage(cluster, DiskFaultKind::Hung), expected, "{members}");
    }
    let mut cluster = TestCluster::three();
    cluster.seen(2).disk_fault = Some(DiskFault { kind: DiskFaultKind::Full, is_lasting: false });
    assert_eq!(next_stage(cluster, DiskFaultKind::Full), None);
}

#[test]
fn an_async_primary_with_a_full_disk_hands_over_its_last_writes() {
    let stage = next_stage(TestCluster::serving(3, Durability::Async), DiskFaultKind::Full);
    assert_eq!(stage, Some(Stage::Serving { step: Some(Step::Pause { to: Ordinal(1) }) }));
}

#[test]
fn an_old_agent_gets_a_cause_that_it_can_read() {
    let mut cluster = TestCluster::three();
    cluster.seen(2).protocol = 1;
    let stage = next_stage(cluster, DiskFaultKind::Hung);
    assert_eq!(stage, Some(Stage::Fencing { cause: Cause::Silent }));
}

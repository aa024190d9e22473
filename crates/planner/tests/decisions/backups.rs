//! Where backups are taken from, and how a restore starts a cluster.

mod life;

use quorate_api::{History, Ordinal, Phase, Source, Stage};
use quorate_planner::backups::backup_source;
use quorate_protocol::{RestoreProgress, Server, TaskStatus};

use crate::test_cluster::{TestCluster, writes};

fn source(cluster: &TestCluster) -> Option<u16> {
    cluster
        .with_view(|view| backup_source(view, cluster.report().phase))
        .map(|(member, _)| member.0)
}

#[test]
fn a_backup_comes_from_the_last_replica_in_line_and_holds_what_the_primary_does() {
    let mut cluster = TestCluster::three();
    cluster.position(2).applied = writes(7);
    let chosen = cluster.with_view(|view| backup_source(view, Phase::Ready));
    assert_eq!(chosen, Some((Ordinal(2), writes(10).writes())));
    cluster.seen(2).ready = false;
    assert_eq!(source(&cluster), Some(1));
    cluster.goal.draining.insert(Ordinal(1));
    assert_eq!(source(&cluster), Some(0));
    cluster.fail_over(&[1, 2]);
    assert_eq!(source(&cluster), None);
}

/// One empty member, which has been told to restore.
fn restoring() -> TestCluster {
    let mut cluster = TestCluster::serving(1, quorate_api::Durability::Preferred);
    (cluster.record, cluster.goal.restore) = (None, Some("old".into()));
    let seen = cluster.seen(0);
    (seen.record, seen.server, seen.replication.position) = (None, Server::Empty, None);
    cluster.step();
    cluster
}

#[test]
fn a_restored_cluster_numbers_its_epochs_and_barriers_after_those_in_its_data() {
    let mut cluster = restoring();
    assert_eq!(cluster.report().message, "shop-0 is restoring the data.");
    let mut position = TestCluster::three().position(0).clone();
    position.applied = History::from_iter([(Source::Markers, 1, 7), (Source::Barriers, 90, 90)]);
    (cluster.seen(0).server, cluster.seen(0).replication.position) =
        (Server::Running, Some(position));
    let record = cluster.advance();
    assert!(matches!(record.stage, Stage::Fencing { .. }));
    assert_eq!((record.epoch, record.revision), (8, 91));
}

#[test]
fn the_source_of_a_restore_changes_only_while_none_is_under_way() {
    let mut cluster = restoring();
    cluster.goal.restore = Some("other".into());
    let restore = Some(RestoreProgress { fetched: 1, total: 2 });
    cluster.seen(0).tasks = Some(TaskStatus { restore, ..TaskStatus::default() }.into());
    assert_eq!(cluster.plan().record, None);
    cluster.seen(0).tasks = None;
    assert_eq!(cluster.advance().restored.as_deref(), Some("other"));
}

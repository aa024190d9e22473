//! Where backups are taken from, and how a restore starts a cluster.

mod life;

use quorate_api::{History, Ordinal, Phase, Source, Stage};
use quorate_planner::backups::backup_source;
use quorate_protocol::{RestoreProgress, Server, TaskStatus};

use crate::scene::{Scene, writes};

fn source(scene: &Scene) -> Option<u16> {
    scene.look(|view| backup_source(view, scene.report().phase)).map(|(member, _)| member.0)
}

#[test]
fn a_backup_comes_from_the_last_replica_in_line_and_holds_what_the_primary_does() {
    let mut scene = Scene::three();
    scene.position(2).applied = writes(7);
    let chosen = scene.look(|view| backup_source(view, Phase::Ready));
    assert_eq!(chosen, Some((Ordinal(2), writes(10).writes())));
    scene.seen(2).ready = false;
    assert_eq!(source(&scene), Some(1));
    scene.goal.draining.insert(Ordinal(1));
    assert_eq!(source(&scene), Some(0));
    scene.fail_over(&[1, 2]);
    assert_eq!(source(&scene), None);
}

/// One empty member, which has been told to restore.
fn restoring() -> Scene {
    let mut scene = Scene::serving(1, quorate_api::Durability::Preferred);
    (scene.record, scene.goal.restore) = (None, Some("old".into()));
    let seen = scene.seen(0);
    (seen.record, seen.server, seen.replication.position) = (None, Server::Empty, None);
    scene.step();
    scene
}

#[test]
fn a_restored_cluster_numbers_its_epochs_and_barriers_after_those_in_its_data() {
    let mut scene = restoring();
    assert_eq!(scene.report().message, "shop-0 is restoring the data.");
    let mut position = Scene::three().position(0).clone();
    position.applied = History::from_iter([(Source::Markers, 1, 7), (Source::Barriers, 90, 90)]);
    (scene.seen(0).server, scene.seen(0).replication.position) = (Server::Running, Some(position));
    let record = scene.advance();
    assert!(matches!(record.stage, Stage::Fencing { .. }));
    assert_eq!((record.epoch, record.revision), (8, 91));
}

#[test]
fn the_source_of_a_restore_changes_only_while_none_is_under_way() {
    let mut scene = restoring();
    scene.goal.restore = Some("other".into());
    let restore = Some(RestoreProgress { fetched: 1, total: 2 });
    scene.seen(0).tasks = Some(TaskStatus { restore, ..TaskStatus::default() }.into());
    assert_eq!(scene.plan().record, None);
    scene.seen(0).tasks = None;
    assert_eq!(scene.advance().restored.as_deref(), Some("other"));
}

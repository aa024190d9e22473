//! The order of operations, and the life of the current one.

use std::sync::Arc;

use quorate_api::{DatabaseCluster, DatabaseOperation, OperationPhase, OperationStatus};
use quorate_planner::operations::{self, CurrentOperation, NextAction, PlatformProgress};
use quorate_planner::{Admitted, Obstacle, admit};
use serde_json::{Value, json};

use crate::resources::{PROFILE, cluster, resource, time};
use crate::test_cluster::TestCluster;

fn operation(name: &str, created: i64, mut spec: Value) -> DatabaseOperation {
    spec["cluster"] = "shop".into();
    resource(name, created, spec)
}

fn started(operation: DatabaseOperation) -> DatabaseOperation {
    let status = OperationStatus { started_at: Some(time(0)), ..Default::default() };
    DatabaseOperation { status: Some(status), ..operation }
}

fn current(all: &[&DatabaseOperation]) -> String {
    let queue = operations::queue(all.iter().copied(), None);
    queue.current.expect("one is unfinished").metadata.name
}

#[test]
fn operations_of_one_second_keep_their_order_when_their_status_is_written() {
    let [first, second, third] = [("c", 1), ("b", 2), ("a", 3)].map(|(name, version)| {
        let mut restart = operation(name, 0, json!({"restart": {}}));
        restart.metadata.resource_version = version.to_string();
        restart
    });
    let mut second = operations::queue([&first, &second, &third], None).updates.remove(0);
    second.metadata.resource_version = "9".into();
    assert_eq!(current(&[&third, &second, &first]), "c");
    assert_eq!(current(&[&third, &second]), "b");
}

#[test]
fn recover_overtakes_all_and_resolve_all_but_a_started_operation_on_one_member() {
    let waiting = operation("waiting", 0, json!({"restart": {}}));
    let restart = started(operation("restart", 1, json!({"restart": {}})));
    let resolve =
        operation("resolve", 2, json!({"resolve": {"member": "shop-1", "policy": "rebuild"}}));
    let switchover = started(operation("switchover", 3, json!({"switchover": {}})));
    let recover =
        operation("recover", 4, json!({"recover": {"from": "shop-1", "acceptDataLoss": true}}));
    let all = [&waiting, &restart, &resolve, &switchover, &recover];
    for (index, expected) in all.iter().enumerate() {
        assert_eq!(current(&all[..=index]), expected.metadata.name);
    }
}

#[test]
fn invalid_and_cancelled_operations_end_without_waiting_and_each_status_is_stored_once() {
    let all = [
        operation("first", 0, json!({"restart": {}})),
        operation("invalid", 1, json!({})),
        operation("cancelled", 2, json!({"restart": {}, "cancel": true})),
        operation("last", 3, json!({"restart": {}})),
    ];
    let updates = operations::queue(&all, None).updates;
    let phases: Vec<_> = updates.iter().map(DatabaseOperation::phase).collect();
    assert_eq!(
        phases,
        [OperationPhase::Failed, OperationPhase::Cancelled, OperationPhase::Pending]
    );
    assert_eq!(operations::queue(updates.iter().chain(&all[..1]), None).updates, []);
}

/// One operation on a cluster of three, which a test steps as the operator would.
struct Run {
    shop: TestCluster,
    cluster: DatabaseCluster,
    operation: DatabaseOperation,
    platform: PlatformProgress,
    seconds: i64,
}

impl Run {
    fn new(spec: Value) -> Self {
        let shop = TestCluster::three();
        let done = Some(Ok(()));
        Self {
            cluster: cluster(&shop, json!({"members": 3})),
            shop,
            operation: operation("change", 0, spec),
            platform: PlatformProgress {
                members: done.clone(),
                volumes: done.clone(),
                rotation: done,
                are_routes_applied: true,
            },
            seconds: 0,
        }
    }

    fn admitted(&self) -> Admitted {
        admit(&Arc::new(self.cluster.clone()), &[&PROFILE]).expect("the spec is valid")
    }

    fn next_action(&mut self) -> NextAction {
        let admitted = &self.admitted();
        let current =
            CurrentOperation { operation: &self.operation, admitted, now: time(self.seconds) };
        self.shop.request = current.request();
        self.shop.with_view(|view| current.next_action(view, &self.shop.report(), &self.platform))
    }

    /// Stores the next status, which must be the next action.
    fn store(&mut self) -> OperationStatus {
        match self.next_action() {
            NextAction::StoreStatus(next) => self.operation = *next,
            other => panic!("expected a status, not {other:?}"),
        }
        self.operation.status.clone().unwrap_or_default()
    }

    /// Patches the spec, which must be the next action.
    fn patch(&mut self) {
        let NextAction::PatchSpec(patch) = self.next_action() else { panic!("expected a patch") };
        self.cluster.spec = self.cluster.spec.patched(&patch).expect("the patch applies");
        self.cluster.metadata.generation = Some(2);
    }
}

#[test]
fn patch_is_stored_before_it_is_applied_and_a_relative_one_is_worked_out_once() {
    let mut run = Run::new(json!({"scale": {"by": 2}}));
    assert_eq!(json!(run.store().patch()), json!({"members": 5}));
    run.patch();
    assert_eq!(run.store().cluster_generation, Some(2));
    assert_eq!(run.cluster.spec.members, 5);
}

#[test]
fn operation_waits_for_the_watch_and_fails_if_a_later_spec_undoes_its_patch() {
    let mut run = Run::new(json!({"scale": {"members": 5}}));
    run.store();
    run.patch();
    run.store();
    run.cluster.spec.members = 3;
    run.cluster.metadata.generation = Some(1);
    assert_eq!(run.next_action(), NextAction::Wait);
    run.cluster.metadata.generation = Some(3);
    let status = run.store();
    assert_eq!(status.phase, OperationPhase::Failed);
    assert!(status.message.starts_with("A later change"), "{}", status.message);
}

#[test]
fn timeout_fails_an_operation_and_a_cancel_cancels_it() {
    let spec = json!({"scale": {"members": 5}, "timeout": "1m"});
    let mut run = Run::new(spec.clone());
    run.store();
    run.seconds = 60;
    assert!(matches!(run.next_action(), NextAction::PatchSpec(_)));
    run.seconds = 61;
    let status = run.store();
    assert_eq!(status.phase, OperationPhase::Failed);
    assert!(status.message.starts_with("It timed out after 60s. The spec was not changed."));

    let mut run = Run::new(spec);
    run.store();
    run.operation.spec.cancel = true;
    assert_eq!(run.store().phase, OperationPhase::Cancelled);
}

#[test]
fn settings_reach_the_spec_only_after_the_canary_has_run_on_them() {
    let mut run = Run::new(json!({"reconfigure": {"parameters": {"buffers": 9}}}));
    run.store();
    assert!(!run.store().phase.is_final());
    let admitted = &run.admitted();
    let current = CurrentOperation { operation: &run.operation, admitted, now: time(0) };
    let settings = current.canary_settings().unwrap();
    run.cluster.status.as_mut().unwrap().record.as_mut().unwrap().rollout.settings = settings;
    run.patch();
}

#[test]
fn operation_that_needs_servers_fails_on_a_stopped_cluster() {
    let first_phase = |spec| {
        let mut run = Run::new(spec);
        run.cluster.spec.stopped = true;
        run.store().phase
    };
    assert_eq!(first_phase(json!({"restart": {}})), OperationPhase::Failed);
    assert_eq!(first_phase(json!({"start": {}})), OperationPhase::Pending);
}

#[test]
fn success_waits_for_the_routes_and_for_no_unrelated_work() {
    let mut run = Run::new(json!({"rotatePasswords": {}}));
    run.platform.volumes = Some(Err(Obstacle::Blocked("The claim cannot grow.".into())));
    run.platform.are_routes_applied = false;
    run.store();
    assert_eq!(run.next_action(), NextAction::Wait);
    run.platform.are_routes_applied = true;
    assert_eq!(run.store().phase, OperationPhase::Succeeded);
    assert_eq!(operations::event(&run.operation).unwrap().reason, "OperationSucceeded");
}

#[test]
fn operation_does_not_start_on_a_paused_cluster() {
    let mut run = Run::new(json!({"restart": {}}));
    run.cluster
        .metadata
        .annotations
        .insert(DatabaseCluster::RECONCILE_ANNOTATION.into(), "false".into());
    assert_eq!(run.store().started_at, None);
    assert_eq!(run.next_action(), NextAction::Wait);
}

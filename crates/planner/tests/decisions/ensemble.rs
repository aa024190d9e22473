//! What a cluster does with the ensemble that it owns.

use quorate_api::{ClusterSpec, DatabaseCluster, Phase};
use quorate_planner::Obstacle;
use quorate_planner::ensemble::{self, OwnEnsemble};
use serde_json::json;

use crate::resources::cluster;
use crate::test_cluster::TestCluster;

#[test]
fn what_the_owner_drops_goes_and_what_a_user_set_stays() {
    let spec = |fields| serde_json::from_value::<ClusterSpec>(fields).unwrap();
    let stored = spec(
        json!({"engine": "test", "parameters": {"snapCount": 9}, "podTemplate": {"a": 1, "b": 2}}),
    );
    let patch = ensemble::patch(&stored, &spec(json!({"engine": "test", "podTemplate": {"b": 2}})));
    assert_eq!(json!(patch), json!({"podTemplate": {"a": null}}));
    let message = ensemble::patch_event("search", &patch).unwrap().message;
    assert!(message.starts_with("Set podTemplate as spec.solr.zookeeper of search"), "{message}");
}

#[test]
fn ensemble_is_created_after_its_owners_members_and_stops_after_them() {
    let mut owner = TestCluster::three();
    let own = OwnEnsemble { wanted: cluster(&owner, json!({})).into(), stored: None };
    let is_stopped = |owner: &TestCluster| {
        owner.with_view(|view| own.desired(view)).map(|next| next.spec.stopped)
    };
    owner.goal.stopped = true;
    assert_eq!(is_stopped(&owner), Some(false));
    owner.existing.values_mut().for_each(|member| member.instance = None);
    assert_eq!(is_stopped(&owner), Some(true));
    owner.existing.clear();
    assert_eq!(is_stopped(&owner), None);
}

#[test]
fn ensemble_is_an_obstacle_until_it_is_ready_on_its_present_spec() {
    let wanted = cluster(&TestCluster::three(), json!({}));
    let obstacle = |phase, observed_generation| {
        let mut stored: DatabaseCluster = wanted.clone();
        let status = stored.status.as_mut().unwrap();
        status.phase = phase;
        status.observed_generation = Some(observed_generation);
        OwnEnsemble { wanted: wanted.clone().into(), stored: Some(stored.into()) }
            .obstacle(false, None)
    };
    assert_eq!(obstacle(Phase::Ready, 1), None);
    assert!(matches!(obstacle(Phase::Ready, 0), Some(Obstacle::Waiting(_))));
    assert!(matches!(obstacle(Phase::Degraded, 1), Some(Obstacle::Failed(_))));
}

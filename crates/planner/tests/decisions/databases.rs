//! What becomes of a LogicalDatabase whose database is gone.

use quorate_api::{
    ClusterStatus, DatabaseCluster, DatabaseState, DiskId, EventType, LogicalDatabase, LogicalSpec,
    LogicalStatus, Metadata,
};
use quorate_planner::databases;

use crate::scene::Scene;

fn cluster(origin: u64) -> DatabaseCluster {
    let mut record = Scene::three().record().clone();
    record.origin = Some(DiskId(origin));
    let status = Some(ClusterStatus { record: Some(record), ..ClusterStatus::default() });
    let (metadata, spec) = Default::default();
    DatabaseCluster { metadata, spec, status, unreadable: None }
}

fn database(created_in: Option<String>) -> LogicalDatabase {
    let status = Some(LogicalStatus { claimed: true, created_in, ..LogicalStatus::default() });
    LogicalDatabase { status, ..LogicalDatabase::new(Metadata::default(), LogicalSpec::default()) }
}

#[test]
fn dropped_database_is_a_fault_until_it_exists_again() {
    let (cluster, dropped) =
        (cluster(1), DatabaseState { has_owner: true, ..DatabaseState::default() });
    let made = database(databases::data_identity(&cluster));
    let fault = databases::missing(&made, &cluster, &dropped).unwrap();
    assert!(fault.message.find("restore").unwrap() < fault.message.find("CREATE").unwrap());
    assert!(
        databases::missing(&made, &cluster, &DatabaseState { has_database: true, ..dropped })
            .is_none()
    );
    assert!(databases::missing(&database(None), &cluster, &dropped).is_none());
}

#[test]
fn database_is_made_in_a_new_cluster_of_the_same_name_with_a_warning() {
    let (made, empty) = (database(databases::data_identity(&cluster(1))), DatabaseState::default());
    assert!(databases::missing(&made, &cluster(2), &empty).is_none());
    assert_eq!(databases::provided(&made, &empty).kind, EventType::Warning);
    assert_eq!(databases::provided(&database(None), &empty).kind, EventType::Normal);
}

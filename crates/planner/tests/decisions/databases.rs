//! Which LogicalDatabase gets a database, whose password wins, and what happens when one is dropped.

use quorate_api::{
    DatabaseAndOwner, DatabaseCluster, DatabaseState, DiskId, Endpoints, EventType,
    LogicalDatabase, Metadata, Password, Secret,
};
use quorate_planner::Obstacle;
use quorate_planner::databases::{self, NotReady, SecretWrite};
use serde_json::json;

use crate::resources::{SQL, cluster, resource, time};
use crate::test_cluster::TestCluster;

/// A cluster whose data began on the disk with this ID.
fn shop(origin: u64) -> DatabaseCluster {
    let mut cluster = cluster(&TestCluster::three(), json!({}));
    let status = cluster.status.as_mut().expect("it is Ready");
    status.record.as_mut().expect("it serves").origin = Some(DiskId(origin));
    let address = quorate_api::Address { host: "shop".into(), port: 1 };
    status.endpoints = Some(Endpoints { read_write: address.clone(), read_only: address });
    cluster
}

fn database(name: &str, created: i64) -> LogicalDatabase {
    resource(name, created, json!({"cluster": "shop", "owner": "app"}))
}

fn claimed(mut database: LogicalDatabase) -> LogicalDatabase {
    database.status.get_or_insert_default().claimed = true;
    database
}

fn created_in(cluster: &DatabaseCluster) -> LogicalDatabase {
    let mut database = claimed(database("orders", 0));
    database.status.get_or_insert_default().created_in = databases::data_identity(cluster);
    database
}

fn login(database: &LogicalDatabase, password: &str) -> DatabaseAndOwner {
    database.database_and_owner(Password(password.into()))
}

fn users_secret(password: &str) -> Secret {
    Secret { data: [("password".to_owned(), password.into())].into(), ..Secret::default() }
}

fn write(database: &LogicalDatabase, password: &str, stored: Option<Secret>) -> SecretWrite {
    let wanted = login(database, password);
    databases::secret_write(database, &shop(1), &SQL, &wanted, stored).expect("there are endpoints")
}

fn generated_secret(database: &LogicalDatabase, password: &str) -> Secret {
    let SecretWrite::Create(secret) = write(database, password, None) else {
        panic!("not created")
    };
    secret
}

fn check(
    database: &LogicalDatabase,
    others: &[LogicalDatabase],
    found: DatabaseState,
    has_secret: bool,
) -> Result<(), NotReady> {
    databases::check_can_create(
        database,
        others,
        &shop(1),
        &login(database, "a"),
        &found,
        has_secret,
    )
}

fn only_owner() -> DatabaseState {
    DatabaseState { has_owner: true, ..DatabaseState::default() }
}

#[test]
fn claim_wins_a_database_and_otherwise_the_older_resource_does() {
    let older = database("orders", 0);
    let mut newer = database("newer", 1);
    newer.spec.name = Some("orders".into());
    let wins = |one, other: &LogicalDatabase| {
        databases::check_names(one, std::slice::from_ref(other)).is_ok()
    };
    assert!(wins(&older, &newer) && !wins(&newer, &older));
    let newer = claimed(newer.clone());
    assert!(wins(&newer, &older) && !wins(&older, &newer));
}

#[test]
fn existing_database_is_adopted_only_on_request_by_claim_or_with_its_password() {
    let new = database("orders", 0);
    let exists = DatabaseState { has_database: true, ..only_owner() };
    let logs_in = DatabaseState { logs_in: true, ..exists };
    assert!(matches!(
        check(&new, &[], exists, true),
        Err(NotReady::Obstacle(Obstacle::Blocked(_)))
    ));
    assert!(check(&new, &[], logs_in, false).is_err());
    assert_eq!(check(&new, &[], logs_in, true), Ok(()));
    assert_eq!(check(&claimed(new.clone()), &[], exists, false), Ok(()));
    let mut adopting = new;
    adopting.spec.adopt = true;
    assert_eq!(check(&adopting, &[], exists, false), Ok(()));
    assert!(check(&adopting, &[], DatabaseState { is_privileged: true, ..exists }, false).is_err());
}

#[test]
fn existing_user_is_shared_only_with_a_resource_that_has_claimed_it() {
    let (first, second) = (database("orders", 0), database("invoices", 1));
    assert!(check(&second, std::slice::from_ref(&first), only_owner(), false).is_err());
    assert_eq!(check(&second, &[claimed(first)], only_owner(), false), Ok(()));
}

#[test]
fn first_resources_password_wins_and_a_users_secret_must_agree() {
    let both = [claimed(database("orders", 0)), claimed(database("invoices", 1))];
    let [first, second] = &both;
    assert_eq!(databases::password_source(second, &both[..1]), Some(first));
    assert_eq!(databases::password_source(first, &both[1..]), None);
    let shared = generated_secret(first, "shared");
    let choose =
        |secret: Secret| databases::choose_password(second, Some(&secret), Some((first, &shared)));
    let winner = Ok(Some(Password("shared".into())));
    assert_eq!(choose(generated_secret(second, "other")), winner);
    assert_eq!(choose(users_secret("shared")), winner);
    assert!(choose(users_secret("other")).is_err());
    assert_eq!(databases::choose_password(first, None, None), Ok(None));
}

#[test]
fn secret_of_a_cluster_or_of_another_database_is_refused() {
    let orders = database("orders", 0);
    let mut of_cluster = users_secret("a");
    of_cluster.metadata.labels.insert(Metadata::CLUSTER_LABEL.into(), "shop".into());
    for secret in [of_cluster, generated_secret(&database("other", 0), "a"), Secret::default()] {
        assert!(databases::choose_password(&orders, Some(&secret), None).is_err());
    }
}

#[test]
fn only_a_generated_secret_is_written_and_only_when_it_differs() {
    let orders = database("orders", 0);
    let generated = generated_secret(&orders, "a");
    assert!(matches!(write(&orders, "a", Some(generated.clone())), SecretWrite::Keep));
    assert!(matches!(write(&orders, "b", Some(generated)), SecretWrite::Update(_)));
    assert!(matches!(write(&orders, "a", Some(users_secret("a"))), SecretWrite::Keep));
}

#[test]
fn dropped_database_is_a_fault_until_it_exists_again_and_has_one_event() {
    let mut orders = created_in(&shop(1));
    let outcome = check(&orders, &[], only_owner(), true);
    let fault = outcome.clone().unwrap_err();
    let message = databases::missing_event(&orders, &fault).unwrap().message;
    assert!(message.find("restore").unwrap() < message.find("CREATE").unwrap());
    let ready = databases::ready_condition(&orders, &outcome, time(0));
    orders.status.get_or_insert_default().conditions = vec![ready];
    assert_eq!(databases::missing_event(&orders, &fault), None);
    assert_eq!(
        check(&orders, &[], DatabaseState { has_database: true, ..only_owner() }, true),
        Ok(())
    );
    assert_eq!(check(&claimed(database("orders", 0)), &[], only_owner(), true), Ok(()));
}

#[test]
fn database_is_created_in_a_new_cluster_of_the_same_name_with_a_warning() {
    let (orders, empty) = (created_in(&shop(2)), DatabaseState::default());
    assert_eq!(check(&orders, &[], empty, true), Ok(()));
    assert_eq!(databases::created_event(&orders, &empty).kind, EventType::Warning);
    assert_eq!(databases::created_event(&database("orders", 0), &empty).kind, EventType::Normal);
}

//! The operators of PostgreSQL.

use super::Grade::{Ha, NotHa};
use super::Writes::{ReadOnly, Stopped, Taken};
use super::*;
use crate::Readiness::{No, Unknown, Yes};

#[test]
fn two_instances_are_ha() {
    assert_grades(&[
        (CNPG, "spec: {}", 1, NotHa),
        (CNPG, "spec: {instances: 2}", 2, Ha),
        (CNPG, "spec: {instances: 3}, status: {readyInstances: 0}", 3, Ha),
        (ZALANDO, "spec: {numberOfInstances: 0}", 0, NotHa),
        (ZALANDO, "spec: {numberOfInstances: 1}", 1, NotHa),
        (ZALANDO, "spec: {numberOfInstances: 2}", 2, Ha),
        (CRUNCHY, "spec: {instances: [{name: a}]}", 1, NotHa),
        (CRUNCHY, "spec: {instances: [{name: a}, {name: b}]}", 2, Ha),
        (CRUNCHY, "spec: {instances: [{replicas: 3}, {name: b}]}", 4, Ha),
        (PERCONA_PG, "spec: {instances: [{name: a}]}", 1, NotHa),
        (PERCONA_PG, "spec: {instances: [{replicas: 2}]}", 2, Ha),
        (STACKGRES, "spec: {instances: 1}", 1, NotHa),
        (STACKGRES, "spec: {instances: 2}", 2, Ha),
    ]);
}

#[test]
fn readiness_is_unknown_without_a_status() {
    let sets = |status| format!("spec: {{instances: [{{replicas: 2}}, {{}}]}}, status: {status}");
    let zalando = |count, state| {
        format!("spec: {{numberOfInstances: {count}}}, status: {{PostgresClusterStatus: {state}}}")
    };
    assert_readiness(&[
        (CNPG, "spec: {instances: 3}", Unknown),
        (CNPG, "spec: {instances: 3}, status: {readyInstances: 3}", Yes),
        (CNPG, "spec: {instances: 3}, status: {readyInstances: 2}", No),
        (CNPG, "spec: {instances: 3}, status: {phase: Starting}", No),
        (ZALANDO, "spec: {numberOfInstances: 2}", Unknown),
        (ZALANDO, &zalando(2, "Running"), Yes),
        (ZALANDO, &zalando(2, "SyncFailed"), No),
        (ZALANDO, &zalando(0, "Running"), No),
        (CRUNCHY, "spec: {instances: [{}]}", Unknown),
        (CRUNCHY, &sets("{instances: [{readyReplicas: 2}, {readyReplicas: 1}]}"), Yes),
        (CRUNCHY, &sets("{instances: [{readyReplicas: 2}, {name: b}]}"), No),
        (PERCONA_PG, &sets("{}"), Unknown),
        (PERCONA_PG, &sets("{state: ready}"), Yes),
        (PERCONA_PG, &sets("{state: initializing, instances: [{readyReplicas: 3}]}"), No),
        (STACKGRES, "spec: {instances: 2}, status: {instances: 2}", Unknown),
    ]);
}

#[test]
fn writes_go_to_a_service_in_the_clusters_namespace() {
    let scoped = "spec: {configurations: {patroni: {initialConfig: {scope: till}}}}";
    assert_addresses(&[
        (CNPG, "spec: {}", Some("shop-rw:5432")),
        (ZALANDO, "spec: {}", Some("shop:5432")),
        (CRUNCHY, "spec: {}", Some("shop-primary:5432")),
        (CRUNCHY, "spec: {port: 5544}", Some("shop-primary:5544")),
        (PERCONA_PG, "spec: {port: 5544}", Some("shop-primary:5544")),
        (PERCONA_PG, "status: {host: shop-pgbouncer.data.svc}", Some("shop-primary:5432")),
        (STACKGRES, "spec: {}", Some("shop:5432")),
        (STACKGRES, scoped, Some("till:5432")),
        (STACKGRES, "spec: {instances: 2, postgresServices: {primary: {enabled: false}}}", None),
    ]);
}

#[test]
fn cnpg_replica_cluster_is_read_only() {
    let rows = [
        ("replica: {enabled: true}", ReadOnly),
        ("replica: {enabled: false, primary: west}", Taken),
        ("replica: {primary: west}", ReadOnly),
        ("replica: {primary: shop}", Taken),
        ("replica: {primary: west, self: west}", Taken),
        ("replica: {primary: shop, self: east}", ReadOnly),
    ];
    assert_writes(CNPG, "instances: 3", &rows);
}

#[test]
fn zalando_standby_is_found_in_the_environment_too() {
    let rows = [
        ("standby: {standby_host: west}", ReadOnly),
        ("env: [{name: TZ}, {name: STANDBY_WALE_S3_PREFIX, value: wal}]", ReadOnly),
        ("env: [{name: STANDBY_WALE_GS_PREFIX, value: wal}]", ReadOnly),
        ("env: [{name: WALE_S3_PREFIX, value: wal}]", Taken),
    ];
    assert_writes(ZALANDO, "numberOfInstances: 2", &rows);
}

#[test]
fn standby_is_on_by_default_for_crunchy_and_off_for_percona() {
    for (of, bare, stop) in
        [(CRUNCHY, ReadOnly, "shutdown: true"), (PERCONA_PG, Taken, "pause: true")]
    {
        let rows = [
            ("standby: {repoName: repo1}", bare),
            ("standby: {enabled: true}", ReadOnly),
            ("standby: {enabled: false}", Taken),
            (stop, Stopped),
        ];
        assert_writes(of, "instances: [{replicas: 2}]", &rows);
    }
}

#[test]
fn stackgres_that_replicates_from_elsewhere_is_read_only() {
    let rows = [("replicateFrom: {instance: {sgCluster: west}}", ReadOnly), ("pods: {}", Taken)];
    assert_writes(STACKGRES, "instances: 2", &rows);
}

#[test]
fn read_only_cluster_may_be_ready() {
    let database =
        shop(CNPG, "spec: {instances: 2, replica: {enabled: true}}, status: {readyInstances: 2}");
    assert_eq!((database.ready, database.ha), (Yes, false));
    assert!(database.reason.contains("read-only"), "{}", database.reason);
}

#[test]
fn hibernating_or_emptied_cluster_is_stopped() {
    let hibernation =
        |state| format!("metadata: {{annotations: {{cnpg.io/hibernation: '{state}'}}}}");
    for (of, fields) in [
        (CNPG, hibernation("on").as_str()),
        (ZALANDO, "spec: {numberOfInstances: 0}"),
        (STACKGRES, "spec: {instances: 0}"),
    ] {
        assert!(shop(of, fields).unusable.unwrap().starts_with("stopped"), "{of:?}");
    }
    assert_eq!(shop(CNPG, &hibernation("off")).unusable, None);
}

#[test]
fn perconas_child_is_not_a_second_database() {
    let owned = |kind| format!("metadata: {{ownerReferences: [{{kind: {kind}, name: shop}}]}}");
    let newer = ("upstream.pgv2.percona.com/v1beta1", "PostgresCluster");
    let report = discover([
        object(PERCONA_PG, "data/shop", ""),
        object(CRUNCHY, "data/shop", &owned("PerconaPGCluster")),
        object(newer, "data/shop", ""),
        object(CRUNCHY, "data/till", &owned("Application")),
    ]);
    let ids = Vec::from_iter(report.databases.iter().map(Database::id));
    assert_eq!(ids, ["percona-pg/data/shop", "crunchy/data/till"]);
}

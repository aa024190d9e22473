//! KubeBlocks, where the engine and the topology are written in either of two places.

use super::Grade::{Ha, NotHa};
use super::*;
use crate::Readiness::{No, Unknown, Yes};

fn by_topology(engine: &str, topology: &str, replicas: u64) -> String {
    format!(
        "spec: {{clusterDef: {engine}, topology: {topology}, \
         componentSpecs: [{{name: db, replicas: {replicas}}}]}}"
    )
}

fn by_component(definition: &str, replicas: u64) -> String {
    format!(
        "spec: {{componentSpecs: [{{name: db, componentDef: {definition}, replicas: {replicas}}}]}}"
    )
}

#[test]
fn topology_says_how_many_instances_are_ha() {
    for (engine, topology, definition, least) in [
        ("postgresql", "replication", "postgresql-16", 2),
        ("mysql", "semisync", "mysql-8.0", 2),
        ("mysql", "orc", "mysql-orc-8.0", 2),
        ("mysql", "mgr", "mysql-mgr-8.0", 3),
        ("mariadb", "replication", "mariadb-replication-1", 2),
        ("mariadb", "galera", "mariadb-galera-1", 3),
    ] {
        for (count, grade) in [(least - 1, NotHa), (least, Ha)] {
            assert_grades(&[
                (KUBEBLOCKS, &by_topology(engine, topology, count), count, grade),
                (KUBEBLOCKS, &by_component(definition, count), count, grade),
            ]);
        }
    }
}

#[test]
fn standalone_mariadb_is_never_ha() {
    assert_grades(&[
        (KUBEBLOCKS, &by_topology("mariadb", "standalone", 3), 3, NotHa),
        (KUBEBLOCKS, &by_component("mariadb", 3), 3, NotHa),
    ]);
}

#[test]
fn service_is_named_after_the_component() {
    assert_addresses(&[
        (KUBEBLOCKS, &by_component("mysql-8.0", 2), Some("shop-db:3306")),
        (KUBEBLOCKS, &by_component("mariadb", 1), Some("shop-db:3306")),
        (KUBEBLOCKS, &by_component("postgresql-16", 2), Some("shop-db-postgresql:5432")),
        (KUBEBLOCKS, &by_component("mysql-orc-8.0", 2), None),
    ]);
}

#[test]
fn components_beside_the_database_are_not_counted() {
    for other in ["name: proxysql", "name: metrics, componentDef: exporter-1"] {
        let fields = format!(
            "spec: {{clusterDef: mysql, topology: semisync, \
             componentSpecs: [{{{other}, replicas: 3}}, {{name: mysql}}]}}"
        );
        assert_grades(&[(KUBEBLOCKS, &fields, 1, NotHa)]);
        assert_addresses(&[(KUBEBLOCKS, &fields, Some("shop-mysql:3306"))]);
    }
}

#[test]
fn other_engines_are_skipped() {
    for fields in [by_topology("mongodb", "replicaset", 3), by_component("kafka-broker", 3)] {
        assert_eq!(discover([object(KUBEBLOCKS, "data/shop", &fields)]).databases, []);
    }
}

#[test]
fn only_a_running_cluster_is_ready() {
    let spec = by_component("mysql-8.0", 2);
    assert_readiness(&[
        (KUBEBLOCKS, &spec, Unknown),
        (KUBEBLOCKS, &format!("{spec}, status: {{phase: Running}}"), Yes),
        (KUBEBLOCKS, &format!("{spec}, status: {{phase: Abnormal}}"), No),
    ]);
}

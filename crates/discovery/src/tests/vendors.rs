//! What holds for every vendor, and Quorate's own clusters.

use super::Grade::{Ha, NotHa};
use super::*;
use crate::vendors::{VENDORS, Vendor};

#[test]
fn three_kinds_named_cluster_are_told_apart_by_group() {
    // Either vendor could read this spec.
    let fields = "spec: {instances: 2, clusterDef: mysql, componentSpecs: [{name: mysql}]}";
    let report = discover([
        object(CNPG, "data/a", fields),
        object(KUBEBLOCKS, "data/b", fields),
        object(("cluster.x-k8s.io/v1beta1", "Cluster"), "data/c", fields),
    ]);
    let found = Vec::from_iter(
        report.databases.iter().map(|database| (database.operator, &*database.engine)),
    );
    assert_eq!(found, [("cnpg", "postgres"), ("kubeblocks", "mysql")]);
}

#[test]
fn any_version_of_a_kind_is_read() {
    assert_eq!(shop(("postgres-operator.crunchydata.com/v1", CRUNCHY.1), "").operator, "crunchy");
}

#[test]
fn addresses_end_in_the_given_domain() {
    let mut inventory = Inventory::default();
    inventory.add(object(CNPG, "data/shop", ""), "elsewhere");
    let address = Report::of(&inventory, "corp.test").databases.remove(0).rw_service;
    assert_eq!(address.unwrap(), "shop-rw.data.svc.corp.test:5432");
}

#[test]
fn unknown_operator_lists_the_known_ones() {
    let message = Vendor::named("acme").err().unwrap().to_string();
    assert!(VENDORS.iter().all(|vendor| message.contains(vendor.id)), "{message}");
}

#[test]
fn quorates_clusters_are_graded_by_their_engine() {
    let refused = "spec: {engine: mysql, members: 3}, \
        status: {acceptedSpec: {engine: mysql, members: 1}}";
    assert_grades(&[
        (QUORATE, "spec: {engine: postgres}", 3, Ha),
        (QUORATE, "spec: {engine: postgres, members: 1}", 1, NotHa),
        (QUORATE, "spec: {engine: mysql, members: 2, durability: required}", 2, NotHa),
        (QUORATE, "spec: {engine: mariadb, members: 2}", 2, NotHa),
        (QUORATE, "spec: {engine: mariadb, members: 3}", 3, Ha),
        (QUORATE, refused, 1, NotHa),
    ]);
    let renamed = "spec: {engine: mysql, services: {readWrite: {name: till}}}";
    assert_addresses(&[
        (QUORATE, "spec: {engine: postgres}", Some("shop-rw:5432")),
        (QUORATE, renamed, Some("till:3306")),
    ]);
    let ready = "spec: {engine: mysql}, status: {conditions: [{type: Ready, status: 'True'}]}";
    assert_readiness(&[(QUORATE, ready, Readiness::Yes)]);
    assert_writes(QUORATE, "engine: postgres", &[("stopped: true", Writes::Stopped)]);
}

/// The JSON pointer of each value below this one.
fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(all) => all.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(all) => {
            all.iter().enumerate().map(|(at, child)| (at.to_string(), child)).collect()
        }
        _ => Vec::new(),
    };
    let below = |(key, child): (String, &Value)| {
        pointers(child).into_iter().chain([String::new()]).map(move |rest| format!("/{key}{rest}"))
    };
    children.into_iter().flat_map(below).collect()
}

#[test]
fn field_of_a_wrong_type_never_panics() {
    let fields = "metadata: {labels: {app: redis-ha}, annotations: {}, ownerReferences: [{}]}, \
        provisioner: driver.longhorn.io, parameters: {numberOfReplicas: '2'}, \
        spec: {engine: postgres, members: 3, instances: [{replicas: 2}, {replicas: 2}], port: 1, \
          numberOfInstances: 2, replicas: 3, replica: {primary: a}, standby: {enabled: true}, \
          env: [{name: a}], pxc: {size: 3, replicationChannels: [{}]}, mysql: {size: 3}, \
          router: {instances: 1}, galera: {enabled: true}, clusterDef: mysql, \
          componentSpecs: [{name: db, replicas: 2}], listeners: [{allowedRoutes: {}}]}, \
        status: {state: ready, instances: [{readyReplicas: 1}, {readyReplicas: 1}], \
          conditions: [{type: Ready, status: 'True'}]}";
    let odd = json!([null, true, -1, 1.5, u64::MAX, "", "é", [[]], {"a": 1}]);
    let postgres = [QUORATE, CNPG, ZALANDO, CRUNCHY, PERCONA_PG, STACKGRES];
    let mysql = [ORACLE, XTRADB, MARIADB, PERCONA_PS, MOCO, KUBEBLOCKS, STATEFUL_SET];
    let others = [SERVICE, STORAGE_CLASS, INGRESS_CLASS, GATEWAY, DRAGONFLY];
    for of in [&postgres[..], &mysql, &others].concat() {
        let sound = object(of, "data/shared-mysql", fields);
        for pointer in pointers(&sound) {
            for value in odd.as_array().unwrap() {
                let mut broken = sound.clone();
                *broken.pointer_mut(&pointer).unwrap() = value.clone();
                discover([broken]).advice();
            }
        }
    }
}

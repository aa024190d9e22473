//! Where the objects come from: the API's lists, or files.

use std::collections::BTreeSet;
use std::sync::Mutex;

use async_trait::async_trait;
use futures::executor::block_on;

use super::*;
use crate::{Filter, Kind, KubernetesApi, Output, Topic, Unchecked};

/// An API with one CloudNativePG cluster, which supports only `list`.
#[derive(Default)]
struct Fake {
    refused: &'static [&'static str],
    /// The resource and the namespace of each list.
    lists: Mutex<Vec<(String, Option<String>)>>,
}

#[async_trait]
impl KubernetesApi for Fake {
    async fn list(&self, kind: Kind, filter: Filter<'_>) -> Result<Vec<Value>, String> {
        let resource = kind.resource();
        let list = (resource.clone(), filter.namespace.map(str::to_owned));
        self.lists.lock().expect("no list panics").push(list);
        match resource.as_str() {
            resource if self.refused.contains(&resource) => Err("forbidden".to_owned()),
            "clusters.postgresql.cnpg.io" => Ok(vec![object(CNPG, "data/shop", "")]),
            _ => Ok(Vec::new()),
        }
    }

    async fn get(&self, _: Kind, _: &str, _: &str) -> Result<Option<Value>, String> {
        panic!("discovery only lists")
    }

    async fn put(&self, _: Kind, _: &Value) -> Result<(), String> {
        panic!("discovery only lists")
    }

    async fn exec(&self, _: &Value, _: &str, _: &[String], _: &[u8]) -> Result<Output, String> {
        panic!("discovery only lists")
    }
}

fn gather(api: &Fake, namespace: Option<&str>) -> Report {
    Report::of(&block_on(Inventory::gather(api, namespace)), CLUSTER_DOMAIN)
}

const RESOURCES: &str = "databaseclusters.quorate.dev clusters.postgresql.cnpg.io \
    postgresqls.acid.zalan.do postgresclusters.postgres-operator.crunchydata.com \
    perconapgclusters.pgv2.percona.com sgclusters.stackgres.io innodbclusters.mysql.oracle.com \
    perconaxtradbclusters.pxc.percona.com mariadbs.k8s.mariadb.com \
    perconaservermysqls.ps.percona.com mysqlclusters.moco.cybozu.com clusters.apps.kubeblocks.io \
    statefulsets.apps storageclasses.storage.k8s.io cephblockpools.ceph.rook.io \
    cephfilesystems.ceph.rook.io ingressclasses.networking.k8s.io \
    gatewayclasses.gateway.networking.k8s.io gateways.gateway.networking.k8s.io \
    redis.redis.redis.opstreelabs.in redisreplications.redis.redis.opstreelabs.in \
    redissentinels.redis.redis.opstreelabs.in redisclusters.redis.redis.opstreelabs.in \
    redisfailovers.databases.spotahome.com dragonflies.dragonflydb.io \
    redisenterprisedatabases.app.redislabs.com services";

#[test]
fn each_kind_is_listed_exactly_once() {
    let api = Fake::default();
    let report = gather(&api, None);
    let mut listed = Vec::from_iter(api.lists.into_inner().unwrap().into_iter().map(|list| list.0));
    listed.sort();
    assert_eq!(listed, Vec::from_iter(BTreeSet::from_iter(RESOURCES.split_whitespace())));
    assert_eq!((report.databases.len(), report.errors.len()), (1, 0));
}

#[test]
fn discovery_in_one_namespace_still_looks_for_pools_in_all() {
    let api = Fake::default();
    gather(&api, Some("data"));
    let lists = api.lists.into_inner().unwrap();
    assert!(lists.contains(&("clusters.postgresql.cnpg.io".into(), Some("data".into()))));
    assert!(lists.contains(&("cephblockpools.ceph.rook.io".into(), None)));
}

#[test]
fn refused_list_is_reported_and_hides_nothing_else() {
    for (refused, topic) in [
        (&["clusters.apps.kubeblocks.io"], Topic::Databases),
        (&["cephblockpools.ceph.rook.io"], Topic::StorageClasses),
        (&["ingressclasses.networking.k8s.io"], Topic::IngressClasses),
        (&["gateways.gateway.networking.k8s.io"], Topic::Gateways),
        (&["services"], Topic::Redis),
    ] {
        let report = gather(&Fake { refused, ..Fake::default() }, None);
        let unchecked =
            Unchecked { topic, resource: refused[0].into(), message: "forbidden".into() };
        assert_eq!((report.errors, report.databases.len()), (vec![unchecked], 1));
    }
}

#[test]
fn dumps_are_unpacked_and_a_later_object_replaces_an_earlier() {
    let items = [object(CNPG, "data/shop", ""), object(CNPG, "till", "")];
    let bare = json!({"metadata": {"name": "shop", "namespace": "data"}, "spec": {"instances": 3}});
    let report = discover([
        json!({"apiVersion": "v1", "kind": "List", "items": items}),
        json!({"apiVersion": CNPG.0, "kind": "ClusterList", "items": [bare]}),
    ]);
    let found =
        Vec::from_iter(report.databases.iter().map(|database| (database.id(), database.instances)));
    assert_eq!(found, [("cnpg/data/shop".into(), 3), ("cnpg/elsewhere/till".into(), 1)]);
}

#[test]
fn what_is_no_object_is_not_counted() {
    let documents = json!([null, 7, "text", [], {}, {"kind": "List", "items": [1, null]}]);
    for document in documents.as_array().unwrap() {
        assert_eq!(Inventory::default().add(document.clone(), "data"), 0, "{document}");
    }
}

#[test]
fn an_object_of_a_known_kind_that_cannot_be_read_is_reported() {
    let report = discover([json!([
        {"apiVersion": CNPG.0, "kind": "Cluster", "metadata": {"name": 2024}},
        {"apiVersion": CNPG.0, "kind": "Cluster", "metadata": {"name": "a", "namespace": 2024}},
        {"apiVersion": CNPG.0, "kind": "cluster", "metadata": {"name": "b"}},
        object(CNPG, "c", "spec: {instances: '${N}'}"),
        object(CNPG, "good", "spec: {instances: '3'}"),
    ])]);
    assert_eq!((report.databases.len(), report.unchecked(Topic::Databases).count()), (1, 4));
    assert!(report.errors[3].message.contains("spec.instances"));
}

//! Redis, from operators' resources and charts' Services.

use super::Grade::{Ha, NotHa};
use super::*;

const OPSTREE: &str = "redis.redis.opstreelabs.in/v1beta2";
const REPLICATION: Type = (OPSTREE, "RedisReplication");

fn assert_only(objects: Vec<Value>, address: &str, mode: &str, grade: Grade) {
    let all = discover(objects.clone()).redis;
    let found = all.iter().map(|redis| (redis.address.clone(), redis.mode, Grade::of(redis.ha)));
    assert_eq!(Vec::from_iter(found), [(Some(in_data(address)), mode, grade)], "{objects:?}");
}

#[test]
fn operators_resource_gives_address_mode_and_grade() {
    let cluster = (OPSTREE, "RedisCluster");
    let failover = ("databases.spotahome.com/v1", "RedisFailover");
    for (of, spec, address, mode, grade) in [
        ((OPSTREE, "Redis"), "", "kv:6379", "standalone", NotHa),
        (REPLICATION, "clusterSize: 3", "kv-master:6379", "standalone", NotHa),
        (REPLICATION, "clusterSize: 3, sentinel: {size: 3}", "kv-master:6379", "standalone", Ha),
        (cluster, "clusterSize: 3", "kv-leader:6379", "cluster", Ha),
        (
            cluster,
            "clusterSize: 3, redisFollower: {replicas: 0}",
            "kv-leader:6379",
            "cluster",
            NotHa,
        ),
        (failover, "", "rfs-kv:26379", "sentinel", Ha),
        (DRAGONFLY, "replicas: 1", "kv:6379", "standalone", NotHa),
        (DRAGONFLY, "replicas: 2", "kv:6379", "standalone", Ha),
    ] {
        let objects = vec![object(of, "data/kv", &format!("spec: {{{spec}}}"))];
        assert_only(objects, address, mode, grade);
    }
}

#[test]
fn sentinel_watches_only_the_replication_that_it_names() {
    for (id, name, grade) in [("data/s", "kv", Ha), ("data/s", "b", NotHa), ("web/s", "kv", NotHa)]
    {
        let spec = format!("spec: {{redisSentinelConfig: {{redisReplicationName: {name}}}}}");
        let objects = vec![
            object(REPLICATION, "data/kv", "spec: {clusterSize: 3}"),
            object((OPSTREE, "RedisSentinel"), id, &spec),
        ];
        assert_only(objects, "kv-master:6379", "standalone", grade);
    }
}

#[test]
fn dragonfly_is_ready_in_either_spelling() {
    use Readiness::{No, Unknown, Yes};
    for (phase, ready) in [("Ready", Yes), ("ready", Yes), ("Failed", No), ("null", Unknown)] {
        let report =
            discover([object(DRAGONFLY, "data/kv", &format!("status: {{phase: {phase}}}"))]);
        assert_eq!(report.redis[0].ready, ready, "{phase}");
    }
}

#[test]
fn redis_enterprise_gets_no_guessed_address() {
    let of = ("app.redislabs.com/v1alpha1", "RedisEnterpriseDatabase");
    let redis = discover([object(of, "data/kv", "")]).redis.remove(0);
    assert_eq!((redis.address, redis.ha), (None, false));
}

fn service(name: &str, labels: &str) -> Value {
    let spec = if name.ends_with("headless") { "clusterIP: None" } else { "" };
    let fields = format!("metadata: {{labels: {{{labels}}}}}, spec: {{{spec}}}");
    object(SERVICE, &format!("data/{name}"), &fields)
}

fn bitnami(name: &str, component: &str) -> Value {
    let labels = "app.kubernetes.io/name: redis, app.kubernetes.io/instance: kv";
    service(name, &format!("{labels}, app.kubernetes.io/component: {component}"))
}

#[test]
fn bitnami_release_is_found_once_by_its_master() {
    let objects = vec![
        bitnami("kv-headless", "master"),
        bitnami("kv-master", "master"),
        bitnami("kv-metrics", "metrics"),
        bitnami("kv-replicas", "replica"),
    ];
    assert_only(objects, "kv-master:6379", "standalone", NotHa);
}

#[test]
fn bitnami_with_sentinel_is_not_reached_on_the_port_that_has_replicas() {
    let objects = vec![bitnami("kv", "node"), bitnami("kv-headless", "node")];
    assert_only(objects, "kv:26379", "sentinel", Ha);
}

#[test]
fn redis_ha_is_reached_through_haproxy_or_else_sentinel() {
    let of = |name| service(name, "app: redis-ha, release: kv");
    assert_only(vec![of("kv-announce-0"), of("kv")], "kv:26379", "sentinel", Ha);
    assert_only(vec![of("kv"), of("kv-haproxy")], "kv-haproxy:6379", "standalone", Ha);
}

#[test]
fn name_alone_is_no_redis() {
    assert_eq!(discover([service("redis", "app: blog"), service("redis-master", "")]).redis, []);
}

//! Finds Redis by its operators' resources and its Helm charts' labels. Matching names alone would
//! also find replicas, metrics exporters, and applications' private caches.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::object::Object;
use crate::{Inventory, Kind, Readiness};

const OPSTREE: &str = "redis.redis.opstreelabs.in";
const STANDALONE: Kind = Kind::new(OPSTREE, "Redis", "redis");
const REPLICATION: Kind = Kind::new(OPSTREE, "RedisReplication", "redisreplications");
const SENTINEL: Kind = Kind::new(OPSTREE, "RedisSentinel", "redissentinels");
const CLUSTER: Kind = Kind::new(OPSTREE, "RedisCluster", "redisclusters");
const FAILOVER: Kind = Kind::new("databases.spotahome.com", "RedisFailover", "redisfailovers");
const DRAGONFLY: Kind = Kind::new("dragonflydb.io", "Dragonfly", "dragonflies");
const ENTERPRISE: Kind =
    Kind::new("app.redislabs.com", "RedisEnterpriseDatabase", "redisenterprisedatabases");
pub(crate) const KINDS: [Kind; 8] =
    [STANDALONE, REPLICATION, SENTINEL, CLUSTER, FAILOVER, DRAGONFLY, ENTERPRISE, Kind::SERVICE];

/// A Redis, or something that speaks its protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Redis {
    /// The kind of the object that it was found by.
    pub kind: &'static str,
    /// The namespace of that object.
    pub namespace: String,
    /// The name of that object.
    pub name: String,
    /// The operator or the Helm chart that runs this Redis.
    pub operator: &'static str,
    /// Whether this Redis is ready now.
    pub ready: Readiness,
    /// Whether this Redis fails over by itself.
    pub ha: bool,
    /// Where a client connects, if that is known.
    pub address: Option<String>,
    /// What the client has to speak there: `standalone`, `sentinel` or `cluster`.
    pub mode: &'static str,
    /// An explanation of `ha`.
    pub reason: &'static str,
}

const PLAIN: &str = "standalone";
const THROUGH_SENTINEL: &str = "sentinel";
const SHARDED: &str = "cluster";

/// Whether a Redis is highly available, and why.
type Grade = (bool, &'static str);

const WATCHED: Grade = (true, "Sentinel fails it over");
const ALONE: Grade = (false, "one server");
const UNWATCHED: Grade = (false, "no Sentinel fails it over");

/// How a Redis is deployed.
struct Deployment {
    operator: &'static str,
    /// The name of the Service that clients connect to, if it is known.
    service: Option<String>,
    mode: &'static str,
    grade: Grade,
}

/// Reads an operator's resource. `watched` has the namespace and name of each replication that a
/// RedisSentinel watches.
fn of_operator(kind: Kind, object: Object, watched: &BTreeSet<(&str, &str)>) -> Deployment {
    let name = object.name();
    let size = object.count("spec.clusterSize").unwrap_or(0);
    let deployment = |operator, service, mode, grade| Deployment {
        operator,
        service: Some(service),
        mode,
        grade,
    };
    match kind {
        STANDALONE => deployment("opstree", name.to_owned(), PLAIN, ALONE),
        REPLICATION => {
            let is_watched =
                object.has("spec.sentinel") || watched.contains(&(object.namespace(), name));
            let grade = match size {
                ..2 => ALONE,
                _ if is_watched => WATCHED,
                _ => UNWATCHED,
            };
            deployment("opstree", format!("{name}-master"), PLAIN, grade)
        }
        CLUSTER => {
            let has_followers = object.count("spec.redisFollower.replicas").unwrap_or(size) > 0;
            let grade = if has_followers {
                (true, "followers take over")
            } else {
                (false, "it has no followers")
            };
            deployment("opstree", format!("{name}-leader"), SHARDED, grade)
        }
        FAILOVER => {
            let grade =
                if object.count("spec.redis.replicas") == Some(1) { ALONE } else { WATCHED };
            deployment("spotahome", format!("rfs-{name}"), THROUGH_SENTINEL, grade)
        }
        DRAGONFLY => {
            let has_replica = object.count("spec.replicas") >= Some(2);
            let grade = if has_replica { (true, "its operator fails it over") } else { ALONE };
            deployment("dragonfly", name.to_owned(), PLAIN, grade)
        }
        _ => Deployment {
            operator: "redis-enterprise",
            service: None,
            mode: PLAIN,
            grade: (false, "unknown: Quorate does not read its settings"),
        },
    }
}

/// Reads a Service of a Helm chart, and ranks it. Clients should use the Service with the lowest
/// rank in its release.
fn of_helm_chart(service: Object) -> Option<(u8, Deployment)> {
    let name = service.name();
    let ranked = |rank, operator, mode, grade| {
        Some((rank, Deployment { operator, service: Some(name.to_owned()), mode, grade }))
    };
    match service.label("app") {
        Some("redis-ha" | "redis-ha-haproxy") if name.ends_with("-haproxy") => {
            return ranked(0, "redis-ha", PLAIN, WATCHED);
        }
        Some("redis-ha") if !name.contains("-announce-") => {
            return ranked(1, "redis-ha", THROUGH_SENTINEL, WATCHED);
        }
        _ => {}
    }
    if service.text("spec.clusterIP") == Some("None") {
        return None;
    }
    match (service.label("app.kubernetes.io/name")?, service.label("app.kubernetes.io/component")) {
        // Port 6379 of this Service leads to replicas too, so clients have to ask Sentinel.
        ("redis" | "valkey", Some("node")) => ranked(0, "bitnami", THROUGH_SENTINEL, WATCHED),
        ("redis" | "valkey", Some("master" | "primary")) => ranked(1, "bitnami", PLAIN, UNWATCHED),
        ("redis-cluster", None) => {
            let grade = (false, "unknown: its Service does not show its replicas");
            ranked(0, "bitnami", SHARDED, grade)
        }
        _ => None,
    }
}

impl Redis {
    fn new(kind: Kind, object: Object, deployment: Deployment, domain: &str) -> Self {
        let Deployment { operator, service, mode, grade: (ha, reason) } = deployment;
        let phase = object.text("status.phase").filter(|_| kind == DRAGONFLY);
        let port = if mode == THROUGH_SENTINEL { 26379 } else { 6379 };
        Self {
            kind: kind.name,
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            ready: phase.map(|phase| phase.eq_ignore_ascii_case("ready")).into(),
            address: service.map(|name| object.address(&name, port, domain)),
            operator,
            ha,
            mode,
            reason,
        }
    }
}

pub(crate) fn all(inventory: &Inventory, domain: &str) -> Vec<Redis> {
    let watched = inventory
        .all(SENTINEL)
        .filter_map(|sentinel| {
            let replication = sentinel.text("spec.redisSentinelConfig.redisReplicationName")?;
            Some((sentinel.namespace(), replication))
        })
        .collect();
    let mut all = Vec::new();
    for kind in [STANDALONE, REPLICATION, CLUSTER, FAILOVER, DRAGONFLY, ENTERPRISE] {
        for object in inventory.all(kind) {
            all.push(Redis::new(kind, object, of_operator(kind, object, &watched), domain));
        }
    }
    let mut releases: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for service in inventory.all(Kind::SERVICE) {
        let Some((rank, deployment)) = of_helm_chart(service) else { continue };
        let release = service.label("app.kubernetes.io/instance").or(service.label("release"));
        let key = (service.namespace(), deployment.operator, release.unwrap_or(service.name()));
        let redis = Redis::new(Kind::SERVICE, service, deployment, domain);
        releases.entry(key).or_default().push((rank, redis));
    }
    for services in releases.into_values() {
        all.extend(services.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, redis)| redis));
    }
    all.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    all
}

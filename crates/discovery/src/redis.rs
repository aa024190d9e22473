//! Redis, by its operators' resources and its charts' labels. A name alone would also find replicas,
//! metrics, and applications' private caches.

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
    /// Its namespace.
    pub namespace: String,
    /// That object's name.
    pub name: String,
    /// What runs it.
    pub operator: &'static str,
    /// Its present state.
    pub ready: Readiness,
    /// Whether it fails over by itself.
    pub ha: bool,
    /// Where a client connects, if that is known.
    pub address: Option<String>,
    /// What the client has to speak there: `standalone`, `sentinel` or `cluster`.
    pub mode: &'static str,
    /// Why it is HA, or is not.
    pub reason: &'static str,
}

const PLAIN: &str = "standalone";
const THROUGH_SENTINEL: &str = "sentinel";
const SHARDED: &str = "cluster";

/// The Service and the mode, and then the grade.
type Shape = (Option<String>, &'static str, (bool, &'static str));

const WATCHED: (bool, &str) = (true, "Sentinel fails it over");
const ALONE: (bool, &str) = (false, "one server");
const UNWATCHED: (bool, &str) = (false, "no Sentinel fails it over");

fn of_operator(kind: Kind, it: Object, watched: &BTreeSet<(&str, &str)>) -> (&'static str, Shape) {
    let (name, size) = (it.name(), it.count("spec.clusterSize").unwrap_or(0));
    let named = |suffix| Some(format!("{name}{suffix}"));
    match kind {
        STANDALONE => ("opstree", (named(""), PLAIN, ALONE)),
        REPLICATION => {
            let is_watched = it.has("spec.sentinel") || watched.contains(&(it.namespace(), name));
            (
                "opstree",
                (
                    named("-master"),
                    PLAIN,
                    if size < 2 {
                        ALONE
                    } else if is_watched {
                        WATCHED
                    } else {
                        UNWATCHED
                    },
                ),
            )
        }
        CLUSTER => {
            let has_followers = it.count("spec.redisFollower.replicas").unwrap_or(size) > 0;
            let grade = if has_followers {
                (true, "followers take over")
            } else {
                (false, "it has no followers")
            };
            ("opstree", (named("-leader"), SHARDED, grade))
        }
        FAILOVER => {
            let grade = if it.count("spec.redis.replicas") == Some(1) { ALONE } else { WATCHED };
            ("spotahome", (Some(format!("rfs-{name}")), THROUGH_SENTINEL, grade))
        }
        DRAGONFLY => {
            let has_replica = it.count("spec.replicas") >= Some(2);
            (
                "dragonfly",
                (
                    named(""),
                    PLAIN,
                    if has_replica { (true, "its operator fails it over") } else { ALONE },
                ),
            )
        }
        _ => (
            "redis-enterprise",
            (None, PLAIN, (false, "unknown: Quorate does not read its settings")),
        ),
    }
}

/// What a Service of a chart leads to. Of one release's, that with the lowest rank is the one to use.
fn of_chart(it: Object) -> Option<(u8, &'static str, Shape)> {
    let (name, own) = (it.name(), Some(it.name().to_owned()));
    let is_headless = it.text("spec.clusterIP") == Some("None");
    match (
        it.label("app.kubernetes.io/name"),
        it.label("app.kubernetes.io/component"),
        it.label("app"),
    ) {
        (.., Some("redis-ha" | "redis-ha-haproxy")) if name.ends_with("-haproxy") => {
            Some((0, "redis-ha", (own, PLAIN, WATCHED)))
        }
        (.., Some("redis-ha")) if !name.contains("-announce-") => {
            Some((1, "redis-ha", (own, THROUGH_SENTINEL, WATCHED)))
        }
        _ if is_headless => None,
        // Its port 6379 leads to replicas too.
        (Some("redis" | "valkey"), Some("node"), _) => {
            Some((0, "bitnami", (own, THROUGH_SENTINEL, WATCHED)))
        }
        (Some("redis" | "valkey"), Some("master" | "primary"), _) => {
            Some((1, "bitnami", (own, PLAIN, UNWATCHED)))
        }
        (Some("redis-cluster"), None, _) => Some((
            0,
            "bitnami",
            (own, SHARDED, (false, "unknown: its Service does not show its replicas")),
        )),
        _ => None,
    }
}

pub(crate) fn all(inventory: &Inventory, domain: &str) -> Vec<Redis> {
    let entry = |kind: Kind, it: Object, operator, (service, mode, (ha, reason)): Shape| Redis {
        kind: kind.name,
        namespace: it.namespace().to_owned(),
        name: it.name().to_owned(),
        ready: it
            .text("status.phase")
            .filter(|_| kind == DRAGONFLY)
            .map(|it| it.eq_ignore_ascii_case("ready"))
            .into(),
        address: service.map(|name| {
            it.address(&name, if mode == THROUGH_SENTINEL { 26379 } else { 6379 }, domain)
        }),
        operator,
        ha,
        mode,
        reason,
    };
    let sentinels = inventory.all(SENTINEL);
    let watched = sentinels
        .filter_map(|it| {
            Some((it.namespace(), it.text("spec.redisSentinelConfig.redisReplicationName")?))
        })
        .collect();
    let mut all = Vec::new();
    for kind in [STANDALONE, REPLICATION, CLUSTER, FAILOVER, DRAGONFLY, ENTERPRISE] {
        all.extend(inventory.all(kind).map(|it| {
            let (operator, shape) = of_operator(kind, it, &watched);
            entry(kind, it, operator, shape)
        }));
    }
    let mut releases: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (it, (rank, chart, shape)) in
        inventory.all(Kind::SERVICE).filter_map(|it| Some((it, of_chart(it)?)))
    {
        let release =
            it.label("app.kubernetes.io/instance").or(it.label("release")).unwrap_or(it.name());
        releases
            .entry((it.namespace(), chart, release))
            .or_default()
            .push((rank, entry(Kind::SERVICE, it, chart, shape)));
    }
    all.extend(
        releases
            .into_values()
            .filter_map(|it| Some(it.into_iter().min_by_key(|(rank, _)| *rank)?.1)),
    );
    all.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    all
}

//! The operators of PostgreSQL.

use super::{ClusterInfo, ConnectionInfo, Login, Vendor, failover};
use crate::object::Object;
use crate::{Kind, Readiness};

const PORT: u64 = 5432;

/// The leader's role label is `primary` since Patroni 4, and was `master` before.
const LEADER: &[&str] = &["primary", "master"];

fn connection<'a>(
    pods: String,
    containers: &'static [&'static str],
    port: u64,
) -> ConnectionInfo<'a> {
    ConnectionInfo::new(pods, containers, port, vec![Login::Trusted("postgres")])
}

pub(super) const CNPG: Vendor = Vendor {
    id: "cnpg",
    kind: Kind::new("postgresql.cnpg.io", "Cluster", "clusters"),
    read: |cluster| {
        let name = cluster.name();
        let count = cluster.count("spec.instances").unwrap_or(1);
        let ready = cluster
            .has("status")
            .then(|| cluster.count("status.readyInstances").unwrap_or(0) >= count);
        let is_elsewhere = |primary| primary != cluster.text("spec.replica.self").unwrap_or(name);
        let is_replica = cluster
            .flag("spec.replica.enabled")
            .unwrap_or(cluster.text("spec.replica.primary").is_some_and(is_elsewhere));
        let connection = connection(format!("cnpg.io/cluster={name}"), &["postgres"], PORT);
        let connection = ConnectionInfo {
            primary: cluster.text("status.currentPrimary"),
            ..connection.by_role("cnpg.io/instanceRole", &["primary"])
        };
        Some(ClusterInfo {
            read_only: is_replica.then_some("a replica cluster (spec.replica)"),
            stopped: (cluster.annotation("cnpg.io/hibernation") == Some("on"))
                .then_some("it hibernates"),
            service: Some((format!("{name}-rw"), PORT)),
            ..ClusterInfo::new("postgres", count, ready.into(), failover(count), connection)
        })
    },
};

pub(super) const ZALANDO: Vendor = Vendor {
    id: "zalando",
    kind: Kind::new("acid.zalan.do", "postgresql", "postgresqls"),
    read: |cluster| {
        let name = cluster.name();
        let count = cluster.count("spec.numberOfInstances").unwrap_or(0);
        let ready = cluster
            .text("status.PostgresClusterStatus")
            .map(|state| state == "Running" && count > 0);
        let mut variables = cluster.each("spec.env").filter_map(|variable| variable.text("name"));
        let is_standby = cluster.has("spec.standby")
            || variables.any(|name| name.starts_with("STANDBY_WALE_") && name.ends_with("_PREFIX"));
        let connection =
            connection(format!("application=spilo,cluster-name={name}"), &["postgres"], PORT);
        let connection =
            ConnectionInfo { requires_tls: true, ..connection.by_role("spilo-role", LEADER) };
        Some(ClusterInfo {
            read_only: is_standby.then_some("a standby cluster"),
            stopped: (count == 0).then_some("it has no instances"),
            service: Some((name.to_owned(), PORT)),
            ..ClusterInfo::new("postgres", count, ready.into(), failover(count), connection)
        })
    },
};

/// What Crunchy's operator and Percona's fork of it have in common.
fn crunchy(cluster: Object<'_>) -> ClusterInfo<'_> {
    let name = cluster.name();
    let port = cluster.count("spec.port").unwrap_or(PORT);
    let sum = |path, key, usual| {
        cluster.each(path).map(|set| set.count(key).unwrap_or(usual)).fold(0, u64::saturating_add)
    };
    let count = sum("spec.instances", "replicas", 1);
    let ready = cluster
        .has("status.instances")
        .then(|| count > 0 && sum("status.instances", "readyReplicas", 0) >= count);
    let connection = connection(
        format!("postgres-operator.crunchydata.com/cluster={name}"),
        &["database"],
        port,
    );
    let connection = ConnectionInfo {
        requires_tls: true,
        ..connection.by_role("postgres-operator.crunchydata.com/role", LEADER)
    };
    ClusterInfo {
        service: Some((format!("{name}-primary"), port)),
        ..ClusterInfo::new("postgres", count, ready.into(), failover(count), connection)
    }
}

pub(super) const CRUNCHY: Vendor = Vendor {
    id: "crunchy",
    kind: Kind::new("postgres-operator.crunchydata.com", "PostgresCluster", "postgresclusters"),
    read: |cluster| {
        // Percona's operator creates a PostgresCluster for each of its own clusters.
        let is_child = cluster
            .each("metadata.ownerReferences")
            .any(|owner| owner.text("kind") == Some(PERCONA.kind.name));
        let is_standby =
            cluster.has("spec.standby") && cluster.flag("spec.standby.enabled") != Some(false);
        (!is_child).then(|| ClusterInfo {
            read_only: is_standby.then_some("a standby cluster (spec.standby)"),
            stopped: cluster.is("spec.shutdown").then_some("spec.shutdown"),
            ..crunchy(cluster)
        })
    },
};

pub(super) const PERCONA: Vendor = Vendor {
    id: "percona-pg",
    kind: Kind::new("pgv2.percona.com", "PerconaPGCluster", "perconapgclusters"),
    read: |cluster| {
        Some(ClusterInfo {
            ready: cluster.ready_if("status.state", "ready"),
            read_only: cluster
                .is("spec.standby.enabled")
                .then_some("a standby cluster (spec.standby)"),
            stopped: cluster.is("spec.pause").then_some("spec.pause"),
            ..crunchy(cluster)
        })
    },
};

pub(super) const STACKGRES: Vendor = Vendor {
    id: "stackgres",
    kind: Kind::new("stackgres.io", "SGCluster", "sgclusters"),
    read: |cluster| {
        let name = cluster.name();
        let count = cluster.count("spec.instances").unwrap_or(0);
        let prefix = cluster.at("status.labelPrefix").0.as_str().unwrap_or("stackgres.io/");
        let pods = format!("app=StackGresCluster,{prefix}cluster-name={name}");
        let connection =
            connection(pods, &["postgres-util", "patroni"], PORT).by_role("role", LEADER);
        let service =
            cluster.text("spec.configurations.patroni.initialConfig.scope").unwrap_or(name);
        let has_service = cluster.flag("spec.postgresServices.primary.enabled") != Some(false);
        Some(ClusterInfo {
            read_only: cluster
                .has("spec.replicateFrom")
                .then_some("a standby cluster (spec.replicateFrom)"),
            stopped: (count == 0).then_some("it has no instances"),
            service: has_service.then(|| (service.to_owned(), PORT)),
            ..ClusterInfo::new("postgres", count, Readiness::Unknown, failover(count), connection)
        })
    },
};

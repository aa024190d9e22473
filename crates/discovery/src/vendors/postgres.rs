//! The operators of PostgreSQL.

use super::{ConnectionInfo, Login, Reading, Vendor, failover};
use crate::object::Object;
use crate::{Kind, Readiness};

const PORT: u64 = 5432;

/// Patroni 4 has renamed the role.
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
    read: |it| {
        let (name, count) = (it.name(), it.count("spec.instances").unwrap_or(1));
        let ready =
            it.has("status").then(|| it.count("status.readyInstances").unwrap_or(0) >= count);
        let is_elsewhere = |primary| primary != it.text("spec.replica.self").unwrap_or(name);
        let is_replica = it
            .flag("spec.replica.enabled")
            .unwrap_or(it.text("spec.replica.primary").is_some_and(is_elsewhere));
        let connection = connection(format!("cnpg.io/cluster={name}"), &["postgres"], PORT);
        let connection = ConnectionInfo {
            primary: it.text("status.currentPrimary"),
            ..connection.by_role("cnpg.io/instanceRole", &["primary"])
        };
        Some(Reading {
            read_only: is_replica.then_some("a replica cluster (spec.replica)"),
            stopped: (it.annotation("cnpg.io/hibernation") == Some("on"))
                .then_some("it hibernates"),
            service: Some((format!("{name}-rw"), PORT)),
            ..Reading::new("postgres", count, ready.into(), failover(count), connection)
        })
    },
};

pub(super) const ZALANDO: Vendor = Vendor {
    id: "zalando",
    kind: Kind::new("acid.zalan.do", "postgresql", "postgresqls"),
    read: |it| {
        let (name, count) = (it.name(), it.count("spec.numberOfInstances").unwrap_or(0));
        let ready =
            it.text("status.PostgresClusterStatus").map(|state| state == "Running" && count > 0);
        let mut variables = it.each("spec.env").filter_map(|it| it.text("name"));
        let is_standby = it.has("spec.standby")
            || variables.any(|it| it.starts_with("STANDBY_WALE_") && it.ends_with("_PREFIX"));
        let connection =
            connection(format!("application=spilo,cluster-name={name}"), &["postgres"], PORT);
        let connection =
            ConnectionInfo { requires_tls: true, ..connection.by_role("spilo-role", LEADER) };
        Some(Reading {
            read_only: is_standby.then_some("a standby cluster"),
            stopped: (count == 0).then_some("it has no instances"),
            service: Some((name.to_owned(), PORT)),
            ..Reading::new("postgres", count, ready.into(), failover(count), connection)
        })
    },
};

/// What Crunchy's operator and Percona's fork of it have in common.
fn crunchy(it: Object<'_>) -> Reading<'_> {
    let (name, port) = (it.name(), it.count("spec.port").unwrap_or(PORT));
    let sum = |path, key, usual| {
        it.each(path).map(|it| it.count(key).unwrap_or(usual)).fold(0, u64::saturating_add)
    };
    let count = sum("spec.instances", "replicas", 1);
    let ready = it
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
    Reading {
        service: Some((format!("{name}-primary"), port)),
        ..Reading::new("postgres", count, ready.into(), failover(count), connection)
    }
}

pub(super) const CRUNCHY: Vendor = Vendor {
    id: "crunchy",
    kind: Kind::new("postgres-operator.crunchydata.com", "PostgresCluster", "postgresclusters"),
    read: |it| {
        // Percona's operator makes one of these for each of its own.
        let is_child = it
            .each("metadata.ownerReferences")
            .any(|it| it.text("kind") == Some(PERCONA.kind.name));
        let is_standby = it.has("spec.standby") && it.flag("spec.standby.enabled") != Some(false);
        (!is_child).then(|| Reading {
            read_only: is_standby.then_some("a standby cluster (spec.standby)"),
            stopped: it.is("spec.shutdown").then_some("spec.shutdown"),
            ..crunchy(it)
        })
    },
};

pub(super) const PERCONA: Vendor = Vendor {
    id: "percona-pg",
    kind: Kind::new("pgv2.percona.com", "PerconaPGCluster", "perconapgclusters"),
    read: |it| {
        Some(Reading {
            ready: it.ready_if("status.state", "ready"),
            read_only: it.is("spec.standby.enabled").then_some("a standby cluster (spec.standby)"),
            stopped: it.is("spec.pause").then_some("spec.pause"),
            ..crunchy(it)
        })
    },
};

pub(super) const STACKGRES: Vendor = Vendor {
    id: "stackgres",
    kind: Kind::new("stackgres.io", "SGCluster", "sgclusters"),
    read: |it| {
        let (name, count) = (it.name(), it.count("spec.instances").unwrap_or(0));
        let prefix = it.at("status.labelPrefix").0.as_str().unwrap_or("stackgres.io/");
        let pods = format!("app=StackGresCluster,{prefix}cluster-name={name}");
        let connection =
            connection(pods, &["postgres-util", "patroni"], PORT).by_role("role", LEADER);
        let service = it.text("spec.configurations.patroni.initialConfig.scope").unwrap_or(name);
        let has_service = it.flag("spec.postgresServices.primary.enabled") != Some(false);
        Some(Reading {
            read_only: it
                .has("spec.replicateFrom")
                .then_some("a standby cluster (spec.replicateFrom)"),
            stopped: (count == 0).then_some("it has no instances"),
            service: has_service.then(|| (service.to_owned(), PORT)),
            ..Reading::new("postgres", count, Readiness::Unknown, failover(count), connection)
        })
    },
};

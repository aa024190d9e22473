//! The operators of MySQL and MariaDB.

use super::{
    ClusterInfo, ConnectionInfo, Login, Vendor, failover, not_ha, quorum, single_proxy_warning,
};
use crate::object::Object;
use crate::{Kind, Readiness};

const PORT: u64 = 3306;

pub(super) const ORACLE: Vendor = Vendor {
    id: "innodbcluster",
    kind: Kind::new("mysql.oracle.com", "InnoDBCluster", "innodbclusters"),
    read: |cluster| {
        let name = cluster.name();
        let count = cluster.count("spec.instances").unwrap_or(1);
        let routers = cluster.count("spec.router.instances").unwrap_or(1);
        let is_remapped =
            matches!(cluster.text("spec.service.defaultPort"), Some("mysql-ro" | "mysql-rw-split"));
        let root = cluster.text("spec.secretName").map(|name| Login::Secret {
            name: name.to_owned(),
            user: ("rootUser", "root"),
            password: "rootPassword".to_owned(),
        });
        let logins = root.into_iter().chain([Login::Trusted("localroot")]).collect();
        let connection = ConnectionInfo::new(
            format!("mysql.oracle.com/cluster={name},component=mysqld"),
            &["mysql"],
            PORT,
            logins,
        );
        let connection = connection.by_role("mysql.oracle.com/cluster-role", &["PRIMARY"]);
        Some(ClusterInfo {
            service: (routers > 0)
                .then(|| (name.to_owned(), if is_remapped { 6446 } else { PORT })),
            warning: single_proxy_warning("its router", Some(routers)),
            ..ClusterInfo::new(
                "mysql",
                count,
                cluster.ready_if("status.cluster.status", "ONLINE"),
                quorum(count),
                connection,
            )
        })
    },
};

/// The root logins of a Percona cluster. The operator's internal Secret comes first, because it has
/// the working password while a change is in progress.
fn percona_logins(cluster: Object<'_>) -> Vec<Login> {
    let named = cluster
        .text("spec.secretsName")
        .map_or(format!("{}-secrets", cluster.name()), str::to_owned);
    [format!("internal-{}", cluster.name()), named]
        .map(|name| Login::secret(name, "root", "root"))
        .into()
}

/// The Service of the first of `proxies` that is enabled under `path`, and any warning about it.
fn proxied(
    cluster: Object<'_>,
    path: &str,
    proxies: [&str; 2],
) -> Option<(String, Option<String>)> {
    let proxy = proxies.into_iter().find(|proxy| cluster.at(path).at(proxy).is("enabled"))?;
    Some((
        format!("{}-{proxy}", cluster.name()),
        single_proxy_warning(proxy, cluster.at(path).at(proxy).count("size")),
    ))
}

pub(super) const XTRADB: Vendor = Vendor {
    id: "pxc",
    kind: Kind::new("pxc.percona.com", "PerconaXtraDBCluster", "perconaxtradbclusters"),
    read: |cluster| {
        let name = cluster.name();
        let count = cluster.count("spec.pxc.size").unwrap_or(0);
        let is_replica = cluster
            .each("spec.pxc.replicationChannels")
            .next()
            .is_some_and(|channel| !channel.is("isSource"));
        let bare = || {
            (
                format!("{name}-pxc"),
                Some("it has no proxy, so clients write to every member".to_owned()),
            )
        };
        let (service, warning) =
            proxied(cluster, "spec", ["haproxy", "proxysql"]).unwrap_or_else(bare);
        let pods = format!("app.kubernetes.io/instance={name},app.kubernetes.io/component=pxc");
        let connection = ConnectionInfo::new(pods, &["pxc"], PORT, percona_logins(cluster));
        Some(ClusterInfo {
            read_only: is_replica
                .then_some("it replicates from another cluster (replicationChannels)"),
            stopped: cluster.is("spec.pause").then_some("spec.pause"),
            service: Some((service, PORT)),
            warning,
            ..ClusterInfo::new(
                "mysql",
                count,
                cluster.ready_if("status.state", "ready"),
                quorum(count),
                connection,
            )
        })
    },
};

pub(super) const PERCONA: Vendor = Vendor {
    id: "percona-ps",
    kind: Kind::new("ps.percona.com", "PerconaServerMySQL", "perconaservermysqls"),
    read: |cluster| {
        let name = cluster.name();
        let count = cluster.count("spec.mysql.size").unwrap_or(0);
        let grade = match cluster.text("spec.mysql.clusterType") {
            Some("async")
                if cluster.is("spec.unsafeFlags.orchestrator")
                    && !cluster.is("spec.orchestrator.enabled") =>
            {
                not_ha("Orchestrator is off, so nothing fails over")
            }
            Some("async") => failover(count),
            _ => quorum(count),
        };
        let exposed = cluster
            .is("spec.mysql.exposePrimary.enabled")
            .then(|| (format!("{name}-mysql-primary"), None));
        let (service, warning) =
            proxied(cluster, "spec.proxy", ["router", "haproxy"]).or(exposed).unzip();
        let in_set = (cluster.condition("ClusterSetMember") == Readiness::Yes).then(|| {
            "it is in a ClusterSet, and read-only unless it is the primary there".to_owned()
        });
        let pods = format!("app.kubernetes.io/instance={name},app.kubernetes.io/name=mysql");
        let connection = ConnectionInfo::new(pods, &["mysql"], PORT, percona_logins(cluster))
            .by_role("mysql.percona.com/primary", &["true"]);
        Some(ClusterInfo {
            stopped: cluster.is("spec.pause").then_some("spec.pause"),
            service: service.map(|name| (name, PORT)),
            warning: in_set.or(warning.flatten()),
            ..ClusterInfo::new(
                "mysql",
                count,
                cluster.ready_if("status.state", "ready"),
                grade,
                connection,
            )
        })
    },
};

pub(super) const MARIADB: Vendor = Vendor {
    id: "mariadb-operator",
    kind: Kind::new("k8s.mariadb.com", "MariaDB", "mariadbs"),
    read: |cluster| {
        let name = cluster.name();
        let count = cluster.count("spec.replicas").unwrap_or(1);
        let port = cluster.count("spec.port").unwrap_or(PORT);
        let primary = cluster.at("spec.replication.primary");
        let is_galera = cluster.is("spec.galera.enabled");
        let replicates = cluster.is("spec.replication.enabled");
        let grade = match primary.flag("autoFailover").or(primary.flag("automaticFailover")) {
            _ if is_galera => quorum(count),
            _ if !replicates => not_ha("neither Galera nor replication is enabled"),
            Some(false) if cluster.has("spec.maxScaleRef") => {
                not_ha("failover is left to MaxScale, which was not checked")
            }
            Some(false) => not_ha("automatic failover is off"),
            _ => failover(count),
        };
        let is_replica = cluster.is("spec.multiCluster.enabled")
            && cluster.text("spec.multiCluster.primary") != Some(name);
        let is_in_maintenance =
            cluster.is("spec.maintenance.enabled") && cluster.is("spec.maintenance.readOnly");
        let secret = cluster.at("spec.rootPasswordSecretKeyRef");
        let root = match secret.text("name").map_or(format!("{name}-root"), str::to_owned) {
            _ if cluster.is("spec.rootEmptyPassword") => Login::Trusted("root"),
            name => Login::secret(name, "root", secret.text("key").unwrap_or("password")),
        };
        let pods = format!("app.kubernetes.io/instance={name},app.kubernetes.io/name=mariadb");
        let connection = ConnectionInfo::new(pods, &["mariadb"], port, vec![root])
            .by_role("k8s.mariadb.com/role", &["primary"]);
        let connection =
            ConnectionInfo { primary: cluster.text("status.currentPrimary"), ..connection };
        Some(ClusterInfo {
            read_only: (is_replica.then_some("a replica cluster (spec.multiCluster)"))
                .or(is_in_maintenance.then_some("it is in maintenance (spec.maintenance)")),
            service: Some((
                if is_galera || replicates { format!("{name}-primary") } else { name.to_owned() },
                port,
            )),
            ..ClusterInfo::new("mariadb", count, cluster.condition("Ready"), grade, connection)
        })
    },
};

pub(super) const MOCO: Vendor = Vendor {
    id: "moco",
    kind: Kind::new("moco.cybozu.com", "MySQLCluster", "mysqlclusters"),
    read: |cluster| {
        let name = cluster.name();
        let count = cluster.count("spec.replicas").unwrap_or(1);
        let logins = vec![
            Login::File("/mysql-credentials/moco-admin-my.cnf"),
            Login::secret(format!("moco-{name}"), "moco-admin", "ADMIN_PASSWORD"),
        ];
        let pods = format!("app.kubernetes.io/name=mysql,app.kubernetes.io/instance={name}");
        let connection = ConnectionInfo::new(pods, &["mysqld"], PORT, logins)
            .by_role("moco.cybozu.com/role", &["primary"]);
        Some(ClusterInfo {
            read_only: cluster
                .text("spec.replicationSourceSecretName")
                .map(|_| "it replicates from elsewhere"),
            stopped: cluster.is("spec.offline").then_some("spec.offline"),
            service: Some((format!("moco-{name}-primary"), PORT)),
            ..ClusterInfo::new(
                "mysql",
                count,
                cluster.condition("Healthy"),
                quorum(count),
                connection,
            )
        })
    },
};

pub(crate) const SHARED_MYSQL: Vendor = Vendor {
    id: "shared-mysql",
    kind: Kind::new("apps", "StatefulSet", "statefulsets"),
    read: |set| {
        let name = set.name();
        let count = set.count("spec.replicas").unwrap_or(1);
        let ready = set
            .has("status")
            .then(|| count > 0 && set.count("status.readyReplicas").unwrap_or(0) >= count);
        let root = Login::secret("shared-mysql-admin", "root", "MYSQL_ROOT_PASSWORD");
        // No pod has a role label, so a pod is used only if it alone takes writes.
        let connection =
            ConnectionInfo::new("app=shared-mysql".to_owned(), &["mysql"], PORT, vec![root])
                .by_role("app", &[]);
        (name == "shared-mysql").then(|| ClusterInfo {
            stopped: (count == 0).then_some("it has no instances"),
            service: Some((set.text("spec.serviceName").unwrap_or(name).to_owned(), PORT)),
            ..ClusterInfo::new(
                "mysql",
                count,
                ready.into(),
                not_ha("a plain StatefulSet, which nothing fails over"),
                connection,
            )
        })
    },
};

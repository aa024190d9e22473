//! The operators of MySQL and MariaDB.

use super::{ConnectionInfo, Login, Reading, Vendor, failover, lone, never, quorum};
use crate::object::Object;
use crate::{Kind, Readiness};

const PORT: u64 = 3306;

pub(super) const ORACLE: Vendor = Vendor {
    id: "innodbcluster",
    kind: Kind::new("mysql.oracle.com", "InnoDBCluster", "innodbclusters"),
    read: |it| {
        let (name, count) = (it.name(), it.count("spec.instances").unwrap_or(1));
        let routers = it.count("spec.router.instances").unwrap_or(1);
        let is_remapped =
            matches!(it.text("spec.service.defaultPort"), Some("mysql-ro" | "mysql-rw-split"));
        let root = it.text("spec.secretName").map(|name| Login::Secret {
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
        Some(Reading {
            service: (routers > 0)
                .then(|| (name.to_owned(), if is_remapped { 6446 } else { PORT })),
            warning: lone("its router", Some(routers)),
            ..Reading::new(
                "mysql",
                count,
                it.ready_if("status.cluster.status", "ONLINE"),
                quorum(count),
                connection,
            )
        })
    },
};

/// The operator's own copy has the password in force, while a change is on its way.
fn percona_logins(it: Object<'_>) -> Vec<Login> {
    let named = it.text("spec.secretsName").map_or(format!("{}-secrets", it.name()), str::to_owned);
    [format!("internal-{}", it.name()), named]
        .map(|name| Login::secret(name, "root", "root"))
        .into()
}

/// The first of these proxies that is enabled, below that path: its Service, and a warning.
fn proxied(it: Object<'_>, path: &str, proxies: [&str; 2]) -> Option<(String, Option<String>)> {
    let proxy = proxies.into_iter().find(|proxy| it.at(path).at(proxy).is("enabled"))?;
    Some((format!("{}-{proxy}", it.name()), lone(proxy, it.at(path).at(proxy).count("size"))))
}

pub(super) const XTRADB: Vendor = Vendor {
    id: "pxc",
    kind: Kind::new("pxc.percona.com", "PerconaXtraDBCluster", "perconaxtradbclusters"),
    read: |it| {
        let (name, count) = (it.name(), it.count("spec.pxc.size").unwrap_or(0));
        let is_replica =
            it.each("spec.pxc.replicationChannels").next().is_some_and(|it| !it.is("isSource"));
        let bare = || {
            (
                format!("{name}-pxc"),
                Some("it has no proxy, so clients write to every member".to_owned()),
            )
        };
        let (service, warning) = proxied(it, "spec", ["haproxy", "proxysql"]).unwrap_or_else(bare);
        let pods = format!("app.kubernetes.io/instance={name},app.kubernetes.io/component=pxc");
        let connection = ConnectionInfo::new(pods, &["pxc"], PORT, percona_logins(it));
        Some(Reading {
            read_only: is_replica
                .then_some("it replicates from another cluster (replicationChannels)"),
            stopped: it.is("spec.pause").then_some("spec.pause"),
            service: Some((service, PORT)),
            warning,
            ..Reading::new(
                "mysql",
                count,
                it.ready_if("status.state", "ready"),
                quorum(count),
                connection,
            )
        })
    },
};

pub(super) const PERCONA: Vendor = Vendor {
    id: "percona-ps",
    kind: Kind::new("ps.percona.com", "PerconaServerMySQL", "perconaservermysqls"),
    read: |it| {
        let (name, count) = (it.name(), it.count("spec.mysql.size").unwrap_or(0));
        let grade = match it.text("spec.mysql.clusterType") {
            Some("async")
                if it.is("spec.unsafeFlags.orchestrator")
                    && !it.is("spec.orchestrator.enabled") =>
            {
                never("Orchestrator is off, so nothing fails over")
            }
            Some("async") => failover(count),
            _ => quorum(count),
        };
        let exposed = it
            .is("spec.mysql.exposePrimary.enabled")
            .then(|| (format!("{name}-mysql-primary"), None));
        let (service, warning) =
            proxied(it, "spec.proxy", ["router", "haproxy"]).or(exposed).unzip();
        let in_set = (it.condition("ClusterSetMember") == Readiness::Yes).then(|| {
            "it is in a ClusterSet, and read-only unless it is the primary there".to_owned()
        });
        let pods = format!("app.kubernetes.io/instance={name},app.kubernetes.io/name=mysql");
        let connection = ConnectionInfo::new(pods, &["mysql"], PORT, percona_logins(it))
            .by_role("mysql.percona.com/primary", &["true"]);
        Some(Reading {
            stopped: it.is("spec.pause").then_some("spec.pause"),
            service: service.map(|it| (it, PORT)),
            warning: in_set.or(warning.flatten()),
            ..Reading::new("mysql", count, it.ready_if("status.state", "ready"), grade, connection)
        })
    },
};

pub(super) const MARIADB: Vendor = Vendor {
    id: "mariadb-operator",
    kind: Kind::new("k8s.mariadb.com", "MariaDB", "mariadbs"),
    read: |it| {
        let (name, count) = (it.name(), it.count("spec.replicas").unwrap_or(1));
        let (port, primary) =
            (it.count("spec.port").unwrap_or(PORT), it.at("spec.replication.primary"));
        let (is_galera, replicates) =
            (it.is("spec.galera.enabled"), it.is("spec.replication.enabled"));
        let grade = match primary.flag("autoFailover").or(primary.flag("automaticFailover")) {
            _ if is_galera => quorum(count),
            _ if !replicates => never("neither Galera nor replication is enabled"),
            Some(false) if it.has("spec.maxScaleRef") => {
                never("failover is left to MaxScale, which was not checked")
            }
            Some(false) => never("automatic failover is off"),
            _ => failover(count),
        };
        let is_replica = it.is("spec.multiCluster.enabled")
            && it.text("spec.multiCluster.primary") != Some(name);
        let is_in_maintenance =
            it.is("spec.maintenance.enabled") && it.is("spec.maintenance.readOnly");
        let secret = it.at("spec.rootPasswordSecretKeyRef");
        let root = match secret.text("name").map_or(format!("{name}-root"), str::to_owned) {
            _ if it.is("spec.rootEmptyPassword") => Login::Trusted("root"),
            name => Login::secret(name, "root", secret.text("key").unwrap_or("password")),
        };
        let pods = format!("app.kubernetes.io/instance={name},app.kubernetes.io/name=mariadb");
        let connection = ConnectionInfo::new(pods, &["mariadb"], port, vec![root])
            .by_role("k8s.mariadb.com/role", &["primary"]);
        let connection = ConnectionInfo { primary: it.text("status.currentPrimary"), ..connection };
        Some(Reading {
            read_only: (is_replica.then_some("a replica cluster (spec.multiCluster)"))
                .or(is_in_maintenance.then_some("it is in maintenance (spec.maintenance)")),
            service: Some((
                if is_galera || replicates { format!("{name}-primary") } else { name.to_owned() },
                port,
            )),
            ..Reading::new("mariadb", count, it.condition("Ready"), grade, connection)
        })
    },
};

pub(super) const MOCO: Vendor = Vendor {
    id: "moco",
    kind: Kind::new("moco.cybozu.com", "MySQLCluster", "mysqlclusters"),
    read: |it| {
        let (name, count) = (it.name(), it.count("spec.replicas").unwrap_or(1));
        let logins = vec![
            Login::File("/mysql-credentials/moco-admin-my.cnf"),
            Login::secret(format!("moco-{name}"), "moco-admin", "ADMIN_PASSWORD"),
        ];
        let pods = format!("app.kubernetes.io/name=mysql,app.kubernetes.io/instance={name}");
        let connection = ConnectionInfo::new(pods, &["mysqld"], PORT, logins)
            .by_role("moco.cybozu.com/role", &["primary"]);
        Some(Reading {
            read_only: it
                .text("spec.replicationSourceSecretName")
                .map(|_| "it replicates from elsewhere"),
            stopped: it.is("spec.offline").then_some("spec.offline"),
            service: Some((format!("moco-{name}-primary"), PORT)),
            ..Reading::new("mysql", count, it.condition("Healthy"), quorum(count), connection)
        })
    },
};

pub(crate) const SHARED_MYSQL: Vendor = Vendor {
    id: "shared-mysql",
    kind: Kind::new("apps", "StatefulSet", "statefulsets"),
    read: |it| {
        let (name, count) = (it.name(), it.count("spec.replicas").unwrap_or(1));
        let ready = it
            .has("status")
            .then(|| count > 0 && it.count("status.readyReplicas").unwrap_or(0) >= count);
        let root = Login::secret("shared-mysql-admin", "root", "MYSQL_ROOT_PASSWORD");
        // It has no role label, so a pod is used only if it alone takes writes.
        let connection =
            ConnectionInfo::new("app=shared-mysql".to_owned(), &["mysql"], PORT, vec![root])
                .by_role("app", &[]);
        (name == "shared-mysql").then(|| Reading {
            stopped: (count == 0).then_some("it has no instances"),
            service: Some((it.text("spec.serviceName").unwrap_or(name).to_owned(), PORT)),
            ..Reading::new(
                "mysql",
                count,
                ready.into(),
                never("a plain StatefulSet, which nothing fails over"),
                connection,
            )
        })
    },
};

//! KubeBlocks, whose one kind of cluster runs many engines.

use super::{ClusterInfo, ConnectionInfo, Login, Vendor, failover, not_ha, quorum};
use crate::Kind;
use crate::object::Object;

/// Components that run beside a database, and whose names may begin like the database's.
const HELPERS: [&str; 5] = ["proxysql", "orchestrator", "pgbouncer", "maxscale", "etcd"];

/// The engine of a component, and the words that name its topology.
fn classify<'a>(cluster: Object<'a>, component: Object<'a>) -> Option<(&'static str, &'a str)> {
    let own = component.text("componentDef").or(component.text("componentDefRef"));
    if [own, component.text("name")]
        .iter()
        .flatten()
        .any(|name| HELPERS.iter().any(|helper| name.ends_with(helper) || name.starts_with(helper)))
    {
        return None;
    }
    let family =
        cluster.text("spec.clusterDef").or(cluster.text("spec.clusterDefinitionRef")).or(own)?;
    let engine = ["postgresql", "mysql", "mariadb"]
        .into_iter()
        .find(|engine| family.trim_start_matches('^').starts_with(engine))?;
    // A component that is defined as something else does not run the cluster's engine.
    let is_other =
        component.text("componentDef").is_some_and(|definition| !definition.contains(engine));
    (!is_other).then(|| (engine, cluster.text("spec.topology").or(own).unwrap_or_default()))
}

pub(super) const KUBEBLOCKS: Vendor = Vendor {
    id: "kubeblocks",
    kind: Kind::new("apps.kubeblocks.io", "Cluster", "clusters"),
    read: |cluster| {
        let mut components = cluster.each("spec.componentSpecs");
        let (component, (engine, topology)) =
            components.find_map(|part| Some((part, classify(cluster, part)?)))?;
        let name = cluster.name();
        let part = component.text("name")?;
        let count = component.count("replicas").unwrap_or(1);
        let is = |word| topology.split('-').any(|part| part == word);
        let grade = match engine {
            _ if is("mgr") || is("galera") => quorum(count),
            "mariadb" if !is("replication") => not_ha("a standalone server"),
            _ => failover(count),
        };
        let (title, containers, admin, port, suffix): (_, &[_], _, _, _) = match engine {
            "postgresql" => ("postgres", &["postgresql"], "postgres", 5432, "-postgresql"),
            "mariadb" => (engine, &["mariadb"], "root", 3306, ""),
            _ => (engine, &["mysql"], "root", 3306, ""),
        };
        let secret = format!("{name}-{part}-account-{admin}");
        let login = Login::Secret {
            name: secret,
            user: ("username", admin),
            password: "password".to_owned(),
        };
        let pods =
            format!("app.kubernetes.io/instance={name},apps.kubeblocks.io/component-name={part}");
        let connection = ConnectionInfo::new(pods, containers, port, vec![login])
            .by_role("kubeblocks.io/role", &["primary"]);
        Some(ClusterInfo {
            stopped: (component.is("stop") || count == 0).then_some("its component is stopped"),
            service: (!is("orc")).then(|| (format!("{name}-{part}{suffix}"), port)),
            ..ClusterInfo::new(
                title,
                count,
                cluster.ready_if("status.phase", "Running"),
                grade,
                connection,
            )
        })
    },
};

//! KubeBlocks, whose one kind of cluster runs many engines.

use super::{ConnectionInfo, Login, Reading, Vendor, failover, never, quorum};
use crate::Kind;
use crate::object::Object;

/// Components that stand beside a database's, and whose names may begin like it.
const HELPERS: [&str; 5] = ["proxysql", "orchestrator", "pgbouncer", "maxscale", "etcd"];

/// The engine of a component, and the words that name its topology.
fn classify<'a>(cluster: Object<'a>, component: Object<'a>) -> Option<(&'static str, &'a str)> {
    let own = component.text("componentDef").or(component.text("componentDefRef"));
    if [own, component.text("name")]
        .iter()
        .flatten()
        .any(|name| HELPERS.iter().any(|it| name.ends_with(it) || name.starts_with(it)))
    {
        return None;
    }
    let family =
        cluster.text("spec.clusterDef").or(cluster.text("spec.clusterDefinitionRef")).or(own)?;
    let engine = ["postgresql", "mysql", "mariadb"]
        .into_iter()
        .find(|it| family.trim_start_matches('^').starts_with(it))?;
    // The cluster's engine is not that of a component which is defined as something else.
    let is_other = component.text("componentDef").is_some_and(|it| !it.contains(engine));
    (!is_other).then(|| (engine, cluster.text("spec.topology").or(own).unwrap_or_default()))
}

pub(super) const KUBEBLOCKS: Vendor = Vendor {
    id: "kubeblocks",
    kind: Kind::new("apps.kubeblocks.io", "Cluster", "clusters"),
    read: |it| {
        let mut components = it.each("spec.componentSpecs");
        let (component, (engine, topology)) =
            components.find_map(|part| Some((part, classify(it, part)?)))?;
        let (name, part, count) =
            (it.name(), component.text("name")?, component.count("replicas").unwrap_or(1));
        let is = |word| topology.split('-').any(|it| it == word);
        let grade = match engine {
            _ if is("mgr") || is("galera") => quorum(count),
            "mariadb" if !is("replication") => never("a standalone server"),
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
        Some(Reading {
            stopped: (component.is("stop") || count == 0).then_some("its component is stopped"),
            service: (!is("orc")).then(|| (format!("{name}-{part}{suffix}"), port)),
            ..Reading::new(title, count, it.ready_if("status.phase", "Running"), grade, connection)
        })
    },
};

//! Two plain servers of an engine in pods, of which one is read-only.

use anyhow::Result;
use quorate_harness::Engine;
use quorate_harness::kubernetes::Namespace;
use serde_json::{Value, json};

pub const ROOT_PASSWORD: &str = "ro\"ot $HOME `Zq7telltale` é";

/// The names of the two pods. The read-only one sorts first.
pub fn pods(engine: Engine) -> [String; 2] {
    ["reader", "writer"].map(|part| format!("{}-{part}", engine.server()))
}

/// The image, the script that starts a server, and every vendor's name for its container.
fn recipe(engine: Engine, is_reader: bool) -> (&'static str, String, &'static str) {
    let on_reader = |text| if is_reader { text } else { "" };
    let accounts = |fence| {
        format!(
            "echo \"ALTER USER root@localhost IDENTIFIED BY '$ROOT';\n\
             CREATE USER 'moco-admin'@localhost IDENTIFIED BY '$ROOT';\n\
             GRANT ALL ON *.* TO 'moco-admin'@localhost WITH GRANT OPTION;\n{fence}\" > /tmp/init.sql"
        )
    };
    let options = "--no-defaults --datadir=/tmp/data --innodb-buffer-pool-size=16M";
    match engine {
        Engine::Postgres => {
            let script = format!(
                "initdb -N -D /tmp/data -U postgres -E UTF8 --auth-local=trust --auth-host=scram-sha-256; \
                 echo 'host all all all scram-sha-256' >> /tmp/data/pg_hba.conf; {} \
                 exec postgres -D /tmp/data -h '*'",
                on_reader("touch /tmp/data/standby.signal;")
            );
            ("postgres:17", script, "postgres database patroni postgresql")
        }
        Engine::MySql => {
            let script = format!(
                "{}; mysqld {options} --initialize-insecure; \
                 exec mysqld {options} --mysqlx=OFF --performance-schema=OFF --init-file=/tmp/init.sql",
                accounts(on_reader("SET GLOBAL super_read_only = ON;"))
            );
            ("mysql:8.4", script, "mysql pxc mysqld")
        }
        // MariaDB's administrator can write to a read-only server.
        _ => {
            let script = format!(
                "{}; mariadb-install-db {options} --force --skip-test-db --auth-root-authentication-method=normal; \
                 exec mariadbd {options} --socket=/tmp/socket --init-file=/tmp/init.sql",
                accounts(on_reader("SET GLOBAL read_only = ON;"))
            );
            ("mariadb:10.11", script, "mariadb")
        }
    }
}

/// Starts both pods, and waits until they answer. All containers of a pod share the server's sockets.
pub fn start(namespace: &Namespace, engine: Engine) -> Result<()> {
    for (name, is_reader) in pods(engine).into_iter().zip([true, false]) {
        let (image, script, names) = recipe(engine, is_reader);
        let container = |name: &str| {
            json!({
                "name": name, "image": image, "command": ["sleep", "1000000"],
                "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            })
        };
        let mut containers: Vec<Value> = names.split(' ').map(container).collect();
        containers[0]["command"] = json!(["sh", "-ec", script]);
        containers[0]["env"] = json!([{"name": "ROOT", "value": ROOT_PASSWORD}]);
        containers[0]["readinessProbe"] = engine.pick(
            json!({"tcpSocket": {"port": 3306}, "periodSeconds": 1}),
            json!({"exec": {"command": ["psql", "-Upostgres", "-cSELECT"]}, "periodSeconds": 2, "timeoutSeconds": 20}),
        );
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
            "containers": containers,
            "volumes": [{"name": "tmp", "emptyDir": {}}],
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsUser": 999, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        }});
        namespace.apply(&pod.to_string())?;
    }
    let [reader, writer] = pods(engine);
    namespace
        .kubectl(&format!("wait --for=condition=Ready pod/{reader} pod/{writer} --timeout=4m"))
        .map(drop)
}

/// Replaces a pod's labels with these, which are written `KEY=VALUE KEY=VALUE`.
pub fn label(namespace: &Namespace, pod: &str, labels: &str) -> Result<()> {
    let pairs = labels.split_whitespace().filter_map(|label| label.split_once('='));
    let labels = Value::from_iter(pairs.chain([("server", pod)]));
    let patch = json!([{"op": "add", "path": "/metadata/labels", "value": labels}]);
    namespace.kubectl(&format!("patch pod {pod} --type=json --patch={patch}")).map(drop)
}

/// Makes a Service of that name that leads to the writer.
pub fn expose(namespace: &Namespace, engine: Engine, name: &str) -> Result<()> {
    let [_, writer] = pods(engine);
    let spec =
        json!({"selector": {"server": writer}, "ports": [{"port": engine.pick(3306, 5432)}]});
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec});
    namespace.apply(&service.to_string()).map(drop)
}

//! The operators of MySQL and MariaDB, and the plain StatefulSet.

use super::Grade::{Ha, NotHa};
use super::Writes::{ReadOnly, Stopped, Taken};
use super::*;
use crate::Readiness::{No, Unknown, Yes};

#[test]
fn a_quorum_takes_three_instances() {
    assert_grades(&[
        (ORACLE, "spec: {}", 1, NotHa),
        (ORACLE, "spec: {instances: 2, readReplicas: [{instances: 4}]}", 2, NotHa),
        (ORACLE, "spec: {instances: 3}", 3, Ha),
        (XTRADB, "spec: {}", 0, NotHa),
        (XTRADB, "spec: {pxc: {size: 2}}", 2, NotHa),
        (XTRADB, "spec: {pxc: {size: 3}}", 3, Ha),
        (MARIADB, "spec: {replicas: 2, galera: {enabled: true}}", 2, NotHa),
        (MARIADB, "spec: {replicas: 3, galera: {enabled: true}}", 3, Ha),
        (PERCONA_PS, "spec: {}", 0, NotHa),
        (PERCONA_PS, "spec: {mysql: {size: 2}}", 2, NotHa),
        (PERCONA_PS, "spec: {mysql: {size: 3, clusterType: group-replication}}", 3, Ha),
        (MOCO, "spec: {}", 1, NotHa),
        (MOCO, "spec: {replicas: 3}", 3, Ha),
    ]);
}

#[test]
fn replication_is_ha_only_if_something_fails_it_over() {
    let maria = |count, primary| {
        format!("spec: {{replicas: {count}, replication: {{enabled: true, primary: {primary}}}}}")
    };
    let percona =
        |count, more| format!("spec: {{mysql: {{size: {count}, clusterType: async}}, {more}}}");
    let allowed = "unsafeFlags: {orchestrator: true}";
    let kept = "unsafeFlags: {orchestrator: true}, orchestrator: {enabled: true}";
    assert_grades(&[
        (MARIADB, "spec: {}", 1, NotHa),
        (MARIADB, "spec: {replicas: 3, galera: {enabled: false}}", 3, NotHa),
        (MARIADB, &maria(1, "{}"), 1, NotHa),
        (MARIADB, &maria(2, "{}"), 2, Ha),
        (MARIADB, &maria(2, "{autoFailover: true}"), 2, Ha),
        (MARIADB, &maria(3, "{autoFailover: false}"), 3, NotHa),
        (MARIADB, &maria(3, "{automaticFailover: false}"), 3, NotHa),
        (PERCONA_PS, &percona(1, "pause: false"), 1, NotHa),
        (PERCONA_PS, &percona(2, "orchestrator: {enabled: false}"), 2, Ha),
        (PERCONA_PS, &percona(3, allowed), 3, NotHa),
        (PERCONA_PS, &percona(2, kept), 2, Ha),
    ]);
}

#[test]
fn degraded_is_not_ready() {
    let condition =
        |kind, is| format!("status: {{conditions: [{{type: {kind}, status: '{is}'}}]}}");
    let degraded = "status: {conditions: [{type: Available, status: 'True'}, \
        {type: Healthy, status: 'False'}]}";
    assert_readiness(&[
        (ORACLE, "spec: {}", Unknown),
        (ORACLE, "status: {cluster: {status: ONLINE}}", Yes),
        (ORACLE, "status: {cluster: {status: ONLINE_PARTIAL}}", No),
        (XTRADB, "spec: {}", Unknown),
        (XTRADB, "status: {state: ready}", Yes),
        (XTRADB, "status: {state: error}", No),
        (PERCONA_PS, "spec: {}", Unknown),
        (PERCONA_PS, "status: {state: ready}", Yes),
        (PERCONA_PS, "status: {state: paused}", No),
        (MARIADB, "spec: {}", Unknown),
        (MARIADB, &condition("Ready", "True"), Yes),
        (MARIADB, &condition("Ready", "False"), No),
        (MARIADB, &condition("Ready", "Unknown"), No),
        (MOCO, &condition("Ready", "True"), Unknown),
        (MOCO, &condition("Healthy", "True"), Yes),
        (MOCO, degraded, No),
    ]);
}

#[test]
fn writes_go_to_a_service_that_leaves_out_replicas() {
    let both = "spec: {proxy: {router: {enabled: true}, haproxy: {enabled: true}}}";
    let haproxy = "spec: {proxy: {router: {enabled: false}, haproxy: {enabled: true}}}";
    let exposed = "spec: {mysql: {exposePrimary: {enabled: true}}}";
    let proxysql = "spec: {haproxy: {enabled: false}, proxysql: {enabled: true}}";
    assert_addresses(&[
        (ORACLE, "spec: {}", Some("shop:3306")),
        (ORACLE, "spec: {service: {defaultPort: mysql-rw}}", Some("shop:3306")),
        (ORACLE, "spec: {service: {defaultPort: mysql-ro}}", Some("shop:6446")),
        (ORACLE, "spec: {service: {defaultPort: mysql-rw-split}}", Some("shop:6446")),
        (ORACLE, "spec: {router: {instances: 0}}", None),
        (XTRADB, "spec: {haproxy: {enabled: true}}", Some("shop-haproxy:3306")),
        (XTRADB, proxysql, Some("shop-proxysql:3306")),
        (XTRADB, "spec: {haproxy: {size: 3}}, status: {host: lb.test}", Some("shop-pxc:3306")),
        (MARIADB, "spec: {}", Some("shop:3306")),
        (MARIADB, "spec: {galera: {enabled: true}}", Some("shop-primary:3306")),
        (MARIADB, "spec: {port: 3307, replication: {enabled: true}}", Some("shop-primary:3307")),
        (PERCONA_PS, both, Some("shop-router:3306")),
        (PERCONA_PS, haproxy, Some("shop-haproxy:3306")),
        (PERCONA_PS, exposed, Some("shop-mysql-primary:3306")),
        (PERCONA_PS, "spec: {mysql: {size: 3}}", None),
        (MOCO, "spec: {}", Some("moco-shop-primary:3306")),
    ]);
}

#[test]
fn lone_proxy_is_a_warning_and_no_lower_grade() {
    for (of, spec) in [
        (ORACLE, "instances: 3, router: {instances: PODS}"),
        (XTRADB, "pxc: {size: 3}, haproxy: {enabled: true, size: PODS}"),
        (PERCONA_PS, "mysql: {size: 3}, proxy: {router: {enabled: true, size: PODS}}"),
    ] {
        for (pods, warnings) in [("1", 1), ("2", 0)] {
            let database = shop(of, &format!("spec: {{{}}}", spec.replace("PODS", pods)));
            assert_eq!((database.ha, database.warnings.len()), (true, warnings), "{of:?} {pods}");
        }
    }
}

#[test]
fn xtradb_is_read_only_unless_its_first_channel_is_a_source() {
    let rows = [
        ("pxc: {size: 3, replicationChannels: []}", Taken),
        ("pxc: {size: 3, replicationChannels: [{isSource: true}, {isSource: false}]}", Taken),
        ("pxc: {size: 3, replicationChannels: [{isSource: false}]}", ReadOnly),
        ("pxc: {size: 3, replicationChannels: [{name: west}]}", ReadOnly),
        ("pxc: {size: 3}, pause: true", Stopped),
    ];
    assert_writes(XTRADB, "haproxy: {enabled: true}", &rows);
}

#[test]
fn mariadb_is_read_only_as_a_replica_cluster_or_in_maintenance() {
    let rows = [
        ("multiCluster: {enabled: true, primary: west}", ReadOnly),
        ("multiCluster: {enabled: true, primary: shop}", Taken),
        ("multiCluster: {enabled: false, primary: west}", Taken),
        ("maintenance: {enabled: true, readOnly: true}", ReadOnly),
        ("maintenance: {enabled: true}", Taken),
        ("maintenance: {readOnly: true}", Taken),
        ("suspend: true", Taken),
    ];
    assert_writes(MARIADB, "replicas: 3, galera: {enabled: true}", &rows);
}

#[test]
fn moco_and_percona_server_may_refuse_writes() {
    let rows = [
        ("replicationSourceSecretName: west", ReadOnly),
        ("offline: true", Stopped),
        ("offline: false", Taken),
    ];
    assert_writes(MOCO, "replicas: 3", &rows);
    let spec = "mysql: {size: 3}, proxy: {haproxy: {enabled: true}}";
    assert_writes(PERCONA_PS, spec, &[("pause: true", Stopped), ("pause: false", Taken)]);
}

#[test]
fn member_of_a_cluster_set_gets_a_warning() {
    let database =
        shop(PERCONA_PS, "status: {conditions: [{type: ClusterSetMember, status: 'True'}]}");
    assert!(database.warnings.concat().contains("ClusterSet"), "{:?}", database.warnings);
}

#[test]
fn shared_mysql_is_never_ha() {
    for (fields, instances, ready) in [
        ("spec: {}", 1, Unknown),
        ("spec: {replicas: 3}, status: {readyReplicas: 3}", 3, Yes),
        ("spec: {replicas: 3}, status: {readyReplicas: 2}", 3, No),
        ("spec: {replicas: 0}, status: {replicas: 0}", 0, No),
    ] {
        let database =
            discover([object(STATEFUL_SET, "data/shared-mysql", fields)]).databases.remove(0);
        assert_eq!(
            (database.instances, database.ready, database.ha),
            (instances, ready, false),
            "{fields}"
        );
        assert_eq!(database.rw_service, Some(in_data("shared-mysql:3306")));
    }
}

#[test]
fn other_stateful_sets_are_no_databases() {
    assert_eq!(discover([object(STATEFUL_SET, "data/mysql", "")]).databases, []);
}

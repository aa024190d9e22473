//! Tests of reports and choices, on objects that are written out here.

mod choice;
mod inventory;
mod kubeblocks;
mod mysql;
mod network;
mod postgres;
mod redis;
mod storage;
mod vendors;

use serde_json::{Value, json};

use crate::{CLUSTER_DOMAIN, Database, Inventory, Readiness, Report};

/// An `apiVersion` and a `kind`. They are spelt out again here, so that a typo in the product's
/// fails a test.
type Type = (&'static str, &'static str);

const QUORATE: Type = ("quorate.dev/v1alpha1", "DatabaseCluster");
const CNPG: Type = ("postgresql.cnpg.io/v1", "Cluster");
const ZALANDO: Type = ("acid.zalan.do/v1", "postgresql");
const CRUNCHY: Type = ("postgres-operator.crunchydata.com/v1beta1", "PostgresCluster");
const PERCONA_PG: Type = ("pgv2.percona.com/v2", "PerconaPGCluster");
const STACKGRES: Type = ("stackgres.io/v1", "SGCluster");
const ORACLE: Type = ("mysql.oracle.com/v2", "InnoDBCluster");
const XTRADB: Type = ("pxc.percona.com/v1", "PerconaXtraDBCluster");
const MARIADB: Type = ("k8s.mariadb.com/v1alpha1", "MariaDB");
const PERCONA_PS: Type = ("ps.percona.com/v1", "PerconaServerMySQL");
const MOCO: Type = ("moco.cybozu.com/v1beta2", "MySQLCluster");
const KUBEBLOCKS: Type = ("apps.kubeblocks.io/v1", "Cluster");
const STATEFUL_SET: Type = ("apps/v1", "StatefulSet");
const SERVICE: Type = ("v1", "Service");
const STORAGE_CLASS: Type = ("storage.k8s.io/v1", "StorageClass");
const INGRESS_CLASS: Type = ("networking.k8s.io/v1", "IngressClass");
const GATEWAY_CLASS: Type = ("gateway.networking.k8s.io/v1", "GatewayClass");
const GATEWAY: Type = ("gateway.networking.k8s.io/v1", "Gateway");
const DRAGONFLY: Type = ("dragonflydb.io/v1alpha1", "Dragonfly");

/// `id` is `namespace/name` or a name, and `fields` is the inside of a YAML flow mapping.
fn object((version, kind): Type, id: &str, fields: &str) -> Value {
    let mut object: Value = serde_saphyr::from_str(&format!("{{{fields}}}")).expect(fields);
    object["apiVersion"] = json!(version);
    object["kind"] = json!(kind);
    object["metadata"]["name"] = json!(id.rsplit('/').next());
    if let Some((namespace, _)) = id.split_once('/') {
        object["metadata"]["namespace"] = json!(namespace);
    }
    object
}

fn discover(objects: impl IntoIterator<Item = Value>) -> Report {
    let mut inventory = Inventory::default();
    for object in objects {
        inventory.add(object, "elsewhere");
    }
    Report::of(&inventory, CLUSTER_DOMAIN)
}

/// The database `shop` in namespace `data`.
fn shop(of: Type, fields: &str) -> Database {
    let found = discover([object(of, "data/shop", fields)]).databases.pop();
    found.unwrap_or_else(|| panic!("{of:?} {fields} is no database"))
}

/// The full form of a `service:port` in namespace `data`.
fn in_data(address: &str) -> String {
    address.replace(':', ".data.svc.cluster.local:")
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Grade {
    Ha,
    NotHa,
}

impl Grade {
    fn of(ha: bool) -> Self {
        if ha { Self::Ha } else { Self::NotHa }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Writes {
    Taken,
    ReadOnly,
    Stopped,
}

fn assert_grades(rows: &[(Type, &str, u64, Grade)]) {
    for &(of, fields, instances, grade) in rows {
        let database = shop(of, fields);
        assert_eq!(
            (database.instances, Grade::of(database.ha)),
            (instances, grade),
            "{of:?} {fields}"
        );
        assert!(!database.reason.is_empty(), "{of:?} {fields}");
    }
}

fn assert_readiness(rows: &[(Type, &str, Readiness)]) {
    for &(of, fields, ready) in rows {
        assert_eq!(shop(of, fields).ready, ready, "{of:?} {fields}");
    }
}

fn assert_addresses(rows: &[(Type, &str, Option<&str>)]) {
    for &(of, fields, address) in rows {
        let database = shop(of, fields);
        assert_eq!(database.rw_service, address.map(in_data), "{of:?} {fields}");
        assert!(address.is_some() || database.unusable.is_some(), "{of:?} {fields}");
    }
}

/// Each row adds fields to `spec`, which must describe an HA cluster.
fn assert_writes(of: Type, spec: &str, rows: &[(&str, Writes)]) {
    for &(more, expected) in rows {
        let database = shop(of, &format!("spec: {{{spec}, {more}}}"));
        let writes = match database.unusable.as_deref() {
            None => Writes::Taken,
            Some(why) if why.starts_with("read-only") => Writes::ReadOnly,
            Some(why) if why.starts_with("stopped") => Writes::Stopped,
            Some(why) => panic!("{of:?} {more}: {why}"),
        };
        assert_eq!(writes, expected, "{of:?} {more}");
        // The grade describes the configuration, so stopping a cluster does not lower it.
        assert_eq!(database.ha, expected != Writes::ReadOnly, "{of:?} {more}");
    }
}

//! What discovery found, and advice about it.

use quorate_engines::Dialect;
use serde::Serialize;

use crate::object::Object;
use crate::vendors::{VENDORS, Vendor};
use crate::{
    Gateway, IngressClass, Inventory, Readiness, Redis, StorageClass, Topic, Unchecked, network,
    redis, storage,
};

/// A database cluster of any vendor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Database {
    /// The kind of the cluster's resource.
    pub kind: &'static str,
    /// The resource's namespace.
    pub namespace: String,
    /// The resource's name.
    pub name: String,
    /// The ID of the cluster's operator, such as `cnpg`.
    pub operator: &'static str,
    /// `postgres`, `mysql`, `mariadb`, or another engine of Quorate's.
    pub engine: String,
    /// The number of servers that the spec asks for.
    pub instances: u64,
    /// Whether the cluster is ready now.
    pub ready: Readiness,
    /// Whether the cluster is configured to take writes after it has lost a server.
    pub ha: bool,
    /// Where writes go, if any Service leads there.
    pub rw_service: Option<String>,
    /// An explanation of `ha`.
    pub reason: String,
    /// Why no application can be given a database on this cluster, if none can.
    pub unusable: Option<String>,
    /// Weaknesses that do not affect `ha`.
    pub warnings: Vec<String>,
}

impl Database {
    pub(crate) fn of(vendor: &Vendor, object: Object, domain: &str) -> Option<Self> {
        let info = (vendor.read)(object)?;
        let is_being_deleted = object.has("metadata.deletionTimestamp");
        let read_only = info.read_only.map(|why| format!("read-only: {why}"));
        let unusable = (read_only.clone())
            .or(info.stopped.map(|why| format!("stopped: {why}")))
            .or(is_being_deleted.then(|| "it is being deleted".to_owned()))
            .or(info
                .service
                .is_none()
                .then(|| "no Service leads only to where writes go".to_owned()));
        let (ha, reason) = read_only.map_or(info.grade, |why| (false, why));
        Some(Self {
            kind: vendor.kind.name,
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            operator: vendor.id,
            engine: info.engine.to_owned(),
            instances: info.instances,
            ready: info.ready,
            rw_service: info.service.map(|(name, port)| object.address(&name, port, domain)),
            warnings: info.warning.into_iter().collect(),
            ha,
            reason,
            unusable,
        })
    }

    /// `OPERATOR/NAMESPACE/NAME`, which is unique.
    pub fn id(&self) -> String {
        format!("{}/{}/{}", self.operator, self.namespace, self.name)
    }

    pub(crate) fn dialect(&self) -> Option<Dialect> {
        Dialect::of(&self.engine)
    }
}

/// Everything that discovery found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Database clusters.
    pub databases: Vec<Database>,
    /// Storage classes.
    pub storage_classes: Vec<StorageClass>,
    /// Ingress classes.
    pub ingress_classes: Vec<IngressClass>,
    /// Gateways.
    pub gateways: Vec<Gateway>,
    /// Redis.
    pub redis: Vec<Redis>,
    /// What could not be checked.
    pub errors: Vec<Unchecked>,
}

impl Report {
    /// Grades everything in `inventory`. Addresses end in `domain`.
    pub fn of(inventory: &Inventory, domain: &str) -> Self {
        let of_vendor = |vendor: &'static Vendor| {
            inventory
                .all(vendor.kind)
                .filter_map(move |object| Database::of(vendor, object, domain))
        };
        let mut databases: Vec<_> = VENDORS.iter().flat_map(|vendor| of_vendor(vendor)).collect();
        databases.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Self {
            databases,
            storage_classes: storage::classes(inventory),
            ingress_classes: network::ingress_classes(inventory),
            gateways: network::gateways(inventory),
            redis: redis::all(inventory, domain),
            errors: inventory.unchecked.clone(),
        }
    }

    /// What could not be checked of one topic.
    pub fn unchecked(&self, topic: Topic) -> impl Iterator<Item = &Unchecked> {
        self.errors.iter().filter(move |unchecked| unchecked.topic == topic)
    }

    /// What is worth doing, one sentence each.
    pub fn advice(&self) -> Vec<String> {
        let mut advice = Vec::new();
        for database in &self.databases {
            let name = format!("{}/{}", database.namespace, database.name);
            let not_ready =
                (database.ready == Readiness::No).then(|| "it is not ready now".to_owned());
            let unusable =
                database.unusable.as_ref().map(|why| format!("it can take no application ({why})"));
            advice.extend(
                unusable
                    .or(not_ready)
                    .iter()
                    .chain(&database.warnings)
                    .map(|message| format!("{name}: {message}.")),
            );
        }
        for (dialect, title) in
            [(Dialect::Postgres, "PostgreSQL"), (Dialect::MySql, "MySQL or MariaDB")]
        {
            let mut own = self
                .databases
                .iter()
                .filter(|database| database.dialect() == Some(dialect))
                .peekable();
            if own.peek().is_some()
                && !own.any(|database| database.ha && database.unusable.is_none())
            {
                advice.push(format!("No {title} cluster above would survive the loss of a server. Scale one up, or make one with Quorate."));
            }
        }
        advice.extend(storage::advice(&self.storage_classes));
        if self.ingress_classes.iter().filter(|class| class.default).count() > 1 {
            advice.push(
                "Several ingress classes are marked as the default. Leave the mark on one."
                    .to_owned(),
            );
        }
        advice
    }
}

//! What a survey finds, and what to do about it.

use quorate_engines::Dialect;
use serde::Serialize;

use crate::object::Object;
use crate::vendors::{VENDORS, Vendor};
use crate::{
    Gap, Gateway, IngressClass, Inventory, Redis, StorageClass, Topic, network, redis, storage,
};

/// The present state of something, whatever its configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Readiness {
    /// Its status says so.
    Yes,
    /// Its status says anything else.
    No,
    /// It has no such status.
    Unknown,
}

impl From<Option<bool>> for Readiness {
    fn from(is_ready: Option<bool>) -> Self {
        is_ready.map_or(Self::Unknown, |it| if it { Self::Yes } else { Self::No })
    }
}

/// A database cluster of any vendor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Database {
    /// The kind of its resource.
    pub kind: &'static str,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The ID of its operator.
    pub operator: &'static str,
    /// `postgres`, `mysql`, `mariadb`, or another engine of Quorate's.
    pub engine: String,
    /// How many servers it is to have.
    pub instances: u64,
    /// Its present state.
    pub ready: Readiness,
    /// Whether it is configured to take writes after it has lost a server.
    pub ha: bool,
    /// Where writes go, if any Service leads there.
    pub rw_service: Option<String>,
    /// Why it is HA, or is not.
    pub reason: String,
    /// Why no application can be given a database on it, if none can.
    pub unusable: Option<String>,
    /// What is worth mending, and does not change its grade.
    pub warnings: Vec<String>,
}

impl Database {
    pub(crate) fn of(vendor: &Vendor, object: Object, domain: &str) -> Option<Self> {
        let reading = (vendor.read)(object)?;
        let is_going = object.has("metadata.deletionTimestamp");
        let read_only = reading.read_only.map(|why| format!("read-only: {why}"));
        let unusable = (read_only.clone())
            .or(reading.stopped.map(|why| format!("stopped: {why}")))
            .or(is_going.then(|| "it is being deleted".to_owned()))
            .or(reading
                .service
                .is_none()
                .then(|| "no Service leads only to where writes go".to_owned()));
        let (ha, reason) = read_only.map_or(reading.grade, |why| (false, why));
        Some(Self {
            kind: vendor.kind.name,
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            operator: vendor.id,
            engine: reading.engine.to_owned(),
            instances: reading.instances,
            ready: reading.ready,
            rw_service: reading.service.map(|(name, port)| object.address(&name, port, domain)),
            warnings: reading.warning.into_iter().collect(),
            ha,
            reason,
            unusable,
        })
    }

    /// Its operator, namespace and name, which no other has.
    pub fn id(&self) -> String {
        format!("{}/{}/{}", self.operator, self.namespace, self.name)
    }

    pub(crate) fn dialect(&self) -> Option<Dialect> {
        Dialect::of(&self.engine)
    }
}

/// All that a survey finds.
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
    pub errors: Vec<Gap>,
}

impl Report {
    /// Grades all that is in it. Addresses end in `domain`.
    pub fn of(inventory: &Inventory, domain: &str) -> Self {
        let of_vendor = |vendor: &'static Vendor| {
            inventory.all(vendor.kind).filter_map(move |it| Database::of(vendor, it, domain))
        };
        let mut databases: Vec<_> = VENDORS.iter().flat_map(|it| of_vendor(it)).collect();
        databases.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Self {
            databases,
            storage_classes: storage::classes(inventory),
            ingress_classes: network::ingress_classes(inventory),
            gateways: network::gateways(inventory),
            redis: redis::all(inventory, domain),
            errors: inventory.gaps.clone(),
        }
    }

    /// What could not be checked of one topic.
    pub fn gaps(&self, topic: Topic) -> impl Iterator<Item = &Gap> {
        self.errors.iter().filter(move |gap| gap.topic == topic)
    }

    /// What is worth doing, a sentence each.
    pub fn advice(&self) -> Vec<String> {
        let mut advice = Vec::new();
        for it in &self.databases {
            let name = format!("{}/{}", it.namespace, it.name);
            let not_ready = (it.ready == Readiness::No).then(|| "it is not ready now".to_owned());
            let unusable =
                it.unusable.as_ref().map(|why| format!("it can take no application ({why})"));
            advice.extend(
                unusable
                    .or(not_ready)
                    .iter()
                    .chain(&it.warnings)
                    .map(|words| format!("{name}: {words}.")),
            );
        }
        for (dialect, title) in
            [(Dialect::Postgres, "PostgreSQL"), (Dialect::MySql, "MySQL or MariaDB")]
        {
            let mut own =
                self.databases.iter().filter(|it| it.dialect() == Some(dialect)).peekable();
            if own.peek().is_some() && !own.any(|it| it.ha && it.unusable.is_none()) {
                advice.push(format!("No {title} cluster above would outlast the loss of a server. Scale one up, or make one with Quorate."));
            }
        }
        advice.extend(storage::advice(&self.storage_classes));
        if self.ingress_classes.iter().filter(|it| it.default).count() > 1 {
            advice.push(
                "Several ingress classes are marked as the default. Leave the mark on one."
                    .to_owned(),
            );
        }
        advice
    }
}

//! The objects that a report is made from, and the kinds that could not be listed.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::Kind;
use crate::object::Object;

/// A section of the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    /// Database clusters.
    Databases,
    /// Storage classes, and the pools behind them.
    StorageClasses,
    /// Ingress classes.
    IngressClasses,
    /// Gateways and their classes.
    Gateways,
    /// Redis.
    Redis,
}

/// A kind of object that could not be checked, so that the report may lack some.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Unchecked {
    /// The section of the report that may be incomplete.
    pub topic: Topic,
    /// The kind, as kubectl takes it.
    pub resource: String,
    /// Why the kind could not be checked.
    pub message: String,
}

/// The objects of the kinds that discovery reads.
#[derive(Default)]
pub struct Inventory {
    /// The objects of each kind, by namespace and name.
    objects: BTreeMap<Kind, BTreeMap<(String, String), Value>>,
    pub(crate) unchecked: Vec<Unchecked>,
}

impl Inventory {
    pub(crate) fn insert(&mut self, kind: Kind, object: Value) {
        let namespace = if kind.namespaced { Object(&object).namespace() } else { "" };
        let key = (namespace.to_owned(), Object(&object).name().to_owned());
        self.objects.entry(kind).or_default().insert(key, object);
    }

    pub(crate) fn all(&self, kind: Kind) -> impl Iterator<Item = Object<'_>> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values).map(Object)
    }

    pub(crate) fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Object<'_>> {
        self.objects.get(&kind)?.get(&(namespace.to_owned(), name.to_owned())).map(Object)
    }
}

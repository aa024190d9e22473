//! The objects that a survey is made from, and those that could not be had.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde::Serialize;
use serde_json::Value;

use crate::object::Object;
use crate::vendors::{SHARED_MYSQL, VENDORS};
use crate::{Filter, Kind, KubernetesApi, network, redis, storage};

/// A part of a survey.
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

/// A kind that could not be checked. There may be any number of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    /// The part of the survey that may lack something.
    pub topic: Topic,
    /// The kind, as kubectl takes it.
    pub resource: String,
    /// Why.
    pub message: String,
}

/// The objects of the kinds that a survey reads.
#[derive(Default)]
pub struct Inventory {
    /// By namespace and name.
    objects: BTreeMap<Kind, BTreeMap<(String, String), Value>>,
    pub(crate) gaps: Vec<Gap>,
}

fn kinds() -> impl Iterator<Item = (Topic, Kind)> {
    let of = |topic, kinds: &'static [Kind]| kinds.iter().map(move |kind| (topic, *kind));
    (VENDORS.iter().map(|vendor| (Topic::Databases, vendor.kind)))
        .chain(of(Topic::StorageClasses, &storage::KINDS))
        .chain(of(Topic::IngressClasses, &[network::INGRESS_CLASS]))
        .chain(of(Topic::Gateways, &[network::GATEWAY_CLASS, network::GATEWAY]))
        .chain(of(Topic::Redis, &redis::KINDS))
}

/// A field that no API server would have taken, and whose default would mislead.
fn unreadable(it: Object<'_>) -> Option<&'static str> {
    const COUNTS: [&str; 5] = [
        "spec.instances",
        "spec.replicas",
        "spec.numberOfInstances",
        "spec.pxc.size",
        "spec.mysql.size",
    ];
    let is_garbled =
        |path: &&str| it.has(path) && !it.at(path).0.is_array() && it.count(path).is_none();
    match () {
        () if it.name().is_empty() => Some("metadata.name"),
        () if it.has("metadata.namespace") && !it.at("metadata.namespace").0.is_string() => {
            Some("metadata.namespace")
        }
        () => COUNTS.into_iter().find(is_garbled),
    }
}

impl Inventory {
    /// Lists each kind once, in one namespace or in all.
    pub async fn gather(api: &dyn KubernetesApi, namespace: Option<&str>) -> Self {
        let lists = kinds().map(async |(topic, kind)| {
            // A class's pool is in a namespace of its own.
            let namespace = namespace.filter(|_| topic != Topic::StorageClasses);
            let name = (kind == SHARED_MYSQL.kind).then_some(SHARED_MYSQL.id);
            (topic, kind, api.list(kind, Filter { namespace, name, labels: None }).await)
        });
        let mut inventory = Self::default();
        for (topic, kind, list) in join_all(lists).await {
            match list {
                Ok(objects) => objects.into_iter().for_each(|it| inventory.insert(kind, it)),
                Err(message) => {
                    inventory.gaps.push(Gap { topic, resource: kind.resource(), message })
                }
            }
        }
        inventory
    }

    /// Takes a document of a file: an object, or a list of them. One that names no namespace is in
    /// `namespace`, and a later one replaces an earlier. Says how many objects there were, of any kind.
    pub fn add(&mut self, mut document: Value, namespace: &str) -> usize {
        if let Value::Array(all) = document {
            return all.into_iter().map(|it| self.add(it, namespace)).sum();
        }
        let text = |key| Object(&document).text(key).unwrap_or_default().to_owned();
        let (version, name) = (text("apiVersion"), text("kind"));
        if let Some(of) = name.strip_suffix("List")
            && let Some(items) = document.get_mut("items").and_then(Value::as_array_mut)
        {
            let each = std::mem::take(items).into_iter().map(|mut item| {
                // The server leaves these out of the items of its own lists.
                if let Some(fields) = item.as_object_mut().filter(|_| !of.is_empty()) {
                    fields.entry("apiVersion").or_insert(version.as_str().into());
                    fields.entry("kind").or_insert(of.into());
                }
                self.add(item, namespace)
            });
            return each.sum();
        }
        let group = version.rsplit_once('/').map_or("", |(group, _)| group);
        let is_meant =
            |it: &Kind| it.group.eq_ignore_ascii_case(group) && it.name.eq_ignore_ascii_case(&name);
        let Some((topic, kind)) = kinds().find(|(_, it)| !version.is_empty() && is_meant(it))
        else {
            return (!version.is_empty() && !name.is_empty()).into();
        };
        let misspelt = ((kind.group, kind.name) != (group, &name)).then_some("apiVersion or kind");
        if let Some(field) = misspelt.or(unreadable(Object(&document))) {
            let message = format!(
                "{} {:?} is left out, because its {field} cannot be read",
                kind.name,
                Object(&document).name()
            );
            self.gaps.push(Gap { topic, resource: kind.resource(), message });
            return 1;
        }
        if kind.namespaced && Object(&document).namespace().is_empty() {
            document["metadata"]["namespace"] = namespace.into();
        }
        self.insert(kind, document);
        1
    }

    fn insert(&mut self, kind: Kind, object: Value) {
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

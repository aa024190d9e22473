//! Fills an inventory from the Kubernetes API or from files.

use futures::future::join_all;
use serde_json::Value;

use crate::object::Object;
use crate::vendors::{SHARED_MYSQL, VENDORS};
use crate::{Filter, Inventory, Kind, KubernetesApi, Topic, Unchecked, network, redis, storage};

/// Every kind that discovery reads, with its section of the report.
fn kinds() -> impl Iterator<Item = (Topic, Kind)> {
    let of = |topic, kinds: &'static [Kind]| kinds.iter().map(move |kind| (topic, *kind));
    (VENDORS.iter().map(|vendor| (Topic::Databases, vendor.kind)))
        .chain(of(Topic::StorageClasses, &storage::KINDS))
        .chain(of(Topic::IngressClasses, &[network::INGRESS_CLASS]))
        .chain(of(Topic::Gateways, &[network::GATEWAY_CLASS, network::GATEWAY]))
        .chain(of(Topic::Redis, &redis::KINDS))
}

/// The first field that no API server would have accepted, and whose default would mislead.
fn unreadable(object: Object<'_>) -> Option<&'static str> {
    const COUNTS: [&str; 5] = [
        "spec.instances",
        "spec.replicas",
        "spec.numberOfInstances",
        "spec.pxc.size",
        "spec.mysql.size",
    ];
    if object.name().is_empty() {
        return Some("metadata.name");
    }
    if object.has("metadata.namespace") && !object.at("metadata.namespace").0.is_string() {
        return Some("metadata.namespace");
    }
    let is_garbled = |path: &&str| {
        object.has(path) && !object.at(path).0.is_array() && object.count(path).is_none()
    };
    COUNTS.into_iter().find(is_garbled)
}

impl Inventory {
    /// Lists each kind once, in one namespace or in all.
    pub async fn gather(api: &dyn KubernetesApi, namespace: Option<&str>) -> Self {
        let lists = kinds().map(async |(topic, kind)| {
            // A storage class's Ceph pool is in another namespace, so pools are listed in all.
            let namespace = namespace.filter(|_| topic != Topic::StorageClasses);
            let name = (kind == SHARED_MYSQL.kind).then_some(SHARED_MYSQL.id);
            (topic, kind, api.list(kind, Filter { namespace, name, labels: None }).await)
        });
        let mut inventory = Self::default();
        for (topic, kind, list) in join_all(lists).await {
            match list {
                Ok(objects) => {
                    objects.into_iter().for_each(|object| inventory.insert(kind, object))
                }
                Err(message) => inventory.unchecked.push(Unchecked {
                    topic,
                    resource: kind.resource(),
                    message,
                }),
            }
        }
        inventory
    }

    /// Adds a document from a file: an object, or a list of objects. An object without a namespace
    /// is put in `namespace`, and a later object replaces an earlier one of the same name. Returns
    /// the number of objects of any kind.
    pub fn add(&mut self, mut document: Value, namespace: &str) -> usize {
        if let Value::Array(all) = document {
            return all.into_iter().map(|item| self.add(item, namespace)).sum();
        }
        let text = |key| Object(&document).text(key).unwrap_or_default().to_owned();
        let version = text("apiVersion");
        let name = text("kind");
        if let Some(item_kind) = name.strip_suffix("List")
            && let Some(items) = document.get_mut("items").and_then(Value::as_array_mut)
        {
            let each = std::mem::take(items).into_iter().map(|mut item| {
                // The server leaves these out of the items of its own lists.
                if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                    fields.entry("apiVersion").or_insert(version.as_str().into());
                    fields.entry("kind").or_insert(item_kind.into());
                }
                self.add(item, namespace)
            });
            return each.sum();
        }
        let group = version.rsplit_once('/').map_or("", |(group, _)| group);
        let is_meant = |kind: &Kind| {
            kind.group.eq_ignore_ascii_case(group) && kind.name.eq_ignore_ascii_case(&name)
        };
        let Some((topic, kind)) = kinds().find(|(_, kind)| !version.is_empty() && is_meant(kind))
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
            self.unchecked.push(Unchecked { topic, resource: kind.resource(), message });
            return 1;
        }
        if kind.namespaced && Object(&document).namespace().is_empty() {
            document["metadata"]["namespace"] = namespace.into();
        }
        self.insert(kind, document);
        1
    }
}

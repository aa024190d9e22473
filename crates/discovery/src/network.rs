//! The ways into the cluster: ingress classes and gateways.

use serde::Serialize;

use crate::object::Object;
use crate::{Inventory, Kind, Readiness};

pub(crate) const INGRESS_CLASS: Kind =
    Kind::new("networking.k8s.io", "IngressClass", "ingressclasses").global();
pub(crate) const GATEWAY_CLASS: Kind =
    Kind::new("gateway.networking.k8s.io", "GatewayClass", "gatewayclasses").global();
pub(crate) const GATEWAY: Kind = Kind::new("gateway.networking.k8s.io", "Gateway", "gateways");

/// An ingress class. It has no status, so it does not show that its controller runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct IngressClass {
    /// Its name.
    pub name: String,
    /// Whether it is marked as the default.
    pub default: bool,
    /// What implements it.
    pub controller: String,
}

/// A gateway of the Gateway API.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gateway {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its class.
    pub class: String,
    /// Whether its class is accepted, and it is programmed.
    pub ready: Readiness,
    /// Whether a listener takes routes from other namespaces.
    pub shared: bool,
    /// Both, in words.
    pub reason: String,
}

pub(crate) fn ingress_classes(inventory: &Inventory) -> Vec<IngressClass> {
    let read = |it: Object| IngressClass {
        name: it.name().to_owned(),
        default: it.annotation("ingressclass.kubernetes.io/is-default-class") == Some("true"),
        controller: it.text("spec.controller").unwrap_or_default().to_owned(),
    };
    inventory.all(INGRESS_CLASS).map(read).collect()
}

pub(crate) fn gateways(inventory: &Inventory) -> Vec<Gateway> {
    let read = |it: Object| {
        let class = it.text("spec.gatewayClassName").unwrap_or_default();
        let accepted = inventory
            .get(GATEWAY_CLASS, "", class)
            .map_or(Readiness::Unknown, |it| it.condition("Accepted"));
        let (ready, state) = match (accepted, it.condition("Programmed")) {
            (Readiness::No, _) => (Readiness::No, "its class is not accepted"),
            (_, Readiness::No) => (Readiness::No, "it is not programmed"),
            (Readiness::Yes, Readiness::Yes) => (Readiness::Yes, "programmed"),
            _ => (Readiness::Unknown, "it or its class has no status"),
        };
        let from = |wanted| {
            it.each("spec.listeners")
                .any(|it| it.text("allowedRoutes.namespaces.from") == Some(wanted))
        };
        let routes = match (from("All"), from("Selector")) {
            (true, _) => "any namespace",
            (_, true) => "selected namespaces",
            _ => "its own namespace only",
        };
        Gateway {
            namespace: it.namespace().to_owned(),
            name: it.name().to_owned(),
            class: class.to_owned(),
            shared: from("All") || from("Selector"),
            reason: format!("{state}; routes from {routes}"),
            ready,
        }
    };
    inventory.all(GATEWAY).map(read).collect()
}

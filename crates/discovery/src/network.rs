//! Ingress classes and gateways.

use serde::Serialize;

use crate::object::Object;
use crate::{Inventory, Kind, Readiness};

pub(crate) const INGRESS_CLASS: Kind =
    Kind::new("networking.k8s.io", "IngressClass", "ingressclasses").global();
pub(crate) const GATEWAY_CLASS: Kind =
    Kind::new("gateway.networking.k8s.io", "GatewayClass", "gatewayclasses").global();
pub(crate) const GATEWAY: Kind = Kind::new("gateway.networking.k8s.io", "Gateway", "gateways");

/// An ingress class. It has no status, so nothing shows whether its controller runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct IngressClass {
    /// The class's name.
    pub name: String,
    /// Whether the class is marked as the default.
    pub default: bool,
    /// The controller that implements the class.
    pub controller: String,
}

/// A gateway of the Gateway API.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gateway {
    /// The gateway's namespace.
    pub namespace: String,
    /// The gateway's name.
    pub name: String,
    /// The name of the gateway's GatewayClass.
    pub class: String,
    /// Whether the class is accepted and the gateway is programmed.
    pub ready: Readiness,
    /// Whether a listener takes routes from other namespaces.
    pub shared: bool,
    /// An explanation of `ready` and `shared`.
    pub reason: String,
}

pub(crate) fn ingress_classes(inventory: &Inventory) -> Vec<IngressClass> {
    let read = |class: Object| IngressClass {
        name: class.name().to_owned(),
        default: class.annotation("ingressclass.kubernetes.io/is-default-class") == Some("true"),
        controller: class.text("spec.controller").unwrap_or_default().to_owned(),
    };
    inventory.all(INGRESS_CLASS).map(read).collect()
}

pub(crate) fn gateways(inventory: &Inventory) -> Vec<Gateway> {
    let read = |gateway: Object| {
        let class = gateway.text("spec.gatewayClassName").unwrap_or_default();
        let accepted = inventory
            .get(GATEWAY_CLASS, "", class)
            .map_or(Readiness::Unknown, |class| class.condition("Accepted"));
        let (ready, state) = match (accepted, gateway.condition("Programmed")) {
            (Readiness::No, _) => (Readiness::No, "its class is not accepted"),
            (_, Readiness::No) => (Readiness::No, "it is not programmed"),
            (Readiness::Yes, Readiness::Yes) => (Readiness::Yes, "programmed"),
            _ => (Readiness::Unknown, "it or its class has no status"),
        };
        let from = |wanted| {
            gateway
                .each("spec.listeners")
                .any(|listener| listener.text("allowedRoutes.namespaces.from") == Some(wanted))
        };
        let routes = match (from("All"), from("Selector")) {
            (true, _) => "any namespace",
            (_, true) => "selected namespaces",
            _ => "its own namespace only",
        };
        Gateway {
            namespace: gateway.namespace().to_owned(),
            name: gateway.name().to_owned(),
            class: class.to_owned(),
            shared: from("All") || from("Selector"),
            reason: format!("{state}; routes from {routes}"),
            ready,
        }
    };
    inventory.all(GATEWAY).map(read).collect()
}

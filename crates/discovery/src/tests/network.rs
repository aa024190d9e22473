//! Ingress classes and gateways.

use super::*;
use crate::Readiness::{No, Unknown, Yes};

fn ingress(name: &str, default: &str) -> Value {
    let fields = format!(
        "metadata: {{annotations: {{ingressclass.kubernetes.io/is-default-class: '{default}'}}}}, \
         spec: {{controller: acme.test/{name}}}"
    );
    object(INGRESS_CLASS, name, &fields)
}

#[test]
fn ingress_class_has_its_controller_and_its_mark() {
    let report = discover([ingress("inner", "false"), ingress("outer", "true")]);
    let found = report.ingress_classes.iter().map(|class| (&*class.controller, class.default));
    assert_eq!(Vec::from_iter(found), [("acme.test/inner", false), ("acme.test/outer", true)]);
    assert_eq!(report.advice(), [""; 0]);
}

#[test]
fn several_default_ingress_classes_are_reported() {
    let advice = discover([ingress("inner", "true"), ingress("outer", "true")]).advice().concat();
    assert!(advice.contains("Several ingress classes"), "{advice}");
}

#[test]
fn gateway_is_ready_when_programmed_and_its_class_accepted() {
    let status = |kind, is: Option<&str>| {
        let condition = is.map(|is| format!("{{type: {kind}, status: '{is}'}}"));
        format!("status: {{conditions: [{}]}}", condition.unwrap_or_default())
    };
    for (accepted, programmed, ready) in [
        (Some("True"), Some("True"), Yes),
        (Some("True"), Some("False"), No),
        (Some("False"), Some("True"), No),
        (Some("True"), None, Unknown),
        (None, Some("True"), Unknown),
    ] {
        let fields =
            format!("spec: {{gatewayClassName: edge}}, {}", status("Programmed", programmed));
        let class = object(GATEWAY_CLASS, "edge", &status("Accepted", accepted));
        let report = discover([class, object(GATEWAY, "web/front", &fields)]);
        assert_eq!(report.gateways[0].ready, ready, "{accepted:?} {programmed:?}");
    }
}

#[test]
fn gateway_is_shared_only_if_a_listener_says_so() {
    for (routes, shared) in [
        ("{}", false),
        ("{namespaces: {from: Same}}", false),
        ("{namespaces: {from: All}}", true),
        ("{namespaces: {from: Selector}}", true),
    ] {
        let fields = format!("spec: {{listeners: [{{port: 80}}, {{allowedRoutes: {routes}}}]}}");
        let report = discover([object(GATEWAY, "web/front", &fields)]);
        assert_eq!(report.gateways[0].shared, shared, "{routes}");
    }
}

#[test]
fn istios_gateway_is_another_resource() {
    assert_eq!(discover([object(("networking.istio.io/v1", "Gateway"), "web/a", "")]).gateways, []);
}

mod clusters;
mod operations;

use quorate_api::Resource;
use serde_json::{Value, json};

use crate::Document;
use crate::tests::read;

/// A Cluster with more of its spec on line 6, and more of its component from line 9.
fn cluster(spec: &str, component: &str) -> String {
    let head = "apiVersion: apps.kubeblocks.io/v1\nkind: Cluster\nmetadata: {name: shop}";
    let component = component.replace('\n', "\n    ");
    format!(
        "{head}\nspec:\n  clusterDef: mysql\n  {spec}\n  componentSpecs:\n  - name: db\n    {component}\n"
    )
}

/// An OpsRequest with its type on line 6, and more of its spec from line 7.
fn request(kind: &str, spec: &str) -> String {
    let head = "apiVersion: operations.kubeblocks.io/v1alpha1\nkind: OpsRequest";
    let spec = spec.replace('\n', "\n  ");
    format!(
        "{head}\nmetadata: {{name: op}}\nspec:\n  clusterName: shop\n  type: {kind}\n  {spec}\n"
    )
}

fn document(text: &str) -> Document {
    read(text).unwrap_or_else(|refusal| panic!("{refusal}")).documents.remove(0)
}

fn spec(text: &str) -> Value {
    match document(text).resource {
        Resource::Cluster(cluster) => json!(cluster.spec),
        Resource::Operation(operation) => json!(operation.spec),
        _ => Value::Null,
    }
}

/// Each note as its line and field.
fn noted(text: &str) -> Vec<String> {
    let place = |note: &String| {
        let parts = note.strip_prefix("note: m.yaml:").unwrap().split(": ");
        parts.take(2).collect::<Vec<_>>().join(" ")
    };
    document(text).notes().iter().map(place).collect()
}

#[track_caller]
fn assert_refused(text: &str, place: &str, reason: &str) {
    let refusal = read(text).err().map_or("accepted".into(), |refusal| refusal.to_string());
    assert!(refusal.starts_with(&format!("m.yaml:{place}: ")), "{place}: {refusal}");
    assert!(refusal.contains(reason), "{reason}: {refusal}");
}

#[test]
fn other_kinds_and_versions_are_refused() {
    let with = |old, new| cluster("", "").replace(old, new);
    assert_refused(&with("io/v1", "io/v1alpha1"), "1: apiVersion", "only apps.kubeblocks.io/v1");
    assert_refused(&with("Cluster", "Component"), "2: kind", "only Cluster and OpsRequest");
    assert_refused(&with("apps.kubeblocks.io", "postgresql.cnpg.io"), "2: kind", "unknown kind");
}

#[test]
fn what_is_printed_reads_back_as_the_same_resource() {
    let parameters =
        "[{key: a, value: ON}, {key: b, value: 1.10}, {key: c, value: '20'}, {key: d}]";
    let details = format!("reconfigures: [{{componentName: db, parameters: {parameters}}}]");
    let pods = "serviceVersion: '8.0'\nschedulingPolicy: {nodeSelector: {ssd: 'yes', rack: '07'}}";
    for text in [request("Reconfiguring", &details), request("Stop", ""), cluster("", pods)] {
        assert_eq!(spec(&document(&text).yaml().unwrap()), spec(&text));
    }
}

#[test]
fn a_value_of_the_wrong_shape_is_refused_at_its_field() {
    const COMPONENT: &str = "9: spec.componentSpecs[0]";
    for (component, field, reason) in [
        ("replicas: [2]", "replicas", "is a list"),
        ("replicas: two", "replicas", "like 3"),
        ("resources: 2Gi", "resources", "must be a mapping"),
        ("stop: maybe", "stop", "true or false"),
        ("volumeClaimTemplates: {name: data}", "volumeClaimTemplates", "must be a list"),
        ("volumeClaimTemplates: [~]", "volumeClaimTemplates[0].name", "is required"),
        ("labels: {a: [b]}", "labels.a", "is a list"),
        ("schedulingPolicy: {tolerations: all}", "schedulingPolicy.tolerations", "must be a list"),
    ] {
        assert_refused(&cluster("", component), &format!("{COMPONENT}.{field}"), reason);
    }
}

mod backups;
mod clouds;

use quorate_api::Resource;
use serde_json::{Value, json};

use crate::tests::read;
use crate::{Manifest, Namespaces};

/// A resource whose spec is these lines, from line 5.
fn resource(kind: &str, name: &str, spec: &str) -> String {
    let head = format!("apiVersion: solr.apache.org/v1beta1\nkind: {kind}");
    format!("{head}\nmetadata: {{name: {name}}}\nspec:\n  {}\n", spec.replace('\n', "\n  "))
}

fn cloud(spec: &str) -> String {
    resource("SolrCloud", "books", spec)
}

/// The spec of each resource that the text converts to.
fn specs(text: &str) -> Vec<Value> {
    let documents = read(text).unwrap_or_else(|refusal| panic!("{refusal}")).documents;
    let specs = documents.into_iter().map(|document| match document.resource {
        Resource::Cluster(cluster) => json!(cluster.spec),
        Resource::Backup(backup) => json!(backup.spec),
        _ => Value::Null,
    });
    specs.collect()
}

fn spec(lines: &str) -> Value {
    specs(&cloud(lines)).remove(0)
}

fn notes(text: &str) -> Vec<String> {
    let mut manifest = Manifest::default();
    manifest.add_file("m.yaml", text.as_bytes(), Namespaces::default()).unwrap();
    manifest.finish(Namespaces::default()).unwrap()
}

/// The field of each note, without the notes that every cloud gets.
fn noted(text: &str) -> Vec<String> {
    let unplaced = |text: &str| {
        let notes = notes(text).into_iter();
        notes.map(|note| note.split_once(": spec.").unwrap().1.to_owned()).collect::<Vec<_>>()
    };
    let usual = unplaced(&cloud(""));
    let own = unplaced(text).into_iter().filter(|note| !usual.contains(note));
    own.map(|note| note.split(": ").next().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_refused(text: &str, place: &str, reason: &str) {
    let refusal = read(text).err().map_or("accepted".into(), |refusal| refusal.to_string());
    assert!(refusal.starts_with(&format!("m.yaml:{place}: ")), "{place}: {refusal}");
    assert!(refusal.contains(reason), "{reason}: {refusal}");
}

#[test]
fn other_kinds_and_versions_are_refused() {
    let with = |old, new| cloud("").replace(old, new);
    assert_refused(&with("v1beta1", "v1"), "1: apiVersion", "only solr.apache.org/v1beta1");
    assert_refused(&with("apache.org", "bloomberg.com"), "1: apiVersion", "write solr.apache.org");
    assert_refused(
        &with("Cloud", "PrometheusExporter"),
        "2: kind",
        "only SolrCloud and SolrBackup",
    );
}

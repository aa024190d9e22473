//! Other vendors' kinds, with none of their operators.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Namespace;

/// A definition that takes any object, of a kind that is written `GROUP/KIND/PLURAL`.
pub fn loose_definition(kind: &str) -> Result<String> {
    let (group, rest) = kind.split_once('/').context("it has no group")?;
    let (kind, plural) = rest.split_once('/').context("it has no plural")?;
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    });
    Ok(format!("---\n{definition}\n"))
}

impl Namespace<'_> {
    /// Runs `work` while these definitions are installed. All of their objects go with them.
    pub fn with_definitions<T>(&self, all: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        ensure!(self.test_cluster.is_testbed(), "that cluster may have these kinds for real");
        let kubectl = |line: &str| {
            let words = Vec::from_iter(line.split(' ').chain(["--filename=-"]));
            self.test_cluster.kubectl_with_input(&words, all)
        };
        kubectl("apply --server-side")?;
        let outcome = kubectl("wait --for=condition=Established").and_then(|_| work());
        kubectl("delete")?;
        outcome
    }
}

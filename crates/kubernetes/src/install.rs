//! The objects that install the operator: as YAML for kubectl, and as a Helm chart.

#[cfg(test)]
mod chart;
mod crds;
mod deployment;
mod monitors;
mod rbac;
mod schema;
#[cfg(test)]
mod tests;

use quorate_api::EngineProfile;
use serde_json::{Value, json};

pub(crate) use self::deployment::watches;
use crate::Scope;

/// The name of the operator's Deployment, ServiceAccount and roles.
pub(crate) const NAME: &str = "quorate-operator";

/// The choices of an installation.
pub struct Installation<'a> {
    /// The image that holds `quorate` and `quorate-agent`.
    pub image: &'a str,
    /// The namespace of the operator itself.
    pub namespace: &'a str,
    /// The namespaces in which the operator runs clusters.
    pub scope: &'a Scope,
    /// Whether the operator, and the members that it creates, log JSON.
    pub json_logs: bool,
    /// Whether to add PodMonitors for the Prometheus operator.
    pub pod_monitors: bool,
}

impl Installation<'_> {
    /// Every object, in an order that one pass of `kubectl apply` can follow.
    pub fn manifests(
        &self,
        profiles: &[&EngineProfile],
    ) -> Result<String, impl std::error::Error + use<>> {
        let mut objects = vec![self.own_namespace()];
        objects.extend(crds::all(profiles));
        objects.extend(self.own_rbac());
        objects.extend(self.cluster_rbac());
        for namespace in self.scope.namespaces().into_iter().flatten() {
            objects.extend(self.namespace_rbac(namespace));
        }
        objects.extend(self.operator());
        objects.extend(self.monitors().into_iter().filter(|_| self.pod_monitors));
        yaml(objects)
    }

    fn own_namespace(&self) -> Value {
        let mut namespace = object("v1", "Namespace", self.namespace, None, json!({}));
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "restricted".into();
        namespace
    }
}

fn object(version: &str, kind: &str, name: &str, namespace: Option<&str>, rest: Value) -> Value {
    let mut object = rest;
    object["apiVersion"] = version.into();
    object["kind"] = kind.into();
    object["metadata"] = json!({"name": name, "labels": {"app.kubernetes.io/part-of": "quorate"}});
    if let Some(namespace) = namespace {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

fn yaml(objects: impl IntoIterator<Item = Value>) -> Result<String, serde_saphyr::ser::Error> {
    let document = |mut object: Value| {
        // Whether a map keeps its order depends on the features that other crates ask for.
        object.sort_all_objects();
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        Ok(format!("---\n{}", serde_saphyr::to_string_with_options(&object, options)?))
    };
    objects.into_iter().map(document).collect()
}

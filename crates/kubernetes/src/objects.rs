//! The objects that a cluster is made of, as pure functions of its spec.

mod pod;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use quorate_api::{
    API_VERSION, DatabaseCluster, EngineProfile, Kind, Metadata, Ordinal, ServiceSpec,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(crate) use self::pod::{pod, pod_digest};
use crate::client::Failure;
use crate::names;

const READERS: (&str, &str) = (names::ROLE_LABEL, "replica");
const SUCCESSOR: (&str, &str) = (names::SUCCESSOR_LABEL, "true");

pub(crate) fn typed<K: DeserializeOwned>(object: Value) -> Result<K, Failure> {
    serde_json::from_value(object)
        .map_err(|error| Failure::Refused(format!("Cannot build a request: {error}.")))
}

/// The environment of a container that logs JSON, or that does not.
pub(crate) fn log_format(is_json: bool) -> Value {
    use quorate_telemetry::logs::{FORMAT_VARIABLE, JSON};
    json!([{"name": FORMAT_VARIABLE, "value": if is_json { JSON } else { "text" }}])
}

fn digest(of: &Value) -> String {
    Sha256::digest(of.to_string())[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn selector(cluster: &DatabaseCluster) -> Value {
    json!({Metadata::CLUSTER_LABEL: cluster.metadata.name})
}

/// The metadata of something that may outlive the cluster.
fn labelled(cluster: &DatabaseCluster, name: &str) -> Value {
    json!({
        "name": name,
        "namespace": cluster.metadata.namespace,
        "labels": {
            Metadata::CLUSTER_LABEL: cluster.metadata.name,
            "app.kubernetes.io/name": cluster.spec.engine,
            "app.kubernetes.io/managed-by": "quorate",
        },
    })
}

/// The metadata of something that goes with the cluster.
fn owned(cluster: &DatabaseCluster, name: &str) -> Value {
    let mut metadata = labelled(cluster, name);
    metadata["ownerReferences"] = json!([{
        "apiVersion": API_VERSION, "kind": DatabaseCluster::KIND,
        "name": cluster.metadata.name, "uid": cluster.metadata.uid, "controller": true,
    }]);
    metadata
}

/// Marks an object with a digest of itself, so that it is written again only when it differs.
fn sealed<K: DeserializeOwned>(mut object: Value) -> Result<K, Failure> {
    object["metadata"]["annotations"][names::DIGEST_ANNOTATION] = digest(&object).into();
    typed(object)
}

pub(crate) fn storage_class(cluster: &DatabaseCluster) -> Option<&str> {
    cluster.spec.storage.as_ref()?.class_name.as_deref().filter(|name| !name.is_empty())
}

/// It has no owner: a foreground delete would take it despite the finalizer.
pub(crate) fn claim(
    cluster: &DatabaseCluster,
    member: Ordinal,
) -> Result<PersistentVolumeClaim, Failure> {
    let mut metadata = labelled(cluster, &names::claim(cluster, member));
    metadata["annotations"] = json!({names::DIGEST_ANNOTATION: claim_digest(cluster)});
    typed(json!({
        "metadata": metadata,
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": storage_class(cluster),
            "resources": {"requests": {"storage": cluster.spec.volume_size()}},
        },
    }))
}

/// A digest of the class and the size that the spec asks for.
pub(crate) fn claim_digest(cluster: &DatabaseCluster) -> String {
    digest(&json!([storage_class(cluster), cluster.spec.volume_size().units()]))
}

/// The read-write Service, the read-only one, the headless one, and a group's for its backup writer.
pub(crate) fn services(
    cluster: &DatabaseCluster,
    profile: &EngineProfile,
    primary: Option<Ordinal>,
) -> Result<Vec<Service>, Failure> {
    let service = |name: String, asked: ServiceSpec, selects: Option<(&str, &str)>| {
        let mut object = json!({
            "metadata": owned(cluster, &name),
            "spec": {
                "type": asked.kind.unwrap_or_default(),
                "selector": selector(cluster),
                "ports": [{"name": profile.name, "port": profile.port, "targetPort": profile.port, "protocol": "TCP"}],
                // The record alone decides who gets writes. A probe would be a second late, and a
                // primary that is being deleted has to serve until it has handed over.
                "publishNotReadyAddresses": ![Some(READERS), Some(SUCCESSOR)].contains(&selects),
            },
        });
        object["metadata"]["annotations"] = json!(asked.annotations);
        match selects {
            // Each agent says by its probe whether it takes clients, with or without an operator.
            Some(_) if profile.kind.is_self_managed() => {
                object["spec"]["publishNotReadyAddresses"] = false.into()
            }
            Some((label, value)) => object["spec"]["selector"][label] = value.into(),
            None => object["spec"]["clusterIP"] = "None".into(),
        }
        sealed(object)
    };
    let endpoint = |read_only, selects| {
        let name = names::endpoint_service(cluster, read_only);
        service(name, cluster.spec.service(read_only), Some(selects))
    };
    // By name, so that a failover is one change. Moving a role label is two, and kube-proxy takes
    // up the second a whole second after the first.
    let writer = primary.map_or("none".to_owned(), |member| member.name(&cluster.metadata.name));
    let always = [
        endpoint(false, (names::MEMBER_LABEL, &writer)),
        endpoint(true, READERS),
        service(names::members_service(cluster), ServiceSpec::default(), None),
    ];
    let successor = (profile.kind == Kind::Group).then(|| {
        service(names::successor_service(cluster), ServiceSpec::default(), Some(SUCCESSOR))
    });
    always.into_iter().chain(successor).collect()
}

/// Keeps so many pods from being evicted.
pub(crate) fn budget(
    cluster: &DatabaseCluster,
    keep: usize,
) -> Result<PodDisruptionBudget, Failure> {
    sealed(json!({
        "metadata": owned(cluster, &cluster.metadata.name),
        "spec": {
            "minAvailable": keep,
            "selector": {"matchLabels": selector(cluster)},
            // A pod that is not Ready may still acknowledge commits, so it too needs the budget.
            "unhealthyPodEvictionPolicy": if keep == 0 { "AlwaysAllow" } else { "IfHealthyBudget" },
        },
    }))
}

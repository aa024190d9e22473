//! Converts a component's pod options to a `podTemplate`.

use quorate_api::{Invalid, Metadata};
use serde_json::{Map, Value, json};

use super::metadata::KUBEBLOCKS;
use crate::foreign::{Section, pod};

const SCHEDULING: [&str; 6] = [
    "affinity",
    "nodeName",
    "nodeSelector",
    "schedulerName",
    "tolerations",
    "topologySpreadConstraints",
];

/// Parts of the labels that KubeBlocks puts on pods.
const THEIR_LABELS: [&str; 2] = ["kubeblocks", "app.kubernetes.io/"];

/// Builds a `podTemplate`, unless it would be empty.
pub fn template(
    spec: &Section<'_>,
    component: &Section<'_>,
) -> Result<Option<Map<String, Value>>, Invalid> {
    component.drop_with_note(&[
        ("env", "the add-on's scripts do not run; add what the server needs to spec.podTemplate"),
        ("volumes", "nothing would mount them; add them and their mounts to spec.podTemplate"),
    ]);
    let mut metadata = Map::new();
    for key in ["labels", "annotations"] {
        let own = KUBEBLOCKS.without_operator_keys(&component.get(key))?;
        if !own.is_empty() {
            component.get(key).note("carried to pods only, not to claims, Services or Secrets");
            metadata.insert(key.into(), json!(own));
        }
    }
    Ok(pod::template(metadata, pod_spec(spec, component)?))
}

/// Collects the fields that have the same names and shapes in a pod's spec.
fn pod_spec(spec: &Section<'_>, component: &Section<'_>) -> Result<Map<String, Value>, Invalid> {
    let scheduling = scheduling(spec, component)?;
    let network = component.get("network").section()?;
    for key in ["hostNetwork", "hostPorts"] {
        network.get(key).forbid("members listen on the pod network only")?;
    }
    let sources: [(_, &[_]); 4] = [
        (&scheduling, &SCHEDULING),
        (&network, &["dnsConfig", "dnsPolicy", "hostAliases"]),
        (component, &["serviceAccountName"]),
        (spec, &["runtimeClassName"]),
    ];
    let mut pod = Map::new();
    for (section, keys) in sources {
        for key in keys {
            let field = section.get(key);
            let Some(value) = pod::value(key, &field)? else { continue };
            if pod::selects_by(&value, &THEIR_LABELS) {
                field.note(format!(
                    "carried, but members lack KubeBlocks' labels; select them by {}",
                    Metadata::CLUSTER_LABEL
                ));
            }
            pod.insert((*key).into(), value);
        }
    }
    Ok(pod)
}

/// A component's policy takes the place of the cluster's.
fn scheduling<'a>(spec: &Section<'a>, component: &Section<'a>) -> Result<Section<'a>, Invalid> {
    let shared = spec.get("schedulingPolicy");
    let own = component.get("schedulingPolicy");
    if own.verbatim()?.is_none() {
        return shared.section();
    }
    shared.drop_with_note("the component has its own");
    own.section()
}

//! The parts of a pod that every operator writes as Kubernetes does.

use quorate_api::{Invalid, Resources};
use serde_json::{Map, Value};

use super::{Field, Section};

/// The `limits` and `requests` of a section, if it has any.
pub fn resources(section: &Section<'_>) -> Result<Option<Resources>, Invalid> {
    let limits = section.get("limits").read()?.unwrap_or_default();
    let requests = section.get("requests").read()?.unwrap_or_default();
    let resources = Resources { limits, requests };
    let is_empty = resources.limits.is_empty() && resources.requests.is_empty();
    Ok((!is_empty).then_some(resources))
}

/// The value for the pod's field `key`. Only its outer type is checked here, and Kubernetes checks
/// the rest.
pub fn value(key: &str, field: &Field<'_>) -> Result<Option<Value>, Invalid> {
    match key {
        "affinity" | "nodeSelector" | "dnsConfig" | "securityContext" => drop(field.entries()?),
        "tolerations" | "topologySpreadConstraints" | "hostAliases" | "imagePullSecrets" => {
            drop(field.items()?);
        }
        _ => drop(field.text()?),
    }
    field.verbatim()
}

/// Whether `value` has a rule that selects pods by a label that contains one of `labels`.
pub fn selects_by(value: &Value, labels: &[&str]) -> bool {
    let text = value.to_string();
    text.contains("labelSelector") && labels.iter().any(|label| text.contains(label))
}

/// Builds a `podTemplate`, unless it would be empty.
pub fn template(
    metadata: Map<String, Value>,
    spec: Map<String, Value>,
) -> Option<Map<String, Value>> {
    let parts = [("metadata", metadata), ("spec", spec)];
    let parts = parts.into_iter().filter(|(_, part)| !part.is_empty());
    let template: Map<_, _> = parts.map(|(key, part)| (key.into(), part.into())).collect();
    Some(template).filter(|template| !template.is_empty())
}

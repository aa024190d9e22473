//! The parts of a pod that every operator writes as Kubernetes does.

use quorate_api::{Invalid, Resources};
use serde_json::{Map, Value};

use super::{Field, Section};

/// The `limits` and `requests` of a section, if it has any.
pub fn resources(section: &Section<'_>) -> Result<Option<Resources>, Invalid> {
    let limits = section.get("limits").read()?.unwrap_or_default();
    let requests = section.get("requests").read()?.unwrap_or_default();
    let resources = Resources { limits, requests };
    Ok(Some(resources).filter(|it| it.limits.len() + it.requests.len() > 0))
}

/// The value for the pod's field `key`. Only its outline is checked: the platform knows the rest.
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

/// Whether it has a rule that selects pods by a label with one of these in it.
pub fn selects_by(value: &Value, labels: &[&str]) -> bool {
    let text = value.to_string();
    text.contains("labelSelector") && labels.iter().any(|label| text.contains(label))
}

/// Our `podTemplate`, if anything belongs in it.
pub fn template(
    metadata: Map<String, Value>,
    spec: Map<String, Value>,
) -> Option<Map<String, Value>> {
    let parts = [("metadata", metadata), ("spec", spec)];
    let parts = parts.into_iter().filter(|(_, part)| !part.is_empty());
    let template: Map<_, _> = parts.map(|(key, part)| (key.into(), part.into())).collect();
    Some(template).filter(|template| !template.is_empty())
}

//! Finds the fields of an object that a GitOps tool manages.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::ObjectMeta;

/// The GitOps tool that a field manager belongs to, if any.
pub(crate) fn tool(entry: &ManagedFieldsEntry) -> Option<&'static str> {
    match entry.manager.as_deref()? {
        "argocd-controller" | "argocd-application-controller" => Some("Argo CD"),
        "kustomize-controller" | "helm-controller" => Some("Flux"),
        _ => None,
    }
}

/// The managed fields, as paths such as `spec.members`, each with the tool that manages it.
pub(crate) fn managed(object: &ObjectMeta) -> BTreeMap<String, String> {
    let mut paths = BTreeMap::new();
    for entry in object.managed_fields.iter().flatten() {
        let (Some(tool), Some(fields)) = (tool(entry), &entry.fields_v1) else { continue };
        let mut unvisited = vec![("spec".to_owned(), &fields.0["f:spec"])];
        while let Some((path, fields)) = unvisited.pop() {
            let named = fields.as_object().into_iter().flatten();
            unvisited.extend(named.filter_map(|(key, below)| {
                Some((format!("{path}.{}", key.strip_prefix("f:")?), below))
            }));
            paths.insert(path, tool.to_owned());
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_fields_of_gitops_tools_count() {
        let entry = |manager, spec| json!({"manager": manager, "fieldsV1": {"f:spec": spec}});
        let entries = [
            entry("kustomize-controller", json!({"f:parameters": {".": {}, "f:a.b": {}}})),
            entry("kubectl-edit", json!({"f:members": {}})),
        ];
        let managed = managed(&serde_json::from_value(json!({"managedFields": entries})).unwrap());
        assert_eq!(managed["spec.parameters.a.b"], "Flux");
        assert!(!managed.contains_key("spec.members"));
    }
}

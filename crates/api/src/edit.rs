//! What an operation changes in its cluster's spec, as a JSON merge patch.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    ClusterSpec, DatabaseCluster, Invalid, Metadata, OperationSpec, Ordinal, Patch, Reconfigure,
    Scale, parameter_key,
};

impl OperationSpec {
    /// The change that this operation makes to the cluster's spec. `None` for an action such as a
    /// restart, which changes no field.
    pub fn patch(&self, cluster: &DatabaseCluster) -> Result<Option<Patch>, Invalid> {
        let patch = if let Some(reconfigure) = &self.reconfigure {
            json!({"parameters": parameters(reconfigure, &cluster.spec)})
        } else if let Some(scale) = &self.scale {
            members(scale, cluster)?
        } else if let Some(resources) = &self.set_resources {
            json!({"resources": resources})
        } else if let Some(expand) = &self.expand_volume {
            json!({"storage": {"size": expand.size}})
        } else if let Some(upgrade) = &self.upgrade {
            match (&upgrade.image, cluster.spec.image.as_deref()) {
                (Some(image), _) => json!({"version": upgrade.version, "image": image}),
                (None, None | Some("")) => json!({"version": upgrade.version}),
                (None, Some(image)) => {
                    let problem = format!(
                        "the cluster runs the image {image}, whatever its version says; name the \
                         new image too"
                    );
                    return Err(Invalid::new("spec.upgrade.image", problem));
                }
            }
        } else if self.stop.is_some() || self.start.is_some() {
            json!({"stopped": self.stop.is_some()})
        } else {
            return Ok(None);
        };
        Ok(patch.as_object().cloned())
    }
}

/// The patch of `spec.parameters`. A parameter that the spec has under another spelling is
/// replaced, so that it is not set twice.
fn parameters(reconfigure: &Reconfigure, spec: &ClusterSpec) -> Patch {
    let named = reconfigure.parameters.keys().chain(&reconfigure.remove);
    let named: BTreeSet<_> = named.map(|name| parameter_key(name)).collect();
    let replaced = spec.parameters.keys().filter(|name| named.contains(&parameter_key(name)));
    let set = reconfigure.parameters.iter().map(|(name, value)| (name.clone(), json!(value)));
    replaced.map(|name| (name.clone(), Value::Null)).chain(set).collect()
}

fn members(scale: &Scale, cluster: &DatabaseCluster) -> Result<Value, Invalid> {
    let (cluster_name, present) = (&cluster.metadata.name, cluster.members());
    let is_member = |name: &&String| {
        Ordinal::of(cluster_name, name).is_some_and(|ordinal| present.contains(&ordinal))
    };
    if let Some(unknown) = scale.remove.iter().find(|name| !is_member(name)) {
        let problem = format!("{unknown} is not a member of {cluster_name}");
        return Err(Invalid::new("spec.scale.remove", problem));
    }
    let leaving: BTreeSet<_> = scale.remove.iter().collect();
    let change = scale.by.map_or(-(leaving.len() as i64), i64::from);
    let count = scale.members.map_or(i64::from(cluster.spec.members) + change, i64::from).max(0);
    if leaving.is_empty() {
        return Ok(json!({"members": count}));
    }
    let removed: BTreeSet<_> = cluster.spec.removed_members.iter().chain(leaving).collect();
    Ok(json!({"members": count, "removedMembers": removed}))
}

impl ClusterSpec {
    /// This spec with a patch merged in.
    pub fn patched(&self, patch: &Patch) -> Result<Self, Invalid> {
        let mut spec = json!(self);
        json_patch::merge(&mut spec, &json!(patch));
        serde_json::from_value(spec).map_err(|error| Invalid::new("spec", error.to_string()))
    }

    /// Whether the spec has the patch's changes already.
    pub fn has(&self, patch: &Patch) -> bool {
        self.patched(patch).is_ok_and(|patched| patched == *self)
    }
}

impl Metadata {
    /// Explains why the operator must not apply this patch, if a GitOps tool manages one of its
    /// fields and would undo it.
    pub fn refuse_patch(&self, patch: &Patch) -> Option<String> {
        let mut pending = vec![("spec".to_owned(), json!(patch))];
        while let Some((path, value)) = pending.pop() {
            if let Value::Object(fields) = value {
                pending.extend(
                    fields.into_iter().map(|(key, value)| (format!("{path}.{key}"), value)),
                );
            } else if let Some(tool) = self.managed.get(&path) {
                return Some(format!(
                    "{tool} manages {path} of {}, and would undo the change. Commit this merge \
                     patch to its manifest instead: {}",
                    self.name,
                    json!({"spec": patch}),
                ));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(mut spec: Value, mut action: Value) -> Result<DatabaseCluster, Invalid> {
        (spec["engine"], action["cluster"]) = ("mysql".into(), "shop".into());
        let cluster = json!({"metadata": {"name": "shop"}, "spec": spec});
        let mut cluster: DatabaseCluster = serde_json::from_value(cluster).unwrap();
        let patch =
            serde_json::from_value::<OperationSpec>(action).unwrap().patch(&cluster)?.unwrap();
        cluster.spec = cluster.spec.patched(&patch)?;
        assert!(cluster.spec.has(&patch));
        Ok(cluster)
    }

    #[test]
    fn a_parameter_replaces_its_other_spelling_and_leaves_the_rest() {
        let spec = json!({"parameters": {"Max-Connections": 1, "a": 2, "b-c": 3}});
        let action =
            json!({"reconfigure": {"parameters": {"max_connections": 5}, "remove": ["B_C"]}});
        let parameters = edited(spec, action).unwrap().spec.parameters;
        assert_eq!(json!(parameters), json!({"max_connections": 5, "a": 2}));
    }

    #[test]
    fn a_removed_member_is_passed_over_from_then_on() {
        let members = |spec, scale| {
            let cluster = edited(spec, json!({"scale": scale}))?;
            Ok::<_, Invalid>(cluster.members().iter().map(|member| member.0).collect::<Vec<_>>())
        };
        assert_eq!(members(json!({}), json!({"remove": ["shop-1"]})).unwrap(), [0, 2]);
        let spec = || json!({"members": 2, "removedMembers": ["shop-1"]});
        assert_eq!(members(spec(), json!({"by": 1})).unwrap(), [0, 2, 3]);
        assert_eq!(members(spec(), json!({"members": 2, "remove": ["shop-0"]})).unwrap(), [2, 3]);
        assert!(members(spec(), json!({"remove": ["shop-1"]})).is_err());
    }

    #[test]
    fn a_new_version_beside_a_pinned_image_needs_a_new_image() {
        let upgrade = |action| edited(json!({"image": "a:1"}), json!({"upgrade": action}));
        assert_eq!(upgrade(json!({"version": "8.4.3"})).unwrap_err().field, "spec.upgrade.image");
        let spec = upgrade(json!({"version": "8.4.3", "image": "a:2"})).unwrap().spec;
        assert_eq!(spec.image.unwrap(), "a:2");
    }

    #[test]
    fn only_a_patch_of_a_managed_field_is_refused_and_the_refusal_holds_the_patch() {
        let managed = [("spec.parameters.a".to_owned(), "Flux".to_owned())].into();
        let metadata = Metadata { managed, ..Metadata::default() };
        let refusal = |patch: Value| metadata.refuse_patch(patch.as_object().unwrap());
        assert_eq!(refusal(json!({"parameters": {"b": 1}, "members": 5})), None);
        let refusal = refusal(json!({"parameters": {"a": 1}})).unwrap();
        assert!(refusal.starts_with("Flux manages spec.parameters.a"), "{refusal}");
        assert!(refusal.ends_with(r#"{"spec":{"parameters":{"a":1}}}"#), "{refusal}");
    }
}

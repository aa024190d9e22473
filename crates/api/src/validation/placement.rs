//! The fields that only Kubernetes acts on. They are checked locally too.

use super::{Invalid, names, suggest};
use crate::cluster::given;
use crate::{ClusterSpec, DatabaseCluster, EngineProfile, Kind};

impl DatabaseCluster {
    pub(super) fn check_services(&self, profile: &EngineProfile) -> Result<(), Invalid> {
        let mut checks = Vec::new();
        let usual = |suffix| format!("{}-{suffix}", self.metadata.name);
        let [read_write, read_only] = [false, true].map(|which| self.spec.service(which));
        for (section, service, other, others_suffix) in [
            ("spec.services.readWrite", &read_write, &read_only, "ro"),
            ("spec.services.readOnly", &read_only, &read_write, "rw"),
        ] {
            checks.push(names::keys(&format!("{section}.annotations"), &service.annotations));
            let Some(name) = given(&service.name) else { continue };
            let field = format!("{section}.name");
            checks.push(names::service(&field, name));
            // Two Services with one name are one fault.
            let is_named_twice = others_suffix == "ro" && given(&other.name) == Some(name);
            let is_others_default = given(&other.name).is_none() && name == usual(others_suffix);
            if name == usual("members")
                || name == usual("successor") && profile.kind == Kind::Group
                || is_named_twice
                || is_others_default
            {
                let problem =
                    format!("{name:?} is another Service of this cluster; use another name");
                checks.push(Err(Invalid::new(field, problem)));
            }
        }
        Invalid::all(checks)
    }
}

pub(super) fn check_image(spec: &ClusterSpec) -> Result<(), Invalid> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "._-/:@".contains(character);
    match given(&spec.image).filter(|image| !image.chars().all(is_allowed)) {
        Some(image) => Err(Invalid::new(
            "spec.image",
            format!("{image:?} is not the name of an image; write it as NAME:TAG"),
        )),
        None => Ok(()),
    }
}

/// Only its outline: the platform knows the fields of a pod.
pub(super) fn check_pod_template(spec: &ClusterSpec) -> Result<(), Invalid> {
    let mut checks = Vec::new();
    const KNOWN: [&str; 2] = ["metadata", "spec"];
    for (name, value) in spec.pod_template.iter().flatten() {
        let problem = if !KNOWN.contains(&name.as_str()) {
            format!("unknown field; {}", suggest(name, &KNOWN))
        } else if !value.is_object() && !value.is_null() {
            "must be a mapping".to_owned()
        } else {
            continue;
        };
        checks.push(Err(Invalid::new(format!("spec.podTemplate.{name}"), problem)));
    }
    Invalid::all(checks)
}

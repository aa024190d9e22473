//! The spec of a PersistentVolumeClaim, as a member's volume.

use quorate_api::{Invalid, Storage};

use super::Section;

pub const NEW_VOLUMES: &str = "Quorate gives each member a new, empty volume under its own name";
pub const PLAIN_CLAIMS: &str = "a member's claim takes only a size and a class";

/// Converts a claim's spec to the storage at the field `ours`.
pub fn volume(claim: &Section<'_>, ours: &str) -> Result<Storage, Invalid> {
    for source in ["dataSource", "dataSourceRef", "selector", "volumeName"] {
        claim.get(source).forbid(NEW_VOLUMES)?;
    }
    claim.get("volumeAttributesClassName").drop_with_note(PLAIN_CLAIMS);
    if claim.get("volumeMode").text()?.is_some_and(|mode| mode != "Filesystem") {
        return Err(claim.get("volumeMode").refusal("a member's volume must be a Filesystem"));
    }
    for mode in claim.get("accessModes").items()? {
        if mode.required()? != "ReadWriteOnce" {
            mode.drop_with_note("a member's claim is ReadWriteOnce");
        }
    }
    let resources = claim.get("resources").section()?;
    resources.get("limits").drop_with_note(PLAIN_CLAIMS);
    let size = resources.get("requests").section()?.get("storage");
    Ok(Storage {
        size: size.becomes(format!("{ours}.size")).read()?,
        class_name: claim.get("storageClassName").becomes(format!("{ours}.className")).text()?,
        ephemeral: false,
    })
}

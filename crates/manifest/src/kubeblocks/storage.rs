//! Converts a component's volume and its deletion policy.

use quorate_api::{DeletionPolicy, Invalid, Storage};
use serde::Deserialize;

use crate::foreign::claim::{self, NEW_VOLUMES, PLAIN_CLAIMS};
use crate::foreign::{Field, Section};

const ONE_VOLUME: &str = "a member keeps all its files on one volume, the one named data";

#[derive(Deserialize)]
enum Termination {
    DoNotTerminate,
    Delete,
    WipeOut,
}

/// The one volume in a list of claim templates.
pub fn data_volume<'a>(templates: &Field<'a>) -> Result<Section<'a>, Invalid> {
    for template in templates.items()? {
        let name = template.section()?.get("name");
        if name.required()? != "data" {
            return Err(name.refusal(ONE_VOLUME));
        }
    }
    templates.only_item(ONE_VOLUME)?.section()
}

/// Each member's volume.
pub fn volume(templates: &Field<'_>) -> Result<Option<Storage>, Invalid> {
    // If no size or class is written, an error about either is reported at the list.
    templates.becomes("spec.storage.size").becomes("spec.storage.className");
    if templates.items()?.is_empty() {
        return Ok(None);
    }
    let template = data_volume(templates)?;
    template.get("persistentVolumeClaimName").forbid(NEW_VOLUMES)?;
    template.drop_with_note(&[("labels", PLAIN_CLAIMS), ("annotations", PLAIN_CLAIMS)]);
    // In a KubeBlocks template, unlike in a claim, a class of "" means the default class.
    claim::volume(&template.get("spec").section()?, "spec.storage").map(Some)
}

/// Quorate has one policy for both deleting and scaling in. It becomes Delete only if KubeBlocks
/// would delete the volumes in both cases.
pub fn deletion_policy(
    spec: &Section<'_>,
    component: &Section<'_>,
) -> Result<DeletionPolicy, Invalid> {
    let termination = spec.get("terminationPolicy");
    let retention = component.get("persistentVolumeClaimRetentionPolicy").section()?;
    let occasions = [retention.get("whenDeleted"), retention.get("whenScaled")];
    let asked = [occasions[0].read()?, occasions[1].read()?];
    let is_retained = asked.contains(&Some(DeletionPolicy::Retain));
    let policy = match termination.read()? {
        None => DeletionPolicy::Retain,
        Some(Termination::DoNotTerminate) => {
            termination.note("becomes Retain: the cluster can be deleted, but its data is kept");
            DeletionPolicy::Retain
        }
        Some(_) if is_retained => {
            termination.note("becomes Retain: persistentVolumeClaimRetentionPolicy keeps volumes");
            DeletionPolicy::Retain
        }
        Some(Termination::WipeOut) => {
            termination.note("becomes Delete: volumes and passwords go, but no backup does");
            DeletionPolicy::Delete
        }
        Some(Termination::Delete) => DeletionPolicy::Delete,
    };
    for (occasion, asked) in occasions.iter().zip(asked) {
        if asked.is_some_and(|asked| asked != policy) {
            occasion.drop_with_note("volumes are kept both on deleting and on scaling in");
        }
    }
    Ok(policy)
}

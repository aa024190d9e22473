//! Converts a SolrCloud's storage and its deletion policy.

use quorate_api::{ClusterSpec, DeletionPolicy, Invalid, Storage};

use crate::foreign::claim::{self, PLAIN_CLAIMS};
use crate::foreign::{Field, Section};

/// Sets the cluster's `storage` and `deletionPolicy`.
pub fn convert(data: &Section<'_>, ours: &mut ClusterSpec) -> Result<(), Invalid> {
    let persistent = data.get("persistent");
    let ephemeral = data.get("ephemeral");
    // The Solr operator defaults to ephemeral storage, unlike Quorate. Even "persistent: {}" asks
    // for volumes.
    if !persistent.is_given() {
        ours.storage = Some(in_pod(&ephemeral.section()?)?);
        return Ok(());
    }
    ephemeral.drop_with_note("persistent takes its place");
    let persistent = persistent.section()?;
    let template = persistent.get("pvcTemplate").section()?;
    let written_metadata = template.get("metadata").section()?;
    written_metadata.drop_with_note(&[
        ("name", PLAIN_CLAIMS),
        ("labels", PLAIN_CLAIMS),
        ("annotations", PLAIN_CLAIMS),
    ]);
    let volume = volume(&template.get("spec"), "spec.storage")?;
    ours.storage = Some(volume).filter(|volume| *volume != Storage::default());
    ours.deletion_policy =
        Some(persistent.get("reclaimPolicy").read()?.unwrap_or(DeletionPolicy::Retain));
    Ok(())
}

/// Converts a claim's spec to the storage at the field `ours`.
pub fn volume(claim: &Field<'_>, ours: &str) -> Result<Storage, Invalid> {
    let claim = claim.section()?;
    let class = claim.get("storageClassName");
    if class.is_given() && class.text()?.is_none() {
        let problem = "\"\" asks for a volume of no class, which Quorate cannot; name a class, or \
                       remove this for the default one";
        return Err(class.refusal(problem));
    }
    claim::volume(&claim, ours)
}

fn in_pod(ephemeral: &Section<'_>) -> Result<Storage, Invalid> {
    ephemeral.get("hostPath").forbid(
        "Quorate keeps no data in a node's folder; use emptyDir, or persistent with a local class",
    )?;
    ephemeral.get("emptyDir").section()?.drop_with_note(&[
        ("medium", "the data is on the node's disk"),
        ("sizeLimit", "limit ephemeral-storage in the resources instead"),
    ]);
    Ok(Storage { ephemeral: true, ..Storage::default() })
}

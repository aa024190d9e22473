//! Where a cloud keeps its data, and what becomes of it.

use quorate_api::{ClusterSpec, DeletionPolicy, Invalid, Storage};

use crate::foreign::claim::{self, PLAIN_CLAIMS};
use crate::foreign::{Field, Section};

/// Sets our `storage` and `deletionPolicy`.
pub fn convert(data: &Section<'_>, ours: &mut ClusterSpec) -> Result<(), Invalid> {
    let (persistent, ephemeral) = (data.get("persistent"), data.get("ephemeral"));
    // Their default, not ours. Even "persistent: {}" turns it off.
    if !persistent.is_given() {
        ours.storage = Some(in_pod(&ephemeral.section()?)?);
        return Ok(());
    }
    ephemeral.leave("persistent takes its place");
    let persistent = persistent.section()?;
    let template = persistent.get("pvcTemplate").section()?;
    let naming = template.get("metadata").section()?;
    naming.leave(&[
        ("name", PLAIN_CLAIMS),
        ("labels", PLAIN_CLAIMS),
        ("annotations", PLAIN_CLAIMS),
    ]);
    let volume = volume(&template.get("spec"), "spec.storage")?;
    ours.storage = Some(volume).filter(|it| *it != Storage::default());
    ours.deletion_policy =
        Some(persistent.get("reclaimPolicy").read()?.unwrap_or(DeletionPolicy::Retain));
    Ok(())
}

/// The spec of a claim, as our field `ours`.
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
    ephemeral.get("emptyDir").section()?.leave(&[
        ("medium", "the data is on the node's disk"),
        ("sizeLimit", "limit ephemeral-storage in the resources instead"),
    ]);
    Ok(Storage { ephemeral: true, ..Storage::default() })
}

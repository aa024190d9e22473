//! Changes an archive's manifests, and gives each a checksum that fits, so that it is read to the end.

use std::process::Command;
use std::{fs, io};

use anyhow::Result;
use quorate_api::{ArchiveAccess, Destination};
use quorate_archive::{Archive, Error, Meter, RestorePoint};
use quorate_harness::Running;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::mutation::Mutator;
use super::try_input;
use crate::repository::in_repository;

pub fn fuzz(mutator: &mut Mutator, inputs: u32) -> Result<u32> {
    let folder = tempfile::tempdir()?;
    let (original, root) = (in_repository("crates/archive/fixtures/1"), folder.path().join("a"));
    Running::start(Command::new("cp").arg("-R").arg(original).arg(&root))?.finish()?.success()?;
    let mut manifests = Vec::new();
    for place in ["", "backups", "logs"] {
        for path in fs::read_dir(root.join(place))?.flatten().map(|entry| entry.path()) {
            if path.extension().is_some_and(|ending| ending == "json") {
                manifests.push((serde_json::from_slice::<Value>(&fs::read(&path)?)?, path));
            }
        }
    }
    manifests.sort_by(|one, other| one.1.cmp(&other.1));
    let url = format!("file://{}", root.display());
    let access =
        ArchiveAccess { destination: Destination { url, ..Default::default() }, credentials: None };
    let (archive, runtime) = (Archive::open(&access)?, tokio::runtime::Runtime::new()?);
    let one = |_| {
        let ((intact, path), (donor, _)) = (mutator.pick(&manifests), mutator.pick(&manifests));
        let mut changed = intact.clone();
        mutator.value(&mut changed, donor);
        update_checksum(&mut changed);
        fs::write(path, changed.to_string())?;
        let input = format!("{:?} as {changed}", path.file_name());
        let outcome = try_input(&input, || Ok(runtime.block_on(restore(&archive)).is_ok()));
        fs::write(path, intact.to_string())?;
        outcome
    };
    (0..inputs).map(one).sum()
}

fn update_checksum(manifest: &mut Value) {
    if manifest.as_object_mut().and_then(|fields| fields.remove("sha256")).is_some() {
        manifest.sort_all_objects();
        manifest["sha256"] = hex::encode(Sha256::digest(manifest.to_string())).into();
    }
}

async fn restore(archive: &Archive) -> Result<(), Error> {
    let (backups, tip) = (archive.backups().await?, archive.tip().await?);
    let range = quorate_archive::range(&backups, tip.as_ref(), &archive.floor().await?);
    for time in [None, range.map(|(first, _)| first)] {
        let plan = archive.plan(RestorePoint { backup: None, time }).await?;
        std::hint::black_box((plan.describe(), plan.size()));
        let blobs = [vec![plan.backup.data], plan.logs].concat();
        archive.fetch(&blobs, io::sink(), &Meter::default()).await?;
    }
    Ok(())
}

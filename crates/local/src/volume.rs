//! Members' volumes, which are folders. Every function here blocks.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use quorate_api::Ordinal;

use crate::layout::{Layout, create_private_folder, remove_folder};

/// An ID that tells a volume from any earlier one at its path. It comes from the inode, so that
/// only the agent writes into the folder.
pub fn uid(volume: &Path) -> Option<String> {
    let folder = fs::metadata(volume).ok().filter(fs::Metadata::is_dir)?;
    let born = folder.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Some(format!("{:x}-{:x}", folder.ino(), born.unwrap_or_default().as_nanos()))
}

/// Makes the volume unless it exists, and checks that it can be used.
pub fn ensure(volume: &Path) -> io::Result<()> {
    use rustix::fs::Access;
    create_private_folder(volume)?;
    Ok(rustix::fs::access(volume, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK)?)
}

/// The UID of each volume of a cluster.
pub fn list(layout: &Layout, cluster: &str) -> io::Result<BTreeMap<Ordinal, String>> {
    let entries = match fs::read_dir(layout.cluster(cluster)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let volumes = entries.iter().filter_map(|entry| {
        let member = Ordinal::of(cluster, entry.file_name().to_str()?)?;
        Some((member, uid(&layout.member(cluster, member).volume())?))
    });
    Ok(volumes.collect())
}

/// Deletes a member's folder if its volume has this UID. Returns whether it did.
pub fn remove(layout: &Layout, cluster: &str, member: Ordinal, wanted: &str) -> io::Result<bool> {
    let folder = layout.member(cluster, member);
    if uid(&folder.volume()).as_deref() != Some(wanted) {
        return Ok(false);
    }
    // The folder is moved first, so that an interruption never leaves half a volume to be adopted.
    let discarded = layout.trash().join(uuid::Uuid::new_v4().to_string());
    create_private_folder(&layout.trash())?;
    fs::rename(&folder.root, &discarded)?;
    remove_folder(&discarded)?;
    // This succeeds for the last member only.
    fs::remove_dir(layout.cluster(cluster)).ok();
    Ok(true)
}

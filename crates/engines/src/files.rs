//! Helpers for the files that drivers read and write.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown};
use std::path::Path;

use crate::Error;

/// How many bytes of a large file are read or written at once.
pub(crate) const BUFFER: usize = 256 << 10;

/// Runs work that blocks on a thread of its own.
pub(crate) async fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}

/// Replaces a file whole, because each process of a server reads it in its own time.
pub(crate) fn replace_private(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    if fs::read(path).is_ok_and(|present| present == content.as_ref()) {
        return Ok(());
    }
    let draft = path.with_added_extension("new");
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.open(&draft)?.write_all(content.as_ref())?;
    // Under root, a server of another user has been given the file, and may read it at any moment.
    if let Some(present) = fs::metadata(path).ok().filter(|_| rustix::process::geteuid().is_root())
    {
        chown(&draft, Some(present.uid()), Some(present.gid()))?;
    }
    fs::rename(draft, path)
}

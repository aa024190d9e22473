//! What the agent needs from an engine to back its data up, and to bring a backup back to life.

use std::fs::{DirBuilder, File};
use std::io::{self, BufReader, BufWriter, PipeReader, PipeWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use async_trait::async_trait;
use jiff::Timestamp;
use quorate_api::{History, Settings};
use quorate_protocol::TableCheck;

use crate::{Error, Runner};

/// What is read or written at once.
pub(crate) const BUFFER: usize = 256 << 10;

/// How far a backup is to be brought.
#[derive(Clone)]
pub struct Recovery {
    /// What the backup may hold by itself.
    pub base: History,
    /// What it is to hold in the end, unless `time` comes first.
    pub holds: History,
    /// That, and all else that the backup may hold.
    pub line: History,
    /// No later commit is replayed.
    pub time: Option<Timestamp>,
}

/// One engine's backups. Each stream ends early when its other end is closed.
#[async_trait(?Send)]
pub trait Archiver {
    /// Writes all that it takes to open the data of a running server. `scratch` does not exist yet.
    async fn back_up(
        &self,
        runner: &dyn Runner,
        data: &Path,
        scratch: &Path,
        output: PipeWriter,
    ) -> Result<(), Error>;

    /// Whether a backup is first copied to the volume.
    fn needs_room(&self) -> bool {
        false
    }

    /// How it writes a part of its logs, if they can be replayed.
    fn log_exporter(&self) -> Option<LogExporter> {
        None
    }

    /// Unpacks a backup into a folder that does not exist yet, and nowhere else.
    async fn unpack(
        &self,
        runner: &dyn Runner,
        input: PipeReader,
        into: &Path,
    ) -> Result<(), Error>;

    /// Replays exported logs on an unpacked backup, and gives it this cluster's accounts. No client
    /// can reach it meanwhile.
    async fn revive(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        logs: PipeReader,
        recovery: &Recovery,
    ) -> Result<(), Error>;

    /// Has the running server read and check every table.
    async fn examine(&self, data: &Path) -> Result<TableCheck, Error>;
}

/// Writes those transactions from these [`crate::Logs::files`] of a data folder, and gives the ones
/// that they lack. It blocks.
pub type LogExporter = fn(&Path, &[PathBuf], &History, &mut dyn Write) -> Result<History, Error>;

/// Runs work that blocks on a thread of its own.
pub(crate) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}

/// Refuses a path from a backup that could lead out of the folder which it is unpacked into.
pub(crate) fn confine(path: &Path) -> Result<&Path, Error> {
    match path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        true => Ok(path),
        false => Err(Error::Unsound(format!("the path {path:?} leads out of the data folder"))),
    }
}

/// Unpacks a tar stream. It makes only files and folders, so no link can lead a later one astray.
pub(crate) fn untar(input: impl Read, into: &Path) -> Result<(), Error> {
    let folder = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
    let mut archive = tar::Archive::new(BufReader::with_capacity(BUFFER, input));
    folder(into)?;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let path = into.join(confine(&name)?);
        if kind.is_dir() {
            folder(&path)?;
        } else if kind.is_file() {
            path.parent().map_or(Ok(()), folder)?;
            let file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
            let mut file = BufWriter::with_capacity(BUFFER.min(entry.size() as usize + 1), file?);
            if io::copy(&mut entry, &mut file)? < entry.size() {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            file.flush()?;
        } else {
            return Err(Error::Unsound(format!("{name:?} is a link or a device")));
        }
    }
    Ok(io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)?)
}

#[cfg(test)]
mod tests {
    use tar::{EntryType, Header};

    use super::*;

    #[test]
    fn nothing_in_a_backup_leads_out_of_the_data_folder() {
        let outside = tempfile::TempDir::new().unwrap();
        let absolute = outside.path().join("x").display().to_string();
        for (index, (name, kind, is_taken)) in [
            ("./a/b", EntryType::Regular, true),
            ("../x", EntryType::Regular, false),
            ("a/../../x", EntryType::Directory, false),
            (&absolute, EntryType::Regular, false),
            ("a", EntryType::Symlink, false),
            ("a", EntryType::Link, false),
        ]
        .into_iter()
        .enumerate()
        {
            let mut header = Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_size(0);
            header.set_cksum();
            let outcome = untar(&header.as_bytes()[..], &outside.path().join(index.to_string()));
            assert_eq!(!matches!(outcome, Err(Error::Unsound(_))), is_taken, "{name}");
        }
        assert!(outside.path().join("0/a/b").exists() && !outside.path().join("x").exists());
    }
}

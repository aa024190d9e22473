//! Unpacks backups, and keeps everything in them inside the target folder.

use std::fs::{DirBuilder, File};
use std::io::{self, BufReader, BufWriter, PipeReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path};

use crate::Error;
use crate::files::{BUFFER, spawn_blocking};

/// Refuses a path from a backup that could point outside the folder which it is unpacked into.
pub(crate) fn check_relative(path: &Path) -> Result<&Path, Error> {
    if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(Error::Unsound(format!("the path {path:?} leads out of the data folder")));
    }
    Ok(path)
}

/// Unpacks a tar stream from a pipe, on a thread of its own.
pub(crate) async fn untar_pipe(input: PipeReader, into: &Path) -> Result<(), Error> {
    let into = into.to_owned();
    spawn_blocking(move || untar(input, &into)).await
}

/// Unpacks a tar stream. Links are refused, because a later entry could follow one out of `into`.
fn untar(input: impl Read, into: &Path) -> Result<(), Error> {
    let create_folder = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
    let mut archive = tar::Archive::new(BufReader::with_capacity(BUFFER, input));
    create_folder(into)?;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let path = into.join(check_relative(&name)?);
        if kind.is_dir() {
            create_folder(&path)?;
        } else if kind.is_file() {
            path.parent().map_or(Ok(()), create_folder)?;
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
        for (index, (name, kind, is_accepted)) in [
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
            assert_eq!(!matches!(outcome, Err(Error::Unsound(_))), is_accepted, "{name}");
        }
        assert!(outside.path().join("0/a/b").exists() && !outside.path().join("x").exists());
    }
}

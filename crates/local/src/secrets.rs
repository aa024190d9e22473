//! The agents' Secret, as the files of one member.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use quorate_api::Secret;
use secrecy::{ExposeSecret, SecretString};

use crate::locked;

/// The newest version of the Secret that any task has read. Its methods block.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Version>>);

#[derive(Default)]
struct Version {
    number: u64,
    files: BTreeMap<String, SecretString>,
}

impl Secrets {
    /// Reads the files that an earlier run wrote, and skips any that cannot be read.
    pub fn read(folder: &Path) -> Self {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let read = |file: fs::DirEntry| {
            Some((
                file.file_name().into_string().ok()?,
                fs::read_to_string(file.path()).ok()?.into(),
            ))
        };
        Self(Arc::new(Version { number: 0, files: entries.filter_map(read).collect() }.into()))
    }

    /// Takes this version of the Secret, unless a newer one is held.
    pub fn update(&self, Secret { metadata, data: mut files }: Secret) {
        // Keys become file names, and a user may have written this Secret.
        files.retain(|key, _| !key.contains('/') && !key.starts_with('.'));
        let number = metadata.resource_version.parse().unwrap_or(0);
        let mut held = locked(&self.0);
        if number >= held.number {
            *held = Version { number, files };
        }
    }

    pub fn write(&self, folder: &Path) -> io::Result<()> {
        for (key, value) in &locked(&self.0).files {
            let (path, value) = (folder.join(key), value.expose_secret().as_bytes());
            if fs::read(&path).ok().as_deref() != Some(value) {
                // A temporary file has mode 0600. It is renamed into place, so a running agent
                // never reads half of it.
                let mut draft = tempfile::NamedTempFile::new_in(folder)?;
                draft.write_all(value)?;
                draft.persist(path)?;
            }
        }
        Ok(())
    }
}

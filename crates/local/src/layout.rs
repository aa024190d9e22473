//! Where each thing lies in a state folder, and who may read it.

use std::fs::{DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use quorate_api::Ordinal;

/// The paths of one state folder.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Absolute, with no symbolic link in it.
    pub root: PathBuf,
}

impl Layout {
    pub fn database(&self) -> PathBuf {
        self.root.join("state.db")
    }

    /// The lock of the process that may start and stop agents: an `up`, or a `down` that cleans up.
    pub fn claim_lock(&self) -> PathBuf {
        self.root.join("claim.lock")
    }

    /// The lock that an `up` takes once it has reset the statuses of an earlier run.
    pub fn operator_lock(&self) -> PathBuf {
        self.root.join("operator.lock")
    }

    pub fn operator_log(&self) -> PathBuf {
        self.root.join("operator.log")
    }

    /// The folder for volumes that are being deleted. No cluster's name begins with a dot.
    pub fn trash(&self) -> PathBuf {
        self.cluster(".trash")
    }

    pub fn cluster(&self, cluster: &str) -> PathBuf {
        self.root.join("clusters").join(cluster)
    }

    pub fn member(&self, cluster: &str, member: Ordinal) -> MemberFolder {
        MemberFolder { root: self.cluster(cluster).join(member.name(cluster)) }
    }
}

/// The paths of one member.
#[derive(Clone, Debug)]
pub struct MemberFolder {
    pub root: PathBuf,
}

impl MemberFolder {
    pub fn volume(&self) -> PathBuf {
        self.root.join("volume")
    }

    pub fn secrets(&self) -> PathBuf {
        self.root.join("secrets")
    }

    pub fn temporary(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub fn log(&self) -> PathBuf {
        self.root.join("agent.log")
    }
}

/// Makes a folder, and any that are missing above it, for this user alone.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options that open a file for writing, and create it for this user alone.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).write(true).mode(0o600);
    options
}

/// Deletes a folder and its contents. It succeeds if the folder is already gone.
pub fn remove_folder(path: &Path) -> io::Result<()> {
    match std::fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

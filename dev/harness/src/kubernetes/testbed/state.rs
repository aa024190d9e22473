//! The files of a test bed.

use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// A test bed, known by its state folder. That holds all that is needed to find its processes.
#[derive(Clone)]
pub struct Testbed {
    folder: PathBuf,
}

impl Testbed {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// The test bed of `cargo xtask testbed`, whose state is in the user's cache.
    pub fn shared() -> Result<Self> {
        Ok(Self::at(crate::programs::cache()?.join("running")))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    pub fn logs(&self) -> PathBuf {
        self.path("logs")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.logs().join(format!("{name}.log"))
    }

    pub fn volumes(&self) -> PathBuf {
        self.path("volumes")
    }

    /// The folder that commands have first on their PATH.
    pub fn programs(&self) -> PathBuf {
        self.path("bin")
    }

    /// Writes a file, and gives its path for use in a flag.
    pub fn write(&self, name: &str, content: impl Display) -> Result<String> {
        let path = self.path(name);
        fs::write(&path, content.to_string()).with_context(|| format!("cannot write {name}"))?;
        Ok(path.display().to_string())
    }

    /// Sends what a command prints to a log.
    pub fn record(&self, command: &mut Command, log: &str) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.log(log))?;
        // A caller that reads one of its pipes to the end would wait for as long as the test bed ran.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        command.stdout(log.try_clone()?).stderr(log);
        Ok(())
    }

    /// The top of the test bed's cgroups in each hierarchy.
    pub fn cgroups(&self) -> Result<Vec<PathBuf>> {
        Ok(fs::read_to_string(self.path("cgroups"))?.lines().map(PathBuf::from).collect())
    }
}

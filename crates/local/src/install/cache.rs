//! The user's cache of installed servers, which all state folders share.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::conda::CondaError;
use super::version::{Wanted, within};
use crate::lock::Lock;
use crate::run_blocking;

/// The file that marks an install as complete. Programs have their folder's path built in, so an
/// install cannot be made elsewhere and renamed into place.
pub const COMPLETE: &str = ".complete";

/// For how long a version that conda-forge lacked is not looked for again.
const MISS_LIFETIME: Duration = Duration::from_hours(24);

pub struct Cache {
    pub root: PathBuf,
}

impl Cache {
    pub fn of_user() -> Result<Self, CondaError> {
        Ok(Self { root: dirs::cache_dir().ok_or(CondaError::FindCache)?.join("quorate") })
    }

    /// Where packages and their index are kept.
    pub fn downloads(&self) -> PathBuf {
        self.root.join("downloads")
    }

    fn versions(&self, name: &str) -> PathBuf {
        self.root.join("servers").join(name)
    }

    fn engine(&self, wanted: Wanted<'_>) -> PathBuf {
        self.versions(wanted.profile.name)
    }

    pub fn named(&self, name: &str, version: &str) -> Prefix {
        Prefix(self.versions(name).join(version))
    }

    pub fn prefix(&self, wanted: Wanted<'_>, version: &str) -> Prefix {
        self.named(wanted.profile.name, version)
    }

    /// The program folder of each complete install of the series, the best first.
    pub async fn installed(&self, wanted: Wanted<'_>) -> Vec<PathBuf> {
        let engine = self.engine(wanted);
        let complete = run_blocking(move || {
            let entries = fs::read_dir(engine).into_iter().flatten().flatten();
            let complete = entries.filter(|entry| Prefix(entry.path()).is_complete());
            complete.filter_map(|entry| entry.file_name().into_string().ok()).collect::<Vec<_>>()
        });
        let mut versions = complete.await;
        versions.retain(|version| within(version, wanted.series));
        versions.sort_by_key(|version| wanted.rank(version));
        versions.iter().rev().map(|version| self.prefix(wanted, version).programs()).collect()
    }

    fn miss(&self, wanted: Wanted<'_>) -> PathBuf {
        self.engine(wanted).join(format!("{}.missing", wanted.version))
    }

    /// Records that conda-forge lacks the version, because finding that out takes seconds.
    pub async fn record_miss(&self, wanted: Wanted<'_>) -> io::Result<()> {
        tokio::fs::create_dir_all(self.engine(wanted)).await?;
        tokio::fs::write(self.miss(wanted), "").await
    }

    pub async fn has_recent_miss(&self, wanted: Wanted<'_>) -> bool {
        let noted = tokio::fs::metadata(self.miss(wanted)).await.and_then(|note| note.modified());
        noted.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < MISS_LIFETIME))
    }

    /// Waits until no other install is under way, and calls `waiting` if one is.
    pub async fn lock(&self, waiting: impl FnOnce()) -> Result<Lock, CondaError> {
        let mut waiting = Some(waiting);
        loop {
            let root = self.root.clone();
            let taken = run_blocking(move || {
                fs::create_dir_all(&root)?;
                Lock::try_take(&root.canonicalize()?.join("install.lock"))
            });
            match taken.await.map_err(|cause| CondaError::Write(self.root.clone(), cause))? {
                Some(lock) => return Ok(lock),
                None => waiting.take().map_or((), |waiting| waiting()),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// The folder of one installed version.
#[derive(Clone)]
pub struct Prefix(PathBuf);

impl Prefix {
    pub fn at(folder: &Path) -> Self {
        Self(folder.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn programs(&self) -> PathBuf {
        self.0.join("bin")
    }

    pub fn is_complete(&self) -> bool {
        self.0.join(COMPLETE).exists()
    }

    /// Marks the install as complete. This blocks.
    pub fn mark_complete(&self) -> io::Result<()> {
        // Without the sync, a power cut could leave the mark without the files.
        rustix::fs::syncfs(fs::File::open(&self.0)?)?;
        fs::write(self.0.join(COMPLETE), "")
    }
}

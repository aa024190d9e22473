//! Quorate on one machine. The signatures are settled; the bodies follow.
#![allow(missing_docs, unused_variables)]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_api::EngineProfile;
use quorate_operator::{Access, Platform, Store};

/// Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("{} is not a state folder", .0.display())]
    Missing(PathBuf),
    #[error("already running (process {pid})")]
    Claimed { path: PathBuf, pid: u32 },
}

#[derive(Debug, thiserror::Error)]
pub enum InstallError {}

#[derive(Clone, Debug)]
pub struct Options {
    /// `None` keeps the one that an earlier run was given.
    pub bin_dir: Option<PathBuf>,
    pub agent_program: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Programs {
    pub dir: PathBuf,
    pub version: String,
    pub notice: Option<String>,
}

#[derive(Clone)]
pub struct Folder;

impl Folder {
    pub fn create(path: impl AsRef<Path>) -> Result<Self, FolderError> { todo!() }
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FolderError> { todo!() }
    /// Absolute.
    pub fn path(&self) -> &Path { todo!() }
    pub fn store(&self) -> Arc<dyn Store> { todo!() }
    pub fn access(&self) -> Arc<dyn Access> { todo!() }
    pub fn operator_pid(&self) -> Option<u32> { todo!() }
    pub fn operator_log(&self) -> PathBuf { todo!() }
    /// The `--bin-dir` that an earlier run was given.
    pub fn bin_dir(&self) -> Option<PathBuf> { todo!() }
    pub async fn claim(&self, options: Options) -> Result<Arc<LocalPlatform>, FolderError> { todo!() }
    pub async fn down(&self) -> Result<(), FolderError> { todo!() }
}

pub struct LocalPlatform;

impl LocalPlatform {
    /// Call it after the operator's future is dropped.
    pub async fn stop_all(&self) -> Result<(), FolderError> { todo!() }
}

pub async fn install(profile: &'static EngineProfile, version: &str, bin_dir: Option<&Path>) -> Result<Programs, InstallError> { todo!() }

use quorate_api::{DatabaseCluster, Key, Ordinal};
use quorate_operator::{Placement, PlatformError, Routes};
#[async_trait::async_trait]
impl Platform for LocalPlatform {
    fn watch(&self) -> futures::stream::BoxStream<'static, Key> { todo!() }
    async fn observe(&self, c: &DatabaseCluster) -> Result<Placement, PlatformError> { todo!() }
    async fn ensure_member(&self, c: &DatabaseCluster, p: &'static EngineProfile, m: Ordinal) -> Result<(), PlatformError> { todo!() }
    async fn remove_member(&self, c: &DatabaseCluster, m: Ordinal, i: &str) -> Result<(), PlatformError> { todo!() }
    async fn remove_volume(&self, c: &DatabaseCluster, m: Ordinal, i: &str) -> Result<(), PlatformError> { todo!() }
    async fn set_routes(&self, c: &DatabaseCluster, p: &'static EngineProfile, r: &Routes) -> Result<(), PlatformError> { todo!() }
    async fn remove_routes(&self, c: &DatabaseCluster) -> Result<(), PlatformError> { todo!() }
}

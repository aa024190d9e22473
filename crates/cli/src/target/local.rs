//! A state folder on this machine as a target.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use quorate_api::{Address, DatabaseCluster, EngineProfile};
use quorate_engines::PROFILES;
use quorate_local::{Folder, FolderError, LocalAccess, LocalPlatform, Options};
use quorate_operator::{Access, Store};

use super::Target;
use crate::error::Error;

/// Opens the state folder at `path`, if there is one.
pub fn open(path: &Path) -> Result<Option<Folder>, Error> {
    match Folder::open(path) {
        Ok(folder) => Ok(Some(folder)),
        Err(FolderError::Missing(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Makes this process the folder's only operator, with this program as the members' agent.
/// Afterwards no status from an earlier run says Ready.
pub async fn claim(folder: &Folder, bin_dir: Option<PathBuf>) -> Result<Arc<LocalPlatform>, Error> {
    let agent_program = std::env::current_exe().map_err(Error::failed)?;
    Ok(LocalPlatform::claim(folder.clone(), Options { bin_dir, agent_program, profiles: PROFILES })
        .await?)
}

#[async_trait]
impl Target for Folder {
    fn name(&self) -> String {
        self.path().display().to_string()
    }

    fn store(&self) -> Arc<dyn Store> {
        Folder::store(self)
    }

    fn access(&self) -> Arc<dyn Access> {
        Arc::new(LocalAccess::new(self.clone()))
    }

    fn replaces_members(
        &self,
        old: &DatabaseCluster,
        new: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> bool {
        quorate_local::replaces(old, new, profile)
    }

    async fn has_operator(&self) -> bool {
        self.operator_pid().is_some()
    }

    async fn primary_address(
        &self,
        cluster: &DatabaseCluster,
        _profile: &EngineProfile,
    ) -> Result<(Address, &'static str), Error> {
        let endpoints = cluster.status.as_ref().and_then(|status| status.endpoints.clone());
        let endpoints =
            endpoints.ok_or_else(|| Error::failed("the cluster has no endpoints yet"))?;
        Ok((endpoints.read_write, "the read-write endpoint"))
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_millis(100)
    }

    /// Whoever can open the folder can connect to its members.
    async fn check_member_access(&self, _cluster: &DatabaseCluster) -> Result<(), Error> {
        Ok(())
    }
}

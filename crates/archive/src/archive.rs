//! Opening an archive, and finding or setting its owner.

use quorate_api::ArchiveAccess;
use quorate_protocol::Owner;

use crate::error::Error;
use crate::layout::{BACKUP_MANIFESTS, FOLDERS, OWNER};
use crate::store::Store;

/// One cluster's backups and logs.
#[derive(Clone)]
pub struct Archive {
    pub(crate) store: Store,
}

impl Archive {
    /// Opens an archive. This sends no request and creates no folder.
    pub fn open(access: &ArchiveAccess) -> Result<Self, Error> {
        Ok(Self { store: Store::open(access)? })
    }

    /// The archive's path, if it is on this machine.
    pub fn folder(&self) -> Option<&std::path::Path> {
        self.store.folder.as_deref()
    }

    /// The cluster that owns the archive. This fails if there is no archive.
    pub async fn owner(&self) -> Result<Owner, Error> {
        match self.store.read(OWNER).await? {
            Some(owner) => Ok(owner),
            None if self.store.has_any(BACKUP_MANIFESTS).await? => {
                Err(Error::Missing(self.store.name(OWNER)))
            }
            None => Err(Error::Absent(self.store.url())),
        }
    }

    /// Makes `owner` the archive's owner, and fails if another cluster owns it. Returns whether
    /// the archive is new.
    pub async fn claim(&self, owner: &Owner) -> Result<bool, Error> {
        let found: Owner = match self.store.read(OWNER).await? {
            Some(found) => found,
            None => {
                self.check_vacant().await?;
                if self.store.create(OWNER, owner).await? {
                    return Ok(true);
                }
                self.owner().await?
            }
        };
        if found.id != owner.id {
            return Err(Error::Foreign { url: self.store.url(), cluster: found.cluster });
        }
        Ok(false)
    }

    /// Retention deletes unknown files in an archive's folders. So a new archive's folders must be
    /// empty, and it must not lie in a folder of another archive.
    async fn check_vacant(&self) -> Result<(), Error> {
        let refuse = |why| Err(Error::Occupied(self.store.url(), why));
        for folder in FOLDERS {
            if self.store.has_any(folder).await? {
                return refuse(format!("it has files in {folder}/, and no {OWNER}"));
            }
        }
        if self.store.is_nested_in(&FOLDERS, OWNER).await {
            return refuse("it is in a folder of another archive".into());
        }
        Ok(())
    }
}

//! A cluster's backups and logs, in a folder or an object store. It knows no engine.
//!
//! ```text
//! archive.json            whose it is
//! backups/ID.json         a backup's manifest, written last
//! data/ID/…               one zstd stream, cut into parts that each have a checksum;
//!                         or a folder for each collection, which its servers have written
//! logs/NAME.json          a log's manifest, written last: which transactions, up to when
//! log-data/NAME-…         its parts
//! head.json               the last log, and until when nothing followed it
//! ```

mod backups;
mod blob;
mod document;
mod error;
mod logs;
mod plan;
mod retention;
mod store;
#[cfg(test)]
mod tests;

use quorate_api::ArchiveAccess;
use quorate_protocol::Owner;

pub use crate::backups::{Backup, Listed};
pub use crate::blob::{Blob, Meter};
pub use crate::error::Error;
pub use crate::logs::{Log, Term, Tip};
pub use crate::plan::{Plan, RestorePoint, range};
use crate::store::Store;

const CLAIM: &str = "archive.json";
const FOLDERS: [&str; 4] = [backups::MANIFESTS, backups::DATA, logs::MANIFESTS, logs::DATA];

/// One archive.
#[derive(Clone)]
pub struct Archive(Store);

impl Archive {
    /// It sends nothing yet, and makes no folder.
    pub fn open(vault: &ArchiveAccess) -> Result<Self, Error> {
        Store::open(vault).map(Self)
    }

    /// Where it is, if that is on this machine.
    pub fn folder(&self) -> Option<&std::path::Path> {
        self.0.folder.as_deref()
    }

    /// Whose it is. It fails if there is no archive.
    pub async fn owner(&self) -> Result<Owner, Error> {
        match self.0.read(CLAIM).await? {
            Some(owner) => Ok(owner),
            None if self.0.has_any(backups::MANIFESTS).await? => {
                Err(Error::Missing(self.0.name(CLAIM)))
            }
            None => Err(Error::Absent(self.0.url())),
        }
    }

    /// Makes it that cluster's, unless it is another's. Says whether it was nobody's.
    pub async fn claim(&self, owner: &Owner) -> Result<bool, Error> {
        let found: Owner = match self.0.read(CLAIM).await? {
            Some(found) => found,
            None => {
                self.check_vacant().await?;
                if self.0.create(CLAIM, owner).await? {
                    return Ok(true);
                }
                self.owner().await?
            }
        };
        match found.id == owner.id {
            true => Ok(false),
            false => Err(Error::Foreign { url: self.0.url(), cluster: found.cluster }),
        }
    }

    /// An owner deletes what it does not know in its folders, so nothing else may be in any.
    async fn check_vacant(&self) -> Result<(), Error> {
        let refuse = |why| Err(Error::Occupied(self.0.url(), why));
        for folder in FOLDERS {
            if self.0.has_any(folder).await? {
                return refuse(format!("it has files in {folder}/, and no {CLAIM}"));
            }
        }
        match self.0.is_within(&FOLDERS, CLAIM).await {
            true => refuse("it is in a folder of another archive".into()),
            false => Ok(()),
        }
    }
}

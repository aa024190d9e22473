//! Backups: storing one, finding them, and deleting one.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use quorate_api::History;
use quorate_protocol::ClusterTemplate;
use serde::{Deserialize, Serialize};

use crate::store::Entry;
use crate::{Archive, Blob, Error, Meter};

pub(crate) const MANIFESTS: &str = "backups";
pub(crate) const DATA: &str = "data";

/// A backup's manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// Its name in the archive. It begins with a time, so later ones sort last.
    pub id: String,
    /// The name that it was asked for under. A later one may have it too.
    pub name: String,
    /// The engine's name.
    pub engine: String,
    /// The server's version.
    pub version: String,
    /// The member that it was taken from.
    pub member: String,
    /// What it takes to make a cluster that fits it.
    #[serde(rename = "blueprint")]
    pub cluster_template: ClusterTemplate,
    /// When the engine began.
    pub started_at: Timestamp,
    /// When it had ended. The backup holds no later write.
    pub finished_at: Timestamp,
    /// What it certainly holds.
    pub at_least: History,
    /// What it may hold.
    pub at_most: History,
    /// What the engine wrote.
    pub data: Blob,
    /// Instead, if its servers write backups by themselves: the collections in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collections: Vec<String>,
    /// Their files, with the size of each. The engine checks their contents as it restores.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, u64>,
    /// The other names that collections had, in the engine's own form.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub aliases: serde_json::Value,
}

impl Backup {
    /// The bytes that it takes.
    pub fn size(&self) -> u64 {
        self.files.values().copied().fold(self.data.size(), u64::saturating_add)
    }
}

/// A backup that has a manifest.
#[derive(Debug)]
pub struct Listed {
    /// Its name in the archive.
    pub id: String,
    /// There is none if the manifest cannot be read.
    pub backup: Option<Backup>,
    /// Why it would not restore, as far as a list of its parts shows.
    pub damage: Option<Error>,
}

impl Listed {
    /// The backup, unless it is damaged.
    pub fn whole(&self) -> Option<&Backup> {
        self.backup.as_ref().filter(|_| self.damage.is_none())
    }
}

fn manifest(id: &str) -> String {
    format!("{MANIFESTS}/{id}.json")
}

impl Archive {
    /// The folder that has one of its own for each backup's data.
    pub const DATA_FOLDER: &str = DATA;

    /// What servers have written into a backup's folder.
    pub async fn files(&self, id: &str) -> Result<BTreeMap<String, u64>, Error> {
        let folder = format!("{DATA}/{id}");
        let name = |it: &Entry| Some(it.key.strip_prefix(&folder)?.strip_prefix('/')?.to_owned());
        Ok(self
            .0
            .list(&folder)
            .await?
            .iter()
            .filter_map(|it| Some((name(it)?, it.bytes)))
            .collect())
    }

    /// Stores a backup's data, in place of any that an earlier try has left.
    pub async fn upload_backup(
        &self,
        id: &str,
        input: impl Read + Send + 'static,
        meter: Meter,
    ) -> Result<Blob, Error> {
        self.delete_data(id).await?;
        // A request of that try may still arrive.
        self.0.upload(format!("{DATA}/{id}/{:08x}", rand::random::<u32>()), input, meter).await
    }

    /// Writes the manifest, once the store lists every part.
    pub async fn complete_backup(&self, backup: &Backup) -> Result<(), Error> {
        match self.damage(backup).await? {
            Some(damage) => Err(damage),
            None => self.0.write(&manifest(&backup.id), backup).await,
        }
    }

    /// The backup with that ID, if it is complete.
    pub async fn backup(&self, id: &str) -> Result<Option<Backup>, Error> {
        self.0.read(&manifest(id)).await
    }

    /// Every complete backup, oldest first.
    pub async fn backups(&self) -> Result<Vec<Listed>, Error> {
        let id = |it: Entry| Some(it.key.split_once('/')?.1.strip_suffix(".json")?.to_owned());
        let mut ids = self.0.pick(MANIFESTS, None, id).await?;
        ids.retain(|id| id.starts_with(|it: char| it.is_ascii_digit()) && !id.contains('/'));
        ids.sort();
        stream::iter(ids).map(|id| self.look_at(id)).buffered(4).try_collect().await
    }

    async fn look_at(&self, id: String) -> Result<Listed, Error> {
        match self.0.require::<Backup>(&manifest(&id)).await {
            Ok(backup) => {
                Ok(Listed { id, damage: self.damage(&backup).await?, backup: Some(backup) })
            }
            Err(error @ (Error::Unavailable(..) | Error::Denied(..))) => Err(error),
            Err(damage) => Ok(Listed { id, backup: None, damage: Some(damage) }),
        }
    }

    async fn damage(&self, backup: &Backup) -> Result<Option<Error>, Error> {
        let entries = self.0.list(&format!("{DATA}/{}", backup.id)).await?;
        let sizes: HashMap<_, _> = entries.into_iter().map(|it| (it.key, it.bytes)).collect();
        let files = backup
            .files
            .iter()
            .map(|(name, bytes)| (format!("{DATA}/{}/{name}", backup.id), *bytes));
        Ok(backup.data.objects().chain(files).find_map(|(key, written)| {
            let name = self.0.name(&key);
            match sizes.get(&key) {
                None => Some(Error::Missing(name)),
                Some(&found) if found < written => Some(Error::Truncated { name, found, written }),
                Some(&found) => (found > written).then_some(Error::Altered(name)),
            }
        }))
    }

    /// Deletes a backup, complete or not. The manifest goes first, so no half is taken for a whole.
    pub async fn delete_backup(&self, id: &str) -> Result<(), Error> {
        self.0.delete(vec![manifest(id)]).await?;
        self.delete_data(id).await
    }

    /// Deletes what an attempt has left, unless it was completed after all.
    pub async fn abandon_backup(&self, id: &str) -> Result<(), Error> {
        if self.backup(id).await?.is_none() { self.delete_data(id).await } else { Ok(()) }
    }

    async fn delete_data(&self, id: &str) -> Result<(), Error> {
        let entries = self.0.list(&format!("{DATA}/{id}")).await?;
        self.0.delete(entries.iter().map(|entry| entry.key.clone()).collect()).await?;
        self.0
            .delete_markers(
                entries.into_iter().filter(|it| it.bytes == 0).map(|it| it.key).collect(),
            )
            .await
    }
}

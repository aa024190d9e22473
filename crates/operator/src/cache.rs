//! The latest known version of each resource of one kind that belongs to a cluster.

use std::collections::BTreeMap;

use quorate_api::Metadata;
use tokio::sync::watch;

use crate::{Stored, Watched};

/// Whether `new` is a later version than `known`. A watch can deliver a version that is older than
/// one which a write has already returned.
pub(crate) fn is_newer(new: &Metadata, known: &Metadata) -> bool {
    match (new.resource_version.parse::<u64>(), known.resource_version.parse::<u64>()) {
        (Ok(new), Ok(known)) => new > known,
        _ => true,
    }
}

/// Resources by UID, fed by the watch and by the results of writes. Clones share the contents.
#[derive(Clone)]
pub(crate) struct Cache<R>(watch::Sender<BTreeMap<String, R>>);

impl<R> Default for Cache<R> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<R: Stored> Cache<R> {
    pub fn apply(&self, watched: Watched<R>) {
        match watched {
            Watched::Exists(resource) => self.insert(resource),
            Watched::Gone(uid) => self.remove(&uid),
        }
    }

    /// Keeps the resource, unless the same or a later version is known.
    pub fn insert(&self, resource: R) {
        self.0.send_if_modified(|all| {
            let metadata = resource.metadata();
            let known = all.get(&metadata.uid);
            let is_new = known.is_none_or(|known| is_newer(metadata, known.metadata()));
            if is_new {
                all.insert(metadata.uid.clone(), resource);
            }
            is_new
        });
    }

    pub fn remove(&self, uid: &str) {
        self.0.send_if_modified(|all| all.remove(uid).is_some());
    }

    /// Borrows the resources, by UID. Writers wait until the borrow ends.
    pub fn read(&self) -> watch::Ref<'_, BTreeMap<String, R>> {
        self.0.borrow()
    }

    pub fn oldest_first(&self) -> Vec<R> {
        let mut all = Vec::from_iter(self.read().values().cloned());
        all.sort_by_key(|resource| {
            (resource.metadata().creation_timestamp, resource.metadata().name.clone())
        });
        all
    }

    /// A receiver that is woken by each later change.
    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<String, R>> {
        self.0.subscribe()
    }
}

#[cfg(test)]
mod tests {
    use quorate_api::{BackupSpec, DatabaseBackup};

    use super::*;

    #[test]
    fn a_late_watch_event_does_not_replace_the_result_of_a_write() {
        let cache = Cache::default();
        for version in ["9", "10", "8"] {
            let metadata = Metadata { resource_version: version.into(), ..Metadata::default() };
            cache.insert(DatabaseBackup::new(metadata, BackupSpec::default()));
        }
        assert_eq!(cache.oldest_first()[0].metadata.resource_version, "10");
    }
}

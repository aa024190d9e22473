//! A store in memory, with the bookkeeping that Kubernetes gives each resource.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use quorate_api::{DatabaseCluster, DatabaseOperation, Event, Key, Metadata, Patch, Secret};
use quorate_operator::{Applied, Object, ResourceKind, Store, StoreError, Stored, WatchEvent};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Calls, locked};

/// All that is stored. Backups and logical databases are not simulated.
#[derive(Default)]
pub(super) struct Contents {
    pub clusters: BTreeMap<Key, DatabaseCluster>,
    pub operations: BTreeMap<Key, DatabaseOperation>,
    pub secrets: BTreeMap<Key, Secret>,
    pub events: Vec<Event>,
    version: u64,
    watchers: Vec<mpsc::UnboundedSender<(Instant, WatchEvent)>>,
}

/// A kind of resource.
pub(super) trait Kind: Clone + Send + 'static {
    fn metadata_mut(&mut self) -> &mut Metadata;

    fn table(contents: &mut Contents) -> &mut BTreeMap<Key, Self>;

    /// What a watch says when the resource has changed. Secrets are not watched.
    fn watch_event(&self) -> Option<WatchEvent>;
}

impl Kind for DatabaseCluster {
    fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    fn table(contents: &mut Contents) -> &mut BTreeMap<Key, Self> {
        &mut contents.clusters
    }

    fn watch_event(&self) -> Option<WatchEvent> {
        Some(WatchEvent::exists(self))
    }
}

impl Kind for DatabaseOperation {
    fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    fn table(contents: &mut Contents) -> &mut BTreeMap<Key, Self> {
        &mut contents.operations
    }

    fn watch_event(&self) -> Option<WatchEvent> {
        Some(WatchEvent::exists(self))
    }
}

impl Kind for Secret {
    fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    fn table(contents: &mut Contents) -> &mut BTreeMap<Key, Self> {
        &mut contents.secrets
    }

    fn watch_event(&self) -> Option<WatchEvent> {
        None
    }
}

impl Contents {
    fn publish(&mut self, update: &WatchEvent) {
        self.watchers.retain(|watcher| watcher.send((Instant::now(), update.clone())).is_ok());
    }

    fn save<K: Kind>(&mut self, mut resource: K) -> K {
        self.version += 1;
        resource.metadata_mut().resource_version = self.version.to_string();
        resource.watch_event().iter().for_each(|update| self.publish(update));
        K::table(self).insert(resource.metadata_mut().key(), resource.clone());
        resource
    }

    pub fn create<K: Kind>(&mut self, mut resource: K) -> Result<K, StoreError> {
        let metadata = resource.metadata_mut();
        if K::table(self).contains_key(&metadata.key()) {
            return Err(StoreError::Conflict(metadata.name.clone()));
        }
        metadata.uid = format!("uid-{}", self.version);
        metadata.generation = Some(1);
        metadata.creation_timestamp = Some(Timestamp::now());
        Ok(self.save(resource))
    }

    /// Edits a resource, if its UID and version are still those given.
    pub fn swap<K: Kind>(
        &mut self,
        known: &Metadata,
        edit: impl FnOnce(&mut K),
    ) -> Result<K, StoreError> {
        let mut stored = K::table(self).get(&known.key()).cloned();
        let is_same = |stored: &mut K| {
            let metadata = stored.metadata_mut();
            metadata.uid == known.uid && metadata.resource_version == known.resource_version
        };
        let conflict = || StoreError::Conflict(known.name.clone());
        let mut stored = stored.take_if(is_same).ok_or_else(conflict)?;
        edit(&mut stored);
        Ok(self.save(stored))
    }

    /// Removes a resource, if it has that UID.
    fn remove<K: Kind>(&mut self, known: &Metadata) -> Option<K> {
        let table = K::table(self);
        let is_same = table.get_mut(&known.key())?.metadata_mut().uid == known.uid;
        is_same.then(|| table.remove(&known.key())).flatten()
    }
}

pub(super) fn raise_generation(metadata: &mut Metadata) {
    metadata.generation = metadata.generation.map(|generation| generation + 1);
}

/// The store as one operator reaches it.
pub(super) struct FakeStore {
    pub contents: Arc<Mutex<Contents>>,
    pub calls: Calls,
}

impl FakeStore {
    async fn get<K: Kind>(&self, key: &Key) -> Result<Option<K>, StoreError> {
        self.calls.read(|| K::table(&mut locked(&self.contents)).get(key).cloned()).await
    }

    async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Contents) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let contents = self.contents.clone();
        self.calls.write(move || write(&mut locked(&contents))).await
    }
}

fn not_simulated<T>() -> Result<T, StoreError> {
    Err(StoreError::Refused("the fake store does not do that".to_owned()))
}

#[async_trait]
impl Store for FakeStore {
    async fn get_object(
        &self,
        kind: ResourceKind,
        key: &Key,
    ) -> Result<Option<Object>, StoreError> {
        Ok(match kind.name {
            DatabaseCluster::KIND => self.get(key).await?.as_ref().map(DatabaseCluster::to_object),
            DatabaseOperation::KIND => {
                self.get(key).await?.as_ref().map(DatabaseOperation::to_object)
            }
            _ => not_simulated()?,
        })
    }

    fn watch(&self) -> BoxStream<'static, WatchEvent> {
        let (watcher, mut changes) = mpsc::unbounded_channel();
        let mut contents = locked(&self.contents);
        contents.watchers.push(watcher);
        let clusters = contents.clusters.values().filter_map(Kind::watch_event);
        let all = Vec::from_iter(
            clusters.chain(contents.operations.values().filter_map(Kind::watch_event)),
        );
        let staleness = self.calls.staleness;
        let later = futures::stream::poll_fn(move |context| changes.poll_recv(context));
        let later = later.then(move |(at, update)| async move {
            sleep_until(at + staleness).await;
            update
        });
        futures::stream::iter(all).chain(later).boxed()
    }

    async fn release(&self, cluster: &DatabaseCluster) -> Result<(), StoreError> {
        let known = cluster.metadata.clone();
        self.write(move |contents| {
            if contents.remove::<DatabaseCluster>(&known).is_some() {
                contents.publish(&WatchEvent::gone::<DatabaseCluster>(known.uid));
                for operation in std::mem::take(&mut contents.operations).into_values() {
                    contents
                        .publish(&WatchEvent::gone::<DatabaseOperation>(operation.metadata.uid));
                }
            }
            Ok(())
        })
        .await
    }

    async fn swap_object_status(
        &self,
        kind: ResourceKind,
        known: &Metadata,
        status: Value,
    ) -> Result<Object, StoreError> {
        let known = known.clone();
        let refused = |error: serde_json::Error| StoreError::Refused(error.to_string());
        match kind.name {
            DatabaseCluster::KIND => {
                let status = serde_json::from_value(status).map_err(refused)?;
                let edit = |stored: &mut DatabaseCluster| stored.status = status;
                Ok(self.write(move |contents| contents.swap(&known, edit)).await?.to_object())
            }
            DatabaseOperation::KIND => {
                sleep(self.calls.faults().operation_latency).await;
                let status = serde_json::from_value(status).map_err(refused)?;
                let edit = |stored: &mut DatabaseOperation| stored.status = status;
                Ok(self.write(move |contents| contents.swap(&known, edit)).await?.to_object())
            }
            _ => not_simulated(),
        }
    }

    async fn swap_cluster_spec(
        &self,
        cluster: &DatabaseCluster,
        patch: &Patch,
    ) -> Result<Object, StoreError> {
        let (metadata, spec) = (cluster.metadata.clone(), cluster.spec.patched(patch));
        let spec = spec.map_err(|invalid| StoreError::Refused(invalid.to_string()))?;
        let edit = |stored: &mut DatabaseCluster| {
            stored.spec = spec;
            raise_generation(&mut stored.metadata);
        };
        Ok(self.write(move |contents| contents.swap(&metadata, edit)).await?.to_object())
    }

    async fn secret(&self, key: &Key) -> Result<Option<Secret>, StoreError> {
        self.get(key).await
    }

    async fn create_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let secret = secret.clone();
        self.write(|contents| contents.create(secret).map(drop)).await
    }

    async fn swap_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let Secret { metadata, data } = secret.clone();
        let edit = |stored: &mut Secret| stored.data = data;
        self.write(move |contents| contents.swap(&metadata, edit).map(drop)).await
    }

    async fn delete_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let known = secret.metadata.clone();
        self.write(move |contents| {
            contents.remove::<Secret>(&known);
            Ok(())
        })
        .await
    }

    async fn add_event(&self, _: &DatabaseCluster, event: &Event) -> Result<(), StoreError> {
        let event = event.clone();
        self.write(|contents| {
            contents.events.push(event);
            Ok(())
        })
        .await
    }

    async fn events(&self, _: &DatabaseCluster) -> Result<Vec<Event>, StoreError> {
        not_simulated()
    }

    async fn list_objects(
        &self,
        _: ResourceKind,
        _: Option<&str>,
    ) -> Result<Vec<Object>, StoreError> {
        not_simulated()
    }

    async fn apply_object(&self, _: ResourceKind, _: Object) -> Result<Applied, StoreError> {
        not_simulated()
    }

    async fn apply_secret(&self, _: &Secret) -> Result<Applied, StoreError> {
        not_simulated()
    }

    async fn delete_object(&self, _: ResourceKind, _: &Metadata) -> Result<(), StoreError> {
        not_simulated()
    }

    async fn set_object_finalizer(
        &self,
        _: ResourceKind,
        _: &Metadata,
        _: bool,
    ) -> Result<Option<Object>, StoreError> {
        not_simulated()
    }
}

//! Where resources, Secrets and events are kept.
//!
//! A platform implements [`Store`], which handles every kind of resource as an untyped [`Object`].
//! Callers use the typed methods of `dyn Store`, such as `get::<DatabaseCluster>`. A new kind of
//! resource implements [`Stored`] and is listed in [`ResourceKind::ALL`]; no store changes.

mod kinds;
mod object;

use async_trait::async_trait;
use futures::stream::BoxStream;
use quorate_api::{DatabaseCluster, Event, Key, Metadata, Patch, Resource, Secret};
use quorate_planner::Obstacle;
use serde_json::Value;

pub use self::kinds::{CLUSTER_FINALIZER, ResourceKind, Stored};
pub use self::object::Object;

/// Why a call to the store failed.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Somebody else wrote first. Read again, and decide again.
    #[error("{0} was changed by somebody else")]
    Conflict(String),
    /// The store will never accept this request.
    #[error("{0}")]
    Refused(String),
    /// The store did not answer, or failed. A write may have happened all the same.
    #[error("{0}")]
    Unavailable(String),
}

impl From<StoreError> for Obstacle {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Refused(reason) => Self::Blocked(reason),
            other => Self::Failed(other.to_string()),
        }
    }
}

/// What an apply did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// The resource is new.
    Created,
    /// The stored resource differed, and was changed.
    Configured,
    /// The stored resource was already as given.
    Unchanged,
}

/// What a watch says about one resource.
#[derive(Clone, Debug, PartialEq)]
pub enum Watched<R> {
    /// The resource exists, in this form.
    Exists(R),
    /// The resource with this UID is gone.
    Gone(String),
}

/// One item of [`Store::watch`].
#[derive(Clone, Debug)]
pub struct WatchEvent {
    /// The kind of the resource.
    pub kind: ResourceKind,
    /// The resource's new state.
    pub state: Watched<Object>,
}

impl WatchEvent {
    /// The event that says that `resource` exists.
    pub fn exists<R: Stored>(resource: &R) -> Self {
        Self { kind: ResourceKind::of::<R>(), state: Watched::Exists(resource.to_object()) }
    }

    /// The event that says that the `R` with this UID is gone.
    pub fn gone<R: Stored>(uid: String) -> Self {
        Self { kind: ResourceKind::of::<R>(), state: Watched::Gone(uid) }
    }

    /// The typed state, if the event is about an `R` that this release can read.
    pub fn of<R: Stored>(&self) -> Option<Watched<R>> {
        if !self.kind.is::<R>() {
            return None;
        }
        match &self.state {
            Watched::Exists(object) => R::read(object).map(Watched::Exists),
            Watched::Gone(uid) => Some(Watched::Gone(uid.clone())),
        }
    }
}

/// Where resources, Secrets and events are kept. Every call has a deadline, and no read comes from
/// a cache.
///
/// A `swap` is a compare-and-swap: it writes only if the stored UID and resource version are still
/// those given, and is a [`StoreError::Conflict`] otherwise.
#[async_trait]
pub trait Store: Send + Sync {
    /// Reads one resource.
    async fn get_object(&self, kind: ResourceKind, key: &Key)
    -> Result<Option<Object>, StoreError>;

    /// Lists the resources of a kind by name, in one namespace or in all that the store covers.
    async fn list_objects(
        &self,
        kind: ResourceKind,
        namespace: Option<&str>,
    ) -> Result<Vec<Object>, StoreError>;

    /// Yields every resource of [`ResourceKind::ALL`], then each change. The stream never ends.
    fn watch(&self) -> BoxStream<'static, WatchEvent>;

    /// Creates a resource, or replaces its spec, labels and annotations. The status is ignored.
    async fn apply_object(&self, kind: ResourceKind, object: Object)
    -> Result<Applied, StoreError>;

    /// Durably swaps a resource's status, and returns the resource as it is then stored.
    async fn swap_object_status(
        &self,
        kind: ResourceKind,
        known: &Metadata,
        status: Value,
    ) -> Result<Object, StoreError>;

    /// Asks for the deletion of the resource with this UID. One that has its finalizer stays, with
    /// a deletion timestamp. Already gone is success.
    async fn delete_object(&self, kind: ResourceKind, known: &Metadata) -> Result<(), StoreError>;

    /// Adds or removes the kind's finalizer. A deleted resource goes once it has none. Returns the
    /// resource if it has a new version.
    async fn set_object_finalizer(
        &self,
        kind: ResourceKind,
        known: &Metadata,
        present: bool,
    ) -> Result<Option<Object>, StoreError>;

    /// Swaps a cluster's spec for that spec with `patch` merged in.
    async fn swap_cluster_spec(
        &self,
        cluster: &DatabaseCluster,
        patch: &Patch,
    ) -> Result<Object, StoreError>;

    /// Lets the deleted cluster with this UID go, with its events and its resources of the kinds
    /// that are [`Stored::DELETED_WITH_CLUSTER`].
    async fn release(&self, cluster: &DatabaseCluster) -> Result<(), StoreError>;

    /// Reads one Secret.
    async fn secret(&self, key: &Key) -> Result<Option<Secret>, StoreError>;

    /// Creates a Secret, or replaces its values, labels and annotations.
    async fn apply_secret(&self, secret: &Secret) -> Result<Applied, StoreError>;

    /// Creates a Secret. It is a conflict if there is one of that name.
    async fn create_secret(&self, secret: &Secret) -> Result<(), StoreError>;

    /// Swaps a Secret's values.
    async fn swap_secret(&self, secret: &Secret) -> Result<(), StoreError>;

    /// Deletes the Secret with this UID. Already gone is success.
    async fn delete_secret(&self, secret: &Secret) -> Result<(), StoreError>;

    /// Records an event about a cluster.
    async fn add_event(&self, cluster: &DatabaseCluster, event: &Event) -> Result<(), StoreError>;

    /// Lists a cluster's recent events, oldest first.
    async fn events(&self, cluster: &DatabaseCluster) -> Result<Vec<Event>, StoreError>;
}

impl dyn Store + '_ {
    /// Reads one resource. One that this release cannot read is an error, never `None`.
    pub async fn get<R: Stored>(&self, key: &Key) -> Result<Option<R>, StoreError> {
        let object = self.get_object(ResourceKind::of::<R>(), key).await?;
        object.as_ref().map(read).transpose()
    }

    /// Lists every `R` that this release can read, by name.
    pub async fn list<R: Stored>(&self) -> Result<Vec<R>, StoreError> {
        let objects = self.list_objects(ResourceKind::of::<R>(), None).await?;
        Ok(objects.iter().filter_map(R::read).collect())
    }

    /// Lists every `R` of one cluster that this release can read, by name.
    pub async fn list_of<R: Stored>(&self, cluster: &Key) -> Result<Vec<R>, StoreError> {
        let objects = self.list_objects(ResourceKind::of::<R>(), Some(&cluster.namespace)).await?;
        let is_of_cluster = |object: &&Object| object.cluster_name() == Some(&cluster.name);
        Ok(objects.iter().filter(is_of_cluster).filter_map(R::read).collect())
    }

    /// Creates a resource, or replaces its spec, labels and annotations. The status is ignored.
    pub async fn apply(&self, resource: &Resource) -> Result<Applied, StoreError> {
        match resource {
            Resource::Cluster(cluster) => self.apply_resource(cluster).await,
            Resource::Operation(operation) => self.apply_resource(operation).await,
            Resource::Backup(backup) => self.apply_resource(backup).await,
            Resource::Database(database) => self.apply_resource(database).await,
            Resource::Secret(secret) => self.apply_secret(secret).await,
        }
    }

    async fn apply_resource<R: Stored>(&self, resource: &R) -> Result<Applied, StoreError> {
        self.apply_object(ResourceKind::of::<R>(), resource.to_object()).await
    }

    /// Durably stores the status of `resource`, if its UID and resource version are still current.
    pub async fn swap_status<R: Stored>(&self, resource: &R) -> Result<R, StoreError> {
        let (metadata, _, status) = resource.parts();
        let status = serde_json::json!(status);
        read(&self.swap_object_status(ResourceKind::of::<R>(), metadata, status).await?)
    }

    /// Merges `patch` into a cluster's spec, if its UID and resource version are still current.
    pub async fn swap_spec(
        &self,
        cluster: &DatabaseCluster,
        patch: &Patch,
    ) -> Result<DatabaseCluster, StoreError> {
        read(&self.swap_cluster_spec(cluster, patch).await?)
    }

    /// Asks for the deletion of the resource with this UID. One that has its finalizer stays, with
    /// a deletion timestamp. Already gone is success.
    pub async fn delete<R: Stored>(&self, resource: &R) -> Result<(), StoreError> {
        self.delete_object(ResourceKind::of::<R>(), resource.metadata()).await
    }

    /// Sets whether a resource's deletion waits for the operator. A deleted resource goes once it
    /// does not. Returns the resource with its current version.
    pub async fn set_finalizer<R: Stored>(
        &self,
        resource: &R,
        present: bool,
    ) -> Result<R, StoreError> {
        let kind = ResourceKind::of::<R>();
        match self.set_object_finalizer(kind, resource.metadata(), present).await? {
            Some(changed) => read(&changed),
            None => Ok(resource.clone()),
        }
    }
}

fn read<R: Stored>(object: &Object) -> Result<R, StoreError> {
    R::read(object).ok_or_else(|| {
        let name = &object.metadata.name;
        StoreError::Refused(format!("{name} was written by a later release; upgrade quorate."))
    })
}

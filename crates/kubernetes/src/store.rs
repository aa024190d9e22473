//! The store as custom resources, Secrets and Events.

use std::fmt::Debug;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use k8s_openapi::api::core::v1 as core;
use kube::api::{DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use quorate_api::{DatabaseCluster, Event, Key, Metadata, Secret};
use quorate_operator::{
    Applied, CLUSTER_FINALIZER, Object, ResourceKind, Store, StoreError, WatchEvent, Watched,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::client::{self, ApiError, call, call_urgently, retry_on_conflict};
use crate::watch::{Change, changes};
use crate::{Scope, events, names, resources};

const CLUSTER: &str = DatabaseCluster::KIND;

/// Quorate's resources in a Kubernetes cluster.
pub struct KubernetesStore {
    client: Client,
    scope: Scope,
}

impl KubernetesStore {
    /// Creates a store that lists and watches within `scope`. A read by key reaches any namespace.
    pub fn new(client: Client, scope: Scope) -> Self {
        Self { client, scope }
    }

    fn api(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        resources::api(&self.client, kind, Some(namespace))
    }

    fn secrets(&self, namespace: &str) -> Api<core::Secret> {
        Api::namespaced(self.client.clone(), namespace)
    }

    async fn get(&self, kind: &str, key: &Key) -> Result<Option<DynamicObject>, ApiError> {
        let api = self.api(kind, &key.namespace);
        call_urgently(&format!("read {kind} {}", key.name), api.get_opt(&key.name)).await
    }

    /// Watches one kind, in one namespace or in all.
    fn watch_kind(
        &self,
        kind: ResourceKind,
        namespace: Option<&str>,
    ) -> BoxStream<'static, WatchEvent> {
        let event = move |change| {
            let state = match change {
                Change::Exists(object) => Watched::Exists(resources::object(object)),
                Change::Gone(id) => Watched::Gone(id.uid),
                Change::Listed | Change::Forbidden => return None,
            };
            Some(WatchEvent { kind, state })
        };
        let changes = changes(resources::api(&self.client, kind.name, namespace), "");
        changes.filter_map(move |change| future::ready(event(change))).boxed()
    }
}

fn as_operator() -> PatchParams {
    PatchParams { field_manager: Some(names::FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

/// Creates an object, or changes it to `wanted` and keeps other tools' labels and annotations.
async fn put<K>(
    api: &Api<K>,
    kind: &str,
    wanted: &K,
    change: impl Fn(&mut K),
) -> Result<Applied, ApiError>
where
    K: kube::Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let name = wanted.name_any();
    let params = PostParams::default();
    let step = format!("apply {kind} {name}");
    let attempt = || async {
        let Some(mut stored) = call(&step, api.get_opt(&name)).await? else {
            return call(&step, api.create(&params, wanted)).await.map(|_| Applied::Created);
        };
        let before = json!(stored);
        change(&mut stored);
        stored.labels_mut().extend(wanted.labels().clone());
        stored.annotations_mut().remove(DatabaseCluster::RECONCILE_ANNOTATION);
        stored.annotations_mut().extend(wanted.annotations().clone());
        // An empty map where there was none must not count as a change.
        let ObjectMeta { labels, annotations, .. } = stored.meta_mut();
        labels.take_if(|labels| labels.is_empty());
        annotations.take_if(|annotations| annotations.is_empty());
        if json!(stored) == before {
            return Ok(Applied::Unchanged);
        }
        call(&step, api.replace(&name, &params, &stored)).await.map(|_| Applied::Configured)
    };
    retry_on_conflict(attempt).await
}

#[async_trait]
impl Store for KubernetesStore {
    async fn get_object(
        &self,
        kind: ResourceKind,
        key: &Key,
    ) -> Result<Option<Object>, StoreError> {
        Ok(self.get(kind.name, key).await?.map(resources::object))
    }

    async fn list_objects(
        &self,
        kind: ResourceKind,
        namespace: Option<&str>,
    ) -> Result<Vec<Object>, StoreError> {
        let namespaces =
            if namespace.is_some() { vec![namespace] } else { self.scope.namespaces() };
        let step = format!("list {}", kind.plural);
        let mut objects = Vec::new();
        for namespace in namespaces {
            let api = resources::api(&self.client, kind.name, namespace);
            let listed = call(&step, api.list(&ListParams::default())).await?;
            objects.extend(listed.into_iter().map(resources::object));
        }
        Ok(objects)
    }

    fn watch(&self) -> BoxStream<'static, WatchEvent> {
        let watches = ResourceKind::ALL.iter().flat_map(|kind| {
            self.scope.namespaces().into_iter().map(|namespace| self.watch_kind(*kind, namespace))
        });
        stream::select_all(watches).boxed()
    }

    async fn apply_object(
        &self,
        kind: ResourceKind,
        object: Object,
    ) -> Result<Applied, StoreError> {
        let wanted = resources::with_spec(kind.name, &object.metadata, object.spec);
        let api = self.api(kind.name, &object.metadata.namespace);
        let set_spec =
            |stored: &mut DynamicObject| stored.data["spec"] = wanted.data["spec"].clone();
        Ok(put(&api, kind.name, &wanted, set_spec).await?)
    }

    async fn swap_object_status(
        &self,
        kind: ResourceKind,
        known: &Metadata,
        status: Value,
    ) -> Result<Object, StoreError> {
        let Metadata { namespace, name, resource_version, .. } = known;
        // The patch is conditional only because it carries the resource version.
        let patch = Patch::<()>::Json(client::from_json(json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]))?);
        let api = self.api(kind.name, namespace);
        let step = format!("write the status of {name}");
        match call_urgently(&step, api.patch_status(name, &as_operator(), &patch)).await {
            Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => {
                Err(StoreError::Conflict(name.clone()))
            }
            outcome => Ok(resources::object(outcome?)),
        }
    }

    async fn delete_object(&self, kind: ResourceKind, known: &Metadata) -> Result<(), StoreError> {
        let Metadata { namespace, name, uid, .. } = known;
        client::delete(&self.api(kind.name, namespace), kind.name, name, uid).await?;
        Ok(())
    }

    async fn set_object_finalizer(
        &self,
        kind: ResourceKind,
        known: &Metadata,
        present: bool,
    ) -> Result<Option<Object>, StoreError> {
        let Some(ours) = kind.finalizer else { return Ok(None) };
        let Metadata { namespace, name, resource_version, .. } = known;
        let stored = self.get(kind.name, &known.key()).await?;
        let mut finalizers = stored.map(|stored| stored.finalizers().to_vec()).unwrap_or_default();
        if finalizers.iter().any(|finalizer| finalizer == ours) == present {
            return Ok(None);
        }
        finalizers.retain(|finalizer| finalizer != ours);
        finalizers.extend(present.then(|| ours.to_owned()));
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": resource_version, "finalizers": finalizers}}),
        );
        let api = self.api(kind.name, namespace);
        let step = format!("change the finalizers of {name}");
        let changed = call(&step, api.patch(name, &as_operator(), &patch)).await?;
        Ok(Some(resources::object(changed)))
    }

    async fn swap_cluster_spec(
        &self,
        cluster: &DatabaseCluster,
        patch: &quorate_api::Patch,
    ) -> Result<Object, StoreError> {
        let Metadata { namespace, name, resource_version, .. } = &cluster.metadata;
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": resource_version}, "spec": patch}));
        let api = self.api(CLUSTER, namespace);
        let step = format!("change the spec of {name}");
        Ok(resources::object(call_urgently(&step, api.patch(name, &as_operator(), &patch)).await?))
    }

    async fn release(&self, cluster: &DatabaseCluster) -> Result<(), StoreError> {
        let Metadata { namespace, name, uid, .. } = &cluster.metadata;
        let stored = self.get(CLUSTER, &cluster.metadata.key()).await?;
        let Some(mut stored) = stored.filter(|stored| stored.uid().as_ref() == Some(uid)) else {
            return Ok(());
        };
        for &kind in ResourceKind::ALL.iter().filter(|kind| kind.deleted_with_cluster) {
            for object in self.list_objects(kind, Some(namespace)).await? {
                if object.cluster_name() == Some(name) {
                    self.delete_object(kind, &object.metadata).await?;
                }
            }
        }
        stored.finalizers_mut().retain(|finalizer| finalizer != CLUSTER_FINALIZER);
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": stored.resource_version(), "finalizers": stored.finalizers(),
        }}));
        let api = self.api(CLUSTER, namespace);
        match call(&format!("release {name}"), api.patch(name, &as_operator(), &patch)).await {
            Ok(_) | Err(ApiError::NotFound(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn secret(&self, key: &Key) -> Result<Option<Secret>, StoreError> {
        let api = self.secrets(&key.namespace);
        Ok(call(&format!("read Secret {}", key.name), api.get_opt(&key.name))
            .await?
            .map(resources::secret))
    }

    async fn apply_secret(&self, secret: &Secret) -> Result<Applied, StoreError> {
        let api = self.secrets(&secret.metadata.namespace);
        let wanted = resources::secret_object(secret);
        Ok(put(&api, "Secret", &wanted, |stored| stored.data.clone_from(&wanted.data)).await?)
    }

    async fn create_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let api = self.secrets(&secret.metadata.namespace);
        let object = resources::secret_object(secret);
        let step = format!("create Secret {}", secret.metadata.name);
        call(&step, api.create(&PostParams::default(), &object)).await?;
        Ok(())
    }

    async fn swap_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let Metadata { namespace, name, resource_version, .. } = &secret.metadata;
        let data = resources::secret_object(secret).data;
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": resource_version}, "data": data}));
        let api = self.secrets(namespace);
        let step = format!("change Secret {name}");
        call(&step, api.patch(name, &as_operator(), &patch)).await?;
        Ok(())
    }

    async fn delete_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let Metadata { namespace, name, uid, .. } = &secret.metadata;
        client::delete(&self.secrets(namespace), "Secret", name, uid).await?;
        Ok(())
    }

    async fn add_event(&self, cluster: &DatabaseCluster, event: &Event) -> Result<(), StoreError> {
        Ok(events::create(&self.client, cluster, event).await?)
    }

    async fn events(&self, cluster: &DatabaseCluster) -> Result<Vec<Event>, StoreError> {
        Ok(events::list(&self.client, &cluster.metadata.namespace, &cluster.metadata.uid).await?)
    }
}

//! The latest known pods, claims, Services and budgets of each cluster, and the nodes.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod, PodSpec, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Api, Client, Resource, ResourceExt};
use quorate_api::{Key, Metadata};
use tokio::sync::{broadcast, oneshot};
use tokio::task::JoinSet;

use crate::watch::{Change, Trace, Watched, changes};
use crate::{Scope, diagnosis, names};

/// Objects of one kind, by name.
pub(crate) type Named<K> = BTreeMap<String, Arc<K>>;

/// All that bears one cluster's label.
#[derive(Clone, Default)]
pub(crate) struct Objects {
    pub pods: Named<Pod>,
    pub claims: Named<PersistentVolumeClaim>,
    pub services: Named<Service>,
    pub budgets: Named<PodDisruptionBudget>,
}

/// What matters about a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeState {
    pub cordoned: bool,
    pub ready: bool,
}

impl NodeState {
    fn of(node: &Node) -> Self {
        let mut conditions =
            node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        Self {
            cordoned: node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true),
            ready: conditions.any(|found| found.type_ == "Ready" && found.status == "True"),
        }
    }
}

/// A spec is most of a pod. Whether it is outdated is told from an annotation.
fn trim_pod(pod: &mut Pod) {
    let spec = pod.spec.take();
    pod.spec = spec.map(|it| PodSpec { node_name: it.node_name, ..PodSpec::default() });
    if let Some(conditions) = pod.status.as_mut().and_then(|it| it.conditions.as_mut()) {
        conditions.retain(|it| diagnosis::CONDITIONS.contains(&it.type_.as_str()));
    }
}

fn trim_claim(claim: &mut PersistentVolumeClaim) {
    claim.metadata.labels = None;
    let read = [names::DIGEST_ANNOTATION, names::REQUEST_ANNOTATION];
    claim.annotations_mut().retain(|name, _| read.contains(&name.as_str()));
}

#[derive(Default)]
struct Contents {
    clusters: HashMap<Key, Objects>,
    nodes: HashMap<String, NodeState>,
    /// The namespace of each list that is forbidden so far, by its URL.
    forbidden: HashMap<String, String>,
}

#[derive(Clone)]
pub(crate) struct Cache {
    contents: Arc<Mutex<Contents>>,
    changed: broadcast::Sender<Key>,
}

/// Starts watches, and collects the signs that each has listed.
struct Filler<'a> {
    cache: Cache,
    client: &'a Client,
    scope: &'a Scope,
    tasks: JoinSet<()>,
    listed: Vec<oneshot::Receiver<()>>,
}

impl Filler<'_> {
    /// `note` gets each object, or the trace of one that has gone.
    fn follow<K: Watched>(
        &mut self,
        api: Api<K>,
        labels: &str,
        note: impl Fn(&Cache, Result<K, Trace>) + Send + 'static,
    ) {
        let (sender, receiver) = oneshot::channel();
        let (url, namespace) = (api.resource_url().to_owned(), api.namespace().map(str::to_owned));
        let (cache, mut changes, mut sender) =
            (self.cache.clone(), changes(api, labels), Some(sender));
        self.listed.push(receiver);
        self.tasks.spawn(async move {
            while let Some(change) = changes.next().await {
                match change {
                    Change::Is(object) => note(&cache, Ok(object)),
                    Change::Gone(trace) => note(&cache, Err(trace)),
                    Change::Listed => {
                        cache.contents().forbidden.remove(&url);
                        sender.take();
                    }
                    // A namespace that was deleted, and its Role with it, holds up no other.
                    Change::Forbidden => {
                        if let Some(namespace) = &namespace {
                            cache.contents().forbidden.insert(url.clone(), namespace.clone());
                            sender.take();
                        }
                    }
                }
            }
        });
    }

    fn index<K>(&mut self, shelf: fn(&mut Objects) -> &mut Named<K>, trim: fn(&mut K))
    where
        K: Watched + Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        for namespace in self.scope.parts() {
            let client = self.client.clone();
            let api = match namespace {
                Some(namespace) => Api::namespaced(client, namespace),
                None => Api::all(client),
            };
            self.follow(api, Metadata::CLUSTER_LABEL, move |cache, object| {
                cache.note(shelf, trim, object)
            });
        }
    }
}

impl Cache {
    /// Returns once all that it may list has been listed. It stays current while the tasks live.
    pub async fn start(client: &Client, scope: &Scope) -> (Self, JoinSet<()>) {
        let cache = Self { contents: Arc::default(), changed: broadcast::channel(4096).0 };
        let mut filler = Filler { cache, client, scope, tasks: JoinSet::new(), listed: Vec::new() };
        filler.index(|objects| &mut objects.pods, trim_pod);
        filler.index(|objects| &mut objects.claims, trim_claim);
        filler.index(|objects| &mut objects.services, |_| {});
        filler.index(|objects| &mut objects.budgets, |_| {});
        filler.follow(Api::all(client.clone()), "", Self::note_node);
        join_all(filler.listed).await;
        (filler.cache, filler.tasks)
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn objects(&self, cluster: &Key) -> Objects {
        self.contents().clusters.get(cluster).cloned().unwrap_or_default()
    }

    /// Whether a namespace may hold objects that are not known.
    pub fn is_forbidden(&self, namespace: &str) -> bool {
        self.contents().forbidden.values().any(|forbidden| forbidden == namespace)
    }

    pub fn node_of(&self, pod: &Pod) -> Option<NodeState> {
        self.contents().nodes.get(node_name(pod)?).copied()
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Key> {
        self.changed.subscribe()
    }

    fn note<K: Watched>(
        &self,
        shelf: fn(&mut Objects) -> &mut Named<K>,
        trim: fn(&mut K),
        object: Result<K, Trace>,
    ) {
        let cluster =
            object.as_ref().map_or_else(|it| it.cluster.clone(), |it| names::cluster_of(it.meta()));
        let Some(cluster) = cluster else { return };
        let mut contents = self.contents();
        let objects = contents.clusters.entry(cluster.clone()).or_default();
        match object {
            Ok(mut object) => {
                trim(&mut object);
                // A clone has no spare capacity.
                shelf(objects).insert(object.name_any(), Arc::new(object.clone()));
            }
            Err(gone) => {
                shelf(objects).retain(|_, known| known.meta().uid.as_ref() != Some(&gone.uid))
            }
        }
        let Objects { pods, claims, services, budgets } = objects;
        if pods.len() + claims.len() + services.len() + budgets.len() == 0 {
            contents.clusters.remove(&cluster);
        }
        // Nobody listens before the operator has started.
        self.changed.send(cluster).ok();
    }

    fn note_node(&self, node: Result<Node, Trace>) {
        let (name, state) = match node {
            Ok(node) => (node.name_any(), Some(NodeState::of(&node))),
            Err(gone) => (gone.name, None),
        };
        let mut contents = self.contents();
        let was = match state {
            Some(state) => contents.nodes.insert(name.clone(), state),
            None => contents.nodes.remove(&name),
        };
        if was == state {
            return;
        }
        for (cluster, objects) in &contents.clusters {
            if objects.pods.values().any(|pod| node_name(pod) == Some(&name)) {
                self.changed.send(cluster.clone()).ok();
            }
        }
    }
}

pub(crate) fn node_name(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

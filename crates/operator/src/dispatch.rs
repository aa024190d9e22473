//! Gives each cluster a task of its own, so that none waits on another.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use quorate_api::{DatabaseCluster, DatabaseOperation, EngineProfile, Key, Metadata};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{Platform, Store, Update, conductor};

#[derive(Clone)]
pub(crate) struct Context {
    pub store: Arc<dyn Store>,
    pub platform: Arc<dyn Platform>,
    pub profiles: &'static [&'static EngineProfile],
}

/// What a conductor is told.
pub(crate) enum News {
    Cluster(Box<DatabaseCluster>),
    Operation(Box<DatabaseOperation>),
    OperationGone(String),
    Placement,
}

/// A watch can deliver a version that is older than one which a write has returned.
pub(crate) fn is_newer(new: &Metadata, known: &Metadata) -> bool {
    match (new.resource_version.parse::<u64>(), known.resource_version.parse::<u64>()) {
        (Ok(new), Ok(known)) => new > known,
        _ => true,
    }
}

struct Running {
    uid: String,
    inbox: mpsc::UnboundedSender<News>,
    _task: AbortOnDropHandle<()>,
}

struct Dispatcher {
    context: Context,
    clusters: HashMap<Key, Running>,
    /// By UID. An operation can be seen before its cluster is.
    operations: HashMap<String, DatabaseOperation>,
}

/// Runs every cluster until the future is dropped.
pub async fn run(
    store: Arc<dyn Store>,
    platform: Arc<dyn Platform>,
    profiles: &'static [&'static EngineProfile],
) {
    let (mut updates, mut moves) = (store.watch(), platform.watch());
    let context = Context { store, platform, profiles };
    let mut dispatcher =
        Dispatcher { context, clusters: HashMap::new(), operations: HashMap::new() };
    loop {
        tokio::select! {
            Some(update) = updates.next() => dispatcher.update(update),
            Some(cluster) = moves.next() => dispatcher.tell(&cluster, News::Placement),
            else => return,
        }
    }
}

impl Dispatcher {
    fn tell(&self, cluster: &Key, news: News) {
        if let Some(running) = self.clusters.get(cluster) {
            // A conductor that has deleted its cluster has no use for news.
            running.inbox.send(news).ok();
        }
    }

    fn update(&mut self, update: Update) {
        match update {
            Update::Cluster(cluster) => {
                let key = cluster.metadata.key();
                match self.clusters.get(&key) {
                    Some(running) if running.uid == cluster.metadata.uid => {
                        self.tell(&key, News::Cluster(cluster));
                    }
                    _ => self.start(*cluster),
                }
            }
            Update::ClusterGone(uid) => self.clusters.retain(|_, running| running.uid != uid),
            Update::Operation(operation) => {
                self.tell(&operation.cluster(), News::Operation(operation.clone()));
                self.operations.insert(operation.metadata.uid.clone(), *operation);
            }
            Update::OperationGone(uid) => {
                if let Some(operation) = self.operations.remove(&uid) {
                    self.tell(&operation.cluster(), News::OperationGone(uid));
                }
            }
        }
    }

    fn start(&mut self, cluster: DatabaseCluster) {
        let (key, uid) = (cluster.metadata.key(), cluster.metadata.uid.clone());
        let (inbox, news) = mpsc::unbounded_channel();
        let task = tokio::spawn(conductor::run(self.context.clone(), cluster, news));
        let running = Running { uid, inbox, _task: AbortOnDropHandle::new(task) };
        self.clusters.insert(key.clone(), running);
        for operation in self.operations.values().filter(|operation| operation.cluster() == key) {
            self.tell(&key, News::Operation(Box::new(operation.clone())));
        }
    }
}

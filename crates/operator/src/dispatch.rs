//! Gives each cluster a task of its own, so that none waits on another.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use quorate_api::{
    BackupStatus, DatabaseBackup, DatabaseCluster, DatabaseOperation, EngineProfile, Key,
    LogicalDatabase, Metadata, OperationPhase, OperationStatus,
};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::ensemble::Ensembles;
use crate::gate::Gate;
use crate::landlord::Landlord;
use crate::rush::Rush;
use crate::{Metrics, Platform, Store, StoreError, Stored, WatchEvent, Watched, conductor};

#[derive(Clone)]
pub(crate) struct Context {
    pub store: Arc<dyn Store>,
    pub platform: Arc<dyn Platform>,
    pub profiles: &'static [&'static EngineProfile],
    pub leads: watch::Receiver<bool>,
    pub ensembles: Ensembles,
    pub dialling: Gate,
    pub securing: Gate,
    pub rush: Rush,
    pub metrics: Metrics,
}

/// What a conductor is told.
pub(crate) enum News {
    Cluster(Arc<DatabaseCluster>),
    Operation(Box<DatabaseOperation>),
    OperationGone(String),
    Backup(Box<DatabaseBackup>),
    BackupGone(String),
    Placement,
}

/// A watch can deliver a version that is older than one which a write has returned.
pub(crate) fn is_newer(new: &Metadata, known: &Metadata) -> bool {
    match (new.resource_version.parse::<u64>(), known.resource_version.parse::<u64>()) {
        (Ok(new), Ok(known)) => new > known,
        _ => true,
    }
}

/// Keeps a conductor that fails at once from taking the processor from the others.
const RESTART_PAUSE: Duration = Duration::from_secs(1);

struct Running {
    /// As last seen, for a conductor that has to be started again.
    cluster: Arc<DatabaseCluster>,
    inbox: mpsc::UnboundedSender<News>,
    _task: AbortOnDropHandle<()>,
}

struct Dispatcher {
    context: Context,
    clusters: HashMap<Key, Running>,
    /// By UID. An operation can be seen before its cluster is.
    operations: HashMap<String, DatabaseOperation>,
    backups: HashMap<String, DatabaseBackup>,
    /// By cluster, whether or not that exists.
    landlords: HashMap<Key, Landlord>,
    panicked: mpsc::UnboundedSender<Key>,
}

/// Runs every cluster until the future is dropped. While `leads` is false it takes part in
/// failovers only, so that losing the operator that leads costs no wait.
pub async fn run(
    store: Arc<dyn Store>,
    platform: Arc<dyn Platform>,
    profiles: &'static [&'static EngineProfile],
    leads: watch::Receiver<bool>,
    metrics: Metrics,
) {
    metrics.watch_lead(leads.clone());
    let (mut events, mut moves) = (store.watch(), platform.watch());
    let (ensembles, dialling, securing, rush) = Default::default();
    let context =
        Context { store, platform, profiles, leads, ensembles, dialling, securing, rush, metrics };
    let (panicked, mut panics) = mpsc::unbounded_channel();
    let mut dispatcher = Dispatcher {
        context,
        clusters: HashMap::new(),
        operations: HashMap::new(),
        backups: HashMap::new(),
        landlords: HashMap::new(),
        panicked,
    };
    loop {
        tokio::select! {
            Some(event) = events.next() => dispatcher.on_event(&event),
            Some(cluster) = moves.next() => dispatcher.tell(&cluster, News::Placement),
            Some(cluster) = panics.recv() => {
                if let Some(running) = dispatcher.clusters.remove(&cluster) {
                    dispatcher.start(running.cluster);
                }
            }
        }
    }
}

impl Dispatcher {
    /// Left waiting, an operation or a backup would act on whatever cluster got that name later.
    /// `failed` gives the resource as it is to be stored, with that message.
    fn fail_if_orphaned<R: Stored>(
        &self,
        cluster: Key,
        phase: OperationPhase,
        failed: impl FnOnce(String) -> R,
    ) {
        /// Time for a cluster that was applied together with it to arrive.
        const GRACE: Duration = Duration::from_secs(5);
        if self.clusters.contains_key(&cluster) || phase.is_final() {
            return;
        }
        let Context { store, mut leads, .. } = self.context.clone();
        let failed = failed(format!("There is no cluster {} in its namespace.", cluster.name));
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(GRACE).await;
                leads.wait_for(|leads| *leads).await.ok();
                let outcome = match store.get::<DatabaseCluster>(&cluster).await {
                    Ok(None) => store.swap_status(&failed).await.map(drop),
                    other => other.map(drop),
                };
                if !matches!(outcome, Err(StoreError::Unavailable(_))) {
                    return;
                }
            }
        });
    }

    fn tell(&self, cluster: &Key, news: News) {
        if let Some(running) = self.clusters.get(cluster) {
            // A conductor that has deleted its cluster has no use for news.
            running.inbox.send(news).ok();
        }
    }

    /// Tells the owner of the cluster with this UID, if it has or had one.
    fn note_ensemble(&self, uid: &str, cluster: Option<&Arc<DatabaseCluster>>) {
        let mut owners = Vec::new();
        self.context.ensembles.send_modify(|all| {
            owners.extend(all.extract_if(|_, it| it.metadata.uid == uid).map(|(owner, _)| owner));
            if let Some((owner, cluster)) = cluster.and_then(|it| Some((it.owner()?, it))) {
                all.insert(owner.clone(), cluster.clone());
                owners.push(owner);
            }
        });
        owners.dedup();
        owners.iter().for_each(|owner| self.tell(owner, News::Placement));
    }

    fn on_event(&mut self, event: &WatchEvent) {
        if let Some(cluster) = event.of() {
            self.on_cluster(cluster);
        } else if let Some(operation) = event.of() {
            self.on_operation(operation);
        } else if let Some(backup) = event.of() {
            self.on_backup(backup);
        } else if let Some(database) = event.of() {
            self.on_database(database);
        }
    }

    fn on_cluster(&mut self, watched: Watched<DatabaseCluster>) {
        match watched {
            Watched::Exists(cluster) => {
                let key = cluster.metadata.key();
                let cluster = Arc::new(cluster);
                self.note_ensemble(&cluster.metadata.uid, Some(&cluster));
                match self.clusters.get_mut(&key) {
                    Some(running) if running.cluster.metadata.uid == cluster.metadata.uid => {
                        running.cluster.clone_from(&cluster);
                        self.tell(&key, News::Cluster(cluster));
                    }
                    _ => self.start(cluster),
                }
            }
            Watched::Gone(uid) => {
                self.note_ensemble(&uid, None);
                self.clusters.retain(|_, running| running.cluster.metadata.uid != uid);
                self.context.metrics.forget(&uid);
            }
        }
    }

    fn on_operation(&mut self, watched: Watched<DatabaseOperation>) {
        match watched {
            Watched::Exists(operation) => {
                self.fail_if_orphaned(operation.cluster(), operation.phase(), |message| {
                    let phase = OperationPhase::Failed;
                    let status = Some(OperationStatus { phase, message, ..Default::default() });
                    DatabaseOperation { status, ..operation.clone() }
                });
                self.tell(&operation.cluster(), News::Operation(Box::new(operation.clone())));
                self.operations.insert(operation.metadata.uid.clone(), operation);
            }
            Watched::Gone(uid) => {
                if let Some(operation) = self.operations.remove(&uid) {
                    self.tell(&operation.cluster(), News::OperationGone(uid));
                }
            }
        }
    }

    fn on_backup(&mut self, watched: Watched<DatabaseBackup>) {
        match watched {
            Watched::Exists(backup) => {
                self.fail_if_orphaned(backup.cluster(), backup.phase(), |message| {
                    let phase = OperationPhase::Failed;
                    let status = Some(BackupStatus { phase, message, ..Default::default() });
                    DatabaseBackup { status, ..backup.clone() }
                });
                self.tell(&backup.cluster(), News::Backup(Box::new(backup.clone())));
                self.backups.insert(backup.metadata.uid.clone(), backup);
            }
            Watched::Gone(uid) => {
                if let Some(backup) = self.backups.remove(&uid) {
                    self.tell(&backup.cluster(), News::BackupGone(uid));
                }
            }
        }
    }

    fn on_database(&mut self, watched: Watched<LogicalDatabase>) {
        match watched {
            Watched::Exists(database) => {
                let start = || Landlord::start(self.context.clone());
                self.landlords.entry(database.cluster()).or_insert_with(start).insert(database);
            }
            Watched::Gone(uid) => self.landlords.retain(|_, landlord| landlord.remove(&uid)),
        }
    }

    fn start(&mut self, cluster: Arc<DatabaseCluster>) {
        let key = cluster.metadata.key();
        let (inbox, news) = mpsc::unbounded_channel();
        let conduct = Box::pin(conductor::run(self.context.clone(), cluster.clone(), news));
        let (panicked, failed) = (self.panicked.clone(), key.clone());
        let task = tokio::spawn(async move {
            // Its state goes with it. Unnoticed, a panic would leave the cluster with no failover.
            if AssertUnwindSafe(conduct).catch_unwind().await.is_err() {
                tracing::error!(cluster = %failed, "its loop has failed, and is started again");
                tokio::time::sleep(RESTART_PAUSE).await;
                panicked.send(failed).ok();
            }
        });
        let running = Running { cluster, inbox, _task: AbortOnDropHandle::new(task) };
        self.clusters.insert(key.clone(), running);
        for operation in self.operations.values().filter(|operation| operation.cluster() == key) {
            self.tell(&key, News::Operation(Box::new(operation.clone())));
        }
        for backup in self.backups.values().filter(|backup| backup.cluster() == key) {
            self.tell(&key, News::Backup(Box::new(backup.clone())));
        }
    }
}

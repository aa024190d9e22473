//! The database reconciler: one cluster's `LogicalDatabase`s, one at a time. It runs whether or not
//! the cluster exists. The primary's agent runs the SQL.

mod pass;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::LogicalDatabase;
use quorate_planner::Obstacle;

use crate::StoreError;
use crate::cache::Cache;
use crate::context::Context;
use crate::worker::{Reconciler, Worker, catch_panic};

/// How often databases that are ready are checked. Nothing tells the operator when a Secret changes,
/// or when a user runs SQL.
const PERIOD: Duration = Duration::from_secs(60);
const PERIOD_WHILE_NOT_READY: Duration = Duration::from_secs(2);

/// The generation and the deletion timestamp of each resource, by UID. So a new spec or a deletion
/// starts a pass, and the reconciler's own write of a status does not.
type DesiredDatabases = BTreeMap<String, (Option<i64>, Option<Timestamp>)>;

/// The dispatcher's handle on the database reconciler of one cluster.
pub(crate) struct Databases {
    cache: Cache<LogicalDatabase>,
    worker: Worker<DesiredDatabases>,
}

impl Databases {
    pub fn start(context: Context) -> Self {
        let cache = Cache::default();
        let reconciler = DatabaseReconciler { context, cache: cache.clone(), are_all_ready: false };
        Self { cache, worker: Worker::start(reconciler) }
    }

    pub fn insert(&self, database: LogicalDatabase) {
        self.cache.insert(database);
        self.update_desired();
    }

    pub fn remove(&self, uid: &str) {
        self.cache.remove(uid);
        self.update_desired();
    }

    pub fn is_empty(&self) -> bool {
        self.cache.read().is_empty()
    }

    fn update_desired(&self) {
        let desired: DesiredDatabases = (self.cache.read().iter())
            .map(|(uid, LogicalDatabase { metadata, .. })| {
                (uid.clone(), (metadata.generation, metadata.deletion_timestamp))
            })
            .collect();
        self.worker.set_desired(Some(desired));
    }
}

struct DatabaseReconciler {
    context: Context,
    cache: Cache<LogicalDatabase>,
    /// Whether the last pass left nothing to do.
    are_all_ready: bool,
}

impl Reconciler for DatabaseReconciler {
    type Desired = DesiredDatabases;

    /// Always succeeds, because each resource reports its obstacle in its own status.
    async fn reconcile(&mut self, _: &DesiredDatabases) -> Result<(), Obstacle> {
        self.context.await_leadership().await;
        self.are_all_ready = true;
        for database in self.cache.oldest_first() {
            let name = &database.metadata.name;
            // A bug that one resource triggers must not hold up those after it.
            let outcome = catch_panic(pass::reconcile(&self.context, &self.cache, &database)).await;
            match &outcome {
                Some(Ok(_) | Err(StoreError::Conflict(_))) => {}
                Some(Err(error)) => {
                    tracing::warn!(database = name, %error, "cannot reconcile the LogicalDatabase");
                }
                None => {
                    tracing::error!(database = name, "the LogicalDatabase's reconciler panicked")
                }
            }
            self.are_all_ready &= matches!(outcome, Some(Ok(true)));
        }
        Ok(())
    }

    async fn next_pass_due(&mut self) {
        tokio::time::sleep(if self.are_all_ready { PERIOD } else { PERIOD_WHILE_NOT_READY }).await;
    }
}

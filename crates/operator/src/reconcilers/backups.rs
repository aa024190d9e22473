//! The backup reconciler: a cluster's `DatabaseBackup`s and its archive, off the failover path.
//!
//! ```text
//! Snapshot ───────┐          ┌─► the tasks of each agent, which does all the copying
//! observations ───┼─► pass ──┼─► the status of each DatabaseBackup
//! backups ────────┘          └─► the archive's part of the cluster's status
//! ```

mod access;
mod pass;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::{ArchiveStatus, DatabaseBackup, DatabaseCluster, EngineProfile, Ordinal};
use quorate_planner::{Obstacle, backups};
use quorate_protocol::Tasks;
use tokio::sync::watch;

use self::pass::{BackupState, Output};
use crate::cache::Cache;
use crate::events::EventRecorder;
use crate::link::LatestObservations;
use crate::snapshot::Snapshot;
use crate::worker::{Reconciler, Worker, send_if_changed};
use crate::{Store, StoreError};

/// How often a pass runs when nothing changes, for the schedule and for timeouts.
const TICK: Duration = Duration::from_secs(1);

/// The cluster reconciler's handle on the backup reconciler.
pub(super) struct Backups {
    worker: Worker<Snapshot>,
    /// The result of the last pass that succeeded, while this operator is in charge.
    output: watch::Receiver<Option<Output>>,
}

impl Backups {
    pub fn start(
        store: Arc<dyn Store>,
        profile: &'static EngineProfile,
        events: EventRecorder,
        backups: Cache<DatabaseBackup>,
        observations: watch::Receiver<LatestObservations>,
    ) -> Self {
        let (sender, output) = watch::channel(None);
        let worker = Worker::start(BackupReconciler {
            backup_changes: backups.subscribe(),
            store,
            profile,
            events,
            backups,
            observations,
            state: None,
            output: sender,
        });
        Self { worker, output }
    }

    /// Sets the cluster to act for. With `None` nothing is done, and the agents keep their tasks.
    pub fn set_snapshot(&self, snapshot: Option<Arc<Snapshot>>) {
        self.worker.set_desired(snapshot);
    }

    /// Waits until the tasks or the archive's status have changed.
    pub async fn changed(&mut self) {
        if self.output.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub fn tasks(&self) -> BTreeMap<Ordinal, Arc<Tasks>> {
        self.output
            .borrow()
            .as_ref()
            .map(|output| output.tasks.by_member.clone())
            .unwrap_or_default()
    }

    /// The archive's part of the cluster's status, and the obstacles that come from archives.
    pub fn status(
        &self,
        cluster: &DatabaseCluster,
        is_available: bool,
    ) -> (Option<ArchiveStatus>, Vec<Obstacle>) {
        let output = self.output.borrow();
        let status =
            output.as_ref().map_or_else(|| stored_status(cluster), |output| output.archive.clone());
        let mut obstacles = backups::obstacles(cluster, &status, is_available);
        // A later spec may have corrected the restore.
        let current =
            output.as_ref().filter(|output| output.generation == cluster.metadata.generation);
        obstacles.extend(current.and_then(|output| output.tasks.restore_obstacle.clone()));
        (Some(status).filter(|status| *status != ArchiveStatus::default()), obstacles)
    }
}

fn stored_status(cluster: &DatabaseCluster) -> ArchiveStatus {
    cluster.status.as_ref().and_then(|status| status.backup.clone()).unwrap_or_default()
}

struct BackupReconciler {
    store: Arc<dyn Store>,
    profile: &'static EngineProfile,
    events: EventRecorder,
    backups: Cache<DatabaseBackup>,
    backup_changes: watch::Receiver<BTreeMap<String, DatabaseBackup>>,
    observations: watch::Receiver<LatestObservations>,
    /// What is remembered between passes, for as long as this operator is in charge.
    state: Option<BackupState>,
    output: watch::Sender<Option<Output>>,
}

impl Reconciler for BackupReconciler {
    type Desired = Snapshot;

    async fn reconcile(&mut self, snapshot: &Snapshot) -> Result<(), Obstacle> {
        let cluster = &snapshot.cluster;
        let observations = self.observations.borrow_and_update().all();
        let state = self.state.get_or_insert_with(|| {
            let archive = stored_status(cluster);
            BackupState::new(self.store.clone(), self.events.clone(), self.backups.clone(), archive)
        });
        match state.pass(cluster, self.profile, &snapshot.view(&observations)).await {
            Ok(output) => send_if_changed(&self.output, Some(output)),
            // The watch brings the version that won, and that starts the next pass.
            Err(StoreError::Conflict(_)) => {}
            Err(error) => {
                tracing::warn!(cluster = cluster.metadata.name, %error, "cannot reconcile the backups");
                return Err(error.into());
            }
        }
        Ok(())
    }

    async fn next_pass_due(&mut self) {
        tokio::select! {
            Ok(()) = self.observations.changed() => {}
            Ok(()) = self.backup_changes.changed() => {}
            () = tokio::time::sleep(TICK) => {}
        }
    }

    fn reset(&mut self) {
        self.state = None;
        send_if_changed(&self.output, None);
    }
}

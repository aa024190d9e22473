//! Fails an operation or a backup whose cluster does not exist. Left waiting, it would act on
//! whichever cluster got that name later.

use std::time::Duration;

use quorate_api::{
    BackupStatus, DatabaseBackup, DatabaseCluster, DatabaseOperation, Key, OperationPhase,
    OperationStatus,
};

use crate::context::Context;
use crate::{StoreError, Stored};

/// The time for a cluster that was applied together with the resource to arrive.
const GRACE: Duration = Duration::from_secs(5);

/// A resource that acts on a cluster once, and then ends.
pub(super) trait Job: Stored {
    fn cluster(&self) -> Key;
    fn has_ended(&self) -> bool;
    /// A copy of the resource that has failed with this message.
    fn failed(&self, message: String) -> Self;
}

impl Job for DatabaseOperation {
    fn cluster(&self) -> Key {
        DatabaseOperation::cluster(self)
    }

    fn has_ended(&self) -> bool {
        self.phase().is_final()
    }

    fn failed(&self, message: String) -> Self {
        let status =
            OperationStatus { phase: OperationPhase::Failed, message, ..Default::default() };
        Self { status: Some(status), ..self.clone() }
    }
}

impl Job for DatabaseBackup {
    fn cluster(&self) -> Key {
        DatabaseBackup::cluster(self)
    }

    fn has_ended(&self) -> bool {
        self.phase().is_final()
    }

    fn failed(&self, message: String) -> Self {
        let status = BackupStatus { phase: OperationPhase::Failed, message, ..Default::default() };
        Self { status: Some(status), ..self.clone() }
    }
}

/// Starts a task that fails the job if the store still has no cluster for it after a short wait.
pub(super) fn fail_unless_cluster_appears<R: Job>(context: &Context, job: &R) {
    if job.has_ended() {
        return;
    }
    let context = context.clone();
    let cluster = job.cluster();
    let failed = job.failed(format!("There is no cluster {} in its namespace.", cluster.name));
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(GRACE).await;
            context.await_leadership().await;
            let outcome = match context.store.get::<DatabaseCluster>(&cluster).await {
                Ok(None) => context.store.swap_status(&failed).await.map(drop),
                other => other.map(drop),
            };
            if !matches!(outcome, Err(StoreError::Unavailable(_))) {
                return;
            }
        }
    });
}

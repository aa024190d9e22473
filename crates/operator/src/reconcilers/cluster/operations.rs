//! Moves a cluster's operations on, once its status is stored and there is nothing to plan.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::DatabaseOperation;
use quorate_planner::operations::{self, CurrentOperation, NextAction, PlatformProgress, Queue};
use quorate_planner::{ClusterReport, View};
use tokio_util::task::AbortOnDropHandle;

use super::{ClusterReconciler, StepResult};
use crate::events::EventRecorder;
use crate::{Store, StoreError};

/// The pause after a failed write. If the write happened or lost to another, the watch brings the
/// newer version in that time.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

impl ClusterReconciler {
    /// Starts at most one write. The operations that wait get their status before the current one.
    pub(super) async fn advance_operations(
        &mut self,
        queue: &Queue,
        current: Option<CurrentOperation<'_>>,
        view: &View<'_>,
        report: &ClusterReport,
    ) -> Result<StepResult, StoreError> {
        if self.operation_writer.is_busy() {
            return Ok(StepResult::Waiting);
        }
        if let Some(update) = queue.updates.first() {
            self.operation_writer.start(update.clone());
            return Ok(StepResult::Waiting);
        }
        let Some(current) = current else { return Ok(StepResult::Waiting) };
        match current.next_action(view, report, &self.platform_progress(view, report)) {
            NextAction::Wait => {}
            NextAction::StoreStatus(next) => self.operation_writer.start(*next),
            NextAction::PatchSpec(patch) => {
                match self.context.store.swap_spec(self.cluster(), &patch).await {
                    Ok(stored) => {
                        self.set_cluster(stored.into());
                        return Ok(StepResult::Stored);
                    }
                    Err(StoreError::Refused(why)) => {
                        self.operation_writer.start(current.after_refused_patch(why));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(StepResult::Waiting)
    }

    fn platform_progress(&self, view: &View, report: &ClusterReport) -> PlatformProgress {
        PlatformProgress {
            members: match self.member_obstacles(report).pop_first() {
                Some(most_serious) => Some(Err(most_serious)),
                None => self.are_members_applied(view, report).then_some(Ok(())),
            },
            volumes: self.executor.volume_outcome(self.cluster().metadata.generation),
            rotation: view.request.and_then(|request| self.executor.rotation_outcome(&request.id)),
            are_routes_applied: self.executor.are_routes_applied(),
        }
    }
}

/// Stores the status of one operation at a time, beside the cluster's loop. The store may take
/// seconds for each, and the loop has to be free to start a failover meanwhile.
pub(super) struct OperationWriter {
    store: Arc<dyn Store>,
    events: EventRecorder,
    write: Option<AbortOnDropHandle<Option<DatabaseOperation>>>,
}

impl OperationWriter {
    pub fn new(store: Arc<dyn Store>, events: EventRecorder) -> Self {
        Self { store, events, write: None }
    }

    fn is_busy(&self) -> bool {
        self.write.is_some()
    }

    fn start(&mut self, next: DatabaseOperation) {
        let store = self.store.clone();
        let events = self.events.clone();
        let write = async move {
            match store.swap_status(&next).await {
                Ok(stored) => {
                    events.record(operations::event(&stored));
                    return Some(stored);
                }
                Err(StoreError::Conflict(_)) => {}
                Err(error) => {
                    tracing::warn!(operation = next.metadata.name, %error, "cannot store the status");
                }
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            None
        };
        self.write = Some(AbortOnDropHandle::new(tokio::spawn(write)));
    }

    /// Waits until a write has ended, and returns the operation if it was stored. The wait may be
    /// cancelled and begun again.
    pub async fn finished(&mut self) -> Option<DatabaseOperation> {
        let Some(write) = &mut self.write else { return pending().await };
        let stored = write.await.ok().flatten();
        self.write = None;
        stored
    }
}

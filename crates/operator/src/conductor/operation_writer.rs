//! Stores the status of one operation at a time, beside the cluster's loop. The store may take
//! seconds for each, and the loop has to be free to start a failover meanwhile.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::DatabaseOperation;
use tokio_util::task::AbortOnDropHandle;

use crate::announcer::Announcer;
use crate::{Store, StoreError};

/// The pause after a failed write. If the write happened or lost to another, the watch brings the
/// newer version in that time.
const RETRY: Duration = Duration::from_millis(200);

pub(super) struct OperationWriter {
    store: Arc<dyn Store>,
    announcer: Announcer,
    write: Option<AbortOnDropHandle<Option<DatabaseOperation>>>,
}

impl OperationWriter {
    pub fn new(store: Arc<dyn Store>, announcer: Announcer) -> Self {
        Self { store, announcer, write: None }
    }

    pub fn is_busy(&self) -> bool {
        self.write.is_some()
    }

    pub fn start(&mut self, next: DatabaseOperation) {
        let (store, announcer) = (self.store.clone(), self.announcer.clone());
        let write = async move {
            match store.swap_status(&next).await {
                Ok(stored) => {
                    announcer.operation(&stored);
                    return Some(stored);
                }
                Err(StoreError::Conflict(_)) => {}
                Err(error) => {
                    tracing::warn!(operation = next.metadata.name, %error, "cannot store the status");
                }
            }
            tokio::time::sleep(RETRY).await;
            None
        };
        self.write = Some(AbortOnDropHandle::new(tokio::spawn(write)));
    }

    /// Waits until a write has ended, and gives the operation if it was stored. The wait may be
    /// given up and begun again.
    pub async fn finished(&mut self) -> Option<DatabaseOperation> {
        let Some(write) = &mut self.write else { return pending().await };
        let stored = write.await.ok().flatten();
        self.write = None;
        stored
    }
}

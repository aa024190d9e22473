//! A cluster's `DatabaseOperation`s: which one runs, and what it needs next.
//!
//! ```text
//! operations ──► queue ──► CurrentOperation ─┬─► request       goes into the View, for `plan`
//!                                            └─► next_action   store its status, or patch the spec
//! ```

mod current;
mod queue;

use quorate_api::{DatabaseOperation, OperationPhase, OperationStatus};

pub use self::current::{CurrentOperation, NextAction, PlatformProgress};
pub use self::queue::{Queue, queue};
use crate::shared::events::{EventDraft, normal, warning};

const NOTHING_CHANGED: &str = "Nothing was changed.";

/// The event for an operation whose status was just stored, if the operation has ended.
pub fn event(operation: &DatabaseOperation) -> Option<EventDraft> {
    let status = operation.status.as_ref()?;
    let message = format!("{}: {}", operation.metadata.name, status.message);
    match status.phase {
        OperationPhase::Succeeded => Some(normal("OperationSucceeded", message)),
        OperationPhase::Cancelled => Some(normal("OperationCancelled", message)),
        OperationPhase::Failed => Some(warning("OperationFailed", message)),
        OperationPhase::Pending | OperationPhase::Running => None,
    }
}

/// Orders operations that were created in the same second. This is the resource version that the
/// operation was created with, which the first write of its status saves in `status.order`.
fn creation_order(operation: &DatabaseOperation) -> Option<i64> {
    let saved = operation.status.as_ref().and_then(|status| status.order);
    saved.or_else(|| operation.metadata.resource_version.parse().ok())
}

fn has_started(operation: &DatabaseOperation) -> bool {
    operation.status.as_ref().is_some_and(|status| status.started_at.is_some())
}

/// A copy of the operation with `change` made to its status.
fn with_status(
    operation: &DatabaseOperation,
    change: impl FnOnce(&mut OperationStatus),
) -> DatabaseOperation {
    let mut status = operation.status.clone().unwrap_or_default();
    status.order = creation_order(operation);
    change(&mut status);
    DatabaseOperation { status: Some(status), ..operation.clone() }
}

/// A copy of the operation with this phase and message.
fn in_phase(
    operation: &DatabaseOperation,
    phase: OperationPhase,
    message: String,
) -> DatabaseOperation {
    with_status(operation, |status| {
        status.phase = phase;
        status.message = message;
    })
}

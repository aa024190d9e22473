//! The order of a cluster's operations, which run one at a time.

use quorate_api::{
    DatabaseOperation, DesiredState, OperationPhase, OperationSpec, Ordinal, Record,
};

use super::{NOTHING_CHANGED, creation_order, has_started, in_phase};

/// A cluster's unfinished operations, put in order.
#[derive(Debug, Default)]
pub struct Queue {
    /// The operation that runs now.
    pub current: Option<DatabaseOperation>,
    /// The other operations that need a new status, each as it is to be stored.
    pub updates: Vec<DatabaseOperation>,
}

/// What overtakes what, the most urgent first. Within one priority the oldest operation runs first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// No other operation can finish on a cluster that needs `recover`.
    Recovery,
    /// A started switchover, rebuild or resolve. A quarantine does not hold these up, and one that
    /// was overtaken and then resumed would be done twice.
    StartedOnOneMember,
    /// An operation that ends a quarantine, which the operations below may be waiting for.
    EndsQuarantine,
    Started,
    NotStarted,
}

/// Puts a cluster's operations in order. One that is invalid, or is cancelled before it has
/// started, ends at once wherever it is in the queue.
pub fn queue<'a>(
    operations: impl IntoIterator<Item = &'a DatabaseOperation>,
    record: Option<&Record>,
) -> Queue {
    let mut unfinished: Vec<_> =
        operations.into_iter().filter(|operation| !operation.phase().is_final()).collect();
    unfinished.sort_by_key(|operation| {
        let created = (operation.metadata.creation_timestamp, creation_order(operation));
        (priority(operation, record), created)
    });
    let mut queue = Queue::default();
    for operation in unfinished {
        let update = if let Err(invalid) = operation.validate() {
            in_phase(operation, OperationPhase::Failed, format!("{invalid}."))
        } else if operation.spec.cancel && !has_started(operation) {
            in_phase(operation, OperationPhase::Cancelled, NOTHING_CHANGED.to_owned())
        } else if let Some(current) = &queue.current {
            if has_started(operation) {
                // An operation that was overtaken keeps its status until it runs again.
                continue;
            }
            let name = &current.metadata.name;
            let message =
                format!("Waiting for operation {name}. \"quorate cancel {name}\" ends it.");
            in_phase(operation, OperationPhase::Pending, message)
        } else {
            queue.current = Some(operation.clone());
            continue;
        };
        if update.status != operation.status {
            queue.updates.push(update);
        }
    }
    queue
}

fn priority(operation: &DatabaseOperation, record: Option<&Record>) -> Priority {
    let OperationSpec { cluster, recover, switchover, rebuild, resolve, .. } = &operation.spec;
    let rebuilt_member = rebuild
        .as_ref()
        .and_then(|rebuild| record?.members.get(&Ordinal::of(cluster, &rebuild.member)?));
    let rebuilds_quarantined_member = rebuilt_member
        .is_some_and(|member| matches!(member.desired_state, DesiredState::Quarantine { .. }));
    let is_on_one_member = switchover.is_some() || rebuild.is_some() || resolve.is_some();
    if recover.is_some() {
        Priority::Recovery
    } else if has_started(operation) && is_on_one_member {
        Priority::StartedOnOneMember
    } else if resolve.is_some() || rebuilds_quarantined_member {
        Priority::EndsQuarantine
    } else if has_started(operation) {
        Priority::Started
    } else {
        Priority::NotStarted
    }
}

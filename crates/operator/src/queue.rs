//! A cluster's operations, one at a time and in order.

use std::collections::BTreeMap;

use quorate_api::{
    DatabaseOperation, DesiredState, OperationPhase, OperationSpec, OperationStatus, Ordinal,
    Record,
};

use crate::dispatch::is_newer;

#[derive(Default)]
pub(crate) struct Queue {
    by_uid: BTreeMap<String, DatabaseOperation>,
}

/// Whose turn it is, and the others as they are to be stored meanwhile.
#[derive(Default)]
pub(crate) struct Turn {
    pub head: Option<DatabaseOperation>,
    pub others: Vec<DatabaseOperation>,
}

pub(crate) const UNCHANGED: &str = "Nothing was changed.";

/// Until its status is first written, its version is that of its creation.
fn order(operation: &DatabaseOperation) -> Option<i64> {
    let stored = operation.status.as_ref().and_then(|status| status.order);
    stored.or_else(|| operation.metadata.resource_version.parse().ok())
}

/// The operation with a change to its status.
pub(crate) fn amended(
    operation: &DatabaseOperation,
    change: impl FnOnce(&mut OperationStatus),
) -> DatabaseOperation {
    let mut status = operation.status.clone().unwrap_or_default();
    status.order = order(operation);
    change(&mut status);
    DatabaseOperation { status: Some(status), ..operation.clone() }
}

/// The operation in that phase.
pub(crate) fn told(
    operation: &DatabaseOperation,
    phase: OperationPhase,
    message: impl Into<String>,
) -> DatabaseOperation {
    amended(operation, |status| (status.phase, status.message) = (phase, message.into()))
}

pub(crate) fn has_begun(operation: &DatabaseOperation) -> bool {
    operation.status.as_ref().is_some_and(|status| status.started_at.is_some())
}

/// A cure goes ahead of the operations that may be waiting for it.
fn rank(operation: &DatabaseOperation, record: Option<&Record>) -> u8 {
    let OperationSpec { cluster, recover, switchover, rebuild, resolve, .. } = &operation.spec;
    let seat = |name| record?.members.get(&Ordinal::of(cluster, name)?);
    let rebuilt = rebuild.as_ref().and_then(|rebuild| seat(&rebuild.member));
    let is_cure = resolve.is_some()
        || rebuilt.is_some_and(|it| matches!(it.desired_state, DesiredState::Quarantine { .. }));
    // No quarantine halts these, and taking one up again would do it twice.
    let is_on_one_member = switchover.is_some() || rebuild.is_some() || resolve.is_some();
    match has_begun(operation) {
        _ if recover.is_some() => 0,
        true if is_on_one_member => 1,
        _ if is_cure => 2,
        true => 3,
        false => 4,
    }
}

impl Queue {
    pub fn is_idle(&self) -> bool {
        self.by_uid.values().all(|operation| operation.phase().is_final())
    }

    pub fn insert(&mut self, operation: DatabaseOperation) {
        let known = self.by_uid.get(&operation.metadata.uid);
        if known.is_none_or(|known| is_newer(&operation.metadata, &known.metadata)) {
            self.by_uid.insert(operation.metadata.uid.clone(), operation);
        }
    }

    pub fn remove(&mut self, uid: &str) {
        self.by_uid.remove(uid);
    }

    /// Whether its status is not the stored one.
    pub fn is_news(&self, operation: &DatabaseOperation) -> bool {
        self.by_uid.get(&operation.metadata.uid).is_some_and(|it| it.status != operation.status)
    }

    pub fn turn(&self, record: Option<&Record>) -> Turn {
        let mut open: Vec<_> = self.by_uid.values().filter(|op| !op.phase().is_final()).collect();
        open.sort_by_key(|op| (rank(op, record), op.metadata.creation_timestamp, order(op)));
        let mut turn = Turn::default();
        for operation in open {
            let (phase, message) = match (operation.validate(), &turn.head) {
                (Err(invalid), _) => (OperationPhase::Failed, format!("{invalid}.")),
                _ if operation.spec.cancel && !has_begun(operation) => {
                    (OperationPhase::Cancelled, UNCHANGED.to_owned())
                }
                (_, None) => {
                    turn.head = Some(operation.clone());
                    continue;
                }
                _ if has_begun(operation) => continue,
                (_, Some(head)) => {
                    let name = &head.metadata.name;
                    let message =
                        format!("Waiting for operation {name}. \"quorate cancel {name}\" ends it.");
                    (OperationPhase::Pending, message)
                }
            };
            turn.others.push(told(operation, phase, message));
        }
        turn
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn restart(name: &str, version: u32) -> DatabaseOperation {
        serde_json::from_value(json!({
            "metadata": {
                "name": name, "uid": name, "resourceVersion": version.to_string(),
                "creationTimestamp": "2026-01-01T00:00:00Z",
            },
            "spec": {"cluster": "shop", "restart": {}},
        }))
        .unwrap()
    }

    #[test]
    fn operations_of_one_second_keep_their_order_when_their_status_is_written() {
        let mut queue = Queue::default();
        for (name, version) in [("c", 1), ("b", 2), ("a", 3)] {
            queue.insert(restart(name, version));
        }
        let mut second = queue.turn(None).others.remove(0);
        second.metadata.resource_version = "9".into();
        queue.insert(second);
        assert_eq!(queue.turn(None).head.unwrap().metadata.name, "c");
        queue.remove("c");
        assert_eq!(queue.turn(None).head.unwrap().metadata.name, "b");
    }
}

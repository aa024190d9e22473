//! A cluster's operations, one at a time and in order.

use std::collections::BTreeMap;

use quorate_api::{DatabaseOperation, OperationPhase, OperationStatus, Ordinal, Record};
use quorate_planner::{Act, Request};

use crate::dispatch::is_newer;

#[derive(Default)]
pub(crate) struct Queue {
    by_uid: BTreeMap<String, DatabaseOperation>,
}

/// Whose turn it is, and what the others are to say meanwhile.
#[derive(Default)]
pub(crate) struct Turn {
    pub request: Option<Request>,
    pub others: Vec<(String, OperationStatus)>,
}

impl Queue {
    pub fn insert(&mut self, operation: DatabaseOperation) {
        let known = self.by_uid.get(&operation.metadata.uid);
        if known.is_none_or(|known| is_newer(&operation.metadata, &known.metadata)) {
            self.by_uid.insert(operation.metadata.uid.clone(), operation);
        }
    }

    pub fn remove(&mut self, uid: &str) {
        self.by_uid.remove(uid);
    }

    /// The operation with that status, unless it has it already.
    pub fn changed(&self, uid: &str, status: OperationStatus) -> Option<DatabaseOperation> {
        let known = self.by_uid.get(uid).filter(|known| known.status.as_ref() != Some(&status))?;
        Some(DatabaseOperation { status: Some(status), ..known.clone() })
    }

    pub fn turn(&self, record: Option<&Record>) -> Turn {
        let accepted = record.and_then(|record| record.request.as_ref()).map(|found| &found.id);
        let mut open: Vec<_> = self.by_uid.values().filter(|op| !op.phase().is_final()).collect();
        // A recovery goes first, since what is ahead of it may be waiting for the lost members.
        open.sort_by_key(|op| {
            let begun = Some(&op.metadata.uid) == accepted;
            (op.spec.recover.is_none(), !begun, op.metadata.creation_timestamp, &op.metadata.name)
        });
        let mut turn = Turn::default();
        let mut head = "";
        for operation in open {
            let begun = Some(&operation.metadata.uid) == accepted;
            let (phase, message) = match request(operation) {
                Err(problem) => (OperationPhase::Failed, problem),
                Ok(_) if operation.phase() == OperationPhase::Running && !begun => {
                    (OperationPhase::Failed, "A recovery overtook it.".to_owned())
                }
                Ok(request) if turn.request.is_none() => {
                    (turn.request, head) = (Some(request), &operation.metadata.name);
                    continue;
                }
                Ok(_) if begun => continue,
                Ok(request) if request.cancelled => {
                    (OperationPhase::Cancelled, "Nothing was changed.".to_owned())
                }
                Ok(_) => (OperationPhase::Pending, format!("Waiting for operation {head}.")),
            };
            let status = OperationStatus { phase, progress: String::new(), message };
            turn.others.push((operation.metadata.uid.clone(), status));
        }
        turn
    }
}

fn request(operation: &DatabaseOperation) -> Result<Request, String> {
    operation.validate().map_err(|invalid| invalid.to_string())?;
    let spec = &operation.spec;
    let member = |name: &str| {
        Ordinal::of(&spec.cluster, name)
            .ok_or_else(|| format!("{name} is not a member of {}.", spec.cluster))
    };
    let act = match (&spec.switchover, &spec.recover) {
        (Some(switchover), _) => {
            let to = switchover.to.as_deref().filter(|to| !to.is_empty());
            Act::Switchover(to.map(member).transpose()?)
        }
        (_, Some(recover)) if recover.accept_data_loss => Act::Recover(member(&recover.from)?),
        _ => return Err("It names no act, or does not accept the loss of data.".to_owned()),
    };
    Ok(Request { id: operation.metadata.uid.clone(), act, cancelled: spec.cancel })
}

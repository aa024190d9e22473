//! Moves a cluster's operations on, once its status is stored and there is nothing to plan.

use quorate_api::{DatabaseOperation, OperationPhase};
use quorate_planner::{ClusterReport, Precondition, RequestedAction, View};

use super::{Conductor, Progress};
use crate::errand::{Errand, Need};
use crate::queue::{Turn, told};
use crate::{Obstacle, StoreError, status};

fn precondition_of(problem: Obstacle) -> Precondition {
    match problem {
        Obstacle::Blocked(why) => Precondition::Blocked(why),
        Obstacle::Failed(why) | Obstacle::Waiting(why) => Precondition::Pending(why),
    }
}

impl Conductor {
    pub(super) async fn operate(
        &mut self,
        turn: Turn,
        view: &View<'_>,
        report: &ClusterReport,
    ) -> Result<Progress, StoreError> {
        if self.operation_writer.is_busy() {
            return Ok(Progress::Waiting);
        }
        if let Some(other) = turn.others.into_iter().find(|other| self.queue.is_news(other)) {
            return Ok(self.store_operation(other));
        }
        let Some(operation) = &turn.head else { return Ok(Progress::Waiting) };
        if self.cluster().is_paused() {
            let phase =
                if operation.spec.cancel { OperationPhase::Cancelled } else { operation.phase() };
            return Ok(self.store_operation(told(operation, phase, status::paused())));
        }
        let errand = Errand { operation, admitted: &self.admitted };
        let precondition = match errand.need() {
            Need::Status(next) => return Ok(self.store_operation(*next)),
            Need::Edit(patch) => {
                return match self.context.store.swap_spec(self.cluster(), &patch).await {
                    Err(StoreError::Refused(why)) => {
                        Ok(self.store_operation(told(operation, OperationPhase::Failed, why)))
                    }
                    stored => {
                        self.adopt(stored?.into());
                        Ok(Progress::Stored)
                    }
                };
            }
            Need::News => return Ok(Progress::Waiting),
            Need::Trial => match self.precondition(view, report) {
                Precondition::Done => Precondition::Pending(String::new()),
                other => other,
            },
            Need::Outcome => self.precondition(view, report),
        };
        let name = &self.cluster().metadata.name;
        let outcome = quorate_planner::outcome(name, view, report, &precondition)
            .filter(|it| it.phase != OperationPhase::Succeeded || self.orders.are_routed());
        match outcome.map(|outcome| errand.with_outcome(outcome)) {
            Some(next) => Ok(self.store_operation(next)),
            None => Ok(Progress::Waiting),
        }
    }

    /// Volumes that do not grow, and a Secret or a spec that is refused, hold up no other operation.
    fn precondition(&self, view: &View, report: &ClusterReport) -> Precondition {
        let unknown = Precondition::Pending(String::new());
        let outcome = match view.request.map(|request| (request.action, &request.id)) {
            Some((RequestedAction::Expand, _)) => {
                self.orders.growth(self.cluster().metadata.generation)
            }
            Some((RequestedAction::Rotate, id)) => self.orders.rotation(id),
            _ => (self.obstacles(report).pop_first().map(Err))
                .or_else(|| self.is_carried_out(view, report).then_some(Ok(()))),
        };
        outcome.map_or(unknown, |it| it.map_or_else(precondition_of, |()| Precondition::Done))
    }

    fn store_operation(&mut self, next: DatabaseOperation) -> Progress {
        if self.queue.is_news(&next) {
            self.operation_writer.start(next);
        }
        Progress::Waiting
    }
}

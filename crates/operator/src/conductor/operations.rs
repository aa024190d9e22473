//! Moves a cluster's operations on, once its status is stored and there is nothing to plan.

use quorate_api::{DatabaseOperation, OperationPhase};
use quorate_planner::{Act, Groundwork, Report, View};

use super::{Conductor, Progress};
use crate::errand::{Errand, Need};
use crate::queue::{Turn, told};
use crate::{PlatformError, StoreError, status};

fn groundwork_of(problem: PlatformError) -> Groundwork {
    match problem {
        PlatformError::Blocked(why) => Groundwork::Blocked(why),
        PlatformError::Failed(why) | PlatformError::Waiting(why) => Groundwork::Pending(why),
    }
}

impl Conductor {
    pub(super) async fn operate(
        &mut self,
        turn: Turn,
        view: &View<'_>,
        report: &Report,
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
        let groundwork = match errand.need() {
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
            Need::Trial => match self.groundwork(view, report) {
                Groundwork::Done => Groundwork::Pending(String::new()),
                other => other,
            },
            Need::Outcome => self.groundwork(view, report),
        };
        let name = &self.cluster().metadata.name;
        let outcome = quorate_planner::outcome(name, view, report, &groundwork)
            .filter(|it| it.phase != OperationPhase::Succeeded || self.orders.are_routed());
        match outcome.map(|outcome| errand.with_outcome(outcome)) {
            Some(next) => Ok(self.store_operation(next)),
            None => Ok(Progress::Waiting),
        }
    }

    /// Volumes that do not grow, and a Secret or a spec that is refused, hold up no other operation.
    fn groundwork(&self, view: &View, report: &Report) -> Groundwork {
        let unknown = Groundwork::Pending(String::new());
        let outcome = match view.request.map(|request| (request.act, &request.id)) {
            Some((Act::Expand, _)) => self.orders.growth(self.cluster().metadata.generation),
            Some((Act::Rotate, id)) => self.orders.rotation(id),
            _ => (self.obstacles(report).pop_first().map(Err))
                .or_else(|| self.is_carried_out(view, report).then_some(Ok(()))),
        };
        outcome.map_or(unknown, |it| it.map_or_else(groundwork_of, |()| Groundwork::Done))
    }

    fn store_operation(&mut self, next: DatabaseOperation) -> Progress {
        if self.queue.is_news(&next) {
            self.operation_writer.start(next);
        }
        Progress::Waiting
    }
}

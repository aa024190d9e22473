//! Every decision, as pure functions: no I/O, no clock and no engine.
//!
//! ```text
//! View ──► plan ──► the next Record, or what it waits for
//!                      │ once stored
//!                      ├─► role     what each agent is told
//!                      ├─► upkeep   what the platform runs, replaces and deletes
//!                      ├─► routes   where clients go
//!                      ├─► notices  events
//!                      └─► report   phase, message and conditions
//! ```
//!
//! A plan is at most one new record. The operator may die before or after storing it, and the next
//! plan goes on from whichever is stored.

mod admission;
pub mod backups;
mod conditions;
pub mod databases;
pub mod ensemble;
mod group;
pub mod keys;
mod obstacle;
pub mod operations;
mod outcome;
mod primary;
mod replicated;
mod self_managed;
mod shared;
pub mod status;

use quorate_api::{Record, Stage};

pub use crate::admission::{Admitted, admit};
pub use crate::group::size_warning;
pub use crate::obstacle::Obstacle;
pub use crate::outcome::{Precondition, outcome};
pub use crate::primary::forecast::forecast;
pub use crate::primary::report::{ClusterReport, ConditionState, MemberReport, report};
pub use crate::primary::roles::{Routes, role, routes};
pub use crate::shared::events::{EventDraft, events};
use crate::shared::facts::Facts;
pub use crate::shared::platform_actions::{
    PlatformActions, SavedTransfer, members, platform_actions,
};
pub use crate::shared::view::{
    Goal, MemberResources, Request, RequestedAction, SelfManagedGoal, View,
};
pub use crate::shared::wait::Wait;
use crate::{
    primary::failover, primary::origin, primary::rebuild, primary::rollout, primary::stopping,
    primary::switchover, replicated::choice, replicated::members, replicated::quarantine,
    replicated::voters, shared::canary, shared::requests,
};

/// What to do next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The record to swap in.
    pub record: Option<Record>,
    /// Whether writes may be waiting for it, so that any operator is to store it, Lease or none.
    pub urgent: bool,
    /// Why there is no primary, when there is none and nothing can be done about it yet.
    pub wait: Option<Wait>,
}

/// Decides the next record.
pub fn plan(view: &View) -> Plan {
    match decide(view) {
        Ok(record) => {
            let urgent = view.record.zip(record.as_ref()).is_some_and(|(old, new)| {
                new.self_managed.is_none() && failover::is_part(old, new)
            });
            Plan { record, urgent, wait: None }
        }
        Err(wait) => Plan { record: None, urgent: false, wait: Some(wait) },
    }
}

fn decide(view: &View) -> Result<Option<Record>, Wait> {
    if let Some(format) = origin::newer_format(view) {
        return Err(Wait::NewerFormat(format));
    }
    if view.goal.kind.is_self_managed() {
        return self_managed::decide(view);
    }
    if let Some(recovered) = origin::recover(view) {
        return Ok(Some(recovered));
    }
    let Some(facts) = Facts::of(view) else {
        return if view.goal.stopped { Ok(None) } else { origin::establish(view).map(Some) };
    };
    if let Some(next) = rebuild::call_off(&facts).or_else(|| stopping::advance(&facts)) {
        return Ok(Some(next));
    }
    if view.goal.stopped {
        return Ok(None);
    }
    if let Some(next) = canary::skip(&facts).or_else(|| canary::withdraw(&facts)) {
        return Ok(Some(next));
    }
    if facts.record.group.is_some() {
        return group::decide(&facts);
    }
    match facts.record.stage {
        Stage::Creating { first } => origin::await_first_data(&facts, first).map(Some),
        Stage::Fencing { cause } => match origin::create_again(&facts) {
            Some(record) => Ok(Some(record)),
            None => choice::choose(&facts, cause).map(Some),
        },
        Stage::Promoting { .. } | Stage::Serving { .. } => Ok(lead(&facts)),
    }
}

/// The most urgent change to a cluster that has a primary.
fn lead(facts: &Facts) -> Option<Record> {
    failover::suspect(facts)
        .map(|cause| failover::open(facts.record, cause))
        .or_else(|| failover::serve(facts))
        .or_else(|| switchover::advance(facts))
        .or_else(|| rebuild::advance(facts))
        .or_else(|| members::review(facts))
        .or_else(|| voters::go_on_alone(facts))
        .or_else(|| voters::finish_change(facts))
        .or_else(|| quarantine::end_cover(facts))
        .or_else(|| requests::accept(facts))
        .or_else(|| quarantine::begin(facts))
        .or_else(|| canary::advance(facts))
        .or_else(|| rollout::advance_turn(facts))
        .or_else(|| switchover::begin(facts))
        .or_else(|| voters::begin_change(facts))
        .or_else(|| rollout::begin_turn(facts))
        .or_else(|| quarantine::cover_harmless(facts))
        .or_else(|| members::forget_old_reigns(facts))
}

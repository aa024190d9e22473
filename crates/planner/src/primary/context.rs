//! The facts about a cluster with a primary, and the rules in which its two kinds differ.

use std::ops::Deref;
use std::time::Duration;

use quorate_api::{Cause, Ordinal, Record, Stage, Step};
use quorate_protocol::Activity;

use crate::shared::events::EventDraft;
use crate::shared::facts::Facts;
use crate::shared::platform_actions::SavedTransfer;
use crate::shared::report::ConditionState;
use crate::shared::trouble::Trouble;
use crate::shared::view::View;
use crate::shared::wait::Wait;

/// A replica has caught up when it can apply its backlog in about this long.
const CAUGHT_UP: Duration = Duration::from_secs(1);

/// The decisions in which replicated clusters and groups differ. No method has a default, so a new
/// kind has to answer each.
pub(crate) trait Rules: Reporting {
    /// Decides the next record of a cluster that is not stopped.
    fn decide(&self, context: &Context) -> Result<Option<Record>, Wait>;

    /// Whether a primary begins its epoch by writing a marker.
    fn writes_markers(&self) -> bool;

    /// Makes this kind's own changes to a record whose primary has just been deposed.
    fn depose(&self, next: &mut Record);

    /// Opens an epoch in a record that was rebuilt from the agents' copies. The result must be safe
    /// whatever the lost record had gone on to decide.
    fn reopen_after_record_loss(&self, rebuilt: Record) -> Record;

    /// Makes this kind's own changes to the record that begins a recovery.
    fn begin_recovery(&self, next: &mut Record);

    /// Whether the observations show a serving primary to have the replicas that it needs.
    fn has_write_quorum(&self, context: &Context) -> bool;

    /// Whether the primary has to hand over for a reason of this kind's own.
    fn is_unfit_as_primary(&self, context: &Context, primary: Ordinal) -> bool;

    /// Whether the servers are doing something that a stop has to wait for.
    fn delays_stop(&self, context: &Context) -> bool;

    /// Saved transactions that have to reach another volume before their own is deleted.
    fn saved_transfer(&self, context: &Context) -> Option<SavedTransfer>;
}

/// The parts of the status and the events in which replicated clusters and groups differ.
pub(crate) trait Reporting {
    /// What keeps one member from being a ready voter.
    fn member_trouble(&self, cluster: &str, context: &Context, member: Ordinal) -> Option<Trouble>;

    /// Work of the servers that writes have to wait for.
    fn blocking_work(&self, cluster: &str, context: &Context) -> Option<Trouble>;

    /// Says why a primary that does not report has not been replaced.
    fn explain_silent_primary(&self, cluster: &str, context: &Context, primary: Ordinal) -> String;

    /// What the kind promises when each commit goes to `copies` of the `voters`, a majority.
    fn durability(&self, copies: usize, voters: usize) -> ConditionState;

    /// A reminder of members that have, or had, rows which the others lack.
    fn differing_data(&self, cluster: &str, context: &Context) -> Option<String>;

    /// Whether a quarantine lasts until a user decides.
    fn awaits_user_decision(&self, cluster: &str, context: &Context) -> bool;

    /// Whether a change of the record begins a stage that is worth an event.
    fn begins_stage(&self, old: &Record, new: &Record) -> bool;

    /// The kind's own events for a change of the record.
    fn events(&self, cluster: &str, old: &Record, new: &Record) -> Vec<EventDraft>;
}

/// The [`Facts`] of a replicated cluster or a group, with the rules of its kind.
pub(crate) struct Context<'a> {
    facts: Facts<'a>,
    pub rules: &'a dyn Rules,
}

impl<'a> Deref for Context<'a> {
    type Target = Facts<'a>;

    fn deref(&self) -> &Facts<'a> {
        &self.facts
    }
}

impl<'a> Context<'a> {
    pub fn of(view: &'a View<'a>, rules: &'a dyn Rules) -> Option<Self> {
        Some(Self { facts: Facts::of(view)?, rules })
    }

    /// The next record, in a new epoch that has no primary yet.
    pub fn open_epoch(&self, cause: Cause) -> Record {
        open_epoch(self.rules, self.record.clone(), cause)
    }

    /// The next record, in which the primary serves with `step` in progress.
    pub fn with_step(&self, step: Option<Step>) -> Record {
        Record { stage: Stage::Serving { step }, ..self.next_revision() }
    }

    /// Whether a primary is chosen, and does not serve yet.
    pub fn is_promoting(&self) -> bool {
        matches!(self.record.stage, Stage::Promoting { .. })
    }

    /// Whether commits could wait for the replica from now on without stalling.
    pub fn keeps_up(&self, member: Ordinal) -> bool {
        let (Some(position), Some((term, primary))) =
            (self.confirmed_position(member), self.primary_history())
        else {
            return false;
        };
        let held = position.held();
        // A new primary writes its marker only once some replica can acknowledge it.
        let needs_marker = self.rules.writes_markers() && !self.is_promoting();
        self.is_receiving(member)
            && (!needs_marker || held.last_marker() == term.epoch)
            && primary.without(&held).count() <= self.view.goal.log.tolerated_lag
    }

    /// Whether the replica keeps up, and also has next to nothing left to apply.
    pub fn has_caught_up(&self, member: Ordinal) -> bool {
        self.keeps_up(member)
            && matches!(self.activity(member), Some(Activity::Following { lag, .. }) if lag <= CAUGHT_UP)
    }
}

/// Moves a record to the next epoch, which has no primary yet. Any step in progress is dropped with
/// the old stage.
pub(crate) fn open_epoch(rules: &dyn Rules, mut record: Record, cause: Cause) -> Record {
    record.epoch += 1;
    record.revision += 1;
    record.stage = Stage::Fencing { cause };
    rules.depose(&mut record);
    record
}

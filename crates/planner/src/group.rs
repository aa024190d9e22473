//! The decisions for a group: servers that agree among themselves on who belongs.
//!
//! A *component* is a set of servers that reach each other and can commit. Any of them could take
//! writes, and the planner makes one the *writer*, which is the record's primary.
//!
//! ```text
//! bootstrap  no component is left: halt every server, and start the most advanced one alone
//! members    who joins next, who votes, who leaves
//! writer     which member of a component gets the writes
//! ```

mod bootstrap;
mod facts;
mod members;
mod report;
mod writer;

use quorate_api::{Cause, DesiredState, Group, Ordinal, Record, Stage, Vote};
use quorate_protocol::{DiskFaultKind, GroupState};

use crate::primary::{self, Context, Rules, canary, disks, failover, origin, rollout, switchover};
use crate::shared::platform_actions::SavedTransfer;
use crate::shared::wait::Wait;

/// The rules of a group.
pub(crate) struct GroupRules;

impl Rules for GroupRules {
    fn decide(&self, context: &Context) -> Result<Option<Record>, Wait> {
        match context.record.stage {
            Stage::Creating { first } => origin::await_first_data(context, first).map(Some),
            Stage::Fencing { cause } => find_writer(context, cause).map(Some),
            Stage::Promoting { .. } | Stage::Serving { .. } => Ok(most_urgent_step(context)),
        }
    }

    fn writes_markers(&self) -> bool {
        false
    }

    /// Nothing changes, because the members stay in the group whichever of them writes.
    fn depose(&self, _next: &mut Record) {}

    fn reopen_after_record_loss(&self, rebuilt: Record) -> Record {
        let mut next = primary::open_epoch(self, rebuilt, Cause::RecordLost);
        // The lost record may have named a member to bootstrap the group, and that assignment may
        // still arrive. A new generation stops the server that it starts, which nobody could join.
        if let Some(group) = next.group.as_mut().filter(|group| group.bootstrap_disk.is_none()) {
            *group = Group::halted(next.epoch, group.starts_new_history);
        }
        next
    }

    /// Starts a new history, because the others may have used the next numbers for other writes.
    fn begin_recovery(&self, next: &mut Record) {
        next.group = Some(Group::halted(next.epoch, true));
        next.members.values_mut().for_each(|entry| entry.desired_state = DesiredState::Hold);
    }

    /// A writer that serves has its quorum, because its agent counts the voters in its component.
    fn has_write_quorum(&self, _context: &Context) -> bool {
        true
    }

    /// A server that donates a copy falls behind the group, and one with a full disk fails its clients.
    fn is_unfit_as_primary(&self, context: &Context, primary: Ordinal) -> bool {
        context.current_group_state(primary) == Some(GroupState::Donor)
            || disks::should_leave_out(context, primary, DiskFaultKind::Full)
    }

    fn delays_stop(&self, context: &Context) -> bool {
        !context.changing_schema().is_empty()
    }

    fn saved_transfer(&self, _context: &Context) -> Option<SavedTransfer> {
        None
    }
}

/// The next step toward a writer, in a group that has none.
fn find_writer(context: &Context, cause: Cause) -> Result<Record, Wait> {
    // A group records a new disk even while it has no writer, and such a disk never had the data.
    let holders = context.record.voters().filter(|(_, entry)| entry.vote != Vote::Lost);
    if let Some(next) = origin::create_again(context, holders.map(|(member, _)| member)) {
        return Ok(next);
    }
    let step = if context.has_component() {
        writer::choose(context, cause)
    } else {
        bootstrap::advance(context, cause)
    };
    step.or_else(|wait| members::review(context).ok_or(wait))
}

/// The most urgent change to a group that has a writer.
fn most_urgent_step(context: &Context) -> Option<Record> {
    writer::replace(context)
        .or_else(|| failover::serve(context))
        .or_else(|| switchover::advance(context))
        .or_else(|| primary::rebuild::advance(context, members::replace_data))
        .or_else(|| members::review(context))
        .or_else(|| members::adjust_quorum(context))
        .or_else(|| primary::accept_request(context))
        .or_else(|| canary::advance(context))
        .or_else(|| rollout::advance_update(context))
        .or_else(|| begin_disruption(context))
}

/// Begins the next step that closes or stops a member, unless a schema change is running.
fn begin_disruption(context: &Context) -> Option<Record> {
    if !context.changing_schema().is_empty() {
        return None;
    }
    switchover::begin(context)
        .or_else(|| members::remove_voter(context))
        .or_else(|| rollout::begin_update(context))
}

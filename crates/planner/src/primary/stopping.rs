//! Stopping a cluster and starting it again: pause, fence, and only then stop the members.

use quorate_api::{Cause, Record, Stage, Step};
use quorate_protocol::Activity;

use super::context::Context;
use super::switchover::{PAUSE_LIMIT, has_last_write};

/// Takes the next step while the record and the goal disagree on whether the cluster is stopped.
pub(super) fn advance(context: &Context) -> Option<Record> {
    let is_stopping = context.view.goal.stopped;
    if is_stopping == context.record.rollout.stopped {
        return None;
    }
    let mut next = match context.record.stage {
        Stage::Serving { .. } if is_stopping => return end_writes(context),
        Stage::Promoting { .. } if is_stopping => return Some(context.open_epoch(Cause::Restart)),
        // A start opens a new epoch, because the wait for the last primary is timed from there.
        Stage::Fencing { cause } if !is_stopping => context.open_epoch(cause),
        _ => context.next_revision(),
    };
    next.rollout.stopped = is_stopping;
    next.rollout.update = None;
    Some(next)
}

/// Pauses writes until the replicas have the last ones, so that every member stops with the same data.
fn end_writes(context: &Context) -> Option<Record> {
    if context.rules.delays_stop(context) {
        return None;
    }
    let primary = context.record.primary()?;
    let pause = Step::Pause { to: primary };
    if context.record.step() != Some(&pause) {
        return Some(context.with_step(Some(pause)));
    }
    // A server that can pause only by shutting down sends its last writes as it does so.
    let has_shut_down = context.primary_activity() == Some(Activity::Resigned);
    let mut receivers = context.replicas().filter(|(member, _)| context.is_receiving(*member));
    let replicas_have_all = context.confirmed_position(primary).is_some()
        && receivers.all(|(member, _)| has_last_write(context, member));
    (has_shut_down || replicas_have_all || context.view.stage_age > PAUSE_LIMIT)
        .then(|| context.open_epoch(Cause::Restart))
}

//! Stopping a cluster and starting it again: pause, fence, and only then stop the members.

use quorate_api::{Cause, Record, Stage, Step};
use quorate_protocol::Activity;

use crate::primary::failover;
use crate::primary::switchover::{PAUSE_LIMIT, has_everything};
use crate::shared::facts::Facts;

pub(crate) fn advance(facts: &Facts) -> Option<Record> {
    let record = facts.record;
    let mut next = match (facts.view.goal.stopped, record.rollout.stopped, &record.stage) {
        (false, false, _) | (true, true, _) => return None,
        // A new epoch, because how long a choice waits for the last primary counts from its start.
        (false, true, Stage::Fencing { cause }) => failover::open(record, *cause),
        (true, false, Stage::Promoting { .. }) => {
            return Some(failover::open(record, Cause::Restart));
        }
        (true, false, Stage::Serving { .. }) => return end_writes(facts),
        _ => facts.next_revision(),
    };
    next.rollout.stopped = facts.view.goal.stopped;
    next.rollout.update = None;
    Some(next)
}

/// The replicas get the last writes first, so that every member stops with the same data.
fn end_writes(facts: &Facts) -> Option<Record> {
    if !facts.changing_schema().is_empty() {
        return None;
    }
    let pause = Stage::Serving { step: Some(Step::Pause { to: facts.record.primary()? }) };
    if facts.record.stage != pause {
        return Some(Record { stage: pause, ..facts.next_revision() });
    }
    let mut receivers = facts.replicas().filter(|(member, _)| facts.is_receiving(*member));
    let primary = facts.record.primary()?;
    // One that can pause only by ending sends its last writes as it does.
    let ended = facts.primary_activity() == Some(Activity::Resigned)
        || facts.confirmed_position(primary).is_some()
            && receivers.all(|(member, _)| has_everything(facts, member));
    (ended || facts.view.stage_age > PAUSE_LIMIT)
        .then(|| failover::open(facts.record, Cause::Restart))
}

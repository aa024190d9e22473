//! The first and last steps of a failover: suspect, open, and serve.

use std::time::Duration;

use quorate_api::{Cause, DesiredState, Record, Stage, Step, Vote};
use quorate_protocol::{Activity, Contact, Observation, Server};

use crate::shared::facts::Facts;

/// How long a new primary may go on waiting for a marker that its replicas hold.
const MARKER_LIMIT: Duration = Duration::from_secs(20);

/// Why the primary is to be replaced, if it is. A wrong suspicion costs a pause and nothing else.
pub(crate) fn suspect(facts: &Facts) -> Option<Cause> {
    let reign = facts.record.term()?;
    if facts.view.observations.get(&reign.member).is_some_and(|seen| seen.disk != reign.disk) {
        return Some(Cause::DiskLost);
    }
    let knows_reign =
        |seen: &&Observation| seen.record.as_ref().is_some_and(|record| record.term().is_some());
    let stopped = |seen: &Observation| {
        seen.server != Server::Running || seen.replication.activity == Activity::Resigned
    };
    // Some servers can pause only by ending.
    let planned = match facts.record.step() {
        Some(&Step::Pause { to }) => Some(Cause::Switchover { to }),
        _ => facts.record.rollout.action_of(reign.member).map(|_| Cause::Restart),
    };
    if facts.observation_in_epoch(reign.member).filter(knows_reign).is_some_and(stopped) {
        return planned.or(Some(Cause::Stopped));
    }
    if has_lost_acknowledgement(facts) {
        return Some(Cause::Silent);
    }
    // Fewer than R witnesses could not replace it, so their word would only stop the cluster.
    let witnesses = facts.replicas().filter(|(_, seat)| seat.vote == Vote::Counted);
    let lost: Vec<_> = witnesses
        .filter_map(|(member, _)| facts.observation_in_epoch(member).filter(knows_reign))
        .map(|seen| seen.replication.contact)
        .filter(|contact| matches!(contact, Contact::Refused | Contact::Silent))
        .collect();
    let cause = if lost.contains(&Contact::Silent) {
        Cause::Silent
    } else {
        planned.unwrap_or(Cause::Refused)
    };
    (lost.len() >= facts.record.read_quorum()).then_some(cause)
}

/// A replica that received the marker before it had its vote may never acknowledge it. It will
/// acknowledge that of the next epoch.
fn has_lost_acknowledgement(facts: &Facts) -> bool {
    let Record { epoch, quorum, stage, group, .. } = facts.record;
    let holds = |member| {
        facts.confirmed_position(member).is_some_and(|it| it.held().last_marker() == *epoch)
    };
    let holders = facts.acknowledgers().filter(|(it, _)| facts.is_receiving(*it) && holds(*it));
    matches!(stage, Stage::Promoting { .. })
        && group.is_none()
        && quorum.is_lossless()
        && facts.view.stage_age > MARKER_LIMIT
        && facts.primary_activity() == Some(Activity::Leading { serving: false, starved: true })
        && holders.count() >= quorum.acks
}

/// The next epoch, with no primary. Any step in progress is dropped with the old stage.
pub(crate) fn open(record: &Record, cause: Cause) -> Record {
    let mut next = record.clone();
    next.epoch += 1;
    next.revision += 1;
    next.stage = Stage::Fencing { cause };
    // The members of a group stay in it, whoever writes.
    if record.group.is_some() {
        return next;
    }
    if let Some(ended) = next.terms.last_mut() {
        ended.lossy |= !record.quorum.is_lossless();
    }
    for seat in next.members.values_mut() {
        if !matches!(seat.desired_state, DesiredState::Quarantine { .. }) {
            seat.desired_state = DesiredState::Hold;
        }
    }
    next
}

/// Routes move once the primary reports that its marker has met the quorum.
pub(crate) fn serve(facts: &Facts) -> Option<Record> {
    let promoted = matches!(facts.record.stage, Stage::Promoting { .. }) && facts.is_serving();
    promoted.then(|| Record { stage: Stage::Serving { step: None }, ..facts.next_revision() })
}

/// Whether a change of the record belongs to a failover, or to a switchover that has paused writes.
pub(crate) fn is_part(old: &Record, new: &Record) -> bool {
    old.pauses_writes()
        || new.epoch > old.epoch
        || new.quorum.acks < old.quorum.acks
        || new.group != old.group
}

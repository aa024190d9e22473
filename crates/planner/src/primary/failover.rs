//! The first and last steps of a failover. In between, the kind chooses the new primary.

use std::time::Duration;

use quorate_api::{Cause, Record, Step, Vote};
use quorate_protocol::{Activity, Contact, Observation, Server};

use super::context::Context;

/// How long a new primary may wait for the acknowledgement of a marker that its replicas hold.
const MARKER_LIMIT: Duration = Duration::from_secs(20);

/// Returns why the primary has to be replaced, or `None` if it does not. A wrong suspicion is safe,
/// because the members are fenced before a successor is chosen.
pub(crate) fn suspect(context: &Context) -> Option<Cause> {
    let term = context.record.term()?;
    if context.view.observations.get(&term.member).is_some_and(|seen| seen.disk != term.disk) {
        return Some(Cause::DiskLost);
    }
    // An agent that has not yet heard who the primary is can say nothing about it.
    let informed = |member| {
        let seen = context.observation_in_epoch(member)?;
        seen.record.as_ref()?.term().map(|_| seen)
    };
    let has_stopped = |seen: &Observation| {
        seen.server != Server::Running || seen.replication.activity == Activity::Resigned
    };
    // Some servers can pause writes only by shutting down, so a stop may be part of a switchover.
    let planned = match context.record.step() {
        Some(&Step::Pause { to }) => Some(Cause::Switchover { to }),
        _ => context.record.rollout.action_of(term.member).map(|_| Cause::Restart),
    };
    if informed(term.member).is_some_and(has_stopped) {
        return planned.or(Some(Cause::Stopped));
    }
    if has_lost_acknowledgement(context) {
        return Some(Cause::Silent);
    }
    let witnesses = context.replicas().filter(|(_, entry)| entry.vote == Vote::Counted);
    let lost_contacts: Vec<_> = witnesses
        .filter_map(|(member, _)| informed(member))
        .map(|seen| seen.replication.contact)
        .filter(|contact| matches!(contact, Contact::Refused | Contact::Silent))
        .collect();
    let cause = if lost_contacts.contains(&Contact::Silent) {
        Cause::Silent
    } else {
        planned.unwrap_or(Cause::Refused)
    };
    // Fewer than R witnesses could not replace the primary, so acting on them would only stop writes.
    (lost_contacts.len() >= context.record.read_quorum()).then_some(cause)
}

/// Whether a new primary still waits for the acknowledgement of a marker that enough replicas hold.
/// A replica that received the marker before it had its vote may never acknowledge it, but it will
/// acknowledge the marker of the next epoch.
fn has_lost_acknowledgement(context: &Context) -> bool {
    let Record { epoch, quorum, .. } = *context.record;
    let holds_marker = |member| {
        let position = context.confirmed_position(member);
        position.is_some_and(|position| position.held().last_marker() == epoch)
    };
    let holders = (context.acknowledgers())
        .filter(|(member, _)| context.is_receiving(*member) && holds_marker(*member));
    context.is_promoting()
        && context.rules.writes_markers()
        && quorum.is_lossless()
        && context.view.stage_age > MARKER_LIMIT
        && context.primary_activity() == Some(Activity::Leading { serving: false, starved: true })
        && holders.count() >= quorum.acks
}

/// Ends a promotion, and so moves the routes, once the new primary reports that it has its quorum.
pub(crate) fn serve(context: &Context) -> Option<Record> {
    (context.is_promoting() && context.is_serving()).then(|| context.with_step(None))
}

/// Whether writes may be waiting for a change of the record: it belongs to a failover, to a
/// switchover that has paused writes, or to a primary that is short of replicas.
pub(crate) fn is_urgent(old: &Record, new: &Record) -> bool {
    old.pauses_writes()
        || new.epoch > old.epoch
        || new.quorum.acks < old.quorum.acks
        || new.group != old.group
}

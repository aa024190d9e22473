//! The health of a cluster with a primary.

mod member;
mod pending;

use std::time::Duration;

use quorate_api::{
    Cause, DesiredState, MemberRole, Ordinal, Phase, Record, Stage, Step, UpdateAction, Vote,
};
use quorate_protocol::{Observation, Server};

pub(crate) use self::member::{AnsweringMember, member_trouble};
use super::context::{Context, Rules};
use super::roles;
use crate::shared::facts::cannot_start;
use crate::shared::report::{self, ClusterReport, ConditionState, Findings, MemberReport};
use crate::shared::trouble::{Trouble, fault, progress, unconfirmed};
use crate::shared::view::View;
use crate::shared::wait::{Wait, last_resort, names};
use crate::shared::{certificate, platform_actions};

/// A failover that takes longer than this is waiting for something, and the phase is Unavailable.
const FAILOVER_TIME: Duration = Duration::from_secs(5);

/// How long members that were stopped on purpose may take to start, before that is a fault.
const START_TIME: Duration = Duration::from_secs(120);

pub(crate) fn report(
    cluster: &str,
    view: &View,
    rules: &dyn Rules,
    wait: Option<&Wait>,
) -> ClusterReport {
    let context = Context::of(view, rules);
    let context = context.as_ref();
    let with_primary = context.filter(|context| context.record.primary().is_some());
    let routes = roles::routes(view);
    let available = routes.primary.is_some() && with_primary.is_some_and(takes_writes);
    let member = |member: Ordinal| {
        let role = routes.role_of(member);
        let entry = view.record.and_then(|record| record.members.get(&member));
        MemberReport {
            role,
            ready: match role {
                MemberRole::Primary => available,
                MemberRole::Replica => context.is_some_and(|context| context.is_ready(member)),
                MemberRole::None => false,
            },
            quarantined: entry.is_some_and(|entry| {
                matches!(entry.desired_state, DesiredState::Quarantine { .. })
            }),
            differs: context.is_some_and(|context| context.may_differ(member)),
            pending_restart: with_primary.is_some_and(|context| context.awaits_restart(member)),
        }
    };
    let bootstrapped = view.record.filter(|record| record.bootstrapped);
    let findings = Findings {
        running: with_primary.map(|context| &**context),
        troubles: troubles(cluster, view, with_primary, wait),
        needs_user: false,
        available,
        offline: None,
        durable: bootstrapped.map(|record| durable(record, rules)),
        undecided: with_primary.is_some_and(|context| rules.awaits_user_decision(cluster, context)),
        differing: context.and_then(|context| rules.differing_data(cluster, context)),
        disturbed_phase: &|has_fault| {
            let outage = (view.record.is_some() && !available).then_some(Phase::Unavailable);
            transition_phase(view, with_primary.is_some(), has_fault).or(outage)
        },
        summarise,
        member: &member,
    };
    report::assemble(cluster, view, wait, findings)
}

fn summarise(troubles: &[Trouble]) -> String {
    let messages = troubles.iter().map(|trouble| trouble.message.as_str());
    Vec::from_iter(messages.filter(|message| !message.is_empty())).join(" ")
}

/// Everything that keeps the cluster from being ready, the most important first.
fn troubles(
    cluster: &str,
    view: &View,
    with_primary: Option<&Context>,
    wait: Option<&Wait>,
) -> Vec<Trouble> {
    let mut troubles = Vec::new();
    if view.goal.stopped && !platform_actions::may_stop_members(view) {
        troubles.extend(progress("Ending writes before the members stop.".to_owned()));
    }
    troubles.extend(with_primary.and_then(|context| context.rules.blocking_work(cluster, context)));
    if view.goal.stopped {
        return troubles;
    }
    troubles.extend(wait.and_then(|wait| fault(explain_wait(cluster, view, wait))));
    let members = platform_actions::members(view).into_iter();
    let Some(context) = with_primary else {
        let answering = members.filter_map(|member| view.observations.get(&member));
        troubles.extend(answering.filter_map(|seen| member::own_fault(cluster, seen)));
        return troubles;
    };
    troubles.extend(primary_trouble(cluster, context));
    troubles.extend(
        members.filter_map(|member| context.rules.member_trouble(cluster, context, member)),
    );
    if troubles.is_empty() {
        troubles.extend(pending::change_of_voters(cluster, context));
    }
    if context.has_quarantine() && !view.goal.members.iter().eq(context.record.members.keys()) {
        troubles.extend(progress("Scaling waits while a member is quarantined.".to_owned()));
    }
    troubles.extend(pending::rollout(cluster, context));
    if troubles.is_empty() {
        troubles.extend(unconfirmed(cluster, context));
    }
    troubles
}

/// Whether the members were stopped on purpose, and have not had long to start again.
fn is_starting(view: &View) -> bool {
    let cause = Cause::Restart;
    let stages = [Stage::Fencing { cause }, Stage::Promoting { cause }];
    view.record.is_some_and(|record| stages.contains(&record.stage)) && view.stage_age < START_TIME
}

/// How long the cluster has waited, for deciding whether to suggest `recover`. It is zero while the
/// certificate is expired, because renewing the certificate may end the wait with no loss.
pub(crate) fn waited(view: &View) -> Duration {
    if certificate::blocks_connections(view) { Duration::ZERO } else { view.stage_age }
}

/// Explains why there is no primary. It does not suggest `recover` for members that are only starting.
fn explain_wait(cluster: &str, view: &View, wait: &Wait) -> String {
    let is_on_its_way = |member| {
        view.observations.get(member).map_or(is_starting(view), |seen| seen.problem.is_none())
    };
    match wait {
        Wait::ForFencedVoters { missing, .. } | Wait::ForPositions(missing)
            if !missing.is_empty() && missing.iter().all(is_on_its_way) =>
        {
            format!("Choosing a primary: waiting for {} to report.", names(cluster, missing))
        }
        // The member's own trouble says why its restore fails.
        Wait::ForRestore(member) if view.observations.get(member).is_some_and(cannot_start) => {
            String::new()
        }
        _ => wait.explain(cluster, waited(view)),
    }
}

fn takes_writes(context: &Context) -> bool {
    context.is_serving()
        && !context.is_starved()
        && primary_answers(context)
        && !has_disk_fault(context)
}

fn has_disk_fault(context: &Context) -> bool {
    context.record.primary().is_some_and(|primary| context.disk_fault(primary).is_some())
}

/// Whether the member's server answers its agent. One slow reading is no fault: the agent reports a
/// problem when its server has been silent for too long.
pub(crate) fn server_answers(seen: &Observation) -> bool {
    seen.replication.position.is_some() || seen.problem.is_none()
}

fn primary_answers(context: &Context) -> bool {
    let primary = context.record.primary();
    primary.and_then(|primary| context.observation_in_epoch(primary)).is_some_and(server_answers)
}

/// The phase while the record is lost, or while the primary is being replaced or restarted.
fn transition_phase(view: &View, has_primary: bool, has_fault: bool) -> Option<Phase> {
    let Some(record) = view.record else {
        let has_data = view.observations.values().any(|seen| seen.server != Server::Empty);
        return has_data.then_some(Phase::Unavailable);
    };
    if is_starting(view) {
        return Some(Phase::Updating);
    }
    match &record.stage {
        Stage::Fencing { cause } | Stage::Promoting { cause } if view.stage_age < FAILOVER_TIME => {
            let is_planned = matches!(cause, Cause::Switchover { .. });
            Some(if is_planned { Phase::Updating } else { Phase::FailingOver })
        }
        Stage::Serving { step: Some(Step::Pause { .. }) } if has_primary => Some(Phase::Updating),
        _ => {
            let update = record.primary().and_then(|primary| record.rollout.action_of(primary));
            (update.is_some() && !has_fault).then_some(Phase::Updating)
        }
    }
}

fn durable(record: &Record, rules: &dyn Rules) -> ConditionState {
    let (voters, acks) = (record.voters().count(), record.quorum.acks);
    if !record.quorum.synchronous {
        ConditionState::no("Async", "Commits wait for no replica.")
    } else if voters == 1 {
        ConditionState::no("OneVoter", "Only the primary holds its writes.")
    } else if acks == 0 {
        ConditionState::no("Alone", "Too few replicas follow, so the primary goes on without them.")
    } else if acks < voters / 2 {
        let message = "The voters are changing, and commits wait for less than a majority.";
        ConditionState::no("Changing", message)
    } else {
        rules.durability(acks + 1, voters)
    }
}

/// Why the chosen primary takes no writes.
fn primary_trouble(cluster: &str, context: &Context) -> Option<Trouble> {
    let record = context.record;
    let primary = record.primary()?;
    let name = primary.name(cluster);
    // The primary's own member trouble describes a restart that needs no switchover.
    let restarts_alone = context.is_disrupted(primary) && record.voters().count() == 1;
    let restarts_first =
        matches!(record.rollout.action_of(primary), Some(UpdateAction::RestartAsPrimary(_)));
    if restarts_alone || restarts_first && !context.is_starved() {
        None
    } else if let Some(Step::Pause { to }) = record.step() {
        let to = to.name(cluster);
        progress(format!("Writes pause while {to} receives the last ones from {name}."))
    } else if has_disk_fault(context) {
        fault(format!(
            "The primary {name} cannot write. It is replaced if that lasts, and enough other \
             members can."
        ))
    } else if !primary_answers(context) {
        fault(context.rules.explain_silent_primary(cluster, context, primary))
    } else if context.is_starved() {
        starved_primary(cluster, context, primary)
    } else if !context.is_serving() {
        progress(if context.primary_has_backlog() {
            format!("{name} applies what it has received, and then takes writes.")
        } else {
            format!("{name} takes writes once enough replicas follow it.")
        })
    } else {
        None
    }
}

fn starved_primary(cluster: &str, context: &Context, primary: Ordinal) -> Option<Trouble> {
    let name = primary.name(cluster);
    let acks = context.record.quorum.acks;
    // With W = 0 the primary waits for nobody, so its report is from before this record.
    if acks == 0 {
        return progress(format!("{name} goes on alone."));
    }
    let absent: Vec<_> = (context.replicas().filter(|(_, entry)| entry.vote != Vote::None))
        .filter(|(member, entry)| !entry.vote.acknowledges() || !context.is_receiving(*member))
        .map(|(member, _)| member)
        .collect();
    if absent.is_empty() {
        return fault(format!(
            "Writes are blocked: {name} needs {acks} of its replicas with it, and does not hear \
             from them. They are down, or the network between the members is."
        ));
    }
    fault(format!(
        "Writes are blocked: {name} needs {acks} of its replicas with it, and is waiting for {}.{}",
        names(cluster, &absent),
        last_resort(cluster, Some(primary), waited(context.view))
    ))
}

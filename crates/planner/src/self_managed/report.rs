//! The health of a self-managed cluster.

mod member;
mod outage;
mod pending;

use std::collections::BTreeSet;

use quorate_api::{Ordinal, Phase, Stage};
use quorate_protocol::{Shard, Topology};

pub(crate) use self::member::member_trouble;
use self::outage::outage;
use super::context::{Context, can_lead, leaderless};
use super::membership::SERVING;
use super::routes::routes;
use crate::shared::facts::Facts;
use crate::shared::platform_actions;
use crate::shared::report::{self, ClusterReport, ConditionState, Findings, MemberReport};
use crate::shared::trouble::{Trouble, fault, has_tried_the_spec, progress, unconfirmed};
use crate::shared::view::View;
use crate::shared::wait::Wait;

/// The most troubles that a status lists. There may be a hundred members, and a status is for people.
const MAX_TROUBLES: usize = 8;

pub(crate) fn report(cluster: &str, view: &View, wait: Option<&Wait>) -> ClusterReport {
    let facts = Facts::of(view);
    let context = facts.as_ref().and_then(Context::of);
    let running = context.as_ref().filter(|_| !view.goal.stopped);
    let routes = routes(view);
    let available = !routes.readers.is_empty() && !view.goal.stopped;

    let mut troubles = Vec::new();
    let mut needs_user = wait.is_some_and(Wait::needs_user);
    troubles.extend(wait.and_then(|wait| fault(wait.explain(cluster, view.stage_age))));
    if view.goal.stopped && !platform_actions::may_stop_members(view) {
        troubles.extend(progress("Stopping the members.".into()));
    }
    if let Some(context) = running {
        needs_user |= add_troubles(cluster, context, &mut troubles);
    }

    let sharded = running.filter(|context| !context.is_ensemble());
    let findings = Findings {
        running: running.map(|context| &**context),
        troubles,
        needs_user,
        available,
        offline: sharded.and_then(|context| outage(cluster, context)).map(|outage| outage.message),
        durable: context.as_ref().filter(|context| context.record.bootstrapped).map(durable),
        undecided: false,
        differing: None,
        disturbed_phase: &|has_fault| match view.record?.stage {
            Stage::Fencing { .. } => Some(Phase::Updating),
            _ => (has_fault && !available).then_some(Phase::Unavailable),
        },
        summarise,
        member: &|member: Ordinal| MemberReport {
            role: routes.role_of(member),
            ready: routes.readers.contains(&member),
            quarantined: false,
            differs: false,
            pending_restart: facts.is_some_and(|facts| facts.awaits_restart(member)),
        },
    };
    report::assemble(cluster, view, wait, findings)
}

/// Lists the first few troubles, with the faults before the others.
fn summarise(troubles: &[Trouble]) -> String {
    let mut sorted: Vec<_> = troubles.iter().collect();
    sorted.sort_by_key(|trouble| !trouble.is_fault);
    let listed = sorted.iter().take(MAX_TROUBLES).map(|trouble| trouble.message.as_str());
    let message = Vec::from_iter(listed).join(" ");
    match troubles.len().saturating_sub(MAX_TROUBLES) {
        0 => message,
        more => format!("{message} And {more} more."),
    }
}

fn durable(context: &Context) -> ConditionState {
    let voters = context.record.voters().count();
    if voters == 1 {
        return ConditionState::no("OneVoter", "Only one member holds its writes.");
    } else if voters > 1 {
        let message = format!("Each write is on {} of {voters} voters.", voters / 2 + 1);
        return ConditionState::yes("Majority", message);
    }
    // A cluster of shards has no voters, so each shard is judged by its replicas.
    let Some(topology) = context.topology else {
        return ConditionState::no("Unknown", "No member says where the replicas are.");
    };
    let is_on_one_member = |shard: &&Shard| {
        let lasting =
            shard.replicas.iter().filter(|replica| can_lead(replica) && !replica.is_spare());
        lasting.map(|replica| replica.member).collect::<BTreeSet<_>>().len() < 2
    };
    match topology.shards.iter().find(is_on_one_member) {
        Some(shard) => {
            ConditionState::no("OneReplica", format!("Only one member holds {}.", shard.id))
        }
        None => ConditionState::yes(
            "Replicated",
            "Each shard is on several members. A write goes to those replicas that are active, \
             which may be one.",
        ),
    }
}

/// Adds all that keeps a running cluster from being ready. Returns whether only a user can help.
fn add_troubles(cluster: &str, context: &Context, troubles: &mut Vec<Trouble>) -> bool {
    let outage = outage(cluster, context);
    let has_outage = outage.is_some();
    let mut needs_user = cannot_restore(context);
    if let Some(outage) = outage {
        needs_user |= outage.needs_user;
        troubles.extend(fault(outage.message));
    }
    let members = platform_actions::members(context.view).into_iter();
    troubles.extend(members.filter_map(|member| member_trouble(cluster, context, member)));
    troubles.extend(pending::tasks(cluster, context));
    if !has_outage {
        troubles.extend(context.topology.and_then(unsettled_shard));
    }
    if let Some(updates) = pending::updates(cluster, context) {
        needs_user |= updates.needs_user;
        troubles.extend(progress(updates.message));
    }
    if context.awaits_ensemble() {
        troubles.extend(progress("Waiting for its ensemble.".into()));
    }
    if troubles.is_empty() {
        troubles.extend(unconfirmed(cluster, context).or_else(|| last_step(context)));
    }
    needs_user
}

fn is_restoring(context: &Context) -> bool {
    context.record.restored.is_some() && !context.record.bootstrapped
}

fn cannot_restore(context: &Context) -> bool {
    let coordinator = context.state.coordinator.and_then(|member| context.observation(member));
    is_restoring(context)
        && coordinator
            .is_some_and(|seen| seen.problem.is_some() && has_tried_the_spec(context.view, seen))
}

/// What is left to do for a cluster whose members are all healthy and up to date.
fn last_step(context: &Context) -> Option<Trouble> {
    match context.topology {
        _ if is_restoring(context) => progress("Restoring the collections.".into()),
        Some(_) if context.state.rebalances => progress("Spreading the replicas evenly.".into()),
        Some(_) if context.record.stage == SERVING => None,
        _ => progress("Reading the state of the cluster.".into()),
    }
}

/// A shard that is still changing, though all of its replicas may be active.
fn unsettled_shard(topology: &Topology) -> Option<Trouble> {
    if let Some(shard) = leaderless(topology).next() {
        return progress(format!("{} is electing a leader.", shard.id));
    }
    let shard = topology.shards.iter().find(|shard| {
        shard.replicas.iter().any(|replica| replica.is_spare())
            && shard.replicas.iter().any(|replica| !replica.is_spare() && can_lead(replica))
    })?;
    progress(format!("{} has a spare replica for now.", shard.id))
}

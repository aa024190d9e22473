//! What keeps one member of a self-managed cluster from being ready.

use quorate_api::{Disruption, DisruptionPhase, Ordinal, UpdateAction, Vote};
use quorate_protocol::{Replica, ReplicaState, Server};

use crate::self_managed::context::{Context, holds_nothing, leaderless};
use crate::self_managed::membership::SERVING;
use crate::shared::trouble::{Trouble, fault, fault_unless, progress, will_not_start};

pub(crate) fn member_trouble(cluster: &str, context: &Context, member: Ordinal) -> Option<Trouble> {
    let name = member.name(cluster);
    let seen = context.view.observations.get(&member);
    if let Some(trouble) = seen.and_then(|seen| will_not_start(cluster, seen)) {
        return Some(trouble);
    }
    let problem =
        seen.and_then(|seen| seen.problem.as_ref()).map(|text| text.trim_end_matches('.'));
    if let Some(disruption) = context.state.disruptions.get(&member) {
        let problem = problem.filter(|_| context.is_live(member));
        return progress(describe_disruption(&name, context, disruption, problem));
    }
    let entry = context.record.members.get(&member);
    let lacks_vote = context.is_ensemble() && entry.is_some_and(|entry| entry.vote == Vote::None);
    let awaits_replicas = context.state.rebalances
        && context.topology.is_some_and(|topology| holds_nothing(topology, member));
    let is_new =
        entry.is_none() || lacks_vote || awaits_replicas || context.record.stage != SERVING;
    let step = |what: &str| fault_unless(is_new, format!("{name} {what}."));
    let Some(seen) = seen else {
        return step(if is_new { "has not started yet" } else { "does not answer" });
    };
    if let Some(problem) = problem {
        fault(format!("{name} has a problem: {problem}."))
    } else if context.awaits_ensemble() {
        None
    } else if seen.server != Server::Running {
        step("is starting its server")
    } else if !context.is_live(member) && context.is_ensemble() {
        step("has not joined a majority")
    } else if !context.is_live(member) {
        step("is not connected to its ensemble")
    } else if lacks_vote {
        step("is about to get its vote")
    } else if !seen.ready && context.record.bootstrapped {
        progress(format!("{name} is about to take clients."))
    } else {
        catching_up(&name, context, member)
    }
}

fn describe_disruption(
    name: &str,
    context: &Context,
    disruption: &Disruption,
    problem: Option<&str>,
) -> String {
    let and_then = match problem {
        Some(problem) => format!("and it has a problem: {problem}"),
        None => "and waiting until all that it holds is active".to_owned(),
    };
    match (&disruption.action, disruption.phase) {
        (action, DisruptionPhase::Preparing) if context.loses_data(action) => {
            format!("{name} stays until its replicas are elsewhere.")
        }
        (_, DisruptionPhase::Preparing) => {
            format!("{name} stays until each of its shards has another active replica.")
        }
        (_, DisruptionPhase::Draining) => {
            format!("{name} gets no new clients, and is about to stop.")
        }
        (UpdateAction::Remove, _) => format!("Removing {name}."),
        (UpdateAction::Rebuild, _) => format!("Rebuilding {name}: its volume is being replaced."),
        (UpdateAction::Replace(_), _) => format!("Replacing {name}, {and_then}."),
        _ => format!("Restarting {name}, {and_then}."),
    }
}

/// Describes a live member that is not healthy yet. This is never a fault, because a replica that a
/// user has just created is down for a moment too.
fn catching_up(name: &str, context: &Context, member: Ordinal) -> Option<Trouble> {
    let topology = context.topology?;
    let is_inactive =
        |replica: &Replica| replica.member == Some(member) && replica.state != ReplicaState::Active;
    if let Some(shard) = topology.shards.iter().find(|shard| shard.replicas.iter().any(is_inactive))
    {
        return progress(format!("The replica of {} on {name} is not active yet.", shard.id));
    }
    // The report names a shard that is electing a leader once, and not for each of its members.
    let awaits_election = context.status(member)?.healthy && leaderless(topology).next().is_some();
    if awaits_election || context.is_healthy(member) {
        return None;
    }
    progress(format!("{name} is catching up."))
}

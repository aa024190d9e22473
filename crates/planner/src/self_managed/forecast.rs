//! What the planner would do to a self-managed cluster for a new goal, told beforehand.

use super::context::Context;
use super::limits;
use crate::shared::forecast::{Forecast, joiners, leavers};
use crate::shared::wait::names;

/// The lines of [`crate::forecast`].
pub(crate) fn forecast(cluster: &str, context: &Context, restart: Option<&str>) -> Vec<String> {
    Forecast::of_stop_or_start(context, "Start every member.", restart)
        .unwrap_or_else(|| changes(cluster, context, restart))
        .into_lines("Writes pause")
}

fn changes(cluster: &str, context: &Context, restart: Option<&str>) -> Forecast {
    let goal = context.view.goal;
    let (mut steps, mut pauses) = (Vec::new(), Vec::new());
    let (how_to_join, how_to_leave) = if context.is_ensemble() {
        ("catch up, then vote, one at a time", "one voter at a time")
    } else {
        ("then spread the replicas evenly", "once the replicas there are moved")
    };
    let (joiners, leavers) = (joiners(context), leavers(context));
    if !joiners.is_empty() {
        steps.push(format!("Add {}: {how_to_join}.", names(cluster, &joiners)));
    }
    if !leavers.is_empty() {
        steps.push(format!("Remove {}, {how_to_leave}.", names(cluster, &leavers)));
    }
    if goal.settings != context.record.rollout.settings {
        steps.push("Try the settings on one member, then give them to any others.".to_owned());
    }
    let restarts = restarts(cluster, context, restart);
    let any_restarts = !restarts.is_empty();
    steps.extend(restarts);
    if context.is_ensemble() && any_restarts {
        let keeps_majority = goal.members.len() >= 3;
        let when = if keeps_majority {
            "while a new leader is elected"
        } else {
            "while each member restarts"
        };
        pauses.push(when.to_owned());
    }
    if !context.is_ensemble() && (any_restarts || !leavers.is_empty()) {
        pauses.push("for a shard whose leader stops, while it elects another".to_owned());
    }
    Forecast { steps, pauses }
}

/// The steps that restart the members, for the reason `restart` or for a new startup config.
fn restarts(cluster: &str, context: &Context, restart: Option<&str>) -> Vec<String> {
    let (goal, config) = (context.view.goal, &context.state.startup_config);
    let lacking = config.lacks(&config.revised(&goal.self_managed.startup_config));
    let why =
        Vec::from_iter(restart.into_iter().chain(lacking.iter().map(String::as_str))).join(", ");
    let mut members = limits::order(context);
    members.retain(|member| {
        goal.members.contains(member) && context.record.members.contains_key(member)
    });
    if why.is_empty() || members.is_empty() {
        return Vec::new();
    }
    let pace = match goal.self_managed.max_unavailable_members.min(members.len()) {
        most @ 2.. if !context.is_ensemble() => format!("up to {most} at once"),
        _ => "one at a time".to_owned(),
    };
    let note =
        if goal.self_managed.ephemeral { " Each is emptied of its replicas first." } else { "" };
    let mut steps = vec![format!("Restart {}, {pace} ({why}).{note}", names(cluster, &members))];
    let has_shards = context.topology.is_some_and(|topology| !topology.shards.is_empty());
    if !context.is_ensemble() && goal.members.len() == 1 && has_shards {
        steps.push("That waits for a second member, to hold its replicas meanwhile.".to_owned());
    }
    steps
}

//! What would be done to a fleet for a new goal, told beforehand.

use super::{Context, choice};
use crate::shared::wait::names;

/// The steps, and a pause of service if there is one. `restart` says why every member would restart.
pub(crate) fn forecast(
    cluster: &str,
    context: &Context,
    restart: Option<&str>,
) -> (Vec<String>, Vec<String>) {
    let (goal, seats) = (context.view.goal, &context.record.members);
    let (mut steps, mut pauses) = (Vec::new(), Vec::new());
    let [then_join, before_leaving] = match context.is_ensemble() {
        true => ["catch up, then vote, one at a time", "one voter at a time"],
        false => ["then spread the replicas evenly", "once the replicas there are moved"],
    };
    let joiners: Vec<_> = goal.members.iter().filter(|it| !seats.contains_key(it)).collect();
    if !joiners.is_empty() {
        steps.push(format!("Add {}: {then_join}.", names(cluster, joiners)));
    }
    let leavers: Vec<_> = seats.keys().filter(|it| !goal.members.contains(it)).collect();
    let shrinks = !leavers.is_empty();
    if shrinks {
        steps.push(format!("Remove {}, {before_leaving}.", names(cluster, leavers)));
    }
    if goal.settings != context.record.rollout.settings {
        steps.push("Try the settings on one member, then give them to any others.".to_owned());
    }
    let lacks = context
        .fleet
        .startup_config
        .lacks(&context.fleet.startup_config.revised(&goal.self_managed.startup_config));
    let why =
        Vec::from_iter(restart.into_iter().chain(lacks.iter().map(String::as_str))).join(", ");
    let mut due = choice::order(context);
    due.retain(|it| !why.is_empty() && goal.members.contains(it) && seats.contains_key(it));
    if !due.is_empty() {
        let pace = match goal.self_managed.max_unavailable_members.min(due.len()) {
            most @ 2.. if !context.is_ensemble() => format!("up to {most} at once"),
            _ => "one at a time".to_owned(),
        };
        let first = if goal.self_managed.ephemeral {
            " Each is emptied of its replicas first."
        } else {
            ""
        };
        steps.push(format!("Restart {}, {pace} ({why}).{first}", names(cluster, &due)));
        if context.is_ensemble() {
            let when = if goal.members.len() < 3 {
                "while each member restarts"
            } else {
                "while a new leader is elected"
            };
            pauses.push(when.to_owned());
        } else if goal.members.len() == 1 && context.chart.is_some_and(|it| !it.shards.is_empty()) {
            steps
                .push("That waits for a second member, to hold its replicas meanwhile.".to_owned());
        }
    }
    if !context.is_ensemble() && (shrinks || !due.is_empty()) {
        pauses.push("for a shard whose leader stops, while it elects another".to_owned());
    }
    (steps, pauses)
}

//! What the coordinator is doing, which members are still to be updated, and what holds them up.

use std::collections::BTreeSet;

use quorate_api::{CoordinatorTask, Ordinal};

use crate::self_managed::context::{Context, holds_nothing};
use crate::self_managed::limits::{self, Blocker};
use crate::shared::trouble::{Trouble, progress};
use crate::shared::wait::names;

const CANARY_FIRST: &str = "The new settings are tried on one member first.";

/// The most members that are named one by one.
const MAX_NAMES: usize = 9;

/// Describes each of the coordinator's tasks, and the last copy that failed.
pub(super) fn tasks(cluster: &str, context: &Context) -> Vec<Trouble> {
    let tasks = context.state.tasks.iter().map(|(key, task)| {
        let what = match task {
            CoordinatorTask::Copy { shard, to, .. } => {
                format!("Copying {shard} to {}", to.name(cluster))
            }
            CoordinatorTask::Drop { replica, .. } => format!("Deleting the replica {replica}"),
            CoordinatorTask::AddVoter(member) => format!("Giving {} a vote", member.name(cluster)),
            CoordinatorTask::RemoveVoter(member) => {
                format!("Taking the vote from {}", member.name(cluster))
            }
        };
        match context.topology.and_then(|topology| topology.failures.get(key)) {
            Some(reason) => format!("{what} fails, and is tried again: {reason}."),
            None => format!("{what}."),
        }
    });
    let last_failure = (context.state.copy_failures.as_ref()).map(|(_, reason)| {
        format!("The last copy of a replica failed, and is tried again: {reason}.")
    });
    tasks.chain(last_failure).filter_map(progress).collect()
}

/// The updates that have not begun.
pub(super) struct PendingUpdates {
    pub message: String,
    /// Whether the next update waits until a user acts.
    pub needs_user: bool,
}

pub(super) fn updates(cluster: &str, context: &Context) -> Option<PendingUpdates> {
    let mut waiting = limits::order(context);
    waiting.retain(|member| !context.has_disruption(*member) && context.due(*member).is_some());
    let Some(&next) = waiting.first() else {
        let rollout = &context.record.rollout;
        let is_undecided = rollout.settings != context.view.goal.settings
            && rollout.canary.as_ref().is_none_or(|canary| canary.refusal.is_none());
        return is_undecided
            .then(|| PendingUpdates { message: CANARY_FIRST.into(), needs_user: false });
    };
    let (name, action) = (next.name(cluster), context.due(next)?);
    let nobody = BTreeSet::new();
    let blocker = limits::blocks_beginning(context, next, &action, &nobody)
        .or_else(|| limits::blocks_stopping(context, context.topology?, next, &action, &nobody));
    let has_nowhere_to_copy = context.members().all(|other| other == next)
        && context.topology.is_some_and(|topology| !holds_nothing(topology, next));
    let why = match &blocker {
        _ if context.is_backing_up() => " No member is stopped while a backup runs.".to_owned(),
        Some(Blocker::OnlyReplica(shard) | Blocker::HoldsReplica(shard)) if has_nowhere_to_copy => {
            let is_ephemeral = context.view.goal.self_managed.ephemeral;
            let alternative = if is_ephemeral { "" } else { ", or stop and start the cluster" };
            format!(
                " {name} holds the only replica of {shard}, and no other member could take a copy. \
                 Add a member{alternative}."
            )
        }
        _ if limits::awaits_canary(context, next, &action) => format!(" {CANARY_FIRST}"),
        Some(Blocker::Unavailable(members)) => {
            format!(" No more may be unavailable at once: waiting for {}.", names(cluster, members))
        }
        Some(Blocker::Leader) => format!(" {name} leads, and goes last."),
        Some(Blocker::Majority) => format!(" Without {name} the others would be no majority."),
        Some(Blocker::Replicas(shard)) => {
            format!(" {name} waits until more replicas of {shard} are active.")
        }
        _ => String::new(),
    };
    Some(PendingUpdates {
        message: format!("Still to do: {}.{why}", short_names(cluster, &waiting)),
        needs_user: has_nowhere_to_copy && blocker.is_some_and(|blocker| blocker.needs_copy()),
    })
}

fn short_names(cluster: &str, members: &[Ordinal]) -> String {
    match members {
        [first, rest @ ..] if members.len() > MAX_NAMES => {
            format!("{} and {} more", first.name(cluster), rest.len())
        }
        _ => names(cluster, members),
    }
}

//! The events that a change of the record stands for in a self-managed cluster.

use quorate_api::{CoordinatorTask, DisruptionPhase, LogTraits, Record, SelfManaged, Vote};

use crate::shared::events::{self, EventDraft, normal, warning};

pub(crate) fn events(cluster: &str, log: LogTraits, old: &Record, new: &Record) -> Vec<EventDraft> {
    let mut all = events::rollout(cluster, log, old, new);
    let (Some(before), Some(after)) = (&old.self_managed, &new.self_managed) else { return all };
    if new.bootstrapped && !old.bootstrapped {
        all.extend(new.restored.as_deref().map(events::restored));
    }
    for (member, old_entry) in &old.members {
        let name = member.name(cluster);
        all.extend(match new.members.get(member) {
            None => Some(events::member_removed(&name)),
            Some(entry)
                if entry.disk != old_entry.disk && !before.disruptions.contains_key(member) =>
            {
                let message =
                    format!("{name} has a new disk, and gets what it held from the others.");
                Some(warning("DiskLost", message))
            }
            Some(entry) if entry.vote == Vote::Counted && old_entry.vote == Vote::None => {
                Some(events::voter_added(&name))
            }
            Some(_) => None,
        });
    }
    if old.bootstrapped && before.bootstrap_disks.is_empty() && !after.bootstrap_disks.is_empty() {
        let message = "The ensemble goes on from the members that have data. Writes that only the \
            lost ones held are not in it.";
        all.push(warning("Recovered", message.to_owned()));
    }
    for (member, disruption) in &after.disruptions {
        let is_new = before.disruptions.get(member) != Some(disruption);
        if is_new && disruption.phase == DisruptionPhase::Updating {
            all.extend(events::member_restart(&member.name(cluster), &disruption.action));
        }
    }
    all.extend(copies(cluster, before, after));
    all
}

fn copies(cluster: &str, before: &SelfManaged, after: &SelfManaged) -> Vec<EventDraft> {
    let mut events = Vec::new();
    if after.copy_failures != before.copy_failures
        && let Some((_, reason)) = &after.copy_failures
    {
        let reason = reason.trim_end_matches('.');
        let message = format!("The replica stays, and is tried again: {reason}.");
        events.push(warning("ReplicaMoveFailed", message));
    }
    for (_, task) in after.tasks.iter().filter(|(key, _)| !before.tasks.contains_key(*key)) {
        let CoordinatorTask::Copy { shard, to, replaces, .. } = task else { continue };
        let to = to.name(cluster);
        events.push(if *replaces {
            normal("ReplicaMove", format!("Moving a replica of {shard} to {to}."))
        } else {
            normal(
                "ReplicaCopy",
                format!("{shard} has one replica, so {to} gets a spare for a while."),
            )
        });
    }
    events
}

//! What happened to a fleet between one stored record and the next.

use quorate_api::{CoordinatorTask, DisruptionPhase, Record, SelfManaged, UpdateAction, Vote};

use crate::shared::events::{EventDraft, normal, warning};

pub(crate) fn events(cluster: &str, old: &Record, new: &Record) -> Vec<EventDraft> {
    let (Some(was), Some(is)) = (&old.self_managed, &new.self_managed) else { return Vec::new() };
    let mut events = Vec::new();
    if let Some(source) = new.restored.as_ref().filter(|_| new.bootstrapped && !old.bootstrapped) {
        events.push(normal("Restored", format!("Restored the data from {source}.")));
    }
    for (member, before) in &old.members {
        let name = member.name(cluster);
        events.extend(match new.members.get(member) {
            None => Some(normal("MemberRemoved", format!("{name} has left the cluster."))),
            Some(seat) if seat.disk != before.disk && !was.disruptions.contains_key(member) => {
                Some(warning(
                    "DiskLost",
                    format!("{name} has a new disk, and gets what it held from the others."),
                ))
            }
            Some(seat) if seat.vote == Vote::Counted && before.vote == Vote::None => {
                Some(normal("VoterAdded", format!("{name} has caught up, and votes.")))
            }
            Some(_) => None,
        });
    }
    if old.bootstrapped && was.bootstrap_disks.is_empty() && !is.bootstrap_disks.is_empty() {
        let message = "The ensemble goes on from the members that have data. Writes that only the \
            lost ones held are not in it.";
        events.push(warning("Recovered", message.to_owned()));
    }
    events.extend(absences(cluster, was, is));
    events.extend(chores(cluster, was, is));
    events
}

fn absences(cluster: &str, was: &SelfManaged, is: &SelfManaged) -> Vec<EventDraft> {
    let fresh = is.disruptions.iter().filter(|(member, it)| {
        it.phase == DisruptionPhase::Updating && was.disruptions.get(member) != Some(it)
    });
    let each = fresh.filter_map(|(member, absence)| {
        let verb = match absence.action {
            UpdateAction::Restart(_) => "Restarting",
            UpdateAction::Replace(_) => "Replacing",
            _ => return None,
        };
        Some(normal("MemberRestart", format!("{verb} {}.", member.name(cluster))))
    });
    each.collect()
}

fn chores(cluster: &str, was: &SelfManaged, is: &SelfManaged) -> Vec<EventDraft> {
    let failure = is.copy_failures.as_ref().filter(|_| is.copy_failures != was.copy_failures).map(
        |(_, words)| {
            let words = words.trim_end_matches('.');
            warning("ReplicaMoveFailed", format!("The replica stays, and is tried again: {words}."))
        },
    );
    let fresh = is.tasks.iter().filter(|(key, _)| !was.tasks.contains_key(*key));
    let begun = fresh.filter_map(|(_, chore)| {
        let CoordinatorTask::Copy { shard, to, replaces, .. } = chore else { return None };
        let to = to.name(cluster);
        Some(match replaces {
            true => normal("ReplicaMove", format!("Moving a replica of {shard} to {to}.")),
            false => normal(
                "ReplicaCopy",
                format!("{shard} has one replica, so {to} gets a spare for a while."),
            ),
        })
    });
    failure.into_iter().chain(begun).collect()
}

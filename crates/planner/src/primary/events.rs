//! The events that a change of the record stands for in a cluster with a primary.

use quorate_api::{
    Cause, DesiredState, History, LogTraits, MemberRecord, Ordinal, Record, Stage, Step, Vote,
};

use super::context::Rules;
use crate::shared::events::{self, EventDraft, normal, transactions, warning};

pub(crate) fn events(
    cluster: &str,
    rules: &dyn Rules,
    log: LogTraits,
    old: Option<&Record>,
    new: &Record,
) -> Vec<EventDraft> {
    let mut all = Vec::new();
    if old.is_none_or(|old| rules.begins_stage(old, new)) {
        all.extend(stage(cluster, old, new));
    }
    let Some(old) = old else { return all };
    if let (Stage::Creating { .. }, Stage::Fencing { .. }, Some(source)) =
        (&old.stage, &new.stage, &new.restored)
    {
        all.push(events::restored(source));
    }
    for (member, before) in &old.members {
        let name = member.name(cluster);
        let Some(after) = new.members.get(member) else {
            all.push(events::member_removed(&name));
            continue;
        };
        let was_rebuilt = old.rollout.rebuild.as_ref().is_some_and(|order| order.member == *member);
        let change = MemberChange { cluster, name: &name, log, before, after };
        if before.disk == after.disk {
            all.extend(change.desired_state_event());
        } else if !was_rebuilt {
            all.extend(change.new_disk_events());
        }
        let has_won_vote = before.vote != Vote::Counted && after.vote == Vote::Counted;
        if has_won_vote && after.desired_state == DesiredState::Follow {
            all.push(events::voter_added(&name));
        }
    }
    all.extend(rules.events(cluster, old, new));
    all.extend(durability(old, new));
    all.extend(events::rollout(cluster, log, old, new));
    all
}

fn stage(cluster: &str, old: Option<&Record>, new: &Record) -> Option<EventDraft> {
    let name = |member: &Ordinal| member.name(cluster);
    let epoch = new.epoch;
    let latest = name(&new.terms.last()?.member);
    match (old.map(|old| &old.stage), &new.stage) {
        (_, Stage::Fencing { cause }) => epoch_opened(cluster, *cause, &latest, epoch),
        (_, Stage::Promoting { .. }) => {
            let message = format!("{latest} is chosen as the primary of epoch {epoch}.");
            Some(normal("PrimaryChosen", message))
        }
        (Some(Stage::Promoting { cause: Cause::Switchover { to } }), Stage::Serving { .. })
            if new.primary() != Some(*to) =>
        {
            let message = format!("{} did not take over. {latest} takes writes.", name(to));
            Some(warning("SwitchoverAbandoned", message))
        }
        (Some(Stage::Promoting { cause }), Stage::Serving { .. }) => {
            promoted(*cause, &latest, possible_loss(cluster, new))
        }
        (Some(Stage::Serving { step: before }), Stage::Serving { step: after }) => {
            match (before, after) {
                // A primary that pauses for itself is not switching over: the cluster is stopping.
                (_, Some(Step::Pause { to })) if new.primary() == Some(*to) => None,
                (None, Some(Step::CatchUp { to } | Step::Pause { to })) => {
                    let message = format!("{latest} hands over to {}.", name(to));
                    Some(normal("SwitchoverStarted", message))
                }
                (Some(Step::CatchUp { to } | Step::Pause { to }), None) => Some(warning(
                    "SwitchoverAbandoned",
                    format!("{} did not take over, and {latest} stays the primary.", name(to)),
                )),
                _ => None,
            }
        }
        _ => None,
    }
}

fn epoch_opened(cluster: &str, cause: Cause, deposed: &str, epoch: u64) -> Option<EventDraft> {
    let why = match cause {
        Cause::Stopped => "its server stopped",
        Cause::DiskLost => "its disk is lost",
        Cause::DiskFault => "its disk is hung or full",
        Cause::Refused => "its port is closed",
        Cause::Silent => "its replicas do not hear from it",
        Cause::Backlog { to } => {
            let message = format!(
                "Choosing again in epoch {epoch}: {deposed} is still applying what it has received, \
                 and {} has applied all of it.",
                to.name(cluster)
            );
            return Some(normal("SuccessorChanged", message));
        }
        Cause::RecordLost => {
            let message = format!("Rebuilt the record from the members, in epoch {epoch}.");
            return Some(warning("RecordRebuilt", message));
        }
        Cause::Creation | Cause::Switchover { .. } | Cause::Recovery | Cause::Restart => {
            return None;
        }
    };
    Some(warning("FailoverStarted", format!("Replacing {deposed} in epoch {epoch}: {why}.")))
}

fn promoted(cause: Cause, primary: &str, loss: Option<String>) -> Option<EventDraft> {
    let message = format!("{primary} is the primary and takes writes.");
    Some(match (cause, loss) {
        (Cause::Creation, _) => return None,
        (Cause::Recovery, _) => warning(
            "Recovered",
            format!("{message} Writes that only other members hold are not in the cluster."),
        ),
        (Cause::RecordLost, _) => normal("WritesResumed", message),
        (Cause::Switchover { .. }, _) => normal("SwitchoverCompleted", message),
        (_, Some(loss)) => warning("FailoverCompleted", format!("{message} {loss}")),
        (Cause::Restart, None) => normal("WritesResumed", message),
        (_, None) => normal("FailoverCompleted", message),
    })
}

/// What a failover may have lost, when commits did not wait for a replica.
fn possible_loss(cluster: &str, record: &Record) -> Option<String> {
    let [.., ended, current] = record.terms.as_slice() else { return None };
    (ended.lossy && ended.member != current.member).then(|| {
        format!(
            "Commits did not wait for a replica, so any that {} acknowledged after {}:{} are lost. \
             If there are any, it is quarantined when it returns, and the status says how many.",
            ended.member.name(cluster),
            ended.source,
            current.base.last(&ended.source)
        )
    })
}

/// One member's entry in two successive records.
struct MemberChange<'a> {
    cluster: &'a str,
    name: &'a str,
    log: LogTraits,
    before: &'a MemberRecord,
    after: &'a MemberRecord,
}

impl MemberChange<'_> {
    fn new_disk_events(&self) -> Vec<EventDraft> {
        let name = self.name;
        match &self.before.desired_state {
            DesiredState::Erase { tail } => Vec::from_iter(self.tail_saved(tail)),
            DesiredState::Copy(order) if order.rewind => {
                let message = format!("{name} gets a fresh copy. Its log says why.");
                let failure = warning("RewindFailed", message);
                self.tail_saved(&order.tail).into_iter().chain([failure]).collect()
            }
            _ => vec![warning(
                "DiskLost",
                format!(
                    "{name} has a new disk. It rejoins, and votes again once it has caught up."
                ),
            )],
        }
    }

    fn desired_state_event(&self) -> Option<EventDraft> {
        let Self { cluster, name, log, .. } = *self;
        match (&self.before.desired_state, &self.after.desired_state) {
            (DesiredState::Copy(order), DesiredState::Follow) => self.tail_saved(&order.tail),
            (DesiredState::Quarantine { .. }, DesiredState::Follow) => Some(normal(
                "QuarantineLifted",
                format!("The primary now holds all that {name} does, so it follows again."),
            )),
            (DesiredState::Quarantine { .. }, DesiredState::Quarantine { .. }) => None,
            (_, DesiredState::Quarantine { errant }) => Some(warning(
                "ErrantGTIDsDetected",
                format!(
                    "{name} is quarantined: it has {} that the primary lacks.",
                    transactions(errant, log)
                ),
            )),
            (DesiredState::Copy(old), DesiredState::Copy(new)) if old.number == new.number => None,
            (_, DesiredState::Copy(order)) if order.rewind => Some(normal(
                "RewindStarted",
                format!(
                    "{name} is rewound to where it diverged from {}.",
                    order.donor.name(cluster)
                ),
            )),
            (_, DesiredState::Copy(order)) => Some(normal(
                "CopyStarted",
                format!("{name} copies the data from {}.", order.donor.name(cluster)),
            )),
            _ => None,
        }
    }

    fn tail_saved(&self, tail: &History) -> Option<EventDraft> {
        let Self { cluster, name, log, .. } = *self;
        let message = format!(
            "{name} had {} that the primary lacks, and rejoins without them. They are saved, and \
             \"quorate errant {cluster} {name}\" shows them.",
            transactions(tail, log)
        );
        (!tail.is_empty()).then(|| warning("TailSaved", message))
    }
}

fn durability(old: &Record, new: &Record) -> Option<EventDraft> {
    match (old.quorum.is_lossless(), new.quorum.is_lossless()) {
        (true, false) => Some(warning(
            "DurabilityLowered",
            "Commits no longer wait for a replica: losing the primary's disk loses writes.".into(),
        )),
        (false, true) if old.bootstrapped => Some(normal(
            "DurabilityRestored",
            "Replicas hold every acknowledged write, and commits wait for them.".into(),
        )),
        _ => None,
    }
}

//! The events that a change of the record stands for.

use quorate_api::{
    Cause, DesiredState, EventType, History, LogTraits, MemberRecord, Ordinal, Rebuild, Record,
    Source, Stage, Step, UpdateAction, Vote,
};

/// An event, but for its time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventDraft {
    /// Whether it needs attention.
    pub kind: EventType,
    /// What, in one word.
    pub reason: &'static str,
    /// What, for people.
    pub message: String,
}

pub(crate) fn normal(reason: &'static str, message: String) -> EventDraft {
    EventDraft { kind: EventType::Normal, reason, message }
}

pub(crate) fn warning(reason: &'static str, message: String) -> EventDraft {
    EventDraft { kind: EventType::Warning, reason, message }
}

/// "3 transactions (source:1-3)", leaving out Quorate's own empty ones, and cut to a line or two.
pub(crate) fn transactions(history: &History, log: LogTraits) -> String {
    const LONGEST: usize = 400;
    let history = history.clone().only(|source| matches!(source, Source::Server(_)));
    let mut set = history.to_string();
    if set.len() > LONGEST {
        set.truncate(set.floor_char_boundary(LONGEST));
        set.push('…');
    }
    match history.count() {
        0 => "only empty transactions".to_owned(),
        1 => format!("1 {} ({set})", log.unit[0]),
        count => format!("{count} {} ({set})", log.unit[1]),
    }
}

/// What happened between one stored record and the next.
pub fn events(
    cluster: &str,
    log: LogTraits,
    old: Option<&Record>,
    new: &Record,
) -> Vec<EventDraft> {
    let mut events = Vec::new();
    // A group that halts opens one more epoch for the same cause.
    let is_news =
        |old: &Record| old.stage != new.stage || old.epoch != new.epoch && new.group.is_none();
    if old.is_none_or(is_news) && new.self_managed.is_none() {
        events.extend(stage(cluster, old, new));
    }
    let Some(old) = old else { return events };
    if new.self_managed.is_some() {
        return [rollout(cluster, log, old, new), crate::self_managed::events(cluster, old, new)]
            .concat();
    }
    if let (Stage::Creating { .. }, Stage::Fencing { .. }, Some(source)) =
        (&old.stage, &new.stage, &new.restored)
    {
        events.push(normal("Restored", format!("Restored the data from {source}.")));
    }
    for (member, was) in &old.members {
        let name = member.name(cluster);
        let is_rebuilt = old.rollout.rebuild.as_ref().is_some_and(|it| it.member == *member);
        match new.members.get(member) {
            Some(is) => events.extend(seat(cluster, log, &name, was, is, is_rebuilt)),
            None => events.push(normal("MemberRemoved", format!("{name} has left the cluster."))),
        }
    }
    events.extend(crate::group::events(cluster, old, new));
    events.extend(durability(old, new));
    events.extend(rollout(cluster, log, old, new));
    events
}

fn stage(cluster: &str, old: Option<&Record>, new: &Record) -> Option<EventDraft> {
    let name = |member: Ordinal| member.name(cluster);
    let epoch = new.epoch;
    let latest = name(new.terms.last()?.member);
    Some(match (old.map(|old| &old.stage), &new.stage) {
        (_, Stage::Fencing { cause }) => {
            let why = match cause {
                Cause::Stopped => "its server stopped",
                Cause::DiskLost => "its disk is lost",
                Cause::Refused => "its port is closed",
                Cause::Silent => "its replicas do not hear from it",
                Cause::RecordLost => {
                    let message = format!("Rebuilt the record from the members, in epoch {epoch}.");
                    return Some(warning("RecordRebuilt", message));
                }
                Cause::Creation | Cause::Switchover { .. } | Cause::Recovery | Cause::Restart => {
                    return None;
                }
            };
            warning("FailoverStarted", format!("Replacing {latest} in epoch {epoch}: {why}."))
        }
        (_, Stage::Promoting { .. }) => {
            normal("PrimaryChosen", format!("{latest} is chosen as the primary of epoch {epoch}."))
        }
        (Some(Stage::Promoting { cause }), Stage::Serving { .. }) => {
            let message = format!("{latest} is the primary and takes writes.");
            match (cause, possible_loss(cluster, new)) {
                (Cause::Creation, _) => return None,
                (Cause::Recovery, _) => warning(
                    "Recovered",
                    format!(
                        "{message} Writes that only other members hold are not in the cluster."
                    ),
                ),
                (Cause::RecordLost, _) => normal("WritesResumed", message),
                (Cause::Switchover { .. }, _) => normal("SwitchoverCompleted", message),
                (_, Some(loss)) => warning("FailoverCompleted", format!("{message} {loss}")),
                (Cause::Restart, None) => normal("WritesResumed", message),
                (_, None) => normal("FailoverCompleted", message),
            }
        }
        (Some(Stage::Serving { step: was }), Stage::Serving { step: is }) => match (was, is) {
            // It hands over to nobody: the cluster is stopping.
            (_, Some(Step::Pause { to })) if new.primary() == Some(*to) => return None,
            (None, Some(Step::CatchUp { to } | Step::Pause { to })) => {
                normal("SwitchoverStarted", format!("{latest} hands over to {}.", name(*to)))
            }
            (Some(Step::CatchUp { to } | Step::Pause { to }), None) => warning(
                "SwitchoverAbandoned",
                format!("{} did not take over, and {latest} stays the primary.", name(*to)),
            ),
            _ => return None,
        },
        _ => return None,
    })
}

/// What a failover may have lost, when commits did not wait for a replica.
fn possible_loss(cluster: &str, record: &Record) -> Option<String> {
    let [.., ended, reign] = record.terms.as_slice() else { return None };
    (ended.lossy && ended.member != reign.member).then(|| {
        format!(
            "Commits did not wait for a replica, so any that {} acknowledged after {}:{} are lost. \
             If it has any, it is quarantined when it returns, with their number.",
            ended.member.name(cluster),
            ended.source,
            reign.base.last(&ended.source)
        )
    })
}

fn seat(
    cluster: &str,
    log: LogTraits,
    name: &str,
    was: &MemberRecord,
    is: &MemberRecord,
    is_rebuilt: bool,
) -> Vec<EventDraft> {
    let mut events = Vec::new();
    let saved = |tail: &History| {
        let message = format!(
            "{name} had {} that the primary lacks, and rejoins without them. They are saved, and \
             \"quorate errant {cluster} {name}\" shows them.",
            transactions(tail, log)
        );
        (!tail.is_empty()).then(|| warning("TailSaved", message))
    };
    match (&was.desired_state, &is.desired_state) {
        _ if was.disk != is.disk && is_rebuilt => {}
        (DesiredState::Erase { tail }, _) if was.disk != is.disk => events.extend(saved(tail)),
        (DesiredState::Copy(order), _) if was.disk != is.disk && order.rewind => {
            events.extend(saved(&order.tail));
            events.push(warning(
                "RewindFailed",
                format!("{name} gets a fresh copy. Its log says why."),
            ));
        }
        _ if was.disk != is.disk => events.push(warning(
            "DiskLost",
            format!("{name} has a new disk. It rejoins, and votes again once it has caught up."),
        )),
        (DesiredState::Copy(order), DesiredState::Follow) => events.extend(saved(&order.tail)),
        (DesiredState::Quarantine { .. }, DesiredState::Follow) => events.push(normal(
            "QuarantineLifted",
            format!("The primary now holds all that {name} does, so it follows again."),
        )),
        (DesiredState::Quarantine { .. }, DesiredState::Quarantine { .. }) => {}
        (_, DesiredState::Quarantine { errant }) => events.push(warning(
            "ErrantGTIDsDetected",
            format!(
                "{name} is quarantined: it has {} that the primary lacks.",
                transactions(errant, log)
            ),
        )),
        (DesiredState::Copy(old), DesiredState::Copy(order)) if old.number == order.number => {}
        (_, DesiredState::Copy(order)) if order.rewind => events.push(normal(
            "RewindStarted",
            format!("{name} is rewound to where it parted from {}.", order.donor.name(cluster)),
        )),
        (_, DesiredState::Copy(order)) => events.push(normal(
            "CopyStarted",
            format!("{name} copies the data from {}.", order.donor.name(cluster)),
        )),
        _ => {}
    }
    if was.vote != Vote::Counted
        && is.vote == Vote::Counted
        && is.desired_state == DesiredState::Follow
    {
        events.push(normal("VoterAdded", format!("{name} has caught up, and votes.")));
    }
    events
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

fn rollout(cluster: &str, log: LogTraits, old: &Record, new: &Record) -> Vec<EventDraft> {
    let (was, is) = (&old.rollout, &new.rollout);
    let mut events = Vec::new();
    if let Some(trial) = is.canary.as_ref().filter(|_| is.canary != was.canary) {
        let name = trial.member.name(cluster);
        events.push(match &trial.refusal {
            Some(words) => warning("SettingsRefused", format!("{name} refused them: {words}")),
            None => normal("SettingsTrial", format!("{name} tries the new settings first.")),
        });
    }
    if was.settings != is.settings && new.bootstrapped {
        events.push(normal("SettingsAccepted", "Every member gets the new settings.".into()));
    }
    if let Some(turn) = is.update.as_ref().filter(|_| is.update != was.update) {
        let name = turn.member.name(cluster);
        events.extend(match turn.action {
            UpdateAction::Restart(_) | UpdateAction::RestartAsPrimary(_) => {
                Some(normal("MemberRestart", format!("Restarting {name}.")))
            }
            UpdateAction::Replace(_) => Some(normal("MemberRestart", format!("Replacing {name}."))),
            UpdateAction::Prepare | UpdateAction::Rebuild | UpdateAction::Remove => None,
        });
    }
    if let Some(Rebuild { member, .. }) = is.rebuild.as_ref().filter(|_| was.rebuild.is_none()) {
        let name = member.name(cluster);
        events.push(match new.members.get(member).map(|seat| &seat.desired_state) {
            Some(DesiredState::Quarantine { errant }) => warning(
                "ErrantMemberRebuild",
                format!(
                    "{name} gets a fresh copy, without {}. What its logs hold of that is saved first, and \"quorate \
                     errant {cluster} {name}\" shows it.",
                    transactions(errant, log)
                ),
            ),
            _ => normal("MemberRebuild", format!("{name} gets a fresh copy of the data.")),
        });
    }
    // A cover for a member that follows stands in for transactions that change no row.
    let is_quarantined = |member| {
        new.members
            .get(&member)
            .is_some_and(|seat| matches!(seat.desired_state, DesiredState::Quarantine { .. }))
    };
    let new_cover = is.inject_empty.as_ref().filter(|_| is.inject_empty != was.inject_empty);
    if let Some(cover) = new_cover.filter(|cover| is_quarantined(cover.member)) {
        let message = format!(
            "The primary commits empty transactions in place of {} of {}, which keeps their changes.",
            transactions(&cover.transactions, log),
            cover.member.name(cluster)
        );
        events.push(warning("ErrantGTIDsInjectEmpty", message));
    }
    events
}

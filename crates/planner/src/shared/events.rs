//! Events, and those that a change of the record stands for in every kind of cluster.

use quorate_api::{
    DesiredState, EventType, History, LogTraits, Ordinal, Record, Source, UpdateAction,
};

/// An event that has no time yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventDraft {
    /// Whether the event needs attention.
    pub kind: EventType,
    /// What happened in one word, for programs.
    pub reason: &'static str,
    /// What happened in a sentence, for people.
    pub message: String,
}

pub(crate) fn normal(reason: &'static str, message: String) -> EventDraft {
    EventDraft { kind: EventType::Normal, reason, message }
}

pub(crate) fn warning(reason: &'static str, message: String) -> EventDraft {
    EventDraft { kind: EventType::Warning, reason, message }
}

pub(crate) fn restored(source: &str) -> EventDraft {
    normal("Restored", format!("Restored the data from {source}."))
}

pub(crate) fn member_removed(name: &str) -> EventDraft {
    normal("MemberRemoved", format!("{name} has left the cluster."))
}

pub(crate) fn voter_added(name: &str) -> EventDraft {
    normal("VoterAdded", format!("{name} has caught up, and votes."))
}

/// The event for an update that begins, if the update restarts the member.
pub(crate) fn member_restart(name: &str, action: &UpdateAction) -> Option<EventDraft> {
    let verb = match action {
        UpdateAction::Restart(_) | UpdateAction::RestartAsPrimary(_) => "Restarting",
        UpdateAction::Replace(_) => "Replacing",
        UpdateAction::Prepare | UpdateAction::Rebuild | UpdateAction::Remove => return None,
    };
    Some(normal("MemberRestart", format!("{verb} {name}.")))
}

/// Describes a history as "3 transactions (source:1-3)", cut to a line or two. Markers and barriers
/// are left out.
pub(crate) fn transactions(history: &History, log: LogTraits) -> String {
    const LONGEST: usize = 400;
    let history = history.clone().only(|source| matches!(source, Source::Server(_)));
    let mut set = history.to_string();
    if set.len() > LONGEST {
        set.truncate(set.floor_char_boundary(LONGEST));
        set.push('…');
    }
    let [singular, plural] = log.unit;
    match history.count() {
        0 => "only empty transactions".to_owned(),
        1 => format!("1 {singular} ({set})"),
        count => format!("{count} {plural} ({set})"),
    }
}

/// The events for what changed in the record's rollout.
pub(crate) fn rollout(
    cluster: &str,
    log: LogTraits,
    old: &Record,
    new: &Record,
) -> Vec<EventDraft> {
    let (before, after) = (&old.rollout, &new.rollout);
    let mut events = Vec::new();
    if let Some(canary) = after.canary.as_ref().filter(|_| after.canary != before.canary) {
        let name = canary.member.name(cluster);
        events.push(match &canary.refusal {
            Some(reason) => {
                warning("SettingsRefused", format!("{name} refused the new settings: {reason}"))
            }
            None => normal("SettingsTrial", format!("{name} tries the new settings first.")),
        });
    }
    if before.settings != after.settings && new.bootstrapped {
        events.push(normal("SettingsAccepted", "Every member gets the new settings.".into()));
    }
    if let Some(update) = after.update.as_ref().filter(|_| after.update != before.update) {
        events.extend(member_restart(&update.member.name(cluster), &update.action));
    }
    if let Some(rebuild) = after.rebuild.as_ref().filter(|_| before.rebuild.is_none()) {
        let name = rebuild.member.name(cluster);
        events.push(match errant(new, rebuild.member) {
            Some(errant) => warning(
                "ErrantMemberRebuild",
                format!(
                    "{name} gets a fresh copy, without {}. Those that its logs hold are saved \
                     first, and \"quorate errant {cluster} {name}\" shows them.",
                    transactions(errant, log)
                ),
            ),
            None => normal("MemberRebuild", format!("{name} gets a fresh copy of the data.")),
        });
    }
    // For a member that is not quarantined, the empty transactions stand in for ones that change no
    // row. That is not worth an event.
    if let Some(order) = &after.inject_empty
        && after.inject_empty != before.inject_empty
        && errant(new, order.member).is_some()
    {
        let message = format!(
            "The primary commits empty transactions in place of {} of {}, which keeps their changes.",
            transactions(&order.transactions, log),
            order.member.name(cluster)
        );
        events.push(warning("ErrantGTIDsInjectEmpty", message));
    }
    events
}

fn errant(record: &Record, member: Ordinal) -> Option<&History> {
    match &record.members.get(&member)?.desired_state {
        DesiredState::Quarantine { errant } => Some(errant),
        _ => None,
    }
}

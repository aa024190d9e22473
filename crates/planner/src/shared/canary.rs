//! New settings go to one member first, the canary, and to the others only once it runs on them.

use quorate_api::{Canary, Ordinal, Record, Rollout};
use quorate_protocol::{Activity, Server, SettingsState};

use super::facts::{Facts, is_down_with_problem};

/// What a kind of cluster asks of its canary.
pub(crate) trait CanaryRules {
    /// The member that would be the canary for new settings, if any can be.
    fn choose_canary(&self) -> Option<Ordinal>;

    /// Whether the member stays the canary. It must stay while it is down for its own restart, or a
    /// setting that stops servers would move on to the next member.
    fn can_stay_canary(&self, member: Ordinal) -> bool;

    /// Whether a canary that reports `state` has shown that the settings work.
    fn has_passed(&self, member: Ordinal, state: &SettingsState) -> bool;
}

/// The rollout after the canary's next step. Returns `None` while the canary has no result yet, and
/// while its refusal stands.
pub(crate) fn next_rollout(facts: &Facts, rules: &impl CanaryRules) -> Option<Rollout> {
    let (goal, rollout) = (facts.view.goal, &facts.record.rollout);
    let mut next = Rollout { skipped_canary: are_untried(facts), canary: None, ..rollout.clone() };
    if rollout.settings == goal.settings {
        return Some(next);
    }
    // A newer spec may have fixed the cause of a refusal, so it gets a canary of its own.
    let current = rollout.canary.as_ref().filter(|canary| {
        canary.settings == goal.settings
            && (canary.refusal.is_none() || canary.generation == goal.generation)
    });
    let settings = goal.settings.clone();
    let generation = goal.generation;
    match current {
        Some(canary) if canary.refusal.is_some() => return None,
        Some(&Canary { member, .. }) if rules.can_stay_canary(member) => {
            match result(facts, rules, member)? {
                Ok(()) => (next.settings, next.skipped_canary) = (settings, false),
                Err(reason) => {
                    next.canary =
                        Some(Canary { member, settings, generation, refusal: Some(reason) });
                }
            }
        }
        _ => {
            let start = |member| Canary { member, settings, generation, refusal: None };
            next.canary = rules.choose_canary().map(start);
        }
    }
    Some(next)
}

/// Whether the canary has accepted or refused its settings, once that is known.
fn result(facts: &Facts, rules: &impl CanaryRules, member: Ordinal) -> Option<Result<(), String>> {
    // An instance of an earlier spec may lack the memory or the parameter, so it proves nothing.
    if facts.view.outdated_instance(member).is_some() {
        return None;
    }
    // A new disk has no good settings to fall back on, so its server refuses by not starting.
    if let Some(reason) = start_failure(facts, member) {
        return Some(Err(reason.clone()));
    }
    match facts.settings_state(member)? {
        SettingsState::Refused(reason) => Some(Err(reason.clone())),
        state => rules.has_passed(member, state).then_some(Ok(())),
    }
}

/// Gives new settings to every member at once when a canary would protect nothing: before the first
/// client, or while the present settings keep servers from starting.
pub(crate) fn skip(facts: &Facts) -> Option<Record> {
    let wanted = &facts.view.goal.settings;
    let protects_nothing =
        || !facts.record.bootstrapped || no_server_starts(facts) || untried_settings_fail(facts);
    (facts.record.rollout.settings != *wanted && protects_nothing()).then(|| {
        let mut next = facts.next_revision();
        next.rollout.settings = wanted.clone();
        next.rollout.canary = None;
        next.rollout.skipped_canary = true;
        next
    })
}

fn no_server_starts(facts: &Facts) -> bool {
    let is_down = |member| facts.view.observations.get(member).is_some_and(is_down_with_problem);
    facts.record.members.keys().all(is_down)
}

/// Whether settings that skipped the canary may be what keeps a member down. A canary for their
/// correction could then wait forever for that very member.
fn untried_settings_fail(facts: &Facts) -> bool {
    are_untried(facts)
        && refusal(facts).is_none()
        && non_canaries(facts).any(|member| start_failure(facts, member).is_some())
}

/// Whether the common settings skipped the canary, and no member has run on them since.
pub(crate) fn are_untried(facts: &Facts) -> bool {
    let runs_on_them = |member| facts.settings_state(member) == Some(&SettingsState::Applied);
    facts.record.rollout.skipped_canary && !non_canaries(facts).any(runs_on_them)
}

fn non_canaries(facts: &Facts) -> impl Iterator<Item = Ordinal> {
    facts.record.members.keys().copied().filter(|member| !facts.is_canary(*member))
}

/// Why the member does not start, or take its copy, on the settings that the record gives it.
pub(crate) fn start_failure<'a>(facts: &Facts<'a>, member: Ordinal) -> Option<&'a String> {
    let seen = facts.observation(member).filter(|seen| {
        seen.server != Server::Running || seen.replication.activity == Activity::Copying
    })?;
    let tried = seen.record.as_ref()?.rollout.settings_of(member);
    seen.problem.as_ref().filter(|_| tried == facts.record.rollout.settings_of(member))
}

/// The member that refuses the goal's settings, and its server's reason.
pub(crate) fn refusal<'a>(facts: &Facts<'a>) -> Option<(Ordinal, &'a str)> {
    let (goal, rollout) = (facts.view.goal, &facts.record.rollout);
    if rollout.settings == goal.settings {
        return refusal_of_common_settings(facts);
    }
    let canary = rollout.canary.as_ref().filter(|canary| canary.settings == goal.settings)?;
    Some((canary.member, canary.refusal.as_ref()?))
}

/// A member that refuses settings which have passed the canary or skipped it, and its reason.
pub(crate) fn refusal_of_common_settings<'a>(facts: &Facts<'a>) -> Option<(Ordinal, &'a str)> {
    let mut up_to_date = facts.view.goal.members.iter().copied().filter(|member| {
        !facts.is_canary(*member) && facts.view.outdated_instance(*member).is_none()
    });
    up_to_date.find_map(|member| match facts.settings_state(member)? {
        SettingsState::Refused(reason) => Some((member, reason.as_str())),
        _ => None,
    })
}

/// Tells the user why the goal's settings are not in effect.
pub(crate) fn explain_refusal(cluster: &str, facts: &Facts) -> Option<String> {
    let (member, reason) = refusal(facts)?;
    let (name, reason) = (member.name(cluster), reason.trim_end_matches('.'));
    Some(if facts.record.rollout.canary.is_some() {
        format!("{name} refused the new settings, so no other member got them: {reason}.")
    } else {
        format!("{name} does not run on its settings: {reason}.")
    })
}

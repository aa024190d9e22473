//! New settings go to one replica first, and to the others only once it runs on them.

use quorate_api::{Canary, DesiredState, Ordinal, Record};
use quorate_protocol::{Activity, Server, SettingsState};

use crate::primary::rollout;
use crate::shared::facts::{Facts, cannot_start};

/// A trial protects nothing before the first client, or while the present settings are no good.
pub(crate) fn skip(facts: &Facts) -> Option<Record> {
    let wanted = &facts.view.goal.settings;
    let is_futile = || !facts.record.bootstrapped || none_starts(facts) || needs_cure(facts);
    (facts.record.rollout.settings != *wanted && is_futile()).then(|| {
        let mut next = facts.next_revision();
        (next.rollout.settings, next.rollout.canary) = (wanted.clone(), None);
        next.rollout.skipped_canary = true;
        next
    })
}

fn none_starts(facts: &Facts) -> bool {
    let seen = facts.view.observations;
    facts.record.members.keys().all(|member| seen.get(member).is_some_and(rollout::is_stranded))
}

/// Whether untried settings may be what keeps a member down. A trial of their cure could wait for
/// that very member.
fn needs_cure(facts: &Facts) -> bool {
    is_untried(facts)
        && refusal(facts).is_none()
        && not_on_trial(facts).any(|member| failure(facts, member).is_some())
}

pub(crate) fn is_untried(facts: &Facts) -> bool {
    facts.record.rollout.skipped_canary
        && not_on_trial(facts)
            .all(|member| facts.settings_state(member) != Some(&SettingsState::Applied))
}

fn not_on_trial<'a>(facts: &Facts<'a>) -> impl Iterator<Item = Ordinal> + use<'a> {
    let now = &facts.record.rollout;
    facts.record.members.keys().copied().filter(move |it| *now.settings_of(*it) == now.settings)
}

/// Why it does not start, or take its copy, on the settings that the record gives it.
pub(crate) fn failure<'a>(facts: &Facts<'a>, member: Ordinal) -> Option<&'a String> {
    let seen = facts.observation(member).filter(|seen| {
        seen.server != Server::Running || seen.replication.activity == Activity::Copying
    })?;
    let theirs = seen.record.as_ref()?.rollout.settings_of(member);
    seen.problem.as_ref().filter(|_| theirs == facts.record.rollout.settings_of(member))
}

/// Frees a member that its trial keeps down, because the choice of a primary may be waiting for it.
pub(crate) fn withdraw(facts: &Facts) -> Option<Record> {
    let trial = facts.record.rollout.canary.as_ref().filter(|trial| trial.refusal.is_none())?;
    failure(facts, trial.member).filter(|_| !facts.is_steady())?;
    let mut next = facts.next_revision();
    next.rollout.canary = None;
    Some(next)
}

pub(crate) fn advance(facts: &Facts) -> Option<Record> {
    let (goal, now) = (facts.view.goal, &facts.record.rollout);
    let mut next = facts.next_revision();
    next.rollout.skipped_canary = is_untried(facts);
    let open = now.canary.as_ref().filter(|trial| {
        trial.settings == goal.settings
            && (trial.refusal.is_none() || trial.generation == goal.generation)
    });
    next.rollout.canary = match open {
        _ if !facts.is_steady() => return None,
        _ if now.settings == goal.settings => None,
        Some(trial) if trial.refusal.is_some() => return None,
        Some(trial) if may_go_on(facts, trial.member) => match verdict(facts, trial.member)? {
            Ok(()) => {
                (next.rollout.settings, next.rollout.skipped_canary) =
                    (trial.settings.clone(), false);
                None
            }
            Err(refusal) => Some(Canary {
                refusal: Some(refusal),
                generation: goal.generation,
                ..trial.clone()
            }),
        },
        _ => candidate(facts).filter(|_| !facts.has_quarantine()).map(|member| Canary {
            member,
            settings: goal.settings.clone(),
            generation: goal.generation,
            refusal: None,
        }),
    };
    (next.rollout != *now).then_some(next)
}

/// Only an instance of the present spec can judge: another may lack the memory or the parameter.
fn verdict(facts: &Facts, member: Ordinal) -> Option<Result<(), String>> {
    if facts.view.outdated_instance(member).is_some() {
        return None;
    }
    // A new disk has no good settings to fall back on.
    if let Some(words) = failure(facts, member) {
        return Some(Err(words.clone()));
    }
    match facts.settings_state(member)? {
        SettingsState::Applied if rollout::is_back(facts, member) => Some(Ok(())),
        // It has taken all that a replica can.
        SettingsState::PrimaryFirst(_) if rollout::is_back(facts, member) => {
            (facts.record.primary() != Some(member)).then_some(Ok(()))
        }
        SettingsState::Refused(words) => Some(Err(words.clone())),
        _ => None,
    }
}

/// A member that is away for its turn keeps the trial, or a fatal setting would go to the next.
fn may_go_on(facts: &Facts, member: Ordinal) -> bool {
    let is_away = facts.record.rollout.action_of(member).is_some();
    let follows = facts
        .record
        .members
        .get(&member)
        .is_some_and(|seat| seat.desired_state == DesiredState::Follow);
    is_fit(facts, member) || is_away && follows && facts.record.primary() != Some(member)
}

fn is_fit(facts: &Facts, member: Ordinal) -> bool {
    let (Some(seat), Some(seen)) = (facts.record.members.get(&member), facts.observation(member))
    else {
        return false;
    };
    if facts.record.primary() == Some(member) {
        return rollout::is_alone(facts);
    }
    facts.view.goal.members.contains(&member)
        && seat.desired_state == DesiredState::Follow
        && seen.server != Server::Empty
        && seen.replication.failure.is_none()
        && !cannot_start(seen)
}

/// The one that a rollout would take first, which is also the last to succeed the primary.
pub(crate) fn candidate(facts: &Facts) -> Option<Ordinal> {
    let fit = facts.record.members.keys().copied().filter(|member| is_fit(facts, *member));
    fit.max_by_key(|member| (facts.is_receiving(*member), facts.is_disrupted(*member), *member))
}

/// Who refuses which of the goal's settings, and in what words.
pub(crate) fn refusal<'a>(facts: &Facts<'a>) -> Option<(Ordinal, &'a str)> {
    let (goal, now) = (facts.view.goal, &facts.record.rollout);
    if now.settings == goal.settings {
        return refuser(facts);
    }
    let trial = now.canary.as_ref().filter(|trial| trial.settings == goal.settings)?;
    Some((trial.member, trial.refusal.as_ref()?))
}

/// A member that refuses settings which had passed their trial, or were never tried.
pub(crate) fn refuser<'a>(facts: &Facts<'a>) -> Option<(Ordinal, &'a str)> {
    let now = &facts.record.rollout;
    let mut judges = facts.view.goal.members.iter().copied().filter(|member| {
        *now.settings_of(*member) == now.settings && facts.view.outdated_instance(*member).is_none()
    });
    judges.find_map(|member| match facts.settings_state(member)? {
        SettingsState::Refused(words) => Some((member, words.as_str())),
        _ => None,
    })
}

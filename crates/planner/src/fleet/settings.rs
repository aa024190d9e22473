//! New settings go to one member first, and to the others only once all that it holds runs on them.

use quorate_api::{Canary, Ordinal, Record};
use quorate_protocol::SettingsState;

use super::{Scene, choice, held_by};
use crate::trial;

pub(super) fn advance(scene: &Scene) -> Option<Record> {
    let (goal, now) = (scene.view.goal, &scene.record.rollout);
    let open = now.canary.as_ref().filter(|trial| {
        trial.settings == goal.settings
            && (trial.refusal.is_none() || trial.generation == goal.generation)
    });
    scene.amend(|next, _| {
        next.rollout.skipped_canary = trial::is_untried(scene);
        next.rollout.canary = match open {
            _ if now.settings == goal.settings => None,
            Some(trial) if trial.refusal.is_some() => Some(trial.clone()),
            Some(trial) if may_go_on(scene, trial.member) => match verdict(scene, trial.member) {
                Some(Ok(())) => {
                    (next.rollout.settings, next.rollout.skipped_canary) =
                        (trial.settings.clone(), false);
                    None
                }
                Some(Err(words)) => Some(Canary {
                    refusal: Some(words),
                    generation: goal.generation,
                    ..trial.clone()
                }),
                None => Some(trial.clone()),
            },
            _ => candidate(scene).map(|member| Canary {
                member,
                settings: goal.settings.clone(),
                generation: goal.generation,
                refusal: None,
            }),
        };
    })
}

/// One that is away for its turn keeps the trial, or a fatal setting would go to the next.
fn may_go_on(scene: &Scene, member: Ordinal) -> bool {
    scene.view.goal.members.contains(&member) && (scene.is_live(member) || scene.is_absent(member))
}

/// Some settings are read only by replicas, so one that holds none would prove too little.
fn candidate(scene: &Scene) -> Option<Ordinal> {
    let chart = scene.chart?;
    let fit = choice::order(scene).into_iter().filter(|member| may_go_on(scene, *member));
    fit.min_by_key(|&member| {
        (scene.leader() == Some(member), held_by(chart, member).next().is_none())
    })
}

fn verdict(scene: &Scene, member: Ordinal) -> Option<Result<(), String>> {
    if scene.view.outdated(member).is_some() {
        return None;
    }
    if let Some(words) = trial::failure(scene, member) {
        return Some(Err(words.clone()));
    }
    match scene.tuning(member)? {
        SettingsState::Applied if scene.is_back(member) => Some(Ok(())),
        SettingsState::Refused(words) => Some(Err(words.clone())),
        _ => None,
    }
}

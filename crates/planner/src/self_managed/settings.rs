//! New settings go to one member first, and to the others only once all that it holds runs on them.

use quorate_api::{Canary, Ordinal, Record};
use quorate_protocol::SettingsState;

use super::{Context, choice, held_by};
use crate::shared::canary;

pub(super) fn advance(context: &Context) -> Option<Record> {
    let (goal, now) = (context.view.goal, &context.record.rollout);
    let open = now.canary.as_ref().filter(|trial| {
        trial.settings == goal.settings
            && (trial.refusal.is_none() || trial.generation == goal.generation)
    });
    context.amend(|next, _| {
        next.rollout.skipped_canary = canary::is_untried(context);
        next.rollout.canary = match open {
            _ if now.settings == goal.settings => None,
            Some(trial) if trial.refusal.is_some() => Some(trial.clone()),
            Some(trial) if may_go_on(context, trial.member) => match verdict(context, trial.member)
            {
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
            _ => candidate(context).map(|member| Canary {
                member,
                settings: goal.settings.clone(),
                generation: goal.generation,
                refusal: None,
            }),
        };
    })
}

/// One that is away for its turn keeps the trial, or a fatal setting would go to the next.
fn may_go_on(context: &Context, member: Ordinal) -> bool {
    context.view.goal.members.contains(&member)
        && (context.is_live(member) || context.is_absent(member))
}

/// Some settings are read only by replicas, so one that holds none would prove too little.
fn candidate(context: &Context) -> Option<Ordinal> {
    let chart = context.chart?;
    let fit = choice::order(context).into_iter().filter(|member| may_go_on(context, *member));
    fit.min_by_key(|&member| {
        (context.leader() == Some(member), held_by(chart, member).next().is_none())
    })
}

fn verdict(context: &Context, member: Ordinal) -> Option<Result<(), String>> {
    if context.view.outdated_instance(member).is_some() {
        return None;
    }
    if let Some(words) = canary::failure(context, member) {
        return Some(Err(words.clone()));
    }
    match context.settings_state(member)? {
        SettingsState::Applied if context.is_back(member) => Some(Ok(())),
        SettingsState::Refused(words) => Some(Err(words.clone())),
        _ => None,
    }
}

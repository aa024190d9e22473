//! What the planner would do to a cluster with a primary for a new goal, told beforehand.

use quorate_api::{Durability, Ordinal};

use super::context::Context;
use super::{canary, rollout};
use crate::shared::certificate;
use crate::shared::forecast::{Forecast, joiners, leavers};
use crate::shared::wait::names;

/// The lines of [`crate::forecast`].
pub(crate) fn forecast(
    cluster: &str,
    context: &Context,
    restart: Option<&str>,
    primary_first: Option<&str>,
) -> Vec<String> {
    const ONE_PAUSE: &str = "Writes pause once,";
    let start = "Start every member, and choose a primary.";
    if let Some(forecast) = Forecast::of_stop_or_start(context, start, restart) {
        return forecast.into_lines(ONE_PAUSE);
    }
    let Some(primary) = context.record.primary() else {
        return vec!["Wait until there is a primary, and plan again then.".to_owned()];
    };
    let mut builder = Builder { cluster, context, primary, forecast: Forecast::default() };
    builder.scale();
    builder.try_settings();
    if let Some(why) = restart {
        builder.restart_primary_last(why);
    }
    if let Some(why) = primary_first {
        builder.restart_primary_first(why);
    }
    let steps = &mut builder.forecast.steps;
    if certificate::blocks_connections(context.view) && restart.or(primary_first).is_some() {
        steps.insert(0, "Wait until the expired certificate is renewed.".to_owned());
    }
    if context.has_quarantine() && !steps.is_empty() {
        steps.insert(0, "Wait until no member is quarantined.".to_owned());
    }
    builder.forecast.into_lines(ONE_PAUSE)
}

struct Builder<'a> {
    cluster: &'a str,
    context: &'a Context<'a>,
    /// The primary after the steps so far.
    primary: Ordinal,
    forecast: Forecast,
}

impl Builder<'_> {
    fn step(&mut self, step: String) {
        self.forecast.steps.push(step);
    }

    fn scale(&mut self) {
        let joiners = joiners(self.context);
        if !joiners.is_empty() {
            let joiners = names(self.cluster, &joiners);
            self.step(format!("Add {joiners}: copy the data, then vote, one at a time."));
        }
        if !self.context.view.goal.members.contains(&self.primary) {
            self.hand_over();
        }
        let leavers = leavers(self.context);
        if !leavers.is_empty() {
            self.step(format!("Remove {}, one voter at a time.", names(self.cluster, &leavers)));
        }
    }

    fn try_settings(&mut self) {
        if self.context.view.goal.settings != self.context.record.rollout.settings {
            let canary = canary::candidate(self.context);
            let canary = canary.map_or("a replica".to_owned(), |member| member.name(self.cluster));
            self.step(format!("Try the settings on {canary}, then give them to any others."));
        }
    }

    fn restart_primary_last(&mut self, why: &str) {
        let (context, primary) = (self.context, self.primary);
        // A new member starts on the new spec, so only those in the record restart.
        let mut members = rollout::order(context);
        members.retain(|member| context.record.members.contains_key(member));
        for &replica in members.iter().filter(|member| **member != primary) {
            self.restart(replica, why);
        }
        if members.contains(&primary) {
            if context.view.goal.members.len() > 1 {
                self.hand_over();
            }
            self.restart(primary, why);
        }
    }

    fn restart_primary_first(&mut self, why: &str) {
        let primary = self.primary;
        let name = primary.name(self.cluster);
        self.step(format!("Restart {name} as the primary ({why})."));
        self.forecast.pauses.push(format!("while {name} restarts"));
        for replica in rollout::order(self.context).into_iter().filter(|member| *member != primary)
        {
            self.restart(replica, why);
        }
    }

    fn hand_over(&mut self) {
        let from = self.primary;
        let others = self.context.view.goal.members.iter().copied().filter(|other| *other != from);
        self.primary = others.min_by_key(|other| self.context.may_differ(*other)).unwrap_or(from);
        let (old, new) = (from.name(self.cluster), self.primary.name(self.cluster));
        self.step(format!("Switch over from {old} to {new}."));
        self.forecast.pauses.push("for the switchover".to_owned());
    }

    fn restart(&mut self, member: Ordinal, why: &str) {
        let (goal, name) = (self.context.view.goal, member.name(self.cluster));
        let mut step = format!("Restart {name} ({why}).");
        match (goal.members.len(), goal.durability) {
            (1, _) | (2, Durability::Required) => {
                self.forecast.pauses.push(format!("while {name} restarts"))
            }
            (2, Durability::Preferred) => step += " Meanwhile commits wait for no replica.",
            _ => {}
        }
        self.step(step);
    }
}

//! What the planner would do for a new goal, told beforehand.

use quorate_api::{Durability, Ordinal};

use crate::shared::facts::Facts;
use crate::shared::wait::names;
use crate::{View, keys, primary::rollout, self_managed, shared::canary};

/// The steps toward the view's goal, then a line on writes. `restart` says why every member would
/// have to restart, if it would, and `primary_first` why the primary would have to before the others.
/// There are no steps without a record, or with nothing to do.
pub fn forecast(
    cluster: &str,
    view: &View,
    restart: Option<&str>,
    primary_first: Option<&str>,
) -> Vec<String> {
    let Some(facts) = &Facts::of(view) else { return Vec::new() };
    let mut plan = Forecast { cluster, facts, steps: Vec::new(), pauses: Vec::new() };
    match (view.goal.stopped, facts.record.rollout.stopped, facts.record.primary()) {
        (true, true, _) => return Vec::new(),
        (true, false, _) => {
            plan.steps.push("Stop every member, and keep the data.".to_owned());
            plan.pauses.push("until it is started again".to_owned());
        }
        (false, true, _) => {
            let choice =
                if view.goal.kind.is_self_managed() { "" } else { ", and choose a primary" };
            plan.steps.push(format!("Start every member{choice}."));
            plan.steps.extend(restart.map(|why| format!("Restart those that need it ({why}).")));
        }
        (false, false, None) if let Some(context) = self_managed::Context::of(facts) => {
            (plan.steps, plan.pauses) = self_managed::forecast(cluster, &context, restart);
        }
        (false, false, None) => {
            plan.steps.push("Wait until there is a primary, and plan again then.".to_owned());
            return plan.steps;
        }
        (false, false, Some(primary)) => {
            let primary = plan.change(primary, restart);
            primary_first.into_iter().for_each(|why| plan.restart_from(primary, why));
            if keys::bars_connections(view) && restart.or(primary_first).is_some() {
                plan.steps.insert(0, "Wait until the expired certificate is renewed.".to_owned());
            }
            if facts.has_quarantine() && !plan.steps.is_empty() {
                plan.steps.insert(0, "Wait until no member is quarantined.".to_owned());
            }
        }
    }
    let Forecast { mut steps, pauses, .. } = plan;
    for (index, step) in steps.iter_mut().enumerate() {
        *step = format!("{}. {step}", index + 1);
    }
    steps.extend(match pauses.as_slice() {
        [] if steps.is_empty() => None,
        [] => Some("Writes do not pause.".to_owned()),
        [only] if view.goal.kind.is_self_managed() => Some(format!("Writes pause {only}.")),
        [only] => Some(format!("Writes pause once, {only}.")),
        all => Some(format!("Writes pause {} times: {}.", all.len(), all.join(", "))),
    });
    steps
}

struct Forecast<'a> {
    cluster: &'a str,
    facts: &'a Facts<'a>,
    steps: Vec<String>,
    pauses: Vec<String>,
}

impl Forecast<'_> {
    /// Names the primary afterwards.
    fn change(&mut self, mut primary: Ordinal, restart: Option<&str>) -> Ordinal {
        let (cluster, facts, goal) = (self.cluster, self.facts, self.facts.view.goal);
        let seats = &facts.record.members;
        let joiners: Vec<_> = goal.members.iter().filter(|it| !seats.contains_key(it)).collect();
        if !joiners.is_empty() {
            let joiners = names(cluster, joiners);
            self.steps.push(format!("Add {joiners}: copy the data, then vote, one at a time."));
        }
        if !goal.members.contains(&primary) {
            primary = self.hand_over(primary);
        }
        let leavers: Vec<_> = seats.keys().filter(|it| !goal.members.contains(it)).collect();
        if !leavers.is_empty() {
            self.steps.push(format!("Remove {}, one voter at a time.", names(cluster, leavers)));
        }
        if goal.settings != facts.record.rollout.settings {
            let first =
                canary::candidate(facts).map_or("a replica".to_owned(), |it| it.name(cluster));
            self.steps.push(format!("Try the settings on {first}, then give them to any others."));
        }
        let Some(why) = restart else { return primary };
        // A new member starts on the new spec.
        let old = rollout::order(facts).into_iter().filter(|member| seats.contains_key(member));
        let (last, replicas): (Vec<_>, Vec<_>) = old.partition(|member| *member == primary);
        replicas.into_iter().for_each(|replica| self.restart(replica, why));
        if !last.is_empty() {
            let next = if goal.members.len() > 1 { self.hand_over(primary) } else { primary };
            self.restart(primary, why);
            return next;
        }
        primary
    }

    fn restart_from(&mut self, primary: Ordinal, why: &str) {
        let name = primary.name(self.cluster);
        self.steps.push(format!("Restart {name} as the primary ({why})."));
        self.pauses.push(format!("while {name} restarts"));
        let replicas = rollout::order(self.facts).into_iter().filter(|it| *it != primary);
        replicas.for_each(|replica| self.restart(replica, why));
    }

    fn hand_over(&mut self, from: Ordinal) -> Ordinal {
        let others = self.facts.view.goal.members.iter().copied().filter(|it| *it != from);
        let to = others.min_by_key(|it| self.facts.may_differ(*it)).unwrap_or(from);
        let (old, new) = (from.name(self.cluster), to.name(self.cluster));
        self.steps.push(format!("Switch over from {old} to {new}."));
        self.pauses.push("for the switchover".to_owned());
        to
    }

    fn restart(&mut self, member: Ordinal, why: &str) {
        let (goal, name) = (self.facts.view.goal, member.name(self.cluster));
        let mut step = format!("Restart {name} ({why}).");
        match (goal.members.len(), goal.durability) {
            (1, _) | (2, Durability::Required) => {
                self.pauses.push(format!("while {name} restarts"))
            }
            (2, Durability::Preferred) => step += " Meanwhile commits wait for no replica.",
            _ => {}
        }
        self.steps.push(step);
    }
}

//! Any number of operators, each with its own partial view, running the real planner.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ahash::AHashMap;
use quorate_planner::{Goal, Request, View};

use super::flaw;
use super::reading::{Reading, Timers};
use super::stored::{Stored, fingerprint};
use super::world::World;
use crate::members::ordinal;

/// A function's results by the fingerprint of its arguments.
pub struct Memo<T>(Mutex<AHashMap<u64, T>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memo<T> {
    pub fn get_or(&self, key: u64, compute: impl FnOnce() -> T) -> T {
        let results = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = results().get(&key) {
            return known.clone();
        }
        let result = compute();
        results().insert(key, result.clone());
        result
    }
}

/// An operator with a stale record fails its swap, so only views of the stored one matter.
#[derive(Default)]
pub struct Operator {
    plans: Memo<Option<Stored>>,
}

impl Operator {
    /// What an operator that has these readings would swap in.
    pub fn plan(&self, world: &World, readings: &[&Reading], timers: Timers) -> Option<Stored> {
        let existing = world.members_where(|_, member| member.exists);
        let aged = timers != Timers::Fresh;
        let known = (world.flaw, world.desired, &world.record, world.room_for_copy);
        let resources = world.platform.as_ref().map(|_| world.resources());
        self.plans.get_or(fingerprint((known, existing, resources, readings, aged)), || {
            let plan = world.with_view(readings, timers, |view| flaw::plan(world.flaw, view));
            plan.map(|record| Stored::new(record, world.flaw))
        })
    }

    /// What an operator that has just heard from everybody it can reach would swap in.
    pub fn informed_plan(&self, world: &World, timers: Timers) -> Option<Stored> {
        let readings = world.readings(timers);
        self.plan(world, &readings.iter().collect::<Vec<_>>(), timers)
    }

    /// Adds every record that some operator could swap in: each member's reading may be the
    /// latest, a stale one or missing.
    pub fn possible_plans(&self, world: &World, timers: Timers, plans: &mut Vec<Stored>) {
        let latest = world.readings(timers);
        let mut views = vec![Vec::new()];
        for m in 0..world.members.len() {
            let known = views.len();
            for reading in latest.iter().chain(&world.stale) {
                if usize::from(reading.writer.member) == m {
                    views.extend_from_within(..known);
                    views.iter_mut().rev().take(known).for_each(|view| view.push(reading));
                }
            }
        }
        for plan in views.iter().filter_map(|view| self.plan(world, view, timers)) {
            if !plans.contains(&plan) {
                plans.push(plan);
            }
        }
    }
}

impl World {
    /// Calls `at` with the view of an operator that has these readings.
    pub fn with_view<T>(
        &self,
        readings: &[&Reading],
        timers: Timers,
        at: impl FnOnce(&View) -> T,
    ) -> T {
        let desired = self.desired;
        let id = desired.requests.to_string();
        let request =
            desired.action.map(|action| Request { id, action, cancelled: desired.cancelled });
        let observed = readings.iter().map(|reading| reading.observation(self.room_for_copy));
        at(&View {
            goal: &Goal {
                members: desired.members.iter().map(ordinal).collect(),
                settings: desired.spec.parameters.settings(),
                policy: desired.policy,
                stopped: desired.spec.stopped,
                generation: desired.generation,
                ..Goal::of_size(0, desired.durability)
            },
            record: self.record.as_deref(),
            observations: &observed.map(|seen| (seen.member, seen)).collect::<BTreeMap<_, _>>(),
            existing: &self.resources(),
            request: request.as_ref(),
            stage_age: Duration::from_secs(if timers == Timers::Fresh { 0 } else { 86_400 }),
        })
    }

    /// The latest reading of each agent that the operators can reach.
    pub fn readings(&self, timers: Timers) -> Vec<Reading> {
        let answering = self.members_where(|m, _| self.has_agent(m) && !self.unreachable.has(m));
        answering.iter().map(|m| self.reading(m, timers)).collect()
    }
}

//! Rollouts with no fault, in any order of steps: what they may cost the clients.

use quorate_api::Stage;
use quorate_planner::RequestedAction;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::action::Action;
use super::reading::Timers;
use super::scenario::Scenario;
use super::simulator::DURABILITIES;
use super::spec::{Parameters, Spec, Template};
use super::world::World;
use crate::error::Error;
use crate::error::Violation;
use crate::members::MAX_MEMBERS;
use crate::members::{index, ordinal};

const CHANGES: u8 = 4;
/// Far more steps than the largest rollout takes.
const MAX_STEPS: usize = 5000;

struct Run {
    random: StdRng,
    scenario: Scenario,
    world: World,
    trace: Vec<Action>,
}

/// Makes a few changes to a cluster of three or more members. Returns how many switchovers it had.
pub fn run(seed: u64) -> Result<u64, Error> {
    let members = seed as usize % (MAX_MEMBERS - 2) + 3;
    let durability = DURABILITIES[seed as usize % DURABILITIES.len()];
    let scenario = Scenario::bootstrapped(members, durability, None).with_platform().settle();
    let (random, world) = (StdRng::seed_from_u64(seed), scenario.start.clone());
    let mut run = Run { random, scenario, world, trace: Vec::new() };
    let switchovers = (1..=CHANGES).map(|number| run.change(number)).sum::<Result<u64, _>>();
    switchovers.map_err(|violation| {
        let steps: String = run.trace.iter().map(|step| format!("{step:?}\n")).collect();
        let trace = format!("{steps}{:?}{}", run.world, run.world.describe_report());
        Error::Simulate { seed, violation, trace }
    })
}

impl Run {
    fn change(&mut self, number: u8) -> Result<u64, Violation> {
        let (spec, epoch) = (self.world.desired.spec, self.epoch());
        let with_parameters = |dynamic, at_start| {
            Action::Edit(Spec { parameters: Parameters { dynamic, at_start }, ..spec })
        };
        let with_template = |template| Action::Edit(Spec { template, ..spec });
        let anybody = self.random.random_range(0..self.world.members.len());
        let leads = self.world.members[anybody].lead().is_some();
        let (reconfigure, converge) = (RequestedAction::Reconfigure, RequestedAction::Converge);
        let (edit, act, due) = match self.random.random_range(0..9) {
            0 => (with_parameters(number, spec.parameters.at_start), reconfigure, 0),
            1 => (with_parameters(number, number), reconfigure, 1),
            2 => (with_parameters(number, Parameters::CLAMPED), reconfigure, 0),
            3 => (with_parameters(number, Parameters::FATAL), reconfigure, 0),
            4 => (with_template(Template::Sound(number)), converge, 1),
            5 => (with_template(Template::NoServer), converge, 0),
            6 => (with_template(Template::NoAgent), converge, 0),
            7 => (Action::Edit(spec), RequestedAction::Restart, 1),
            _ => (Action::Edit(spec), RequestedAction::Rebuild(ordinal(anybody)), leads.into()),
        };
        self.take(edit)?;
        self.take(Action::Request(act))?;
        if self.world.desired.spec != self.world.desired.spec.corrected() {
            // The user takes it back at any moment, or only once it has failed.
            let steps =
                if self.random.random() { MAX_STEPS } else { self.random.random_range(0..99) };
            self.proceed(steps)?;
            self.take(Action::Edit(spec))?;
        }
        self.proceed(MAX_STEPS)?;
        match self.epoch() - epoch {
            _ if !self.world.has_converged() => Err(Violation::NotConverged),
            switchovers if switchovers == due => Ok(switchovers),
            _ => Err(Violation::WrongSwitchovers),
        }
    }

    fn epoch(&self) -> u64 {
        self.world.record.as_ref().map_or(0, |record| record.epoch)
    }

    fn proceed(&mut self, limit: usize) -> Result<(), Violation> {
        for _ in 0..limit {
            let world = &self.world;
            let plan = self.scenario.scheduler.operator.informed_plan(world, Timers::Fresh);
            let members = 0..world.members.len();
            let mut steps: Vec<_> = members.clone().flat_map(|m| world.steps_of(m)).collect();
            steps.extend(plan.map(Action::Swap));
            steps.extend(world.new_orders().map(Action::Order));
            if self.random.random_ratio(1, 30) {
                steps.extend(members.map(Action::Write));
            }
            steps.retain(|step| world.allows(step));
            let Some(step) = steps.choose(&mut self.random).cloned() else { break };
            self.take(step)?;
        }
        Ok(())
    }

    fn take(&mut self, step: Action) -> Result<(), Violation> {
        let world = &mut self.world;
        world.act(&step);
        self.trace.push(step);
        world.audit_outcome();
        if let Some(record) = world.record.clone()
            && let Some(primary) = record.primary().map(index)
        {
            let wanted = world.members.len() / 2;
            let is_short = record.stage == Stage::Serving { step: None }
                && record.quorum.acks.min(world.acknowledgers(primary).count()) < wanted;
            if is_short {
                world.violate(Violation::QuorumShort);
            }
            if world.host(primary).is_some_and(|host| !host.supervisor.given.are_sound()) {
                world.violate(Violation::BadSettingsOnPrimary);
            }
        }
        world.ledger.violations.first().copied().map_or(Ok(()), Err)
    }
}

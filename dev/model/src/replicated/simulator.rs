//! Long random runs of the same world, at sizes that no search could finish.

use quorate_api::{Durability, ErrantPolicy};
use quorate_planner::RequestedAction;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::action::Action;
use super::flaw::Flaw;
use super::reading::Timers;
use super::scenario::Scenario;
use super::set::Set;
use super::spec::{Parameters, Spec, Template};
use super::stored::Stored;
use super::world::World;
use crate::error::Error;
use crate::error::Violation;
use crate::members::MAX_MEMBERS;
use crate::members::ordinal;

pub const DURABILITIES: [Durability; 3] =
    [Durability::Required, Durability::Preferred, Durability::Async];
const POLICIES: [ErrantPolicy; 3] =
    [ErrantPolicy::Manual, ErrantPolicy::Rebuild, ErrantPolicy::InjectEmpty];
const STEPS: usize = 600;
/// How often the run is forked to see whether it would recover.
const STEPS_PER_VERDICT: usize = 100;

/// What disturbs a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mix {
    /// Faults, scaling, and requests that move the primary.
    Faults,
    /// Also all that a rollout carries out.
    FaultsAndChanges,
    /// Errant writes in every run, and their resolutions, among faults and a few changes.
    Divergence,
}

/// What a run got through.
#[derive(Default)]
pub struct Tally {
    pub writes: usize,
    pub epochs: u64,
    pub updates: usize,
    /// How many quarantines ended.
    pub resolutions: usize,
}

struct Run {
    random: StdRng,
    scenario: Scenario,
    /// One step in so many is a fault or a user's action.
    steps_per_fault: u32,
    /// Each run has only some kinds of fault, so that the rare kinds occur together.
    kinds: Vec<u8>,
}

/// Runs one seed. It also decides the size and the durability to start from.
pub fn run(seed: u64, mix: Mix, flaw: Option<Flaw>) -> Result<Tally, Error> {
    let mut random = StdRng::seed_from_u64(seed);
    let members = seed as usize % MAX_MEMBERS + 1;
    let durability = DURABILITIES[seed as usize / MAX_MEMBERS % DURABILITIES.len()];
    let begin =
        if random.random_ratio(1, 8) { Scenario::uncreated } else { Scenario::bootstrapped };
    let mut scenario = begin(members, durability, flaw);
    scenario.start.room_for_copy = random.random();
    scenario.start.cuts_tails = random.random();
    let mut kinds: Vec<_> = (0..Run::KINDS).filter(|_| random.random()).collect();
    if mix == Mix::FaultsAndChanges {
        scenario = scenario.with_platform();
        // Fewer faults, or no rollout would get far.
        kinds.retain(|_| random.random());
        kinds.extend((Run::KINDS..Run::KINDS + Run::CHANGES).filter(|_| random.random()));
    }
    if mix == Mix::Divergence {
        let policy = POLICIES[random.random_range(0..POLICIES.len())];
        scenario = scenario.with_platform().then([Action::SetPolicy(policy)]);
        let resolutions = Run::KINDS + Run::CHANGES;
        kinds.retain(|_| random.random());
        kinds.extend((Run::KINDS..resolutions).filter(|_| random.random_ratio(1, 8)));
        kinds.extend((resolutions..resolutions + Run::RESOLUTIONS).filter(|_| random.random()));
        kinds.extend([Run::ERRANT; 2]);
    }
    let mut run = Run { steps_per_fault: random.random_range(8..60), random, scenario, kinds };

    let mut world = run.scenario.start.clone();
    let mut trace = Vec::new();
    let (mut updates, mut resolutions) = (0, 0);
    for step in 1..=STEPS {
        if let Some(action) = run.choose(&world) {
            let update = |world: &World| {
                world.record.as_ref().and_then(|record| record.rollout.update.clone())
            };
            let (before, partitioned) = (update(&world), world.quarantined());
            world.try_act(&action, &mut |action| trace.push(action.clone()));
            world.audit_outcome();
            updates += usize::from(update(&world).is_some_and(|now| Some(now) != before));
            resolutions += partitioned.iter().filter(|&m| !world.quarantined().has(m)).count();
        }
        let scheduler = &run.scenario.scheduler;
        let fail = |violation: Violation, ending: String| {
            let steps: String = trace.iter().map(|step| format!("{step:?}\n")).collect();
            let start = &run.scenario.start;
            Error::Simulate { seed, violation, trace: format!("{start:?}{steps}{world:?}{ending}") }
        };
        if let Some(&violation) = world.ledger.violations.first() {
            return Err(fail(violation, String::new()));
        }
        if step % STEPS_PER_VERDICT == 0
            && let Some(&violation) = scheduler.verdict(&world).first()
        {
            return Err(fail(violation, scheduler.explain(&world, violation)));
        }
    }
    Ok(Tally {
        writes: trace.iter().filter(|step| matches!(step, Action::Write(_))).count(),
        epochs: world.last_record.map_or(0, |record| record.epoch),
        updates,
        resolutions,
    })
}

impl Run {
    const KINDS: u8 = 17;
    const CHANGES: u8 = 13;
    const RESOLUTIONS: u8 = 3;
    const ERRANT: u8 = 3;

    fn choose(&mut self, world: &World) -> Option<Action> {
        if self.random.random_ratio(1, self.steps_per_fault) {
            return self.disturb(world);
        }
        let members = 0..world.members.len();
        let mut steps: Vec<_> = match self.random.random_range(0..40) {
            0..6 => return self.plan(world, false).map(Action::Swap),
            6..8 => members.map(Action::Write).collect(),
            8 => members.map(Action::Start).chain([Action::HEAL, Action::SwapPrepared]).collect(),
            9..12 if world.platform.is_some() => {
                members.map(Action::Start).chain(world.new_orders().map(Action::Order)).collect()
            }
            _ => {
                let steps = members.flat_map(|m| world.steps_of(m));
                steps.filter(|step| !matches!(step, Action::Start(_))).collect()
            }
        };
        steps.retain(|step| world.allows(step));
        steps.choose(&mut self.random).cloned()
    }

    fn disturb(&mut self, world: &World) -> Option<Action> {
        let anybody = self.random.random_range(0..world.members.len());
        let primary = world.members_where(|_, member| member.lead().is_some()).iter().last();
        Some(match self.kinds.choose(&mut self.random)? {
            0 => Action::Crash(anybody),
            1 => Action::Crash(primary?),
            2 => Action::Wipe(anybody),
            &Self::ERRANT => Action::WriteErrant(anybody),
            4 => Action::Lag(anybody),
            5 => Action::isolate(primary?),
            6 => Action::Partition {
                partitioned: self.some(world, 2),
                unreachable: self.some(world, 4),
            },
            7 => Action::KeepReading(anybody),
            8 => Action::Prepare(self.plan(world, false)?),
            9 => Action::Swap(self.plan(world, true)?),
            10 => Action::LoseRecord,
            11 => Action::Scale(self.random.random_range(1..=MAX_MEMBERS)),
            12 => Action::SetDurability(*DURABILITIES.choose(&mut self.random)?),
            13 => {
                let to = self.random.random::<bool>().then_some(ordinal(anybody));
                Action::Request(RequestedAction::Switchover(to))
            }
            14 => Action::Request(RequestedAction::Recover(ordinal(anybody))),
            15 => Action::Cancel,
            16 => Action::EndRequest,
            &kind => match (kind - Self::KINDS).checked_sub(Self::CHANGES) {
                Some(resolution) => self.resolution(world, resolution, anybody),
                None => self.change(world.desired.spec, kind - Self::KINDS, anybody),
            },
        })
    }

    fn resolution(&mut self, world: &World, kind: u8, anybody: usize) -> Action {
        let member = world.quarantined().iter().find(|&m| m >= anybody).unwrap_or(anybody);
        match kind {
            0 => Action::SetPolicy(POLICIES[self.random.random_range(0..POLICIES.len())]),
            _ => Action::Request(RequestedAction::Resolve(
                ordinal(member),
                POLICIES[usize::from(kind)],
            )),
        }
    }

    fn change(&mut self, spec: Spec, kind: u8, anybody: usize) -> Action {
        let (value, either) = (self.random.random_range(0..3), self.random.random::<bool>());
        let with_parameters = |parameters| Action::Edit(Spec { parameters, ..spec });
        let with_template = |template| Action::Edit(Spec { template, ..spec });
        match kind {
            0 => with_parameters(Parameters { dynamic: value, ..spec.parameters }),
            1 => with_parameters(Parameters { at_start: value, ..spec.parameters }),
            2 => with_parameters(Parameters { at_start: Parameters::CLAMPED, ..spec.parameters }),
            3 => with_parameters(Parameters { at_start: Parameters::FATAL, ..spec.parameters }),
            4 => with_template(Template::Sound(value)),
            5 => with_template(if either { Template::NoServer } else { Template::NoAgent }),
            6 => Action::Edit(spec.corrected()),
            7 => Action::Edit(Spec { stopped: !spec.stopped, ..spec }),
            8 => Action::Request(RequestedAction::Restart),
            9 => Action::Request(RequestedAction::Rebuild(ordinal(anybody))),
            10 => Action::Request(if either {
                RequestedAction::Reconfigure
            } else {
                RequestedAction::Converge
            }),
            11 => Action::Remove(anybody),
            _ => Action::Evict(anybody),
        }
    }

    /// About one member in `one_in`.
    fn some(&mut self, world: &World, one_in: u32) -> Set {
        (0..world.members.len()).filter(|_| self.random.random_ratio(1, one_in)).collect()
    }

    fn plan(&mut self, world: &World, alarmed: bool) -> Option<Stored> {
        let timers = match (alarmed, self.random.random_ratio(1, 4)) {
            (true, _) => Timers::FalseAlarm,
            (false, true) => Timers::Expired,
            (false, false) => Timers::Fresh,
        };
        let (without_answers, behind) = (self.some(world, 10), self.some(world, 3));
        let latest = world.readings(timers);
        let heard = (0..world.members.len()).filter(|&m| !without_answers.has(m)).filter_map(|m| {
            let stale = world.stale.iter().filter(|_| behind.has(m));
            stale.chain(&latest).find(|reading| usize::from(reading.writer.member) == m)
        });
        self.scenario.scheduler.operator.plan(world, &heard.collect::<Vec<_>>(), timers)
    }
}

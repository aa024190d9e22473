//! A prepared state, and the faults that may occur from there on.

use quorate_api::Durability;

use super::flaw::Flaw;
use super::liveness::FairScheduler;
use super::set::Set;

use super::action::Action;
use super::world::World;

/// Something that may happen once, at any moment or never.
#[derive(Clone, PartialEq)]
pub enum Chance {
    /// Any one of these actions.
    OneOf(Vec<Action>),
    /// An operator acts on timers that ran out for no reason.
    FalseAlarm,
    /// A second operator plans, and swaps at any later time.
    SlowOperator,
}

/// The action, done to any one member.
pub fn any(action: fn(usize) -> Action) -> Chance {
    Chance::OneOf((0..crate::members::MAX_MEMBERS).map(action).collect())
}

pub fn maybe(action: Action) -> Chance {
    Chance::OneOf(vec![action])
}

pub struct Scenario {
    pub scheduler: FairScheduler,
    pub start: World,
    /// How `start` came from a cluster at rest.
    pub prelude: Vec<Action>,
    pub chances: Vec<Chance>,
    /// Members that take each step as soon as they can. All others' steps come in every order.
    pub prompt: Set,
    /// Whether operators hear from every member that is not cut off from them.
    pub informed: bool,
    /// How many more epochs and records the search goes into. Fair runs go on past both.
    pub epochs: u64,
    pub revisions: u64,
}

impl Scenario {
    /// A cluster of which nothing exists yet.
    pub fn uncreated(members: usize, durability: Durability, flaw: Option<Flaw>) -> Self {
        Self {
            scheduler: FairScheduler::default(),
            start: World { flaw, ..World::new(members, durability) },
            prelude: Vec::new(),
            chances: Vec::new(),
            prompt: Set::NONE,
            informed: false,
            epochs: 1,
            revisions: 6,
        }
    }

    /// A cluster that the planner, with no flaw, has created and brought to rest, with member 0 leading.
    pub fn bootstrapped(members: usize, durability: Durability, flaw: Option<Flaw>) -> Self {
        let mut scenario = Self::uncreated(members, durability, None).settle();
        scenario.prelude.clear();
        scenario.start.flaw = flaw;
        scenario.start.ledger.required = durability == Durability::Required && members > 1;
        scenario
    }

    pub fn then(mut self, actions: impl IntoIterator<Item = Action>) -> Self {
        for action in actions {
            let sound = self.start.flaw.is_none();
            assert!(!sound || self.start.allows(&action), "no {action:?} in\n{:?}", self.start);
            self.start.try_act(&action, &mut |step| self.prelude.push(step.clone()));
        }
        self
    }

    /// Runs fairly up to the first record of which `done` is true. Nobody has been sent it yet.
    pub fn until(mut self, done: impl Fn(&World) -> bool) -> Self {
        self.scheduler
            .run_until(&mut self.start, done, &mut |step| self.prelude.push(step.clone()));
        self
    }

    pub fn settle(self) -> Self {
        self.until(|_| false)
    }

    pub fn with_platform(mut self) -> Self {
        self.start.add_platform();
        self
    }

    pub fn cutting_tails(mut self) -> Self {
        self.start.cuts_tails = true;
        self
    }

    pub fn without_room(mut self) -> Self {
        self.start.room_for_copy = false;
        self
    }

    pub fn chances(self, chances: impl IntoIterator<Item = Chance>) -> Self {
        Self { chances: chances.into_iter().collect(), ..self }
    }

    pub fn prompt(self, members: &[usize]) -> Self {
        Self { prompt: Set::of(members), ..self }
    }

    pub fn informed(self) -> Self {
        Self { informed: true, ..self }
    }

    pub fn within(self, epochs: u64, revisions: u64) -> Self {
        Self { epochs, revisions, ..self }
    }
}

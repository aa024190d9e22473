//! Visits every state of a scenario with stateright.

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::action::Action;
use super::reading::Timers;
use super::scenario::{Chance, Scenario};
use super::set::Set;
use super::stored::Stored;
use super::world::World;
use crate::error::Violation;

const SAFE: &str = "no promise is broken";
const LIVE: &str = "it recovers once faults stop";

#[derive(Clone, Debug, PartialEq, Hash)]
struct State {
    world: World,
    /// The chances that have been taken.
    spent: Set,
    swaps: u64,
}

/// An action, and the chance that it uses up.
#[derive(Clone, Debug, PartialEq)]
struct Move(Action, Option<usize>);

struct Search {
    scenario: Scenario,
    /// The only violation to stop at. With `None`, the search stops at any.
    sought: Option<Violation>,
}

/// The result of a search.
pub struct Outcome {
    pub states: usize,
    pub counterexample: Option<Counterexample>,
}

pub struct Counterexample {
    pub violation: Violation,
    pub trace: String,
}

/// Searches breadth first, to the end or to a shortest counterexample.
pub fn search(scenario: Scenario, sought: Option<Violation>) -> Outcome {
    let builder = Search { scenario, sought }.checker();
    let checker = builder.finish_when(HasDiscoveries::Any).spawn_bfs().join();
    let search = checker.model();
    let path = checker.discovery(SAFE).or_else(|| checker.discovery(LIVE));
    let counterexample = path.and_then(|path| {
        let world = path.last_state().world.clone();
        let moves = path.into_actions();
        let prelude = search.scenario.prelude.iter().map(|step| format!("(prelude) {step:?}\n"));
        let mut trace: String =
            prelude.chain(moves.iter().map(|step| format!("{:?}\n", step.0))).collect();
        trace += &format!("{world:?}");
        let violation = search.safety_violation(&world).or_else(|| {
            let violation = search.liveness_violation(&world)?;
            trace += &search.scenario.scheduler.explain(&world, violation);
            Some(violation)
        })?;
        Some(Counterexample { violation, trace })
    });
    Outcome { states: checker.unique_state_count(), counterexample }
}

impl Search {
    fn seeks(&self, violation: &Violation) -> bool {
        self.sought.is_none_or(|sought| sought == *violation)
    }

    fn safety_violation(&self, world: &World) -> Option<Violation> {
        world.ledger.violations.iter().copied().find(|violation| self.seeks(violation))
    }

    fn liveness_violation(&self, world: &World) -> Option<Violation> {
        self.scenario.scheduler.verdict(world).into_iter().find(|violation| self.seeks(violation))
    }

    /// The records that could be swapped in within the scenario's bounds.
    fn plans(&self, state: &State, timers: &[Timers]) -> Vec<Stored> {
        let Scenario { scheduler, start, informed, epochs, revisions, .. } = &self.scenario;
        let mut plans = Vec::new();
        for &timers in timers.iter().filter(|_| state.swaps < *revisions) {
            if *informed {
                plans.extend(scheduler.operator.informed_plan(&state.world, timers));
            } else {
                scheduler.operator.possible_plans(&state.world, timers, &mut plans);
            }
        }
        let last = start.last_record.as_ref().map_or(0, |record| record.epoch) + epochs;
        plans.retain(|plan| plan.epoch <= last);
        plans
    }

    fn after_prompt_steps(&self, mut state: State) -> State {
        state.world.run_promptly(self.scenario.prompt, &mut |_| {});
        state
    }
}

impl Model for Search {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        vec![self.after_prompt_steps(State {
            world: self.scenario.start.clone(),
            spent: Set::NONE,
            swaps: 0,
        })]
    }

    fn actions(&self, state: &State, moves: &mut Vec<Move>) {
        let world = &state.world;
        let plans = self.plans(state, &[Timers::Fresh, Timers::Expired]);
        let steps = (0..world.members.len()).flat_map(|m| world.steps_of(m));
        let free =
            steps.chain([Action::SwapPrepared]).chain(plans.iter().cloned().map(Action::Swap));
        moves.extend(free.filter(|step| world.allows(step)).map(|step| Move(step, None)));

        let chances = &self.scenario.chances;
        let open = || chances.iter().enumerate().filter(|&(at, _)| !state.spent.has(at));
        // Of equal chances only the first is offered: which one is taken makes no difference.
        for (at, chance) in
            open().filter(|&(at, chance)| !open().any(|(i, o)| i < at && o == chance))
        {
            let mut offer = |action| moves.push(Move(action, Some(at)));
            match chance {
                Chance::OneOf(actions) => {
                    actions.iter().filter(|action| world.allows(action)).cloned().for_each(offer);
                }
                Chance::SlowOperator => plans.iter().cloned().map(Action::Prepare).for_each(offer),
                Chance::FalseAlarm => {
                    let alarmed = self.plans(state, &[Timers::FalseAlarm]).into_iter();
                    alarmed
                        .filter(|plan| !plans.contains(plan))
                        .for_each(|plan| offer(Action::Swap(plan)));
                }
            }
        }
    }

    fn next_state(&self, last: &State, Move(action, chance): Move) -> Option<State> {
        let mut state = last.clone();
        state.spent = chance.into_iter().fold(state.spent, Set::with);
        state.swaps += u64::from(matches!(action, Action::Swap(_) | Action::SwapPrepared));
        state.world.act(&action);
        Some(self.after_prompt_steps(state))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always(SAFE, |search, state| {
                search.safety_violation(&state.world).is_none()
            }),
            Property::<Self>::always(LIVE, |search, state| {
                search.liveness_violation(&state.world).is_none()
            }),
        ]
    }
}

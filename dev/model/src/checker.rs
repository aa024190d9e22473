//! Visits every state of a scenario with stateright.

use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::ledger::Violation;
use crate::reading::Timers;
use crate::scenario::{Chance, Scenario};
use crate::set::Set;
use crate::stored::Stored;
use crate::world::{Action, World};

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
    /// The only violation to stop at, if not at any.
    sought: Option<Violation>,
}

/// What a search came to.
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
        let violation = search.unsafe_by(&world).or_else(|| {
            let violation = search.stuck_by(&world)?;
            trace += &search.scenario.fair.explain(&world, violation);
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

    fn unsafe_by(&self, world: &World) -> Option<Violation> {
        world.ledger.violations.iter().copied().find(|violation| self.seeks(violation))
    }

    fn stuck_by(&self, world: &World) -> Option<Violation> {
        self.scenario.fair.verdict(world).into_iter().find(|violation| self.seeks(violation))
    }

    /// The records that could be swapped in within the scenario's bounds.
    fn plans(&self, state: &State, timers: &[Timers]) -> Vec<Stored> {
        let Scenario { fair, start, informed, epochs, revisions, .. } = &self.scenario;
        let mut plans = Vec::new();
        for &timers in timers.iter().filter(|_| state.swaps < *revisions) {
            if *informed {
                plans.extend(fair.operator.informed_plan(&state.world, timers));
            } else {
                fair.operator.possible_plans(&state.world, timers, &mut plans);
            }
        }
        let last = start.last_record.as_ref().map_or(0, |record| record.epoch) + epochs;
        plans.retain(|plan| plan.epoch <= last);
        plans
    }

    fn hurried(&self, mut state: State) -> State {
        state.world.hurry(self.scenario.prompt, &mut |_| {});
        state
    }
}

impl Model for Search {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        vec![self.hurried(State { world: self.scenario.start.clone(), spent: Set::NONE, swaps: 0 })]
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
        for (at, chance) in open().filter(|&(at, it)| !open().any(|(i, o)| i < at && o == it)) {
            let mut offer = |action| moves.push(Move(action, Some(at)));
            match chance {
                Chance::OneOf(actions) => {
                    actions.iter().filter(|action| world.allows(action)).cloned().for_each(offer);
                }
                Chance::SlowOperator => plans.iter().cloned().map(Action::Prepare).for_each(offer),
                Chance::FalseAlarm => {
                    let alarmed = self.plans(state, &[Timers::FalseAlarm]).into_iter();
                    alarmed.filter(|it| !plans.contains(it)).for_each(|it| offer(Action::Swap(it)));
                }
            }
        }
    }

    fn next_state(&self, last: &State, Move(action, chance): Move) -> Option<State> {
        let mut state = last.clone();
        state.spent = chance.into_iter().fold(state.spent, Set::with);
        state.swaps += u64::from(matches!(action, Action::Swap(_) | Action::SwapPrepared));
        state.world.act(&action);
        Some(self.hurried(state))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always(SAFE, |it, state| it.unsafe_by(&state.world).is_none()),
            Property::<Self>::always(LIVE, |it, state| it.stuck_by(&state.world).is_none()),
        ]
    }
}

//! The frame of a forecast: what the planner would do for a new goal, told beforehand.

use quorate_api::Ordinal;

use super::facts::Facts;

/// The steps toward a goal, and the moments at which writes pause.
#[derive(Default)]
pub(crate) struct Forecast {
    pub steps: Vec<String>,
    /// Each completes the sentence "Writes pause …".
    pub pauses: Vec<String>,
}

impl Forecast {
    /// The forecast for a cluster that is stopped or is to be. `start` is the step that starts the
    /// cluster, and `restart` says why members have to restart after that, if they do.
    pub fn of_stop_or_start(facts: &Facts, start: &str, restart: Option<&str>) -> Option<Self> {
        let mut forecast = Self::default();
        match (facts.view.goal.stopped, facts.record.rollout.stopped) {
            (false, false) => return None,
            (true, true) => {}
            (true, false) => {
                forecast.steps.push("Stop every member, and keep the data.".to_owned());
                forecast.pauses.push("until it is started again".to_owned());
            }
            (false, true) => {
                forecast.steps.push(start.to_owned());
                let restart = restart.map(|why| format!("Restart those that need it ({why})."));
                forecast.steps.extend(restart);
            }
        }
        Some(forecast)
    }

    /// The numbered steps, then a line on writes. `one_pause` begins that line if there is one pause.
    pub fn into_lines(self, one_pause: &str) -> Vec<String> {
        let writes = match self.pauses.as_slice() {
            [] if self.steps.is_empty() => None,
            [] => Some("Writes do not pause.".to_owned()),
            [only] => Some(format!("{one_pause} {only}.")),
            all => Some(format!("Writes pause {} times: {}.", all.len(), all.join(", "))),
        };
        let steps = (1..).zip(self.steps).map(|(number, step)| format!("{number}. {step}"));
        steps.chain(writes).collect()
    }
}

/// The members that the goal has and the record lacks.
pub(crate) fn joiners(facts: &Facts) -> Vec<Ordinal> {
    let wanted = facts.view.goal.members.iter().copied();
    wanted.filter(|member| !facts.record.members.contains_key(member)).collect()
}

/// The members that the record has and the goal lacks.
pub(crate) fn leavers(facts: &Facts) -> Vec<Ordinal> {
    let recorded = facts.record.members.keys().copied();
    recorded.filter(|member| !facts.view.goal.members.contains(member)).collect()
}

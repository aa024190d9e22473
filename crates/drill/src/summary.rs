//! What each kind of fault cost over several rounds.

use serde::Serialize;

use crate::fault::Fault;
use crate::outcome::FaultOutcome;

/// The middle value, or the mean of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut all = Vec::from_iter(values);
    all.sort_by(f64::total_cmp);
    Some(all[all.len().checked_sub(1)? / 2].midpoint(all[all.len() / 2]))
}

/// The rounds of one fault. Times are in seconds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    fault: Fault,
    rounds: usize,
    median_gap: Option<f64>,
    worst_gap: Option<f64>,
    median_errors: Option<f64>,
    median_full_strength: Option<f64>,
}

impl Summary {
    /// The column titles of [`Self::row`].
    pub const HEADER: [&str; 6] =
        ["FAULT", "ROUNDS", "MEDIAN GAP", "WORST GAP", "MEDIAN ERRORS", "MEDIAN FULL STRENGTH"];

    /// One summary for each kind of fault, in the order of their first rounds.
    pub fn of(outcomes: &[FaultOutcome]) -> Vec<Self> {
        let mut summaries = Vec::<Self>::new();
        for &FaultOutcome { fault, .. } in outcomes {
            let rounds = || outcomes.iter().filter(move |outcome| outcome.fault == fault);
            if summaries.iter().all(|summary| summary.fault != fault) {
                summaries.push(Self {
                    fault,
                    rounds: rounds().count(),
                    median_gap: median(rounds().map(|round| round.gap)),
                    worst_gap: rounds().map(|round| round.gap).reduce(f64::max),
                    median_errors: median(rounds().map(|round| round.errors as f64)),
                    median_full_strength: median(rounds().filter_map(|round| round.full_strength)),
                });
            }
        }
        summaries
    }

    /// The summary as a table row.
    pub fn row(&self) -> [String; 6] {
        [
            self.fault.to_string(),
            self.rounds.to_string(),
            time(self.median_gap),
            time(self.worst_gap),
            format!("{:.0}", self.median_errors.unwrap_or_default()),
            time(self.median_full_strength),
        ]
    }
}

pub(crate) fn time(seconds: Option<f64>) -> String {
    seconds.map_or("-".to_owned(), |time| format!("{time:.3} s"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_value_or_the_mean_of_the_middle_two() {
        assert_eq!(median([]), None);
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([4.0, 1.0, 9.0, 2.0]), Some(3.0));
    }
}

//! Repeated measurements of one kind of outage.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use quorate_testbed::Ledger;

/// The write gaps of several runs, and the rows that they lost.
#[derive(Default)]
pub struct Series {
    /// Shortest first.
    gaps: Vec<Duration>,
    pub lost: usize,
}

impl Series {
    /// Adds a run, given the rows that were there after it.
    pub fn add(&mut self, ledger: &Ledger, present: &BTreeSet<u64>) -> Result<Duration> {
        let gap = ledger.longest_gap().context("too few rows were acknowledged")?;
        self.gaps.push(gap);
        self.gaps.sort();
        self.lost += ledger.missing_from(present).len();
        Ok(gap)
    }

    pub fn median(&self) -> Duration {
        let count = self.gaps.len();
        (self.gaps[(count - 1) / 2] + self.gaps[count / 2]) / 2
    }

    /// The median, shortest and longest gap in seconds, and the rows lost.
    pub fn cells(&self) -> Vec<String> {
        let gaps = [self.median(), self.gaps[0], self.gaps[self.gaps.len() - 1]];
        let seconds = gaps.iter().map(|gap| format!("{:.3}", gap.as_secs_f64()));
        seconds.chain([self.lost.to_string()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_gap_or_the_mean_of_the_middle_two() {
        let median = |seconds: &[u64]| {
            let gaps = seconds.iter().copied().map(Duration::from_secs).collect();
            Series { gaps, lost: 0 }.median().as_secs()
        };
        assert_eq!([median(&[5]), median(&[1, 2, 9]), median(&[1, 2, 4, 9])], [5, 2, 3]);
    }
}

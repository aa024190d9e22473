//! Repeated measurements of one kind of outage.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use quorate_testbed::{Cluster, Ledger, Platform};

/// Prints a title, and starts the table under it: a series' cells, then these columns.
pub fn gap_table(runs: u16, more: &[&str]) -> Table {
    println!("Longest time between two acknowledged writes, in seconds, over {runs} runs:\n");
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN);
    table.set_header([&["Fault", "Median", "Min", "Max", "Rows lost"], more].concat());
    table
}

pub fn yes_or_no(met: bool) -> &'static str {
    if met { "yes" } else { "no" }
}

fn seconds(time: Duration) -> String {
    format!("{:.3}", time.as_secs_f64())
}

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

    /// Adds a run in which the primary `old` was replaced, once the cluster has settled.
    pub fn add_replacement(
        &mut self,
        cluster: &Cluster<impl Platform>,
        old: String,
        ledger: &Ledger,
    ) -> Result<Duration> {
        ensure!(cluster.settle()?.primary != Some(old), "the primary was not replaced");
        self.add(ledger, &cluster.read_write()?.connect()?.rows()?)
    }

    pub fn median(&self) -> Duration {
        let count = self.gaps.len();
        (self.gaps[(count - 1) / 2] + self.gaps[count / 2]) / 2
    }

    /// The title, the median, shortest and longest gap in seconds, and the rows lost.
    pub fn cells(&self, title: &str) -> Vec<String> {
        let gaps = [self.median(), self.gaps[0], self.gaps[self.gaps.len() - 1]].map(seconds);
        [&[title.to_owned()], &gaps[..], &[self.lost.to_string()]].concat()
    }

    /// The target, and whether the median meets it.
    pub fn verdict(&self, target: Duration) -> Vec<String> {
        vec![seconds(target), yes_or_no(self.median() <= target).to_owned()]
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

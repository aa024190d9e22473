//! Repeated measurements of one kind of outage.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use quorate_harness::{Cluster, Ledger, Platform};

use crate::probe::Cost;

/// Prints a title, and starts the table under it: a series' cells, then these columns.
pub fn gap_table(runs: u16, more: &[&str]) -> Table {
    println!("Longest time between two acknowledged writes, in seconds, over {runs} runs:\n");
    table(&[&["Fault", "Median", "Min", "Max", "Rows lost"], more].concat())
}

pub fn yes_or_no(met: bool) -> &'static str {
    if met { "yes" } else { "no" }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut all = Vec::from_iter(values);
    all.sort_by(f64::total_cmp);
    all[(all.len() - 1) / 2].midpoint(all[all.len() / 2])
}

pub fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN);
    table.set_header(header.to_vec());
    table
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
    /// Adds a run, and gives its gap.
    pub fn add(&mut self, Cost { gap, lost }: Cost) -> Duration {
        self.gaps.push(gap);
        self.gaps.sort();
        self.lost += lost;
        gap
    }

    /// Adds a run in which the primary `old` was replaced, once the cluster has settled.
    pub fn add_replacement(
        &mut self,
        cluster: &Cluster<impl Platform>,
        old: String,
        ledger: &Ledger,
    ) -> Result<Duration> {
        ensure!(cluster.settle()?.primary != Some(old), "the primary was not replaced");
        let gap = ledger.longest_gap().context("too few rows were acknowledged")?;
        let lost = ledger.missing_from(&cluster.read_write()?.connect()?.rows()?).len();
        Ok(self.add(Cost { gap, lost }))
    }

    pub fn median(&self) -> Duration {
        Duration::from_secs_f64(median(self.gaps.iter().map(Duration::as_secs_f64)))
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

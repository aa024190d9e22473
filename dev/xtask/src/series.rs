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
    quorate_drill::median(values).unwrap_or(f64::NAN)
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
    errors: Vec<f64>,
}

impl Series {
    /// Adds a run, and gives its gap.
    pub fn add(&mut self, Cost { gap, lost, errors }: Cost) -> Duration {
        self.gaps.push(gap);
        self.gaps.sort();
        self.lost += lost;
        self.errors.extend(errors.map(|count| count as f64));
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
        Ok(self.add(Cost { gap, lost, errors: None }))
    }

    pub fn median(&self) -> Duration {
        Duration::from_secs_f64(median(self.gaps.iter().map(Duration::as_secs_f64)))
    }

    pub fn worst(&self) -> Duration {
        self.gaps[self.gaps.len() - 1]
    }

    /// The median of the clients' errors in a run.
    pub fn errors(&self) -> String {
        quorate_drill::median(self.errors.clone())
            .map_or("-".to_owned(), |count| format!("{count:.0}"))
    }

    /// The title, the median, shortest and longest gap in seconds, and the rows lost.
    pub fn cells(&self, title: &str) -> Vec<String> {
        let gaps = [self.median(), self.gaps[0], self.worst()].map(seconds);
        [&[title.to_owned()], &gaps[..], &[self.lost.to_string()]].concat()
    }

    /// The target, and whether the median meets it.
    pub fn verdict(&self, target: Duration) -> Vec<String> {
        vec![seconds(target), yes_or_no(self.median() <= target).to_owned()]
    }
}

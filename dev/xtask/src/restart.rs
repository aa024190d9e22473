//! How often and for how long a rolling restart pauses writes, beside a switchover.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, Engine, Folder};

use crate::series::{Series, gap_table};

/// Measures, prints the table, and fails if a row was lost or a restart paused writes twice.
pub fn run(binary: &Path, engine: Engine, runs: u16, durability: &str) -> Result<()> {
    let _lock = quorate_harness::lock_binary(binary)?;
    let measured = Folder::with(binary, engine, |folder| {
        let cluster = folder.create("bench", &[&format!("durability: {durability}")])?;
        let mut measured = ["switchover", "restart"].map(|command| (command, Series::default(), 0));
        for run in 1..=runs {
            for (command, series, most) in &mut measured {
                let (gap, pauses) = measure(&cluster, command, series)?;
                *most = pauses.max(*most);
                eprintln!("run {run}/{runs}: {command}: {gap:.3?}, in {pauses} pauses");
            }
        }
        Ok(measured)
    })?;
    let mut table = gap_table(runs, &["Most pauses"]);
    for (command, series, most) in &measured {
        table.add_row([series.cells(command), vec![most.to_string()]].concat());
    }
    println!("{table}");
    ensure!(measured.iter().all(|(_, series, _)| series.lost == 0), "acknowledged rows were lost");
    ensure!(measured.iter().all(|(.., most)| *most == 1), "writes paused more than once");
    Ok(())
}

/// The longest gap, and how often the writer lost its connection or waited for half a second.
fn measure(cluster: &Cluster, command: &str, series: &mut Series) -> Result<(Duration, usize)> {
    let (old, epoch, writer) = (cluster.primary()?, cluster.epoch()?, cluster.writer(1)?);
    cluster.run(command, &[])?;
    let ledger = writer.finish()?;
    let gap = series.add_replacement(cluster, old, &ledger)?;
    ensure!(cluster.epoch()? == epoch + 1, "the primary changed more than once");
    Ok((gap, ledger.pauses(Duration::from_millis(500))))
}

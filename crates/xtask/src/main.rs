//! `cargo xtask`: benchmarks and other long runs.

mod failover;
mod floor;
mod series;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, value_parser};

/// Benchmarks and other long runs of Quorate.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure against real servers.
    #[command(subcommand)]
    Bench(Benchmark),
    /// Model-check and simulate the planner more deeply than the tests do.
    Explore {
        /// How many records to search beyond each scenario's bound.
        #[arg(long, default_value_t = 1)]
        extra_records: u64,
        /// The simulator's first seed.
        #[arg(long, default_value_t = 0)]
        first_seed: u64,
        /// How many seeds to simulate.
        #[arg(long, default_value_t = 20_000)]
        seeds: u64,
    },
}

#[derive(Subcommand)]
enum Benchmark {
    /// The write gap for each fault, beside a scripted promotion. Fails if any row is lost.
    Failover(Options),
}

#[derive(Args)]
struct Options {
    /// How often to repeat each measurement.
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Measure this binary instead of building the release one.
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench(Benchmark::Failover(options)) => {
            failover::run(&options.binary.map_or_else(build_release, Ok)?, options.runs)
        }
        Task::Explore { extra_records, first_seed, seeds } => {
            let seeds = first_seed..first_seed.saturating_add(seeds);
            Ok(quorate_model::explore(extra_records, seeds, |line| println!("{line}"))?)
        }
    }
}

fn build_release() -> Result<PathBuf> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let status = Command::new(env!("CARGO"))
        .args(["build", "--release", "--package", "quorate"])
        .current_dir(workspace)
        .status()?;
    ensure!(status.success(), "the release build failed");
    let this = std::env::current_exe()?;
    let target = this.ancestors().nth(2).context("xtask does not run from a target folder")?;
    Ok(target.join("release/quorate"))
}

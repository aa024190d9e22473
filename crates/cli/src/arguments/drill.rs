//! The arguments of `drill`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use quorate_api::Quantity;
use quorate_drill::Fault;

use super::{Output, Timeout};

#[derive(Args)]
pub struct Drill {
    /// The cluster
    pub name: String,
    /// The faults to inject, in this order [default: all that the cluster allows]
    #[arg(long = "fault", value_name = "FAULT", value_delimiter = ',')]
    pub faults: Vec<Fault>,
    /// How many times to go through the faults
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=100))]
    pub rounds: u8,
    /// Keep the cluster at 70% of its capacity with pgbench's mix, on so much data, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = super::operate::quantity)]
    pub load: Option<Quantity>,
    /// Also write a page with a timeline of each fault
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub timeout: Timeout,
    #[command(flatten)]
    pub output: Output,
}

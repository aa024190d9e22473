//! The grammar of `drill`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use quorate_drill::Fault;

use super::{Output, Patience};

#[derive(Args)]
pub struct Drill {
    /// The cluster
    pub name: String,
    /// What to do to it, in this order [default: each that it has the members for]
    #[arg(long = "fault", value_name = "FAULT", value_delimiter = ',')]
    pub faults: Vec<Fault>,
    /// How often to go through them
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=100))]
    pub rounds: u8,
    /// Also write a page with a timeline of each fault
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub patience: Patience,
    #[command(flatten)]
    pub output: Output,
}

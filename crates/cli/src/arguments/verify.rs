//! The arguments of `verify`.

use std::time::Duration;

use clap::Args;

use super::{Output, duration};

#[derive(Args)]
pub struct Verify {
    /// The cluster
    pub name: String,
    /// How long a replica may take to catch up before it is left out
    #[arg(long, value_parser = duration, value_name = "TIME", default_value = "1m")]
    pub catch_up: Duration,
    #[command(flatten)]
    pub output: Output,
}

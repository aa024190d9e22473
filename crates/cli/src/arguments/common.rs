//! Options and value parsers that several commands share.

use std::time::Duration;

use clap::{Args, ValueEnum};
use quorate_api::{Period, check_namespace};

#[derive(Args, Clone, Copy, Default)]
pub struct WaitOptions {
    /// Return without waiting for the result
    #[arg(long)]
    pub no_wait: bool,
    #[command(flatten)]
    pub timeout: Timeout,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Timeout {
    /// How long to wait, such as 90s or 5m [default: 10m]
    #[arg(long = "timeout", value_parser = duration, value_name = "TIME")]
    pub given: Option<Duration>,
}

impl Timeout {
    pub fn limit(self) -> Duration {
        self.given.unwrap_or(Duration::from_mins(10))
    }
}

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// The output format
    #[arg(short = 'o', long = "output", default_value = "text")]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    Period::try_from(text.to_owned()).map(|period| period.duration())
}

pub fn namespace(text: &str) -> Result<String, String> {
    check_namespace("", text).map(|()| text.to_owned()).map_err(|invalid| invalid.problem)
}

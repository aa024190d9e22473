//! The arguments of `load`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::{Output, Timeout};

#[derive(Args)]
#[command(mut_arg("given", |timeout| {
    timeout.help("How long to wait for the other members once the primary has the dump [default: 10m]")
}))]
pub struct Load {
    /// The cluster
    pub name: String,
    /// The dump, which may be compressed with gzip or zstd; - is standard input
    #[arg(short, long)]
    pub file: PathBuf,
    /// Where the dump of a single database goes [default: the database that it was made from;
    /// postgres for a plain pg_dump]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub database: Option<String>,
    #[command(flatten)]
    pub timeout: Timeout,
    #[command(flatten)]
    pub output: Output,
}

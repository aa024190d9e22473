//! The arguments of `backup`, `backups` and `restore`.

use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use quorate_api::Moment;

use super::{Output, duration};

#[derive(Args)]
pub struct Backup {
    /// The cluster
    pub cluster: String,
    /// The archive: a folder, or a file://, s3://, gs:// or az:// URL [default: the cluster's own]
    #[arg(long, value_name = "URL", id = "url")]
    pub to: Option<String>,
    /// Instead of --to: one of a Solr cluster's spec.solr.repositories
    #[arg(long, value_name = "NAME", conflicts_with = "url")]
    pub repository: Option<String>,
    /// A Solr collection to back up; may be repeated [default: all]
    #[arg(long = "collection", value_name = "NAME")]
    pub collections: Vec<String>,
    /// The backup's name [default: the cluster's name and the time]
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub location: Location,
    #[command(flatten)]
    pub waiting: LongWait,
}

#[derive(Args)]
pub struct Backups {
    /// The cluster whose archive to show
    #[arg(required_unless_present = "url", conflicts_with = "url")]
    pub cluster: Option<String>,
    /// The archive: a folder, or a file://, s3://, gs:// or az:// URL
    #[arg(long, value_name = "URL", id = "url")]
    pub from: Option<String>,
    #[command(flatten)]
    pub location: Location,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Restore {
    /// The new cluster
    #[arg(required_unless_present = "verify", value_name = "NEW")]
    pub name: Option<String>,
    /// The archive: a folder, or a file://, s3://, gs:// or az:// URL
    #[arg(long, value_name = "URL", id = "url")]
    pub from: String,
    /// The moment to go back to, such as 2026-12-24T10:00:00Z [default: the latest]
    #[arg(long, value_parser = moment)]
    pub time: Option<Timestamp>,
    /// The backup to start from; without --time, no logs are replayed after it
    #[arg(long, value_name = "NAME")]
    pub backup: Option<String>,
    /// How many members [default: as many as the old cluster had]
    #[arg(long, value_name = "N", conflicts_with = "verify")]
    pub members: Option<u16>,
    /// Restore into one throwaway member, have the engine check every table, and delete it again
    #[arg(long, conflicts_with = "no_wait")]
    pub verify: bool,
    #[command(flatten)]
    pub location: Location,
    #[command(flatten)]
    pub waiting: LongWait,
}

/// The options that are needed beside a URL to open an archive.
#[derive(Args)]
pub struct Location {
    /// The Secret with the store's credentials [default: those in the environment]
    #[arg(long, value_name = "NAME", requires = "url")]
    pub secret: Option<String>,
    /// The store's address, unless it is the vendor's own [default for s3: AWS_ENDPOINT_URL]
    #[arg(long, value_name = "URL", requires = "url")]
    pub endpoint: Option<String>,
    /// The bucket's region, for s3 [default: AWS_REGION]
    #[arg(long, requires = "url")]
    pub region: Option<String>,
}

/// Wait options with no default timeout, since a backup or restore takes as long as its data needs.
#[derive(Args, Clone, Copy)]
pub struct LongWait {
    /// Return without waiting for the result
    #[arg(long)]
    pub no_wait: bool,
    /// How long to wait, such as 90s or 2h [default: for as long as it takes]
    #[arg(long, value_parser = duration, value_name = "TIME")]
    timeout: Option<Duration>,
}

impl LongWait {
    pub fn timeout(self) -> Duration {
        self.timeout.unwrap_or(Duration::MAX)
    }
}

fn moment(text: &str) -> Result<Timestamp, String> {
    text.parse().map(|Moment(time)| time)
}

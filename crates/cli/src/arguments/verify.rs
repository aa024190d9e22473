//! The arguments of `verify`.

use clap::Args;

#[derive(Args)]
pub struct Verify {
    /// The cluster
    pub name: String,
}

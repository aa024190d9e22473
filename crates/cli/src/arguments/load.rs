//! The arguments of `load`.

use clap::Args;

#[derive(Args)]
pub struct Load {
    /// The cluster
    pub name: String,
}

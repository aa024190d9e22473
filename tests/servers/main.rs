//! The built binary against real servers, which it installs by itself on first use.

mod clients;
mod divergence;
mod durability;
mod failover;
mod lifecycle;
mod majority;
mod refusals;
mod secrets;

use std::path::Path;

use anyhow::Result;
use quorate_testbed::{Cluster, Folder};

fn in_folder(story: impl FnOnce(&mut Folder) -> Result<()>) -> Result<()> {
    Folder::with(Path::new(env!("CARGO_BIN_EXE_quorate")), story)
}

/// Runs a story on a new cluster named shop, with these lines added to its spec.
fn with_shop(spec: &[&str], story: impl FnOnce(&Folder, &Cluster) -> Result<()>) -> Result<()> {
    in_folder(|folder| story(folder, &folder.create("shop", spec)?))
}

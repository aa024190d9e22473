//! What users' scripts, manifests and monitoring rely on, as far as no database is needed to see it.

mod definitions;
mod image;
mod manual;
mod monitoring;
mod promises;
mod reference;
mod tiers;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use quorate_harness::Running;

/// Set, it has the tests write what is generated.
const WRITE: &str = "QUORATE_WRITE_INTERFACE";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn printed(command: &mut Command) -> Result<String> {
    Running::start(command)?.finish()?.success()
}

fn quorate(arguments: &[&str]) -> Result<String> {
    printed(Command::new(env!("CARGO_BIN_EXE_quorate")).args(arguments))
}

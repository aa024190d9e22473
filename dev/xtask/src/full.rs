//! Every test of every tier.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use quorate_harness::cargo::remove_package_variables;

use crate::repository::in_repository;

/// Runs `dev/test` with the whole matrix, and passes `arguments` on to the tests with real servers.
pub fn run(arguments: &[String]) -> Result<()> {
    let mut script = Command::new(in_repository("dev/test"));
    remove_package_variables(&mut script);
    let status = script.args(arguments).env("QUORATE_FULL", "1").status();
    ensure!(status.context("cannot run dev/test")?.success(), "some tests failed");
    Ok(())
}

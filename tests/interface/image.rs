//! The context that the Dockerfile is built from.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{in_repository, printed};

#[test]
fn cargo_accepts_what_the_dockerignore_admits() -> Result<()> {
    let rules = fs::read_to_string(in_repository(".dockerignore"))?;
    let mut rules = rules.lines().filter(|line| !line.starts_with('#'));
    ensure!(rules.next() == Some("*"), "this test reads only a list of exceptions to \"*\"");
    let admitted: Vec<_> = rules.map(|rule| rule.trim_start_matches('!')).collect();

    let context = tempfile::tempdir()?;
    let mut copy = Command::new("cp");
    copy.current_dir(in_repository("")).args(["-R", "--parents"]).args(admitted);
    printed(copy.arg(context.path()))?;

    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--locked", "--offline", "--format-version=1"]);
    let metadata = printed(cargo.current_dir(context.path()))?;
    assert!(metadata.contains("quorate-agent.rs"), "{metadata}");
    Ok(())
}

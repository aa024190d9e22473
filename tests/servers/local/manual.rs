//! The manual's commands, as a user would type them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use quorate_harness::{Engine, Folder, Outcome, Running};

use super::ENGINE;
use crate::steps::in_folder;

/// The pages about a MySQL cluster named shop on any platform. The first page starts it.
const PAGES: [&str; 9] = [
    "cli",
    "databases",
    "operations",
    "security",
    "upgrading",
    "incidents",
    "divergence",
    "comparing",
    "backups",
];

/// Commands that ask first, or need more in the spec, and what they answer here.
const REFUSED: [(&str, &str); 4] = [
    ("quorate recover shop --from", "no terminal to ask on"),
    ("quorate rebuild", "no terminal to ask on"),
    ("quorate resolve", "no terminal to ask on"),
    ("quorate backup shop\n", "has no destination"),
];

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file))?)
}

fn blocks<'a>(text: &'a str, fence: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(fence).skip(1).filter_map(|block| block.split("```").next())
}

fn commands(text: &str) -> impl Iterator<Item = &str> {
    blocks(text, "```sh\n").flat_map(str::lines)
}

fn type_in(folder: &Folder, line: &str) -> Result<Outcome> {
    let mut bash = folder.command(Path::new("bash"));
    bash.env("QUORATE_DIR", folder.state()).args(["-o", "pipefail", "-c"]);
    Running::start(bash.arg(format!("PATH=$PWD:$PATH; {line}")))?.finish()
}

#[tier(Local)]
fn the_first_cluster_of_the_manual_runs_as_it_is_written() -> Result<()> {
    let page = read("docs/getting-started.md")?;
    let tour = page.split("\n## ").find(|section| section.starts_with("A first cluster")).unwrap();
    in_folder(ENGINE, |folder| {
        let printed = commands(tour).map(|line| type_in(folder, line)?.success());
        let printed = printed.collect::<Result<String>>()?;
        assert!(printed.contains("first order") && printed.contains("is stopped"), "{printed}");
        Ok(())
    })
}

#[tier(Local)]
fn the_commands_of_daily_work_run_as_they_are_written() -> Result<()> {
    let pages = PAGES.iter().map(|page| read(&format!("docs/{page}.md")));
    let manual = pages.collect::<Result<String>>()?;
    let mut lines = Vec::from_iter(commands(&manual).filter(|line| !line.contains("s3://")));
    assert!(lines.len() > 20, "{lines:?}");
    lines.sort_by_key(|line| *line == "quorate down");
    in_folder(Engine::MySql, |folder| {
        fs::create_dir(folder.file("examples"))?;
        folder.save("examples/mysql.yaml", &read("examples/mysql.yaml")?)?;
        let database = blocks(&manual, "```yaml\n").find(|block| block.contains("LogicalDatabase"));
        folder.save("orders.yaml", database.context("the manual shows no LogicalDatabase")?)?;
        for line in lines {
            let outcome = type_in(folder, line)?;
            match REFUSED.iter().find(|(words, _)| format!("{line}\n").starts_with(words)) {
                Some((_, why)) => outcome.failure(2, &[why])?,
                None => drop(outcome.success()?),
            }
        }
        Ok(())
    })
}

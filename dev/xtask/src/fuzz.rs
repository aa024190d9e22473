//! Feeds our parsers mutations of valid input. It is not guided by coverage, so it needs no build of
//! its own.

mod archives;
mod mutation;

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use quorate_api::{Scalar, Settings};
use quorate_engines::{PROFILES, Setup};
use serde_json::Value;

use self::mutation::Mutator;
use crate::repository::in_repository;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Parser {
    Gtids,
    Settings,
    Manifests,
    Backups,
}

const GTID_SETS: [&str; 2] = [
    "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:11:47-49,\n00000000-0000-0000-0000-00000000e90c:2",
    "3E11FA47-71CA-11E1-9E33-C80AA9429562:1:tag_a:3-9223372036854775806:b:7",
];

const SETTINGS: [(&str, &str); 8] = [
    ("max_connections", "500"),
    ("loose-innodb-buffer-pool-size", "1G"),
    ("wsrep_provider_options", "gcache.size=256M; evs.send_window=4"),
    ("shared_buffers", "1.5 GB"),
    ("pg_hba", "host all all 10.0.0.0/8 scram-sha-256\nhostssl all ann all reject"),
    ("default_transaction_read_only", "off"),
    ("solr.autoSoftCommit.maxTime", "1000"),
    ("tickTime", "2000"),
];

pub fn run(only: &[Parser], inputs: u32, seed: u64, manifests: &[PathBuf]) -> Result<()> {
    println!("The seed is {seed}.");
    for parser in if only.is_empty() { Parser::value_variants() } else { only } {
        let mutator = &mut Mutator::new(seed);
        let accepted = match parser {
            Parser::Gtids => gtids(mutator, inputs),
            Parser::Settings => settings(mutator, inputs),
            Parser::Manifests => conversions(mutator, inputs, manifests),
            Parser::Backups => archives::fuzz(mutator, inputs),
        }?;
        println!("{parser:?}: of {inputs} inputs, {accepted} were accepted and the rest refused.");
    }
    Ok(())
}

/// Gives 1 if `parse` accepts its input. An error or a panic is a finding, and shows that input.
fn try_input(input: &dyn std::fmt::Debug, parse: impl FnOnce() -> Result<bool>) -> Result<u32> {
    let outcome = catch_unwind(AssertUnwindSafe(parse)).unwrap_or(Err(anyhow!("it panicked")));
    outcome.map(u32::from).with_context(|| format!("the input was {input:?}"))
}

fn gtids(mutator: &mut Mutator, inputs: u32) -> Result<u32> {
    let log_format = quorate_engines::log_format("mysql").context("MySQL has no log format")?;
    let parse = log_format.parse.context("it has no parser")?;
    let one = |_| {
        let seed = mutator.pick(&GTID_SETS);
        let text = mutator.text(seed);
        try_input(&text, || {
            let Ok(set) = parse(&text) else { return Ok(false) };
            ensure!(parse(&(log_format.print)(&set)?)? == set, "it is printed as another set");
            ensure!(set.without(&set).count() == 0 && set.union(&set).count() == set.count());
            Ok(true)
        })
    };
    (0..inputs).map(one).sum()
}

/// What an engine's profile lets through has to reach its server's file.
fn settings(mutator: &mut Mutator, inputs: u32) -> Result<u32> {
    let folder = tempfile::tempdir()?;
    let one = |_| {
        let (profile, (name, value)) = (mutator.pick(PROFILES), mutator.pick(&SETTINGS));
        let name = if mutator.one_in(3) { mutator.text(name) } else { (*name).to_owned() };
        let value = Scalar::Text(mutator.text(value));
        try_input(&(profile.name, &name, &value), || {
            if (profile.refuse_parameter)(&name, &value).is_some() {
                return Ok(false);
            }
            let driver = quorate_engines::open(profile.name, Setup::blank());
            if let Some(engine) = driver.and_then(|driver| driver.sql_server()) {
                let settings = Settings::from([(name.clone(), value.clone())]);
                engine.check_settings(&folder.path().join(profile.name), &settings)?;
            }
            Ok(true)
        })
    };
    (0..inputs).map(one).sum()
}

fn conversions(mutator: &mut Mutator, inputs: u32, more: &[PathBuf]) -> Result<u32> {
    let mut files = more.to_vec();
    for folder in ["examples", "dev/xtask/seeds"] {
        files.extend(fs::read_dir(in_repository(folder))?.flatten().map(|entry| entry.path()));
    }
    files.sort();
    let mut seeds = Vec::new();
    for file in files {
        let text = fs::read_to_string(&file).with_context(|| file.display().to_string())?;
        seeds.push((serde_saphyr::from_multiple::<Value>(&text)?, text));
    }
    let one = |_| {
        let ((documents, text), (donors, _)) = (mutator.pick(&seeds), mutator.pick(&seeds));
        let input = if mutator.one_in(4) {
            mutator.bytes(text.as_bytes())
        } else {
            let mut documents = documents.clone();
            let (chosen, donor) = (mutator.below(documents.len()), mutator.pick(donors));
            mutator.value(&mut documents[chosen], donor);
            Vec::from_iter(documents.iter().map(Value::to_string)).join("\n---\n").into()
        };
        try_input(&String::from_utf8_lossy(&input), || {
            let Ok(ours) = quorate_manifest::convert(&input) else { return Ok(false) };
            if !ours.is_empty() {
                let again = quorate_manifest::convert(ours.join("---\n").as_bytes());
                let again = again.map_err(|why| anyhow!("its output is refused: {why}"))?;
                ensure!(again == ours, "{ours:?} is read back as {again:?}");
            }
            Ok(true)
        })
    };
    (0..inputs).map(one).sum()
}

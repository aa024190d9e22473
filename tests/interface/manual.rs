//! What a user has who has only the program and the manual.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Parser;
use quorate_cli::Invocation;
use quorate_engines::PROFILES;
use serde_json::Value;

use crate::definitions::{list, text};
use crate::{in_repository, printed, quorate};

#[test]
fn each_engine_has_an_example_that_is_accepted() -> Result<()> {
    for profile in PROFILES {
        let accepted = quorate_manifest::convert(quorate(&["example", profile.name])?.as_bytes());
        assert!(accepted.unwrap()[0].contains(&format!("engine: {}", profile.name)));
    }
    Ok(())
}

#[test]
fn each_right_of_the_operator_has_its_reason() -> Result<()> {
    let page = fs::read_to_string(in_repository("docs/security.md"))?;
    let (_, page) = page.split_once("## The operator's rights").unwrap();
    let objects = serde_saphyr::from_multiple::<Value>(&quorate(&["manifests"])?)?;
    let rules = Vec::from_iter(objects.iter().flat_map(|object| list(&object["rules"])));
    assert_eq!(rules.len(), page.matches("\n| `").count());
    for rule in rules {
        let verbs = Vec::from_iter(list(&rule["verbs"]).map(text)).join(", ");
        let row = format!("\n| `{}` | {verbs} | ", text(&rule["resources"][0]));
        assert!(page.contains(&row), "{row}");
    }
    Ok(())
}

#[test]
fn bash_completes_a_command() -> Result<()> {
    let script = r#"source <("$0" completion bash); COMP_WORDS=(quorate swi) COMP_CWORD=1
        _quorate quorate swi quorate; echo "${COMPREPLY[*]}""#;
    let mut bash = Command::new("bash");
    let offered = printed(bash.args(["-c", script, env!("CARGO_BIN_EXE_quorate")]))?;
    assert_eq!(offered.trim(), "switchover");
    Ok(())
}

#[test]
fn every_command_in_the_manual_is_one_that_the_program_takes() -> Result<()> {
    let pages = fs::read_dir(in_repository("docs"))?.map(|entry| Ok(entry?.path()));
    let mut count = 0;
    for page in pages.chain([anyhow::Ok(in_repository("README.md"))]) {
        let manual = fs::read_to_string(page?)?.replace("\\\n", " ");
        let scripts = manual.split("```sh\n").skip(1).filter_map(|block| block.split("```").next());
        for line in scripts.flat_map(str::lines) {
            let words = shlex::split(&line.replace("cargo run --", "quorate"));
            let words = words.with_context(|| format!("no shell takes: {line}"))?;
            let parts = words.split(|word| ["|", ">", "&&"].contains(&word.as_str()));
            for command in parts.filter(|part| part.first().is_some_and(|word| word == "quorate")) {
                Invocation::try_parse_from(command).with_context(|| line.to_owned())?;
                count += 1;
            }
        }
    }
    assert!(count > 30, "only {count} were found");
    Ok(())
}

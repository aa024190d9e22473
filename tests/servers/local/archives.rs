//! Archives that cannot be restored from.

use std::fs;

use anyhow::{Context, Result};
use jiff::Timestamp;
use quorate_api::{Condition, Phase};
use quorate_harness::{Cluster, Engine, files_below};

use super::ENGINE;
use crate::steps::archives::{await_restorable_range, policy};
use crate::steps::in_folder;

#[tier(Local)]
fn each_fault_of_an_archive_fails_by_name_and_leaves_nothing_that_looks_ready() -> Result<()> {
    in_folder(ENGINE, |folder| {
        let (folder, archive) = (&*folder, folder.file("archive"));
        let shop = folder.create("shop", &["members: 1", &policy(&archive, "")])?;
        await_restorable_range(&shop)?;
        let (ledger, time) = (shop.write_some()?, Timestamp::now().to_string());
        folder.run(&["restore", "--verify", "--from", "archive", "--time", &time])?;
        folder.apply(&ENGINE.manifest("shop", &["members: 1"]))?;

        let restore = |more: &[&str]| {
            folder.attempt(&[&["restore", "copy", "--from", "archive"], more].concat())
        };
        for time in ["2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"] {
            restore(&["--time", time])?.failure(1, &["outside the range"])?;
        }
        let last = |name: &str| {
            files_below(&archive.join(name)).into_iter().max().context("there is no file")
        };
        type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
        let newer: Damage = |bytes| {
            Some(String::from_utf8_lossy(&bytes).replace("\"format\": 1", "\"format\": 2").into())
        };
        let damages: [(&str, Damage, &str); 5] = [
            ("data", |bytes| Some(bytes[..100].into()), "is truncated"),
            ("data", |bytes| Some(bytes.into_iter().rev().collect()), "was altered"),
            ("log-data", |_| None, "is missing"),
            ("logs", |_| None, "is missing"),
            ("backups", newer, "newer than this build"),
        ];
        for (subfolder, damage, words) in damages {
            let file = last(subfolder)?;
            let intact = fs::read(&file)?;
            damage(intact.clone())
                .map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes))?;
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            restore(&[])?.failure(1, &[words, &name])?;
            assert!(Cluster::new(folder, "copy").resource().is_err());
            fs::write(&file, intact)?;
        }

        // A cluster from a manifest stays, says why it waits, and goes on once the manifest is corrected.
        let source = |more| {
            format!(r#"restore: {{source: {{url: "file://{}"}}, {more}}}"#, archive.display())
        };
        let manifest = |name, more| ENGINE.manifest(name, &["members: 1", &source(more)]);
        folder
            .submit(&["apply", "-f"], &manifest("copy", "backup: mislaid"))?
            .failure(1, &["no backup mislaid"])?;
        let copy = Cluster::new(folder, "copy");
        assert!(copy.status()?.phase == Phase::Creating && copy.status()?.is(Condition::STALLED));
        folder.apply(&manifest("copy", ""))?;
        copy.verify_rows(&ledger)?;

        folder
            .submit(&["apply", "-f"], &manifest("shop", ""))?
            .failure(2, &["has data already"])?;
        restore(&[])?.failure(2, &["copy exists"])?;
        let stranger = Engine::MySql.manifest("stranger", &["members: 1", &source("")]);
        folder
            .submit(&["apply", "-f"], &stranger)?
            .failure(1, &["is of postgres 17, and this cluster is mysql"])
    })
}

//! Backups that are held up or cut off.

use anyhow::{Result, ensure};
use quorate_api::{Condition, EventType};
use quorate_harness::{Bucket, Cluster, Throttle, eventually};
use serde_json::Value;

use super::ENGINE;
use crate::steps::archives::{
    await_restorable_range, bucket, contents, policy, start_with_key, with_key,
};
use crate::steps::{in_folder, with_shop};

const URL: &str = "s3://backups/shop";

#[tier(Local)]
fn an_upload_whose_agent_or_store_is_killed_is_never_taken_for_a_backup() -> Result<()> {
    with_shop(ENGINE, &["members: 1"], |folder, shop| {
        let mut bucket = bucket()?;
        let throttle = Throttle::in_front_of(bucket.address())?;
        shop.read_write()?.connect()?.add_random_rows(50)?;
        let ledger = shop.write_some()?;
        let listed = |bucket: &Bucket| -> Result<usize> {
            let json =
                with_key(folder, bucket, &["backups", "--from", URL, "-o", "json"])?.success()?;
            Ok(serde_json::from_str::<Value>(&json)?["backups"].as_array().map_or(0, Vec::len))
        };
        for (earlier, victim) in ["agent", "store"].into_iter().enumerate() {
            throttle.allow(20 << 20);
            let words = ["backup", "shop", "--to", URL, "--name", victim];
            let backup = start_with_key(folder, throttle.address, Bucket::KEY, &words)?;
            throttle.wait_until_spent()?;
            if victim == "agent" {
                eventually("bytes and a rate", || {
                    let printed = backup.printed()?;
                    ensure!(
                        printed.stderr.contains("MiB, at ") && printed.stderr.contains("B/s"),
                        "{printed}"
                    );
                    Ok(())
                })?;
                shop.agent("shop-0")?.kill()?;
            } else {
                bucket.kill();
                bucket.restart()?;
            }
            assert_eq!(listed(&bucket)?, earlier);
            throttle.allow(i64::MAX);
            backup.finish()?.success()?;
            assert_eq!(listed(&bucket)?, earlier + 1);
            with_key(folder, &bucket, &["restore", victim, "--from", URL, "--backup", victim])?
                .success()?;
            Cluster::new(folder, victim).verify_rows(&ledger)?;
        }

        let wrong =
            |words: &[&str]| start_with_key(folder, bucket.address(), "wrong", words)?.finish();
        wrong(&["backup", "shop", "--to", URL])?.failure(1, &["credentials are wrong"])?;
        wrong(&["restore", "other", "--from", URL])?.failure(1, &["credentials are wrong"])
    })
}

#[tier(Local)]
fn a_backup_of_a_cluster_that_is_not_ready_warns_and_waits() -> Result<()> {
    with_shop(ENGINE, &["members: 1"], |folder, shop| {
        shop.run("stop", &["--yes"])?;
        let impatient =
            folder.attempt(&["backup", "shop", "--to", "archive", "--timeout", "1s"])?;
        impatient.failure(1, &["Waiting until the cluster is ready", "Cancelled"])?;
        let backup = folder.start(&["backup", "shop", "--to", "archive", "--name", "patient"])?;
        eventually("a warning", || {
            let event = shop.event("BackupCloudNotReady")?;
            ensure!(
                event.kind == EventType::Warning && event.message.contains("patient"),
                "{event:?}"
            );
            Ok(())
        })?;
        shop.run("start", &[])?;
        backup.finish()?.success()?;
        let backups = &contents(folder, &folder.file("archive"))?["backups"];
        assert!(backups[0]["name"] == "patient" && backups[1].is_null(), "{backups}");
        Ok(())
    })
}

#[tier(Local)]
fn a_schedule_takes_backups_retention_keeps_the_last_and_a_stall_is_a_condition() -> Result<()> {
    in_folder(ENGINE, |folder| {
        let (folder, archive) = (&*folder, folder.file("archive"));
        let more = r#"schedule: "* * * * *", timeZone: Asia/Kathmandu, retention: {maxAge: 1s}"#;
        let shop = folder.create("shop", &["members: 1", &policy(&archive, more)])?;
        assert!(await_restorable_range(&shop)?.next_backup.is_some());
        let is_stalled = |wanted| {
            shop.wait_until("the condition", |status| {
                status.is(Condition::ARCHIVE_STALLED) == wanted
            })
        };

        // A folder in its place keeps the file from being written.
        let head = archive.join("head.json");
        eventually("the obstacle", || {
            Ok(std::fs::remove_file(&head).and_then(|()| std::fs::create_dir(&head))?)
        })?;
        is_stalled(true)?;
        let ledger = shop.write_some()?;
        let time = jiff::Timestamp::now().to_string();
        std::fs::remove_dir(&head)?;
        is_stalled(false)?;
        shop.event("ArchiveStalled")?;

        let other = ENGINE.manifest("other", &["members: 1", &policy(&archive, "")]);
        folder.submit(&["apply", "-f"], &other)?.failure(1, &["the archive of another cluster"])?;
        folder.attempt(&["backup", "other"])?.failure(1, &["the archive of another cluster"])?;

        eventually("only a scheduled backup to be left", || {
            let backups = &contents(folder, &archive)?["backups"];
            ensure!(
                backups[1].is_null() && backups[0]["name"].to_string().contains("shop-schedule-"),
                "{backups}"
            );
            let reach = contents(folder, &archive)?["restorableTo"]
                .as_str()
                .map(str::parse::<jiff::Timestamp>);
            ensure!(reach.transpose()? > Some(time.parse()?), "the logs are behind");
            Ok(())
        })?;
        // The schedule is removed, or the next backup could replace the one that is being fetched.
        folder.apply(&ENGINE.manifest("shop", &["members: 1"]))?;
        folder.run(&["restore", "copy", "--from", "archive"])?;
        Cluster::new(folder, "copy").verify_rows(&ledger)
    })
}

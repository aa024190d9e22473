//! Logs in a real S3 server lead to any moment, whoever was the primary.

use anyhow::Result;
use jiff::Timestamp;
use quorate_api::Condition;
use quorate_harness::{Bucket, Cluster, Engine, ROWS_TABLE, files_holding, next_row};

use super::ENGINE;
use crate::steps::archives::{await_restorable_range, bucket, policy, with_key};
use crate::steps::in_folder;

#[tier(Local)]
fn a_table_that_was_dropped_after_a_failover_comes_back_with_every_acknowledged_row() -> Result<()>
{
    in_folder(ENGINE, |folder| {
        let (folder, bucket) = (&*folder, bucket()?);
        let policy = format!("backup: {{destination: {}}}", bucket.destination("shop"));
        folder.up(&(Bucket::secret(Bucket::KEY) + &ENGINE.manifest("shop", &[&policy])))?;
        let shop = folder.prepare("shop")?;
        let writer = shop.writer(2)?;
        await_restorable_range(&shop)?;
        shop.run("backup", &["--name", "loaded"])?;
        // The logs then span several files.
        shop.read_write()?.connect()?.churn(20)?;
        shop.server(&shop.primary()?)?.kill()?;
        shop.event("FailoverCompleted")?;
        let ledger = writer.finish()?;

        let mut session = shop.read_write()?.connect()?;
        session.execute("CREATE DATABASE doomed")?;
        let (before, late) = (Timestamp::now().to_string(), next_row());
        // PostgreSQL deletes it before the first commit after that time.
        session.execute("DROP DATABASE doomed")?;
        session.insert(late)?;
        session.execute(&format!("DROP TABLE {ROWS_TABLE}"))?;
        let after = Timestamp::now().to_string();
        let restore = |name, more: &[&str]| {
            let words = [&["restore", name, "--from", "s3://backups/shop"], more].concat();
            with_key(folder, &bucket, &words)?.success().map(|_| Cluster::new(folder, name))
        };
        let rescued = restore("rescued", &["--time", &before, "--members", "2"])?;
        rescued.verify(&ledger)?;
        let mut session = rescued.read_write()?.connect()?;
        assert!(!session.rows()?.contains(&late));
        let is_whole = match ENGINE {
            Engine::Postgres => {
                "SELECT (pg_database_size('doomed') > 0)::int + datconnlimit + 1 \
                 FROM pg_database WHERE datname = 'doomed'"
            }
            _ => "SELECT COUNT(*) FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = 'doomed'",
        };
        assert_eq!(session.value::<i64>(is_whole)?, 1);

        // No commit follows this time.
        let later = restore("later", &["--time", &after, "--members", "1"])?;
        let mut session = later.read_write()?.connect()?;
        assert!(session.rows().is_err() && !session.is_closed());

        assert!(
            !shop.status()?.is(Condition::ARCHIVE_STALLED) && shop.events("ArchiveGap")?.is_empty()
        );
        let holders = files_holding(&folder.state().join("clusters"), Bucket::KEY);
        assert!(
            holders.is_empty() && folder.logs().iter().all(|(_, text)| !text.contains(Bucket::KEY))
        );
        Ok(())
    })
}

#[tier(Local)]
fn the_last_writes_before_a_stop_or_a_deletion_are_in_the_archive() -> Result<()> {
    in_folder(ENGINE, |folder| {
        let (folder, policy) = (&*folder, policy(&folder.file("archive"), ""));
        let shop = folder.create("shop", &["members: 1", &policy])?;
        await_restorable_range(&shop)?;
        for ending in ["stop", "delete"] {
            shop.run("start", &[])?;
            let ledger = shop.write_some()?;
            shop.run(ending, &["--yes"])?;
            folder.run(&["restore", ending, "--from", "archive"])?;
            Cluster::new(folder, ending).verify_rows(&ledger)?;
        }
        Ok(())
    })
}

//! A quarantine, what it halts, and each way out of it.

use std::fs;

use anyhow::{Context, Result, ensure};
use quorate_harness::{
    Cluster, Fault, Folder, eventually, files_holding, insert_statement, next_row, row_text,
};

use super::ENGINE;
use super::errant::{
    assert_shows_errant_table, expect_empty_injection, expect_rebuilt, has_table, run_on_replica,
    write_errant_table,
};
use crate::steps::with_shop;
use crate::steps::{QUARANTINE_FILE, expect_quarantine, saved};

#[tier(Full)]
fn an_errant_transaction_is_quarantined_until_it_is_injected_empty_or_rebuilt_away() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let member = &shop.status()?.successor.context("there is no successor")?;
        let writer = shop.writer(2)?;
        write_errant_table(shop, member, "kept")?;
        let uuid: String = shop.direct(member)?.connect()?.value("SELECT @@server_uuid")?;
        let message = expect_quarantine(shop, member)?;
        assert!(message.contains(&uuid[..4]) && message.contains(":1-2"), "{message}");
        assert_shows_errant_table(&saved(shop, member)?, "kept");

        the_quarantine_holds_with_no_operator_and_an_unreadable_file(folder, shop, member)?;
        changes_halt_and_a_failover_does_not(folder, shop, member)?;
        shop.verify_rows(&writer.finish()?)?;
        assert!(has_table(shop, member, "kept")?);

        let resolve =
            || shop.run("resolve", &[member, "--policy", "inject-empty", "--yes"]).map(drop);
        expect_empty_injection(shop, member, "kept", resolve)?;
        folder
            .attempt(&["resolve", "shop", member, "--policy", "inject-empty", "--yes"])?
            .failure(1, &["not quarantined"])?;
        the_policy_rebuilds_the_member_once_though_the_operator_dies(folder, shop, member)
    })
}

fn the_quarantine_holds_with_no_operator_and_an_unreadable_file(
    folder: &Folder,
    shop: &Cluster,
    member: &str,
) -> Result<()> {
    let (operator, server, login) =
        (folder.operator()?, shop.server(member)?, shop.direct(member)?);
    operator.kill()?;
    operator.wait_for_exit()?;
    let file = shop.volume(member).join("data").join(QUARANTINE_FILE);
    fs::write(&file, [0xff, 0])?;
    server.kill()?;
    server.wait_for_exit()?;
    let mut session = eventually("its next server", || login.connect())?;
    assert!(session.value::<bool>("SELECT @@super_read_only AND @@offline_mode")?);

    folder.run(&["up", "--detach", "--no-wait"])?;
    shop.wait_for_server_other_than(member, server)?;
    expect_quarantine(shop, member).map(drop)
}

fn changes_halt_and_a_failover_does_not(
    folder: &Folder,
    shop: &Cluster,
    member: &str,
) -> Result<()> {
    shop.edit(&["members: 4", "parameters: {performance_schema: true}"])?;
    shop.wait_until("the reasons", |status| {
        status.message.contains("Scaling waits") && status.message.contains("New settings wait")
    })?;
    folder.attempt(&["switchover", "shop", "--to", member])?.failure(1, &["quarantined"])?;

    let old = shop.primary()?;
    shop.inject(&old, Fault::ServerKilled)?;
    shop.event("FailoverCompleted")?;
    shop.wait_until("the old primary to rejoin", |status| status.ready_members == 2)?;
    assert_ne!(shop.primary()?, member);
    assert!(!shop.volume("shop-3").exists() && shop.restarted()?.is_empty());
    shop.edit(&[])
}

fn the_policy_rebuilds_the_member_once_though_the_operator_dies(
    folder: &Folder,
    shop: &Cluster,
    member: &str,
) -> Result<()> {
    let (ledger, sentinel) = (shop.write_some()?, shop.volume(member).join("sentinel"));
    fs::write(&sentinel, "")?;
    shop.edit(&["errantTransactionsPolicy: rebuild"])?;
    let operator = folder.operator()?;
    write_errant_table(shop, member, "dropped")?;
    eventually("a fresh volume", || {
        ensure!(!sentinel.exists() && shop.volume(member).exists(), "there is none");
        Ok(())
    })?;
    operator.kill()?;
    operator.wait_for_exit()?;
    fs::write(&sentinel, "")?;
    folder.run(&["up", "--detach"])?;
    expect_rebuilt(shop, member, "dropped", &ledger)?;
    assert!(sentinel.exists() && !has_table(shop, member, "kept")?);
    Ok(())
}

#[tier(Local)]
fn nothing_that_a_client_wrote_is_discarded_unsaved_or_unasked() -> Result<()> {
    with_shop(ENGINE, &["members: 2", "errantTransactionsPolicy: rebuild"], |folder, shop| {
        let (mut primary, ledger) = (shop.read_write()?.connect()?, shop.write_some()?);
        shop.verify(&ledger)?;
        // The replica takes a GTID that the primary has yet to use, and purges the log that holds it.
        let own: String = primary.value("SELECT @@server_uuid")?;
        let logged: String = primary.value("SELECT @@gtid_executed")?;
        let last = logged.split_once(&format!("{own}:1-")).context("it wrote nothing")?.1;
        let next = last.split(',').next().unwrap_or(last).parse::<u64>()? + 1;
        let errant = format!("SET gtid_next = '{own}:{next}'; {}", insert_statement(next_row()));
        let purge = "FLUSH LOCAL BINARY LOGS; PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY";
        run_on_replica(shop, "shop-1", &format!("{errant}; SET gtid_next = AUTOMATIC; {purge}"))?;
        expect_quarantine(shop, "shop-1")?;
        let ledger = ledger.and(shop.write_some()?);
        shop.wait_until("the reason", |status| status.message.contains("cannot be saved"))?;
        let inject = ["resolve", "shop", "shop-1", "--policy", "inject-empty", "--yes"];
        folder.attempt(&inject)?.failure(1, &["the primary's own numbers"])?;

        let login = shop.superuser("shop-1")?;
        let rebuild =
            folder.start(&["resolve", "shop", "shop-1", "--policy", "rebuild", "--yes"])?;
        let (mut written, server) = (Vec::new(), shop.server("shop-1")?);
        let mut write = || {
            let (mut session, row) = (login.connect()?, next_row());
            session
                .execute("SET GLOBAL read_only = OFF; SET SESSION transaction_read_only = OFF")?;
            ensure!(shop.server("shop-1")? == server, "the copy is in place");
            session.insert(row).map(|()| written.push(row))
        };
        eventually("the copy", || {
            ensure!(write().is_err() && shop.server("shop-1")? != server, "the old data runs");
            Ok(())
        })?;
        rebuild.finish()?.success()?;
        shop.verify(&ledger)?;
        shop.run("errant", &["shop-1", "--export", "export"])?;
        written.retain(|row| files_holding(&folder.file("export"), &row_text(*row)).is_empty());
        assert_eq!((written, shop.events("TailSaved")?), (vec![], vec![]));
        Ok(())
    })
}

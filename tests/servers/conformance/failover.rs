//! Replacing the primary while a majority is there.

use std::thread;

use anyhow::{Context, Result};
use quorate_harness::{Cluster, Fault, Folder, Writer, eventually, insert_statement, next_row};

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Local)]
fn the_primary_hands_over_dies_and_freezes() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        a_switchover_hands_over_to_the_named_member_or_else_the_successor(folder, shop)?;
        a_switchover_lets_an_open_transaction_end_but_does_not_wait_for_ever(folder, shop)?;
        no_acknowledged_row_is_lost_however_the_primary_dies(shop)?;
        a_member_that_keeps_crashing_costs_one_failover(shop)?;
        a_frozen_primary_acknowledges_nothing_once_it_is_resumed(shop)
    })
}

fn a_member_that_keeps_crashing_costs_one_failover(shop: &Cluster) -> Result<()> {
    let (epoch, writer) = (shop.epoch()?, shop.writer(1)?);
    shop.keep_crashing(&shop.primary()?, 3)?;
    shop.verify(&writer.finish()?)?;
    assert_eq!(shop.epoch()?, epoch + 1);
    Ok(())
}

fn no_acknowledged_row_is_lost_however_the_primary_dies(shop: &Cluster) -> Result<()> {
    for fault in [Fault::ServerKilled, Fault::BothKilled, Fault::AgentKilled] {
        let (old, completed) = (shop.primary()?, shop.events("FailoverCompleted")?.len());
        let writer = Writer::start(shop.read_write()?, 4)?;
        shop.inject(&old, fault)?;
        shop.verify(&writer.finish()?)?;

        let new = shop.primary()?;
        assert_ne!(new, old, "after {fault:?}");
        assert!(shop.event("PrimaryChosen")?.message.contains(&new));
        assert_eq!(shop.events("FailoverCompleted")?.len(), completed + 1, "after {fault:?}");
    }
    assert_eq!(shop.events("FailoverStarted")?.len(), 3);
    Ok(())
}

fn a_frozen_primary_acknowledges_nothing_once_it_is_resumed(shop: &Cluster) -> Result<()> {
    let old = shop.primary()?;
    let writer = Writer::start(shop.read_write()?, 4)?;
    let mut routed = shop.read_write()?.connect()?;
    let mut direct = shop.direct(&old)?.connect()?;

    let outage = shop.freeze(&old)?;
    writer.wait_for_progress()?;
    assert!(routed.is_closed(), "the route keeps a connection to the deposed primary");

    // The server runs first, so it commits before its agent can learn of the new epoch.
    let watcher = shop.direct(&old)?;
    let late = thread::spawn(move || (direct.insert(next_row()), direct));
    outage.server.resume_family()?;
    eventually("the late commit to wait, or its group to refuse it", || {
        if ENGINE.is_group() {
            late.is_finished().then_some(()).context("it has no answer")
        } else {
            watcher.connect()?.expect_waiting_commit()
        }
    })?;
    outage.end()?;
    let (answer, mut direct) = late.join().ok().context("the late client panicked")?;
    assert!(answer.is_err(), "the deposed primary acknowledged a write");
    eventually("the close", || direct.is_closed().then_some(()).context("it is open"))?;

    assert_ne!(shop.verify(&writer.finish()?)?.primary, Some(old));
    Ok(())
}

fn a_switchover_hands_over_to_the_named_member_or_else_the_successor(
    folder: &Folder,
    shop: &Cluster,
) -> Result<()> {
    let writer = Writer::start(shop.read_write()?, 4)?;
    let successor = shop.status()?.successor;
    let named = shop.replicas::<2>()?.into_iter().find(|name| Some(name) != successor.as_ref());
    shop.run("switchover", &["--to", named.as_ref().context("both are the successor")?])?;
    assert_eq!(shop.status()?.primary, named);
    let successor = shop.verify(&writer.finish()?)?.successor;

    let writer = Writer::start(shop.read_write()?, 4)?;
    shop.run("switchover", &[])?;
    assert_eq!(shop.status()?.primary, successor);
    folder.attempt(&["switchover", "shop", "--to", "shop-7"])?.failure(2, &["shop-7"])?;
    assert_eq!(shop.verify(&writer.finish()?)?.primary, successor);

    assert_eq!(shop.events("SwitchoverStarted")?.len(), 2);
    assert_eq!(shop.events("SwitchoverCompleted")?.len(), 2);
    assert_eq!(shop.events("TailSaved")?, []);
    Ok(())
}

fn a_switchover_lets_an_open_transaction_end_but_does_not_wait_for_ever(
    folder: &Folder,
    shop: &Cluster,
) -> Result<()> {
    let (old, writer) = (shop.primary()?, shop.writer(1)?);
    let (committed, abandoned) = (next_row(), next_row());
    let [mut patient, mut idle] = [shop.read_write()?.connect()?, shop.read_write()?.connect()?];
    patient.execute(&format!("BEGIN; {}", insert_statement(committed)))?;
    idle.execute(&format!("BEGIN; {}", insert_statement(abandoned)))?;

    let switchover = folder.start(&["switchover", "shop"])?;
    shop.wait_until("the wait", |status| status.message.contains("Open transactions"))?;
    patient.execute("COMMIT")?;
    switchover.finish()?.success()?;
    assert!(idle.is_closed());
    assert_ne!(shop.verify(&writer.finish()?)?.primary, Some(old));
    let rows = shop.read_write()?.connect()?.rows()?;
    assert!(rows.contains(&committed) && !rows.contains(&abandoned));
    Ok(())
}

//! Choosing among replicas that have received different things.

use std::thread;

use anyhow::{Context, Result};
use quorate_api::{ClusterStatus, Condition, Stage};
use quorate_harness::{Cluster, Folder, Writer, eventually, next_row};

use super::ENGINE;
use crate::steps::with_shop;

fn wait_until_fencing(shop: &Cluster) -> Result<ClusterStatus> {
    shop.wait_until("a failover to open", |status| {
        status.record.as_ref().is_some_and(|record| matches!(record.stage, Stage::Fencing { .. }))
    })
}

#[tier(Local on MySql)]
fn a_failover_that_has_to_wait_ends_well() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        a_new_operator_adopts_the_agents_and_finishes_an_open_failover(folder, shop)?;
        waiting_commits_neither_block_a_demotion_nor_succeed_when_the_primary_returns(shop)
    })
}

fn a_new_operator_adopts_the_agents_and_finishes_an_open_failover(
    folder: &Folder,
    shop: &Cluster,
) -> Result<()> {
    let (old, [absent, present]) = (shop.primary()?, shop.replicas()?);
    let agents = || [&old, &absent, &present].map(|member| shop.agent(member).ok());
    let (agents_before, server_before) = (agents(), shop.server(&present)?);
    assert!(agents_before.iter().all(Option::is_some));
    let writer = Writer::start(shop.read_write()?, 4)?;

    // One fenced voter is too few, so the failover stays open.
    let outage = shop.freeze(&absent)?;
    let (login, obstacle) = (shop.direct(&old)?, shop.prevent_restart(&old)?);
    wait_until_fencing(shop)?;
    let operator = folder.operator()?;
    operator.kill()?;
    operator.wait_for_exit()?;
    outage.end()?;
    drop(obstacle);
    // Until then, `up` would rightly say that it does not start.
    eventually("the old primary's server", || login.connect())?;

    folder.run(&["up", "--detach"])?;
    shop.verify(&writer.finish()?)?;
    assert_eq!(agents(), agents_before);
    assert_eq!(shop.server(&present)?, server_before);
    Ok(())
}

#[tier(Local)]
fn only_a_replica_with_every_acknowledged_row_is_chosen() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        the_successor_is_chosen_by_what_it_received_and_applies_it_before_taking_writes(shop)?;
        a_stale_replica_is_not_promoted_alone(shop)
    })
}

fn the_successor_is_chosen_by_what_it_received_and_applies_it_before_taking_writes(
    shop: &Cluster,
) -> Result<()> {
    // Order of names and a tie would both favour the first.
    let (old, [applied_more, received_more]) = (shop.primary()?, shop.replicas()?);
    let mut lock = shop.block_applier(&received_more)?;
    let early = shop.write_some()?;
    let behind = shop.stop(&applied_more)?;
    let ledger = early.and(shop.write_some()?);
    assert!(lock.rows()?.is_empty(), "the lock did not hold the applier");

    let (login, unapplied) = (shop.read_write()?, shop.direct(&received_more)?);
    let (epoch, crashed) = (shop.epoch()?, shop.stop(&old)?);
    behind.end()?;
    let chosen = eventually("a choice", || {
        let record = shop.status()?.record.filter(|record| record.epoch > epoch);
        record.and_then(|record| record.primary()).context("no successor is chosen")
    })?;
    assert_eq!(chosen.name("shop"), received_more);
    // A fence may close the session that holds the lock.
    assert!(!unapplied.takes_writes() || lock.is_closed(), "it is writable with a backlog");
    drop(lock);

    let first_seen = eventually("the route to open", || login.connect()?.rows())?;
    assert_eq!(ledger.missing_from(&first_seen), [0; 0]);
    crashed.end()?;
    assert_eq!(shop.verify(&ledger)?.primary, Some(received_more));
    Ok(())
}

fn waiting_commits_neither_block_a_demotion_nor_succeed_when_the_primary_returns(
    shop: &Cluster,
) -> Result<()> {
    let (old, [first, second]) = (shop.primary()?, shop.replicas()?);
    let ledger = shop.write_some()?;
    let login = shop.direct(&old)?;
    let sessions = [login.connect()?, login.connect()?, login.connect()?];

    let primary = shop.freeze_agent(&old)?;
    let returning = shop.stop(&first)?;
    let obstacle = shop.prevent_restart(&second)?;
    let commits = sessions.map(|mut session| thread::spawn(move || session.insert(next_row())));
    eventually("the commits to wait", || login.connect()?.expect_waiting_commit())?;
    primary.server.freeze_family()?;

    // Both replicas' agents find the primary silent, but only one server can be fenced.
    returning.end()?;
    wait_until_fencing(shop)?;
    shop.wait_until("one replica to be fenced", |status| {
        status.message.contains(&format!("{first} reported"))
    })?;
    primary.end()?;

    for commit in commits {
        assert!(
            commit.join().is_ok_and(|answer| answer.is_err()),
            "a commit that no replica held succeeded"
        );
    }
    let ledger = ledger.and(shop.write_some()?);
    drop(obstacle);
    shop.verify(&ledger)?;
    Ok(())
}

fn a_stale_replica_is_not_promoted_alone(shop: &Cluster) -> Result<()> {
    let (old, [current, stale]) = (shop.primary()?, shop.replicas()?);
    let stale_outage = shop.stop(&stale)?;
    let ledger = shop.write_some()?;
    let (old_outage, current_outage) = (shop.stop(&old)?, shop.stop(&current)?);

    let dead = stale_outage.server;
    stale_outage.end()?;
    shop.wait_for_server_other_than(&stale, dead)?;
    let status = shop.wait_until_unavailable_for(&[&old, &current])?;
    assert!(!status.is(Condition::AVAILABLE));
    assert!(!shop.direct(&stale)?.takes_writes());

    current_outage.end()?;
    let ledger = ledger.and(shop.write_some()?);
    assert_eq!(shop.primary()?, current);
    old_outage.end()?;
    shop.verify(&ledger)?;
    Ok(())
}

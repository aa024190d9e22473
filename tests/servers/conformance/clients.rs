//! What clients meet at the two ports.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, Fault, eventually, insert_statement, next_row};

use super::ENGINE;
use crate::steps::with_shop;

/// Waits until the read-only port leads to each of `members`. It must never lead to the primary.
fn expect_readers(shop: &Cluster, members: &[String]) -> Result<()> {
    let port = |member: &String| Ok(shop.direct(member)?.address.port);
    let expected: BTreeSet<_> = members.iter().map(port).collect::<Result<_>>()?;
    let login = shop.read_only()?;
    eventually("the read-only port to lead to the replicas", || {
        let mut reached = BTreeSet::new();
        for _ in 0..20 {
            let mut session = login.connect()?;
            reached.insert(session.server_port()?);
            assert!(session.insert(next_row()).is_err(), "the read-only port took a write");
        }
        ensure!(reached == expected, "it leads to {reached:?}, not {expected:?}");
        Ok(())
    })
}

#[tier(Local on Postgres)]
fn readers_reach_replicas_and_the_real_client_the_primary() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        the_read_only_port_reaches_only_replicas(shop)?;
        the_real_client_writes_through_a_failover(shop)
    })
}

fn the_read_only_port_reaches_only_replicas(shop: &Cluster) -> Result<()> {
    let [promoted, other] = shop.replicas()?;
    expect_readers(shop, &[promoted.clone(), other.clone()])?;

    let (read_only, port) = (shop.read_only()?, shop.direct(&promoted)?.address.port);
    let mut reader = eventually("a reader on the next primary", || {
        let mut session = read_only.connect()?;
        ensure!(session.server_port()? == port, "it is on the other replica");
        Ok(session)
    })?;
    let old = shop.primary()?;
    shop.run("switchover", &["--to", &promoted])?;
    assert!(reader.is_closed(), "a reader stayed on the member that became primary");
    expect_readers(shop, &[old.clone(), other.clone()])?;

    let outage = shop.stop(&other)?;
    expect_readers(shop, &[old])?;
    outage.end()?;
    shop.verify(&shop.write_some()?).map(drop)
}

fn the_real_client_writes_through_a_failover(shop: &Cluster) -> Result<()> {
    let write = || {
        let row = next_row();
        shop.run("connect", &["--", ENGINE.execute_option(), &insert_statement(row)]).map(|_| row)
    };
    let old = shop.primary()?;
    let mut acknowledged = BTreeSet::from([write()?, write()?]);
    shop.inject(&old, Fault::ServerKilled)?;
    acknowledged.extend([eventually("the client to write again", write)?, write()?]);

    assert_ne!(shop.settle()?.primary, Some(old));
    assert!(shop.read_write()?.connect()?.rows()?.is_superset(&acknowledged));
    Ok(())
}

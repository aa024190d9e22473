//! Nodes that die or are cut off.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quorate_harness::{Writer, eventually};

use super::ENGINE;
use crate::steps::kubernetes::{
    Handover, ONE_ON_EACH_NODE, Shop, move_primary_to, replace_primary, with_testbed_shop,
};

#[tier(Kubernetes on Postgres)]
fn no_acknowledged_row_is_lost_when_the_primarys_node_dies_or_is_cut_off() -> Result<()> {
    with_testbed_shop(ENGINE, "the loss of a node", &[ONE_ON_EACH_NODE], |shop| {
        let leading = shop.platform().node_of_lease()?;
        move_primary_to(shop, |node| node != leading)?;
        cut_off_the_primarys_node(shop)?;

        // This time the operator that holds the Lease goes with it.
        let leading = shop.platform().node_of_lease()?;
        move_primary_to(shop, |node| node == leading)?;
        kill_the_primarys_node(shop)
    })
}

fn kill_the_primarys_node(shop: &Shop) -> Result<()> {
    let (test_cluster, node) =
        (shop.platform().test_cluster, shop.platform().node_of(&shop.primary()?)?);
    replace_primary(
        shop,
        Handover::Failover,
        |_| test_cluster.kill_node(&node),
        |()| test_cluster.boot_node(&node),
    )
}

fn cut_off_the_primarys_node(shop: &Shop) -> Result<()> {
    let (namespace, old) = (shop.platform(), shop.primary()?);
    let (node, login) = (namespace.node_of(&old)?, shop.direct(&old)?);
    let (mut idle, direct_writer) = (login.connect()?, Writer::start(login, 2)?);

    let cut = |_: &str| namespace.test_cluster.isolate_node(&node).map(|()| Instant::now());
    let mut cut_at = None;
    replace_primary(shop, Handover::Failover, cut, |moment| {
        cut_at = Some(moment);
        eventually("the cut-off primary to close its connections", || {
            ensure!(idle.is_closed(), "an idle one is open");
            Ok(())
        })?;
        namespace.test_cluster.heal_node(&node)
    })?;
    let ledger = direct_writer.ledger();
    let late = ledger.since(cut_at.context("there was no cut")?);
    assert!(late.is_empty(), "{old} acknowledged writes after the cut: {late:?}");
    shop.verify_rows(&ledger)
}

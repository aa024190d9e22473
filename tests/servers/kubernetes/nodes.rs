//! Nodes that die, are cut off or are drained.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quorate_testbed::{Writer, eventually};

use super::{Shop, Succession, replace_primary, with_private_shop};

/// Makes sure that the primary is on a node that suits.
fn lead_from(shop: &Shop, suits: impl Fn(&str) -> bool) -> Result<()> {
    let is_suited = |member: &String| shop.platform().node_of(member).is_ok_and(|it| suits(&it));
    if !is_suited(&shop.primary()?) {
        let next = shop.replicas::<2>()?.into_iter().find(is_suited).context("no node suits")?;
        shop.run("switchover", &["--to", &next])?;
        shop.settle()?;
    }
    Ok(())
}

#[test]
fn no_acknowledged_row_is_lost_when_the_primarys_node_dies_or_is_cut_off() -> Result<()> {
    with_private_shop("the loss of a node", |shop| {
        let leading = shop.platform().node_of_lease()?;
        lead_from(shop, |node| node != leading)?;
        kill_the_primarys_node(shop)?;

        cut_off_the_primarys_node(shop)?;

        let leading = shop.platform().node_of_lease()?;
        lead_from(shop, |node| node == leading)?;
        kill_the_primarys_node(shop)
    })
}

fn kill_the_primarys_node(shop: &Shop) -> Result<()> {
    let (lab, node) = (shop.platform().lab, shop.platform().node_of(&shop.primary()?)?);
    replace_primary(shop, Succession::Failover, |_| lab.kill_node(&node), |()| lab.boot_node(&node))
}

fn cut_off_the_primarys_node(shop: &Shop) -> Result<()> {
    let (namespace, old) = (shop.platform(), shop.primary()?);
    let (node, login) = (namespace.node_of(&old)?, shop.direct(&old)?);
    let (mut idle, loyal) = (login.connect()?, Writer::start(login, 2)?);

    let cut = |_: &str| namespace.lab.isolate_node(&node).map(|()| Instant::now());
    let mut cut_at = None;
    replace_primary(shop, Succession::Failover, cut, |moment| {
        cut_at = Some(moment);
        eventually("the cut-off primary to close its connections", || {
            ensure!(idle.is_closed(), "an idle one is open");
            Ok(())
        })?;
        namespace.lab.heal_node(&node)
    })?;
    let ledger = loyal.ledger();
    let late = ledger.since(cut_at.context("there was no cut")?);
    assert!(late.is_empty(), "{old} acknowledged writes after the cut: {late:?}");
    shop.verify_rows(&ledger)
}

#[test]
fn a_drain_moves_the_primary_passes_a_lone_member_and_never_takes_a_majority() -> Result<()> {
    with_private_shop("a drain", |shop| {
        let namespace = shop.platform();
        let solo = namespace.create_cluster("solo", &["members: 1"])?;
        let (ledger, first) = (solo.write_some()?, namespace.node_of("solo-0")?);
        lead_from(shop, |node| node == first)?;

        let drain = |arguments: &[&str]| {
            namespace
                .attempt("kubectl", &[&["drain", "--delete-emptydir-data"], arguments].concat())
        };
        let drain_first =
            |old: &str| drain(&[&first, "--timeout=2m"])?.success().map(|_| old.to_owned());
        replace_primary(shop, Succession::Switchover, drain_first, |away| {
            let primary = shop.primary()?;
            let mut members = shop.status()?.members.into_iter().map(|member| member.name);
            let last = members.find(|it| ![&away, &primary].contains(&it)).context("no replica")?;
            let second = namespace.node_of(&last)?;
            // Not the operator, whose replicas would both end on the one node that is left.
            drain(&[&second, "--timeout=2s", "--pod-selector=quorate.dev/cluster=shop"])?
                .failure(1, &[&last, "disruption budget"])?;
            namespace.kubectl(&format!("uncordon {first} {second}")).map(drop)
        })?;
        solo.verify(&ledger).map(drop)
    })
}

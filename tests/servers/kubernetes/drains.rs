//! Nodes that are drained.

use anyhow::{Context, Result};

use super::ENGINE;
use crate::steps::kubernetes::{
    Handover, ONE_ON_EACH_NODE, move_primary_to, replace_primary, with_testbed_shop,
};

#[tier(Full)]
fn a_drain_moves_the_primary_passes_a_lone_member_and_never_takes_a_majority() -> Result<()> {
    with_testbed_shop(ENGINE, "a drain", &[ONE_ON_EACH_NODE], |shop| {
        let namespace = shop.platform();
        let solo = namespace.create_cluster("solo", &["members: 1"])?;
        let (ledger, first) = (solo.write_some()?, namespace.node_of("solo-0")?);
        move_primary_to(shop, |node| node == first)?;

        let drain = |arguments: &[&str]| {
            namespace
                .attempt("kubectl", &[&["drain", "--delete-emptydir-data"], arguments].concat())
        };
        let drain_first =
            |old: &str| drain(&[&first, "--timeout=2m"])?.success().map(|_| old.to_owned());
        replace_primary(shop, Handover::Switchover, drain_first, |away| {
            let primary = shop.primary()?;
            let mut members = shop.status()?.members.into_iter().map(|member| member.name);
            let last = members
                .find(|member| ![&away, &primary].contains(&member))
                .context("no replica")?;
            let second = namespace.node_of(&last)?;
            // Not the operator, whose replicas would both end on the one node that is left.
            drain(&[&second, "--timeout=2s", "--pod-selector=quorate.dev/cluster=shop"])?
                .failure(1, &[&last, "disruption budget"])?;
            namespace.kubectl(&format!("uncordon {first} {second}")).map(drop)
        })?;
        solo.verify(&ledger).map(drop)
    })
}

//! Clusters of other sizes, and changes to who holds the data.

use anyhow::Result;
use quorate_harness::{Cluster, Fault, Folder, Outage, Writer};

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Local on Postgres)]
fn a_single_member_comes_back_from_a_crash_with_every_row() -> Result<()> {
    with_shop(ENGINE, &["members: 1"], |_, shop| {
        for fault in [Fault::ServerKilled, Fault::BothKilled] {
            let writer = Writer::start(shop.read_write()?, 4)?;
            shop.inject("shop-0", fault)?;
            shop.verify(&writer.finish()?)?;
        }
        Ok(())
    })
}

#[tier(Local on Postgres)]
fn members_lose_their_disks_join_and_leave() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        a_member_with_a_wiped_disk_rejoins_whatever_its_role_was(shop)?;
        a_cluster_grows_to_five_survives_losing_two_and_shrinks_to_three(folder, shop)
    })
}

fn a_member_with_a_wiped_disk_rejoins_whatever_its_role_was(shop: &Cluster) -> Result<()> {
    let (primary, [replica, _]) = (shop.primary()?, shop.replicas()?);
    for member in [&replica, &primary] {
        let writer = Writer::start(shop.read_write()?, 2)?;
        shop.stop(member)?.end_with_wiped_disk(&shop.volume(member))?;
        let leader = shop.verify(&writer.finish()?)?.primary;
        assert_eq!(leader.as_ref() == Some(&primary), member == &replica);
        assert!(shop.event("DiskLost")?.message.contains(member));
    }
    Ok(())
}

fn a_cluster_grows_to_five_survives_losing_two_and_shrinks_to_three(
    folder: &Folder,
    shop: &Cluster,
) -> Result<()> {
    let writer = Writer::start(shop.read_write()?, 2)?;
    folder.apply(&ENGINE.manifest("shop", &["members: 5"]))?;
    assert_eq!(shop.status()?.ready_members, 5);
    shop.verify(&writer.finish()?)?;

    let writer = Writer::start(shop.read_write()?, 2)?;
    let outages = [shop.stop("shop-4")?, shop.stop(&shop.primary()?)?];
    writer.wait_for_progress()?;
    outages.into_iter().try_for_each(Outage::end)?;
    shop.verify(&writer.finish()?)?;

    // A primary that is to leave has to hand over first.
    shop.run("switchover", &["--to", "shop-4"])?;
    let leavers = [shop.server("shop-3")?, shop.server("shop-4")?];
    let writer = Writer::start(shop.read_write()?, 2)?;
    folder.apply(&ENGINE.manifest("shop", &["members: 3"]))?;
    let members = shop.verify(&writer.finish()?)?.members;
    let names: Vec<_> = members.iter().map(|member| &member.name).collect();
    assert_eq!(names, ["shop-0", "shop-1", "shop-2"]);
    leavers.into_iter().try_for_each(|server| server.wait_for_exit())
}

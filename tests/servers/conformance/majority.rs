//! What happens when two of three members are gone.

use std::time::Instant;

use anyhow::{Result, ensure};
use quorate_api::{Condition, MemberStatus};
use quorate_harness::{Cluster, Engine, Folder, Writer, eventually};

use super::ENGINE;
use crate::steps::with_shop;

fn recover_only_with_consent(folder: &Folder, shop: &Cluster, survivor: &str) -> Result<()> {
    let (recover, epoch) = (["recover", "shop", "--yes", "--from", survivor], shop.epoch()?);
    folder.attempt(&recover)?.failure(2, &["--accept-data-loss"])?;
    assert_eq!(shop.epoch()?, epoch);

    let earlier = shop.events("Recovered")?.len();
    folder.run(&[&recover[..], &["--accept-data-loss"]].concat())?;
    assert_eq!(shop.primary()?, survivor);
    eventually("the event", || {
        ensure!(shop.events("Recovered")?.len() == earlier + 1, "there is no new one");
        Ok(())
    })
}

#[tier(Local on MariaDb, Postgres)]
fn a_lone_member_waits_until_it_is_recovered_from() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        a_lone_replica_waits_until_it_is_recovered_from(folder, shop)?;
        a_lone_primary_acknowledges_nothing_until_it_is_recovered_from(folder, shop)
    })
}

fn a_lone_replica_waits_until_it_is_recovered_from(folder: &Folder, shop: &Cluster) -> Result<()> {
    let (old, [lost, survivor]) = (shop.primary()?, shop.replicas()?);
    // From here on the survivor acknowledges every row, so recovery has nothing to lose.
    let lost_outage = shop.freeze(&lost)?;
    let ledger = shop.write_some()?;
    let old_outage = shop.freeze(&old)?;

    shop.wait_until_unavailable_for(&[&old, &lost, "quorate recover"])?;
    assert!(!shop.direct(&survivor)?.takes_writes());
    recover_only_with_consent(folder, shop, &survivor)?;

    let writer = Writer::start(shop.read_write()?, 2)?;
    if ENGINE == Engine::Postgres {
        // Left to run for a moment it may log some housekeeping, which after a recovery is errant.
        old_outage.kill_server()?;
    }
    old_outage.end()?;
    if ENGINE.is_group() {
        // A writer that is a donor hands over to any member that is back. Once this one is back, it
        // is the donor for the next, and the writer has no reason to hand over.
        let is_back = |member: &MemberStatus| member.name == old && member.ready;
        shop.wait_until("the old writer to rejoin", |status| status.members.iter().any(is_back))?;
    }
    lost_outage.end()?;
    assert_eq!(shop.verify(&ledger.and(writer.finish()?))?.primary, Some(survivor));
    Ok(())
}

fn a_lone_primary_acknowledges_nothing_until_it_is_recovered_from(
    folder: &Folder,
    shop: &Cluster,
) -> Result<()> {
    let (survivor, [first, second]) = (shop.primary()?, shop.replicas()?);
    let writer = Writer::start(shop.read_write()?, 2)?;
    let outages = [shop.freeze(&first)?, shop.freeze(&second)?];
    let alone_since = Instant::now();

    shop.wait_until_unavailable_for(&[&first, &second])?;
    assert!(writer.ledger().since(alone_since).is_empty());
    recover_only_with_consent(folder, shop, &survivor)?;
    writer.wait_for_progress()?;

    for (outage, member) in outages.into_iter().zip([first, second]) {
        outage.end_with_wiped_disk(&shop.volume(&member))?;
    }
    let status = shop.verify(&writer.finish()?)?;
    assert_eq!((status.ready_members, status.is(Condition::DURABLE)), (3, true));
    Ok(())
}

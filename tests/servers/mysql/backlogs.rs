//! A crash while the replicas have much left to apply.

use anyhow::Result;
use quorate_harness::{Cluster, Fault};

use super::ENGINE;
use crate::steps::with_shop;

/// Makes a replica apply each transaction so many seconds late, as a long ALTER TABLE would.
fn delay(shop: &Cluster, replica: &str, seconds: u32) -> Result<()> {
    let mut session = shop.superuser(replica)?.connect()?;
    // Its agent would start the applier again at once.
    let outage = shop.freeze_agent(replica)?;
    session.execute(&format!(
        "STOP REPLICA SQL_THREAD; CHANGE REPLICATION SOURCE TO SOURCE_DELAY = {seconds}; \
         START REPLICA SQL_THREAD"
    ))?;
    outage.end()
}

#[tier(Local)]
fn an_old_primary_that_is_back_before_its_successor_has_caught_up_takes_the_writes() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        let (old, replicas) = (shop.primary()?, shop.replicas::<2>()?);
        replicas.iter().try_for_each(|replica| delay(shop, replica, 3600))?;
        let ledger = shop.write_some()?;
        shop.inject(&old, Fault::ServerKilled)?;

        assert!(shop.event("FailoverCompleted")?.message.contains(&old));
        let ledger = ledger.and(shop.write_some()?);
        replicas.iter().try_for_each(|replica| delay(shop, replica, 0))?;
        assert_eq!(shop.verify(&ledger)?.primary, Some(old));
        assert_eq!(shop.events("SuccessorChanged")?.len(), 1);
        assert_eq!(shop.events("FailoverStarted")?.len(), 1);
        Ok(())
    })
}

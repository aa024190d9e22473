//! Disks that hang, and disks that are only slow.

use std::time::Duration;

use anyhow::Result;
use quorate_api::{Condition, Phase};
use quorate_harness::fakes::{CLUSTER, Fault};
use serde_json::json;
use tokio::time::sleep;

use crate::{operate, replicas, with_cluster};

#[test]
fn a_primary_with_a_hung_disk_is_named_within_five_seconds_and_replaced_within_ten() -> Result<()> {
    with_cluster(3, async |shop| {
        let (old, epoch, processes) = (shop.primary()?, shop.epoch()?, shop.processes());
        shop.inject(old, Fault::DiskHung)?;
        sleep(Duration::from_secs(5)).await;
        let status = shop.status()?;
        assert!(!status.is(Condition::AVAILABLE));
        let cause = format!("The disk of {} is hung", old.name(CLUSTER));
        assert!(status.message.contains(&cause), "{}", status.message);

        assert!(shop.await_writes().await? < Duration::from_secs(5));
        assert_eq!(processes.difference(&shop.processes()).count(), 1, "the old primary is killed");
        shop.heal();
        shop.verify().await?;
        assert_eq!(shop.epoch()?, epoch + 1);
        assert!(shop.events("FailoverStarted")[0].message.contains("its disk is hung"));
        Ok(())
    })
}

#[test]
fn disks_that_all_hang_cause_no_failover_and_no_restart() -> Result<()> {
    with_cluster(3, async |shop| {
        let before = (shop.epoch()?, shop.processes());
        for member in [shop.primary()?].into_iter().chain(replicas(shop)?) {
            shop.inject(member, Fault::DiskHung)?;
            sleep(Duration::from_millis(700)).await;
        }
        sleep(Duration::from_secs(30)).await;
        shop.heal();
        shop.verify().await?;
        assert_eq!((shop.epoch()?, shop.processes()), before);
        Ok(())
    })
}

#[test]
fn a_commit_that_the_replicas_are_still_receiving_is_no_lost_quorum() -> Result<()> {
    with_cluster(3, async |shop| {
        shop.edit(json!({"services": {"readOnly": {"maxLag": "5m"}}}))?;
        shop.verify().await?;
        replicas(shop)?
            .into_iter()
            .try_for_each(|replica| shop.inject(replica, Fault::DiskSlow))?;
        for _ in 0..30 {
            sleep(Duration::from_secs(1)).await;
            let status = shop.status()?;
            assert_eq!(status.phase, Phase::Ready, "{}", status.message);
        }
        shop.heal();
        assert!(shop.await_writes().await? < Duration::from_millis(200));
        shop.verify().await
    })
}

#[test]
fn a_replica_that_is_behind_in_receiving_is_not_the_successor_and_then_not_ready() -> Result<()> {
    with_cluster(3, async |shop| {
        let [slow, other] = replicas(shop)?[..] else { unreachable!() };
        shop.inject(slow, Fault::DiskSlow)?;
        sleep(Duration::from_secs(4)).await;
        operate(shop, json!({"switchover": {}})).await?;
        assert_eq!(shop.primary()?, other);
        shop.heal();
        shop.verify().await?;

        shop.inject(slow, Fault::DiskSlow)?;
        let behind = format!("{} is catching up", slow.name(CLUSTER));
        shop.wait_until("it not to be ready", |status| status.message.contains(&behind)).await?;
        shop.heal();
        shop.verify().await
    })
}

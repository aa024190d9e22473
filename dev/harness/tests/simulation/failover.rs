//! One fault at a time, with an operator that stays alive.

use std::time::Duration;

use anyhow::Result;
use quorate_harness::fakes::{Fault, StoreFaults};
use serde_json::json;
use tokio::time::sleep;

use crate::{replicas, with_cluster};

#[test]
fn each_fault_of_the_primary_costs_one_failover_and_no_row() -> Result<()> {
    with_cluster(3, async |shop| {
        for (fault, longest_gap) in [
            (Fault::ServerKilled, Duration::from_millis(200)),
            (Fault::AgentKilled, Duration::from_millis(200)),
            (Fault::DiskLost, Duration::from_millis(200)),
            (Fault::Frozen, Duration::from_millis(2500)),
            (Fault::Isolated, Duration::from_millis(3500)),
        ] {
            let epoch = shop.epoch()?;
            shop.inject(shop.primary()?, fault)?;
            let gap = shop.await_writes().await?;
            assert!(gap < longest_gap, "{fault:?} stopped writes for {gap:?}");
            shop.heal();
            shop.verify().await?;
            assert_eq!(shop.epoch()?, epoch + 1, "{fault:?}");
        }
        Ok(())
    })
}

#[test]
fn no_fault_of_a_replica_moves_the_primary() -> Result<()> {
    with_cluster(3, async |shop| {
        let epoch = shop.epoch()?;
        for fault in
            [Fault::ServerKilled, Fault::DiskLost, Fault::Frozen, Fault::Isolated, Fault::Evicted]
        {
            shop.inject(replicas(shop)?[0], fault)?;
            sleep(Duration::from_secs(10)).await;
            assert!(shop.await_writes().await? < Duration::from_millis(100), "{fault:?}");
            shop.heal();
            shop.verify().await?;
        }
        assert_eq!(shop.epoch()?, epoch);
        Ok(())
    })
}

#[test]
fn slow_writes_of_queued_operations_do_not_delay_a_failover() -> Result<()> {
    with_cluster(3, async |shop| {
        let operation_latency = Duration::from_secs(3);
        shop.set_store_faults(StoreFaults { operation_latency, ..StoreFaults::default() });
        let queued: Vec<_> =
            (0..4).map(|_| shop.request(json!({"restart": {}}))).collect::<Result<_>>()?;
        sleep(Duration::from_secs(1)).await;

        shop.inject(shop.primary()?, Fault::ServerKilled)?;
        let gap = shop.await_writes().await?;
        assert!(gap < Duration::from_millis(200), "writes stopped for {gap:?}");

        shop.set_store_faults(StoreFaults::default());
        for name in queued {
            assert_eq!(shop.outcome(&name).await?.phase, quorate_api::OperationPhase::Succeeded);
        }
        shop.verify().await
    })
}

#[test]
fn empty_transactions_that_the_only_replica_is_not_sent_do_not_stop_writes() -> Result<()> {
    with_cluster(3, async |shop| {
        shop.pause_clients(true);
        shop.inject(shop.primary()?, Fault::Frozen)?;
        replicas(shop)?.into_iter().try_for_each(|replica| shop.inject(replica, Fault::Flushed))?;
        sleep(Duration::from_secs(30)).await;
        shop.pause_clients(false);
        assert!(shop.await_writes().await? < Duration::from_millis(100));
        shop.heal();
        shop.verify().await
    })
}

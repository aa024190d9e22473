//! Drains, bad specs, errant transactions and trouble with the store.
//!
//! `tests/servers` has each of these on real servers, most of them only in the full tier.

use std::time::Duration;

use anyhow::Result;
use quorate_api::{ClusterStatus, Condition, OperationPhase};
use quorate_harness::fakes::{CLUSTER, Fault, REFUSED_SETTING, STATIC_SETTING, StoreFaults};
use serde_json::json;
use tokio::time::sleep;

use crate::{replicas, with_cluster};

#[test]
fn an_evicted_primary_hands_over_without_a_failover() -> Result<()> {
    with_cluster(5, async |shop| {
        let old = shop.primary()?;
        shop.inject(old, Fault::Evicted)?;
        shop.verify().await?;
        assert_ne!(shop.primary()?, old);
        assert_eq!(shop.events("SwitchoverCompleted").len(), 1);
        assert_eq!(shop.events("FailoverStarted"), []);
        Ok(())
    })
}

#[test]
fn writes_go_on_while_the_store_is_away() -> Result<()> {
    with_cluster(3, async |shop| {
        let (epoch, processes) = (shop.epoch()?, shop.processes());
        for failure_rate in [1.0, 0.5] {
            shop.set_store_faults(StoreFaults { failure_rate, ..StoreFaults::default() });
            for _ in 0..30 {
                sleep(Duration::from_secs(1)).await;
                assert!(shop.await_writes().await? < Duration::from_millis(100));
            }
        }
        shop.set_store_faults(StoreFaults::default());
        shop.verify().await?;
        assert_eq!((shop.epoch()?, shop.processes()), (epoch, processes));
        Ok(())
    })
}

#[test]
fn a_wiped_status_is_rebuilt_and_no_member_takes_a_copy() -> Result<()> {
    with_cluster(3, async |shop| {
        let (epoch, copies) = (shop.epoch()?, shop.events("CopyStarted"));
        shop.wipe_status()?;
        shop.verify().await?;
        assert!(shop.epoch()? > epoch);
        assert_eq!(shop.events("RecordRebuilt").len(), 1);
        assert_eq!(shop.events("CopyStarted"), copies);
        Ok(())
    })
}

#[test]
fn a_cluster_with_a_refused_setting_fails_over_and_takes_the_next_spec() -> Result<()> {
    with_cluster(3, async |shop| {
        shop.edit(json!({"parameters": {REFUSED_SETTING: 1}}))?;
        shop.wait_until("the refusal", |status| status.is(Condition::STALLED)).await?;

        let old = shop.primary()?;
        shop.inject(old, Fault::ServerKilled)?;
        shop.await_writes().await?;
        assert_ne!(shop.primary()?, old);

        shop.edit(json!({"parameters": {STATIC_SETTING: 2}}))?;
        shop.verify().await?;
        assert_eq!(json!(shop.settings()), json!(vec![json!({STATIC_SETTING: 2}); 3]));
        Ok(())
    })
}

#[test]
fn a_quarantine_halts_changes_but_no_failover_until_the_policy_rebuilds_the_member() -> Result<()> {
    with_cluster(3, async |shop| {
        let errant = replicas(shop)?[0];
        let is_quarantined = |status: &ClusterStatus| {
            let quarantined = status.members.iter().filter(|member| member.quarantined);
            quarantined.map(|member| &member.name).eq([&errant.name(CLUSTER)])
        };
        shop.inject(errant, Fault::ErrantWrite)?;
        shop.wait_until("the quarantine", is_quarantined).await?;

        let processes = shop.processes();
        shop.edit(json!({"members": 4, "parameters": {STATIC_SETTING: 2}}))?;
        sleep(Duration::from_secs(30)).await;
        assert_eq!(shop.processes(), processes);

        let epoch = shop.epoch()?;
        shop.inject(shop.primary()?, Fault::ServerKilled)?;
        shop.await_writes().await?;
        assert!(shop.epoch()? > epoch && shop.primary()? != errant);

        shop.edit(json!({"errantTransactionsPolicy": "rebuild"}))?;
        shop.verify().await?;
        assert_eq!(json!(shop.settings()), json!(vec![json!({STATIC_SETTING: 2}); 4]));
        Ok(())
    })
}

#[test]
fn a_rollout_ends_whenever_the_primary_dies_during_it() -> Result<()> {
    with_cluster(3, async |shop| {
        for step in 0.. {
            let name =
                shop.request(json!({"reconfigure": {"parameters": {STATIC_SETTING: step}}}))?;
            let wanted = json!(vec![json!({STATIC_SETTING: step}); 3]);
            sleep(Duration::from_millis(50) * step).await;
            let was_over = json!(shop.settings()) == wanted;
            // In the middle of the switchover there is no primary to kill.
            if let Ok(primary) = shop.primary() {
                shop.inject(primary, Fault::ServerKilled)?;
            }
            assert_eq!(shop.outcome(&name).await?.phase, OperationPhase::Succeeded);
            shop.verify().await?;
            assert_eq!(json!(shop.settings()), wanted);
            if was_over {
                break;
            }
        }
        Ok(())
    })
}

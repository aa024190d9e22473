//! The operator dies after its first step, then after its second, and so on to its last.

use anyhow::{Context, Result};
use quorate_api::OperationPhase;
use quorate_harness::fakes::{CLUSTER, Fault, REFUSED_SETTING, STATIC_SETTING, Simulation};
use serde_json::json;

use crate::{operate, replicas, with_cluster};

/// Repeats `change`, with the operator's death one step later each time, until it is over before that.
async fn at_each_step(shop: &Simulation, change: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    at_every_nth_step(shop, 1, change).await
}

/// Like [`at_each_step`], with the operator's death `stride` steps later each time.
async fn at_every_nth_step(
    shop: &Simulation,
    stride: usize,
    change: impl AsyncFn(usize) -> Result<()>,
) -> Result<()> {
    for steps in (1..).step_by(stride) {
        let operator = shop.operator().await;
        operator.die_after(steps);
        change(steps).await.with_context(|| format!("the operator died after {steps} steps"))?;
        if !operator.cancel_death() {
            assert!(steps > 3, "the change took only {steps} steps");
            break;
        }
    }
    Ok(())
}

#[test]
fn a_cluster_is_made_and_deleted() -> Result<()> {
    for steps in 1.. {
        let mut has_died = false;
        Simulation::run(steps as u64, 1, async |shop| {
            let operator = shop.operator().await;
            operator.die_after(steps);
            shop.submit(json!({"members": 2, "deletionPolicy": "Delete"}))?;
            shop.verify().await?;
            shop.delete().await?;
            has_died = operator.cancel_death();
            assert_eq!(shop.remains(), (Vec::new(), Vec::new()));
            Ok(())
        })?;
        if !has_died {
            break;
        }
    }
    Ok(())
}

#[test]
fn a_failover_loses_no_row() -> Result<()> {
    with_cluster(3, async |shop| {
        at_each_step(shop, async |_| {
            shop.inject(shop.primary()?, Fault::ServerKilled)?;
            shop.verify().await
        })
        .await
    })
}

#[test]
fn a_switchover_happens_once() -> Result<()> {
    with_cluster(3, async |shop| {
        at_each_step(shop, async |_| {
            let (epoch, next) = (shop.epoch()?, replicas(shop)?[0]);
            operate(shop, json!({"switchover": {"to": next.name(CLUSTER)}})).await?;
            assert_eq!((shop.primary()?, shop.epoch()?), (next, epoch + 1));
            shop.verify().await
        })
        .await
    })
}

#[test]
fn a_static_setting_reaches_every_server() -> Result<()> {
    with_cluster(3, async |shop| {
        at_each_step(shop, async |steps| {
            operate(shop, json!({"reconfigure": {"parameters": {STATIC_SETTING: steps}}})).await?;
            assert_eq!(json!(shop.settings()), json!(vec![json!({STATIC_SETTING: steps}); 3]));
            shop.verify().await
        })
        .await
    })
}

#[test]
fn a_refused_setting_changes_neither_the_spec_nor_a_server() -> Result<()> {
    with_cluster(3, async |shop| {
        let (spec, processes) = (shop.cluster()?.spec, shop.processes());
        at_each_step(shop, async |_| {
            let name =
                shop.request(json!({"reconfigure": {"parameters": {REFUSED_SETTING: 1}}}))?;
            let outcome = shop.outcome(&name).await?;
            assert_eq!(outcome.phase, OperationPhase::Failed);
            assert!(outcome.message.contains("unknown setting"), "{}", outcome.message);
            shop.verify().await?;
            assert_eq!((&shop.cluster()?.spec, &shop.processes()), (&spec, &processes));
            Ok(())
        })
        .await
    })
}

#[test]
fn a_relative_scale_is_applied_once() -> Result<()> {
    with_cluster(3, async |shop| {
        at_each_step(shop, async |_| {
            for (by, members) in [(1, 4), (-1, 3)] {
                operate(shop, json!({"scale": {"by": by}})).await?;
                assert_eq!(shop.processes().len(), members);
            }
            shop.verify().await
        })
        .await
    })
}

#[test]
fn a_rebuild_replaces_one_server() -> Result<()> {
    with_cluster(3, async |shop| {
        at_each_step(shop, async |_| {
            let (before, member) = (shop.processes(), replicas(shop)?[0].name(CLUSTER));
            operate(shop, json!({"rebuild": {"member": member}})).await?;
            assert_eq!((&shop.processes() - &before).len(), 1);
            shop.verify().await
        })
        .await
    })
}

#[test]
fn the_policy_rebuilds_a_member_with_an_errant_transaction_once() -> Result<()> {
    with_cluster(3, async |shop| {
        shop.edit(json!({"errantTransactionsPolicy": "rebuild"}))?;
        shop.verify().await?;
        // This takes about a hundred steps, most of them messages to agents.
        let is_full_tier = std::env::var("QUORATE_FULL").is_ok_and(|value| value == "1");
        at_every_nth_step(shop, if is_full_tier { 1 } else { 5 }, async |_| {
            let (before, member) = (shop.processes(), replicas(shop)?[0]);
            let volumes = shop.volumes_made();
            shop.inject(member, Fault::ErrantWrite)?;
            shop.verify().await?;
            assert_eq!((&shop.processes() - &before).len(), 1);
            assert_eq!(shop.volumes_made(), volumes + 1);
            Ok(())
        })
        .await
    })
}

#[test]
fn a_rotation_leaves_every_server_with_the_password_in_the_secret() -> Result<()> {
    with_cluster(3, async |shop| {
        at_each_step(shop, async |_| {
            let before = shop.password()?;
            operate(shop, json!({"rotatePasswords": {}})).await?;
            assert_ne!(shop.password()?, before);
            shop.verify().await
        })
        .await
    })
}

#[test]
fn a_stop_and_a_start_keep_every_row() -> Result<()> {
    with_cluster(3, async |shop| {
        at_each_step(shop, async |_| {
            operate(shop, json!({"stop": {}})).await?;
            assert!(shop.processes().is_empty());
            operate(shop, json!({"start": {}})).await?;
            shop.verify().await
        })
        .await
    })
}

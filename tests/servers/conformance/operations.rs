//! The queue of operations, and the operations that need no setting.

use anyhow::{Context, Result, ensure};
use quorate_api::{OperationPhase, Phase};
use quorate_harness::{Cluster, Fault, Folder, eventually};

use super::ENGINE;
use crate::steps::expect_rollout;
use crate::steps::with_shop;

fn dynamic_setting(value: u32) -> String {
    format!("{}={value}", ENGINE.dynamic_setting())
}

fn static_setting(value: u32) -> String {
    format!("{}={value}", ENGINE.static_setting())
}

fn phases(shop: &Cluster) -> Result<Vec<OperationPhase>> {
    Ok(shop.operations()?.iter().map(|operation| operation.phase()).collect())
}

fn newest(shop: &Cluster) -> Result<String> {
    Ok(shop.operations()?.pop().context("there is no operation")?.metadata.name)
}

#[tier(Local on Postgres)]
fn operations_go_in_order_past_a_cancel_a_time_out_a_failover_and_the_operators_death() -> Result<()>
{
    use OperationPhase::{Cancelled, Failed, Succeeded};
    with_shop(ENGINE, &[], |folder, shop| {
        let (writer, before) = (shop.writer(2)?, shop.server("shop-1")?);
        // With one replica away the other cannot be spared, so a restart has to wait.
        let outage = shop.stop("shop-2")?;
        shop.wait_until("the outage", |status| status.message.contains("shop-2 does not answer"))?;
        shop.run("restart", &["--no-wait"])?;
        let blocked = newest(shop)?;
        shop.run("restart", &["--no-wait", "--timeout", "1s"])?;
        shop.run("set", &[&dynamic_setting(1000), "--no-wait"])?;
        folder.run(&["cancel", &newest(shop)?])?;
        shop.wait_until("the reason", |status| status.message.contains("do without it"))?;
        folder.run(&["cancel", &blocked])?;
        eventually("the time-out", || {
            ensure!(phases(shop)? == [Cancelled, Failed, Cancelled], "{:?}", shop.operations()?);
            Ok(())
        })?;
        assert!(shop.event("OperationFailed")?.message.contains("timed out after 1s"));
        assert_eq!(shop.server("shop-1")?, before);
        outage.end()?;
        shop.wait_until("it to be Ready", |status| status.phase == Phase::Ready)?;

        // Of five members the others can still restart while one does not answer. The primary goes
        // last, so the rollout cannot reach its switchover before the kill.
        folder.apply(&shop.manifest(&["members: 5"]))?;
        let held = shop.freeze_agent("shop-1")?;
        shop.wait_until("the outage", |status| status.message.contains("shop-1 does not answer"))?;
        shop.run("set", &[&static_setting(3), &dynamic_setting(2000), "--no-wait"])?;
        shop.run("set", &[&dynamic_setting(3000), "--no-wait"])?;
        shop.event("SettingsAccepted")?;
        let operator = folder.operator()?;
        operator.kill()?;
        operator.wait_for_exit()?;
        assert_eq!((shop.epoch()?, shop.primary()?.as_str()), (1, "shop-0"));
        shop.inject("shop-0", Fault::ServerKilled)?;
        held.end()?;
        folder.run(&["up", "--detach"])?;
        eventually("both to succeed", || {
            ensure!(phases(shop)?[3..] == [Succeeded, Succeeded], "{:?}", shop.operations()?);
            Ok(())
        })?;
        shop.verify(&writer.finish()?)?;
        assert_eq!(shop.events("FailoverStarted")?.len(), 1);
        assert_eq!(shop.variable(ENGINE.static_setting())?, ["3"; 5]);
        assert_eq!(shop.variable(ENGINE.dynamic_setting())?, ["3000"; 5]);
        Ok(())
    })
}

#[tier(Local)]
fn members_are_given_memory_rebuilt_removed_by_name_stopped_and_started() -> Result<()> {
    with_shop(ENGINE, &["deletionPolicy: Delete"], |folder, shop| {
        expect_rollout(shop, || shop.run("set-resources", &["--limits", "memory=1Gi"]).map(drop))?;
        let (buffers, size) = ENGINE.buffers();
        assert_eq!(shop.variable(buffers)?, [size; 3]);

        let writer = shop.writer(2)?;
        the_primary_is_rebuilt_on_a_new_volume(folder, shop)?;
        folder.attempt(&["scale", "shop", "--remove", "shop-0"])?.failure(2, &["--yes"])?;
        shop.run("scale", &["--remove", "shop-0", "--yes"])?;
        let ledger = writer.finish()?;
        let members = shop.verify(&ledger)?.members.into_iter().map(|member| member.name);
        assert_eq!(Vec::from_iter(members), ["shop-1", "shop-2"]);

        let (writer, primary) = (shop.writer(2)?, shop.primary()?);
        shop.run("stop", &[])?;
        assert_eq!(shop.status()?.phase, Phase::Stopped);
        assert_eq!(folder.processes(), [folder.operator()?]);
        folder.attempt(&["restart", "shop"])?.failure(1, &["quorate start shop"])?;
        shop.run("start", &[])?;
        assert_eq!(shop.verify(&ledger.and(writer.finish()?))?.primary, Some(primary));
        assert_eq!([shop.events("FailoverStarted")?, shop.events("TailSaved")?], [[], []]);
        Ok(())
    })
}

fn the_primary_is_rebuilt_on_a_new_volume(folder: &Folder, shop: &Cluster) -> Result<()> {
    let old = shop.primary()?;
    let sentinel = shop.volume(&old).join("sentinel");
    std::fs::write(&sentinel, "")?;
    folder.attempt(&["rebuild", "shop", &old])?.failure(2, &["--yes"])?;
    shop.run("rebuild", &[&old, "--yes"])?;
    assert!(!sentinel.exists() && shop.member(&old)?.ready);
    assert_ne!(shop.primary()?, old);
    Ok(())
}

#[tier(Local on Postgres)]
fn a_lone_member_and_a_cluster_of_the_least_durability_restart_and_lose_nothing() -> Result<()> {
    let least = if ENGINE.is_group() { "durability: preferred" } else { "durability: async" };
    with_shop(ENGINE, &["members: 1", least], |_, shop| {
        let writer = shop.writer(2)?;
        shop.run("set", &[&static_setting(3)])?;
        assert_eq!(shop.variable(ENGINE.static_setting())?, ["3"]);
        shop.run("scale", &["3"])?;
        shop.verify(&writer.finish()?)?;
        expect_rollout(shop, || shop.run("restart", &[]).map(drop))?;
        assert_eq!(shop.events("FailoverStarted")?, []);
        Ok(())
    })
}

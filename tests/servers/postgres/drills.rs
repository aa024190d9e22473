//! Drills that do not go well.

use anyhow::{Result, ensure};
use quorate_api::Phase;
use quorate_harness::{Process, eventually};
use rustix::process::Signal;
use serde_json::Value;

use super::ENGINE;
use crate::steps::drill::has_drill_schema;
use crate::steps::with_shop;

#[tier(Full)]
fn a_drill_reports_the_rows_that_lagging_replicas_lack() -> Result<()> {
    // Without the time-out no replica connects to a new sender and catches up.
    let spec = ["durability: async", "parameters: {wal_receiver_timeout: 0}"];
    with_shop(ENGINE, &spec, |folder, shop| {
        let senders = "SELECT pid FROM pg_stat_replication";
        for sender in shop.read_write()?.connect()?.query::<u32>(senders)? {
            Process(sender).freeze()?;
        }
        let outcome = folder.attempt(&["drill", "shop", "--yes", "--fault=loss", "-o", "json"])?;
        let report: Value = serde_json::from_str(&outcome.stdout)?;
        assert!(report["faults"][0]["lost"].as_u64() >= Some(50), "{outcome}");
        outcome.failure(1, &["acknowledged writes were lost", "is quarantined"])?;
        assert!(!has_drill_schema(shop)?);
        Ok(())
    })
}

#[tier(Full)]
fn a_drill_asks_first_spares_a_weak_cluster_and_tidies_up_after_ctrl_c() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        folder.attempt(&["drill", "shop"])?.failure(2, &["does real harm", "--yes"])?;
        let [replica, _] = shop.replicas()?;
        let outage = shop.freeze(&replica)?;
        shop.wait_until("it to notice", |status| status.phase == Phase::Degraded)?;
        folder.attempt(&["drill", "shop", "--yes"])?.failure(2, &["is not Ready"])?;
        outage.end()?;
        shop.wait_until("it to be Ready", |status| status.phase == Phase::Ready)?;

        shop.read_write()?.connect()?.execute("CREATE SCHEMA quorate_drill")?;
        folder.attempt(&["drill", "shop", "--yes"])?.failure(2, &["another drill"])?;
        shop.read_write()?.connect()?.execute("DROP SCHEMA quorate_drill")?;

        let epoch = shop.epoch()?;
        let drill = folder.start(&[
            "drill",
            "shop",
            "--yes",
            "--fault=freeze",
            "--rounds=100",
            "-o",
            "json",
        ])?;
        eventually("the freeze to be noticed", || {
            ensure!(shop.epoch()? > epoch, "it is the same epoch");
            Ok(())
        })?;
        drill.process().signal(Signal::INT)?;
        let outcome = drill.finish()?;
        let report: Value = serde_json::from_str(&outcome.stdout)?;
        assert!(
            report["failure"] == "interrupted" && report["faults"][0]["lost"] == 0,
            "{outcome}"
        );
        outcome.failure(1, &["interrupted"])?;
        assert!(!has_drill_schema(shop)?);
        shop.wait_until("the freeze to end by itself", |status| status.phase == Phase::Ready)
            .map(drop)
    })
}

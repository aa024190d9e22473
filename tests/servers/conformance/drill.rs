//! `drill`, on a cluster that keeps its promise.

use anyhow::Result;
use serde_json::Value;

use super::ENGINE;
use crate::steps::drill::{expect_whole_drill, has_drill_schema};
use crate::steps::with_shop;

#[tier(Local on Postgres)]
fn a_drill_injects_each_fault_accounts_for_each_gap_and_leaves_nothing() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let page = folder.file("drill.html");
        expect_whole_drill(shop, &["--html", "drill.html"])?;
        assert_eq!(std::fs::read_to_string(page)?.matches("<h2>").count(), 5);
        Ok(())
    })
}

#[tier(Local on Postgres)]
fn a_drill_under_load_counts_the_errors_of_all_its_clients_and_leaves_nothing() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        folder.attempt(&["drill", "shop", "--yes", "--load", "1T"])?.failure(2, &["quarter"])?;
        let flags = ["--yes", "-o=json", "--load=20M", "--fault=crash"];
        let report: Value = serde_json::from_str(&shop.run("drill", &flags)?)?;
        assert!(report["load"]["rate"].as_f64() < report["load"]["capacity"].as_f64(), "{report}");
        assert!(report["faults"][0]["errors"].as_u64() >= Some(17), "{report}");
        assert_eq!(report["faults"][0]["lost"], 0);
        assert_eq!(report["summary"][0]["worstGap"], report["faults"][0]["gap"]);
        assert!(!has_drill_schema(shop)?);
        Ok(())
    })
}

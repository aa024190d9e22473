//! `drill`, on a cluster that keeps its promise.

use anyhow::Result;

use super::ENGINE;
use crate::steps::drill::expect_whole_drill;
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

//! A drill, on either platform.

use anyhow::{Context, Result};
use quorate_api::Phase;
use quorate_harness::{Cluster, Platform, eventually};
use serde_json::Value;

pub fn has_drill_schema(shop: &Cluster<impl Platform>) -> Result<bool> {
    let sql =
        "SELECT count(*) FROM information_schema.schemata WHERE schema_name = 'quorate_drill'";
    Ok(eventually("the primary", || shop.read_write()?.connect()?.value::<u64>(sql))? > 0)
}

pub fn expect_whole_drill(shop: &Cluster<impl Platform>, flags: &[&str]) -> Result<()> {
    let epoch = shop.epoch()?;
    let report: Value =
        serde_json::from_str(&shop.run("drill", &[&["--yes", "-o", "json"], flags].concat())?)?;
    let faults = report["faults"].as_array().context("it has no faults")?;
    assert_eq!(
        Vec::from_iter(faults.iter().map(|fault| &fault["fault"])),
        ["switchover", "crash", "loss", "freeze", "restart"]
    );
    for fault in faults {
        assert!(fault["lost"] == 0 && fault["acknowledged"].as_u64() >= Some(100), "{fault}");
        assert!(fault["fullStrength"].is_f64(), "{fault}");
    }
    // In the others, a hiccup of the machine may be the longest gap.
    let (gap, phases) =
        (&faults[3]["gap"], faults[3]["phases"].as_object().context("the freeze has no phases")?);
    let sum: f64 = phases.values().filter_map(Value::as_f64).sum();
    assert!((sum - gap.as_f64().unwrap_or_default()).abs() < 0.005, "{gap} is not {phases:?}");
    assert!(shop.epoch()? >= epoch + 5, "not each fault took the primary");
    assert_eq!((shop.status()?.phase, has_drill_schema(shop)?), (Phase::Ready, false));
    Ok(())
}

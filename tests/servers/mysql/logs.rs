//! Logs that would fill a volume.

use anyhow::{Result, ensure};
use quorate_api::Condition;
use quorate_harness::eventually;

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Full)]
fn logs_go_unless_a_member_needs_them_and_then_the_status_warns_in_time() -> Result<()> {
    with_shop(ENGINE, &["members: 2", "storage: {size: 400Mi}"], |_, shop| {
        let (ledger, copies) = (shop.write_some()?, shop.events("CopyStarted")?);
        let logs = |member| shop.direct(member)?.connect()?.log_mebibytes();
        let expect_a_fifth = || {
            eventually("the logs to take a fifth of the volume", || {
                let sizes = [logs("shop-0")?, logs("shop-1")?];
                ensure!(sizes.iter().all(|size| *size <= 80), "they take {sizes:?} MiB");
                Ok(())
            })
        };
        shop.read_write()?.connect()?.churn(110)?;
        expect_a_fifth()?;
        assert!(logs("shop-0")? > 48, "more went than had to");
        assert!(!shop.status()?.is(Condition::VOLUME_FILLING));

        let outage = shop.stop("shop-1")?;
        shop.wait_until("it to go on alone", |status| !status.is(Condition::DURABLE))?;
        shop.read_write()?.connect()?.churn(200)?;
        shop.wait_until("a warning that names the cause", |status| {
            status.is(Condition::VOLUME_FILLING)
                && status.message.contains("until shop-1 has caught up")
        })?;
        shop.event("VolumeFilling")?;
        assert!(logs("shop-0")? >= 200);

        outage.end()?;
        expect_a_fifth()?;
        shop.wait_until("the warning to end", |status| !status.is(Condition::VOLUME_FILLING))?;
        shop.verify(&ledger)?;
        assert_eq!(shop.events("CopyStarted")?, copies, "it needed a log that was purged");
        Ok(())
    })
}

//! A standby whose replay has stopped, while its server answers.

use anyhow::Result;
use quorate_harness::Process;

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Local)]
fn a_standby_whose_replay_is_frozen_is_not_ready_and_not_the_successor() -> Result<()> {
    with_shop(ENGINE, &["services: {readOnly: {maxLag: 2s}}"], |_, shop| {
        let [frozen, other] = shop.replicas()?;
        let sql = "SELECT pid::bigint FROM pg_stat_activity WHERE backend_type = 'startup'";
        let replay = Process(shop.direct(&frozen)?.connect()?.value(sql)?);
        replay.freeze()?;
        let ledger = shop.write_some()?;
        let behind = format!("{frozen} is catching up");
        let status = shop.wait_until("its lag", |status| status.message.contains(&behind))?;
        assert_eq!(status.successor, Some(other));
        replay.resume()?;
        shop.verify(&ledger).map(drop)
    })
}

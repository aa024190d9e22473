//! A standby whose replay has stopped, while its server answers.

use std::fs::File;

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, eventually};

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Local)]
fn a_standby_whose_replay_is_frozen_is_not_ready_and_not_the_successor() -> Result<()> {
    with_shop(ENGINE, &["services: {readOnly: {maxLag: 2s}}"], |_, shop| {
        let [frozen, other] = shop.replicas()?;
        let replay = shop.replay_process(&frozen)?;
        replay.freeze()?;
        let ledger = shop.write_some()?;
        let behind = format!("{frozen} is catching up");
        let status = shop.wait_until("its lag", |status| status.message.contains(&behind))?;
        assert_eq!(status.successor, Some(other));
        replay.resume()?;
        shop.verify(&ledger).map(drop)
    })
}

/// Cuts the end off a standby's WAL, after the standby has received it and before it is replayed.
fn cut_wal_short(shop: &Cluster, standby: &str) -> Result<()> {
    let mut primary = shop.read_write()?.connect()?;
    let replay = shop.replay_process(standby)?;
    replay.freeze()?;
    let (segment, offset): (String, u64) =
        primary.value("SELECT * FROM pg_walfile_name_offset(pg_current_wal_flush_lsn())")?;
    primary.churn(1)?;
    let end: String = primary.value("SELECT pg_current_wal_flush_lsn()")?;
    let mut session = shop.direct(standby)?.connect()?;
    eventually("the standby to receive it", || {
        let has_all: bool =
            session.value(&format!("SELECT pg_last_wal_receive_lsn() >= '{end}'"))?;
        ensure!(has_all, "it has not");
        Ok(())
    })?;
    let file = shop.volume(standby).join("data/pg_wal").join(segment);
    File::options().write(true).open(file)?.set_len(offset)?;
    replay.resume()
}

#[tier(Local)]
fn a_standby_whose_wal_is_cut_short_says_so_and_gets_a_fresh_copy() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        let ([damaged, _], epoch) = (shop.replicas()?, shop.epoch()?);
        let (ledger, copies) = (shop.write_some()?, shop.events("CopyStarted")?.len());
        cut_wal_short(shop, &damaged)?;
        shop.wait_until("the cause", |status| status.message.contains("damaged or cut short"))?;
        shop.verify(&ledger.and(shop.write_some()?))?;
        assert_eq!(shop.events("CopyStarted")?.len(), copies + 1);
        assert_eq!(shop.epoch()?, epoch);
        Ok(())
    })
}

//! Work that is heavy, and no fault.

use anyhow::Result;
use quorate_harness::{Engine, Writer};

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Local on MySql)]
fn a_transaction_that_takes_longer_to_send_than_detect_after_disconnects_nobody() -> Result<()> {
    // MySQL sends a transaction only at its commit. The smallest events make that slow on any disk.
    let small_events = ENGINE.pick("parameters: {binlog_row_event_max_size: 256}", "");
    with_shop(ENGINE, &["failover: {detectAfter: 1s}", small_events], |_, shop| {
        let (epoch, mut idle) = (shop.epoch()?, shop.read_write()?.connect()?);
        let mut session = shop.read_write()?.connect()?;
        session.add_random_rows(1)?;
        if ENGINE == Engine::MySql {
            session.execute("SET SESSION cte_max_recursion_depth = 1000000")?;
        }
        let writer = Writer::start(shop.read_write()?, 2)?;
        session.execute(
            "INSERT INTO testbed.noise (fill) WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL \
             SELECT i + 1 FROM n WHERE i < 400000) SELECT REPEAT('x', 250) FROM n",
        )?;
        assert!(!idle.is_closed(), "an idle client was disconnected");
        shop.verify(&writer.finish()?)?;
        assert_eq!(shop.epoch()?, epoch);
        Ok(())
    })
}

#[tier(Local on MySql)]
fn an_update_of_every_row_in_a_table_with_no_key_does_not_hold_a_failover_up() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        let (old, mut session) = (shop.primary()?, shop.read_write()?.connect()?);
        session.execute("CREATE TABLE testbed.keyless (n INT, fill TEXT)")?;
        session.execute(
            "INSERT INTO testbed.keyless WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 \
             FROM n WHERE i < 999) SELECT a.i * 1000 + b.i, REPEAT('x', 200) FROM n a, n b WHERE a.i < 100",
        )?;
        session.execute("UPDATE testbed.keyless SET n = -1 - n")?;
        let outage = shop.stop(&old)?;
        shop.event("FailoverCompleted")?;
        let updated = "SELECT count(*) FROM testbed.keyless WHERE n < 0";
        assert_eq!(shop.read_write()?.connect()?.value::<u64>(updated)?, 100_000);
        outage.end()?;
        shop.verify(&shop.write_some()?).map(drop)
    })
}

//! Changes of accounts, which MySQL commits under a lock that every login needs.

use std::thread;

use anyhow::Result;
use quorate_harness::eventually;

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Local)]
fn an_account_change_that_waits_for_a_replica_does_not_keep_it_from_coming_back() -> Result<()> {
    with_shop(
        ENGINE,
        &["members: 2", "durability: required", "failover: {detectAfter: 5s}"],
        |_, shop| {
            let (ledger, [replica], login) =
                (shop.write_some()?, shop.replicas()?, shop.read_write()?);
            let (mut changing, mut watching) = (login.connect()?, login.connect()?);
            let outage = shop.stop(&replica)?;
            thread::scope(|scope| {
                scope.spawn(move || changing.execute("CREATE USER ann"));
                eventually("it to wait", || watching.expect_waiting_commit())?;
                outage.end()?;
                shop.verify(&ledger.and(shop.write_some()?)).map(drop)
            })
        },
    )
}

//! Members that hold transactions which the primary lacks.

use anyhow::{Context, Result, ensure};
use quorate_api::{EventType, MemberRole, Phase};
use quorate_harness::{Cluster, Outage, Platform, eventually, next_row};
use serde_json::Value;

pub const QUARANTINE_FILE: &str = "quorate-quarantine.json";

/// Waits until the member is quarantined and has the file that says so, and gives the cluster's message.
pub fn expect_quarantine<P: Platform>(shop: &Cluster<P>, member: &str) -> Result<String> {
    let status = shop.wait_until("a quarantine", |status| {
        status.phase == Phase::Degraded
            && status.members.iter().any(|found| found.name == member && found.quarantined)
    })?;
    let found = shop.member(member)?;
    assert_eq!((found.quarantined, found.ready, found.role), (true, false, MemberRole::None));
    assert!(status.message.contains(&format!("{member} is quarantined")), "{}", status.message);
    assert_eq!(shop.event("ErrantGTIDsDetected")?.kind, EventType::Warning);
    eventually("the quarantine file, on a server that is read-only", || {
        ensure!(
            shop.server(member)?.working_folder().join(QUARANTINE_FILE).exists(),
            "there is none"
        );
        ensure!(!shop.direct(member)?.connect()?.is_writable()?, "it is writable");
        Ok(())
    })?;
    Ok(status.message)
}

/// The newest set that is saved of a member.
pub fn saved<P: Platform>(shop: &Cluster<P>, member: &str) -> Result<Value> {
    eventually("a saved set", || {
        let mut sets: Vec<Value> =
            serde_json::from_str(&shop.run("errant", &[member, "-o", "json"])?)?;
        sets.pop().context("there is none")
    })
}

/// Crashes an `async` primary with a row that no replica has, and names that member.
pub fn crash_with_unreplicated_row<P: Platform>(shop: &Cluster<P>) -> Result<String> {
    let (old, [first, second], row) = (shop.primary()?, shop.replicas()?, next_row());
    let mut session = shop.direct(&old)?.connect()?;
    let crashed = shop.freeze_agent(&old)?;
    let replicas = [shop.stop(&first)?, shop.stop(&second)?];
    session.insert(row)?;
    crashed.kill_server()?;
    replicas.into_iter().try_for_each(Outage::end)?;
    let ledger = shop.write_some()?;
    crashed.end()?;

    expect_quarantine(shop, &old)?;
    shop.verify_rows(&ledger)?;
    assert!(!shop.read_write()?.connect()?.rows()?.contains(&row));
    assert!(shop.direct(&old)?.connect()?.rows()?.contains(&row));
    Ok(old)
}

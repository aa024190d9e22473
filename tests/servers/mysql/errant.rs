//! Errant transactions, and what each policy does with them. The steps serve both platforms.

use anyhow::Result;
use quorate_api::{EventType, Phase};
use quorate_harness::{Cluster, Ledger, Platform, eventually};
use serde_json::{Value, json};

use crate::steps::{QUARANTINE_FILE, saved};

/// Another server's numbers, which no log holds.
const IMPORTED: &str = "5f1e0c7a-1111-2222-3333-444455556666:1-3000";

/// Runs statements on a replica while its agent is frozen.
pub fn run_on_replica<P: Platform>(shop: &Cluster<P>, member: &str, sql: &str) -> Result<()> {
    let mut session = shop.superuser(member)?.connect()?;
    let unwatched = shop.freeze_agent(member)?;
    session.execute_despite_read_only(sql)?;
    unwatched.end()
}

/// Gives a replica a table of two rows that the primary lacks.
pub fn write_errant_table<P: Platform>(shop: &Cluster<P>, member: &str, table: &str) -> Result<()> {
    let create = format!("CREATE TABLE testbed.{table} (id INT PRIMARY KEY)");
    run_on_replica(shop, member, &format!("{create}; INSERT INTO testbed.{table} VALUES (1), (2)"))
}

/// Whether a member has what [`write_errant_table`] wrote.
pub fn has_table<P: Platform>(shop: &Cluster<P>, member: &str, table: &str) -> Result<bool> {
    let tables = eventually("its server", || {
        shop.direct(member)?.connect()?.query::<String>("SHOW TABLES IN testbed")
    })?;
    Ok(tables.iter().any(|found| found == table))
}

/// Checks that what [`write_errant_table`] wrote can be read from a saved set.
pub fn assert_shows_errant_table(set: &Value, table: &str) {
    let all = set["transactions"].as_array().cloned().unwrap_or_default();
    let rows = json!({format!("testbed.{table}"): {"inserted": 2, "updated": 0, "deleted": 0}});
    let create = json!([format!("CREATE TABLE testbed.{table} (id INT PRIMARY KEY)")]);
    assert!(all.iter().any(|transaction| transaction["tables"] == rows), "{set:#}");
    assert!(all.iter().any(|transaction| transaction["statements"] == create), "{set:#}");
}

/// Adds a tagged transaction and a large range to a quarantined member, has `cure` inject them all as
/// empty transactions, and checks that the member is back with its table, as the last choice of primary.
pub fn expect_empty_injection<P: Platform>(
    shop: &Cluster<P>,
    member: &str,
    table: &str,
    cure: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let tagged = format!("SET gtid_next = 'AUTOMATIC:fix'; DELETE FROM testbed.{table} LIMIT 1");
    run_on_replica(shop, member, &format!("{tagged}; SET GLOBAL gtid_purged = '+{IMPORTED}'"))?;
    shop.wait_until("the wider set", |status| status.message.contains("3003 transactions"))?;
    let writer = shop.writer(1)?;
    cure()?;
    shop.wait_until("it to rejoin", |status| status.phase == Phase::Ready)?;
    let status = shop.verify(&writer.finish()?)?;

    assert_eq!(shop.event("ErrantGTIDsInjectEmpty")?.kind, EventType::Warning);
    assert!(status.message.contains(&format!("{member} may differ")), "{}", status.message);
    assert_ne!(status.successor.as_deref(), Some(member));
    for each in status.members {
        let is_errant = each.name == member;
        assert_eq!(
            (has_table(shop, &each.name, table)?, each.data_may_differ),
            (is_errant, is_errant)
        );
        let mut session = shop.direct(&each.name)?.connect()?;
        assert!(
            session.value::<bool>(&format!("SELECT GTID_SUBSET('{IMPORTED}', @@gtid_executed)"))?
        );
        assert!(session.value::<String>("SELECT @@gtid_executed")?.contains(":fix:1"));
    }
    assert!(!shop.server(member)?.working_folder().join(QUARANTINE_FILE).exists());
    Ok(())
}

/// Checks that the member is rebuilt without the table, and that the table's transactions were saved.
pub fn expect_rebuilt<P: Platform>(
    shop: &Cluster<P>,
    member: &str,
    table: &str,
    ledger: &Ledger,
) -> Result<()> {
    assert_eq!(shop.event("ErrantMemberRebuild")?.kind, EventType::Warning);
    let status = shop.verify(ledger)?;
    assert_eq!((status.ready_members, status.message.as_str()), (3, ""));
    assert!(!has_table(shop, member, table)?);
    let set = saved(shop, member)?;
    assert_ne!(set["keptBy"], member);
    assert_shows_errant_table(&set, table);
    Ok(())
}

//! Everything that applications keep in a database survives a copy, a switchover, a crash and a
//! restore. `quorate verify` is the judge.

mod differences;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, Engine, Fault, Folder, Login, Workload, eventually};
use serde_json::Value;

use super::ENGINE;
use crate::steps::with_shop;

const DATABASE: &str = Workload::DATABASE;

/// MySQL's and MariaDB's other storage engines. Each server has only some of them.
const STORAGE_ENGINES: [&str; 5] = ["MyISAM", "MEMORY", "CSV", "ARCHIVE", "Aria"];

#[tier(Local on MySql)]
fn an_applications_data_survives_a_copy_a_switchover_a_crash_and_a_restore() -> Result<()> {
    // MariaDB runs no events unless it is told to.
    let spec = ENGINE.pick(["parameters: {event_scheduler: true}"].as_slice(), &[]);
    with_shop(ENGINE, spec, |folder, shop| {
        Workload::create_schema(&shop.read_write()?)?;
        let accepted = fill_tables_of_other_storage_engines(shop)?;
        let ledger = shop.write_some()?;
        Workload::during(&shop.read_write()?, |workload| {
            let check = || {
                workload.wait_for_progress()?;
                expect_working_application(shop, &accepted)
            };
            open_transactions_do_not_stop_verify(shop, workload)?;
            let [copy, _] = shop.replicas()?;
            shop.run("rebuild", &[&copy, "--yes"])?;
            check()?;
            shop.run("switchover", &["--to", &copy, "--yes"])?;
            check()?;
            shop.inject(&copy, Fault::ServerKilled)?;
            shop.event("FailoverCompleted")?;
            shop.verify(&ledger)?;
            check()?;
            assert_eq!(shop.events("FailoverStarted")?.len(), 1);
            Ok(())
        })?;
        a_restore_has_the_same_data(folder, shop, &accepted)?;
        differences::verify_names_each_planted_difference(shop)
    })
}

/// Tries each way to get a row into a table of another engine, and returns the tables that took it.
fn fill_tables_of_other_storage_engines(shop: &Cluster) -> Result<Vec<String>> {
    let mut session = shop.read_write()?.connect_to(DATABASE)?;
    let mut accepted = Vec::new();
    for engine in ENGINE.pick(STORAGE_ENGINES.as_slice(), &[]) {
        let [created, selected, altered] =
            ["created", "selected", "altered"].map(|way| format!("{way}_{engine}"));
        session.execute(&format!("CREATE TABLE {altered} (n INT NOT NULL)"))?;
        // A server may refuse any of these. What matters is that no row it accepts is lost.
        session.execute(&format!("ALTER TABLE {altered} ENGINE = {engine}")).ok();
        session.execute(&format!("CREATE TABLE {created} (n INT NOT NULL) ENGINE = {engine}")).ok();
        for (table, statement) in [
            (&created, format!("INSERT INTO {created} VALUES (1)")),
            (&altered, format!("INSERT INTO {altered} VALUES (1)")),
            (&selected, format!("CREATE TABLE {selected} ENGINE = {engine} SELECT 1 AS n")),
        ] {
            if session.execute(&statement).is_ok() {
                accepted.push(table.clone());
            }
        }
    }
    Ok(accepted)
}

/// Runs `verify`, which must find the members equal, and returns its report.
fn verify(cluster: &Cluster) -> Result<Value> {
    let report: Value = serde_json::from_str(&cluster.run("verify", &["-o", "json"])?)?;
    let members = cluster.status()?.members.len();
    assert_eq!(report["compared"].as_array().map(Vec::len), Some(members));
    Ok(report)
}

fn objects(report: &Value) -> impl Iterator<Item = &Value> {
    report["objects"].as_array().into_iter().flatten()
}

/// An object's name without its schema.
fn plain_name(object: &Value) -> &str {
    object["name"].as_str().unwrap_or_default().trim_start_matches("public.")
}

fn open_transactions_do_not_stop_verify(shop: &Cluster, workload: &Workload) -> Result<()> {
    let epoch = shop.epoch()?;
    let mut idle = shop.read_write()?.connect_to(DATABASE)?;
    idle.execute("BEGIN")?;
    idle.execute("INSERT INTO readings (region) VALUES (1)")?;
    for _ in 0..3 {
        verify(shop)?;
        workload.wait_for_progress()?;
    }
    assert_eq!(shop.epoch()?, epoch);
    idle.execute("COMMIT")
}

/// The members are equal, and the application's code and accounts still do their work.
fn expect_working_application(cluster: &Cluster, accepted: &[String]) -> Result<()> {
    let report = verify(cluster)?;
    let primary = cluster.primary()?;
    let rows = |table: &str| {
        let found = objects(&report).find(|object| plain_name(object) == table);
        found.and_then(|object| object["members"][&primary]["rows"].as_u64())
    };
    for table in accepted {
        assert_eq!(rows(table), Some(1), "{table}");
    }
    assert_eq!(rows("every_type"), Some(2));
    assert!(rows("transfers") > Some(0) && rows("transfers") == rows("transfer_notes"));

    let (username, password) = ("clerk".to_owned(), "a clerk's password".to_owned());
    let mut clerk = Login { username, password, ..cluster.read_write()? }.connect_to(DATABASE)?;
    assert_eq!(clerk.value::<(u64, i64)>("SELECT * FROM totals")?, (4, 0));
    assert!(clerk.execute("DELETE FROM wallets").is_err());

    if ENGINE == Engine::Postgres {
        return Ok(());
    }
    let mut session = cluster.read_write()?.connect_to(DATABASE)?;
    if ENGINE == Engine::MariaDb {
        session.execute("INSERT INTO visitors () VALUES ()")?;
    }
    let enabled = "SELECT STATUS <> 'DISABLED' FROM information_schema.EVENTS";
    if !session.value::<bool>(enabled)? {
        return Ok(());
    }
    eventually("the event to run on this primary", || {
        let ticks = session.value::<u64>("SELECT COUNT(*) FROM ticks")?;
        ensure!(Some(ticks) > rows("ticks"), "it has not run");
        Ok(())
    })
}

/// The primary's fingerprint of each object, but for the accounts that a restore gives new passwords.
fn fingerprints(cluster: &Cluster) -> Result<BTreeMap<String, Value>> {
    let (report, primary) = (verify(cluster)?, cluster.primary()?);
    let administrator = cluster.read_write()?.username;
    let is_the_clusters = |object: &&Value| {
        let name = plain_name(object).trim_end_matches("@%");
        object["kind"] == ENGINE.pick("account", "role")
            && (name == administrator || name.contains("quorate_"))
    };
    let fingerprint = |object: &Value| {
        let key = format!("{} {}.{}", object["kind"], object["database"], object["name"]);
        (key, object["members"][&primary].clone())
    };
    Ok(objects(&report).filter(|object| !is_the_clusters(object)).map(fingerprint).collect())
}

fn a_restore_has_the_same_data(folder: &Folder, shop: &Cluster, accepted: &[String]) -> Result<()> {
    if ENGINE != Engine::Postgres {
        shop.read_write()?.connect_to(DATABASE)?.execute("ALTER EVENT tick DISABLE")?;
        eventually("the event's last run to end", || {
            let running = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = 'app'";
            ensure!(shop.read_write()?.connect()?.value::<u64>(running)? == 0, "it is running");
            Ok(())
        })?;
    }
    let original = fingerprints(shop)?;
    shop.run("backup", &["--to", "backups"])?;
    folder.run(&["restore", "restored", "--from", "backups", "--members", "1"])?;
    let restored = Cluster::new(folder, "restored");
    let found = fingerprints(&restored)?;
    let keys = original.keys().chain(found.keys());
    let changed: Vec<_> = keys.filter(|key| original.get(*key) != found.get(*key)).collect();
    assert!(changed.is_empty(), "the restore changed {changed:#?}");
    expect_working_application(&restored, accepted)
}

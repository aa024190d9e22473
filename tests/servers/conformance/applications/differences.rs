//! `verify` names exactly the objects in which members differ.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use quorate_harness::{Cluster, Engine, Session};
use serde_json::Value;

use super::{DATABASE, ENGINE, objects, plain_name};

/// Tables whose rows a careless checksum would take for equal: a name, the columns, the rows, and
/// the rows that one member gets instead.
const LOOKALIKES: &[[&str; 4]] = &[
    ["lost_twins", "n INT", "(1), (2), (2)", "(1)"],
    ["other_twins", "n INT", "(1), (1)", "(2), (2)"],
    ["null_or_empty", "a VARCHAR(9), b TEXT", "(NULL, '')", "('', NULL)"],
    ["moved_null", "a INT, b INT", "(NULL, 1)", "(1, NULL)"],
    ["moved_comma", "a VARCHAR(9), b VARCHAR(9)", "('x,', 'y')", "('x', ',y')"],
    ["swapped", "a INT, b INT", "(1, 3), (2, 4)", "(1, 4), (2, 3)"],
    ["letter_case", "a VARCHAR(9)", "('a')", "('A')"],
    ["trailing_space", "a VARCHAR(9)", "('a')", "('a ')"],
    ["last_digit_of_float", "a FLOAT4", "(1.0000001)", "(1.0000002)"],
    ["last_digit_of_double", "a FLOAT8", "(1.0000000000000002)", "(1.0000000000000004)"],
];

pub fn verify_names_each_planted_difference(shop: &Cluster) -> Result<()> {
    let mut session = shop.read_write()?.connect_to(DATABASE)?;
    for [name, columns, rows, _] in LOOKALIKES {
        session.execute(&format!("CREATE TABLE {name} ({columns})"))?;
        session.execute(&format!("INSERT INTO {name} VALUES {rows}"))?;
    }
    let mut expected: BTreeSet<_> = LOOKALIKES.iter().map(|[name, ..]| *name).collect();
    let altered = if ENGINE == Engine::Postgres {
        replace_a_standbys_files(shop, &mut session)?
    } else {
        expected.extend(["every_type", "stray", "strays", "totals", "twice", "tick", "clerk@%"]);
        write_past_the_log(shop)?
    };

    let outcome = shop.platform().attempt(&["verify", shop.name(), "-o", "json"])?;
    let report: Value = serde_json::from_str(&outcome.stdout)?;
    let unequal: Vec<_> = objects(&report).filter(|object| object["verdict"] != "equal").collect();
    assert_eq!(unequal.iter().copied().map(plain_name).collect::<BTreeSet<_>>(), expected);
    assert!(unequal.iter().all(|object| object["verdict"] == "different"), "{unequal:#?}");
    outcome.failure(1, &[&format!("differ in {} objects", expected.len())])?;

    let text = shop.platform().attempt(&["verify", shop.name()])?.stdout;
    let line = text.lines().find(|line| line.contains("lost_twins")).unwrap_or_default();
    assert!(line.contains(&format!("{altered}: 1")) && line.contains(": 3"), "{text}");
    Ok(())
}

/// Changes the primary without logging it, and returns its name.
fn write_past_the_log(shop: &Cluster) -> Result<String> {
    let primary = shop.primary()?;
    let mut session = shop.superuser(&primary)?.connect_to(DATABASE)?;
    session.execute(if ENGINE.is_group() {
        "SET wsrep_on = OFF"
    } else {
        "SET sql_log_bin = 0"
    })?;
    for [name, _, _, rows] in LOOKALIKES {
        session.execute(&format!("DELETE FROM {name}"))?;
        session.execute(&format!("INSERT INTO {name} VALUES {rows}"))?;
    }
    for statement in [
        "UPDATE every_type SET picture = CONCAT(LEFT(picture, 999999), 'x'), made = made",
        "CREATE DATABASE strays",
        "CREATE TABLE stray (id INT PRIMARY KEY)",
        "CREATE OR REPLACE VIEW totals AS SELECT 4 AS wallets, 0 AS total",
        "DROP FUNCTION twice",
        "ALTER EVENT tick DO DELETE FROM ticks",
        "GRANT DELETE ON app.wallets TO clerk",
    ] {
        session.execute(statement)?;
    }
    Ok(primary)
}

/// Gives a standby's tables the files of other tables, as a faulty disk might, and returns its name.
fn replace_a_standbys_files(shop: &Cluster, primary: &mut Session) -> Result<String> {
    let [standby, _] = shop.replicas()?;
    let mut copies = Vec::new();
    for [name, columns, _, rows] in LOOKALIKES {
        primary.execute(&format!("CREATE TABLE other_{name}_rows ({columns})"))?;
        primary.execute(&format!("INSERT INTO other_{name}_rows VALUES {rows}"))?;
        let paths = format!(
            "SELECT pg_relation_filepath('other_{name}_rows'), pg_relation_filepath('{name}')"
        );
        copies.push(primary.value::<(String, String)>(&paths)?);
    }
    // The first read of a page logs all of it, which would repair the standby if it were replayed.
    // So the tables are read first, and then the standby makes a restartpoint beyond that.
    shop.run("verify", &[])?;
    primary.execute("CHECKPOINT")?;
    shop.run("verify", &[])?;
    shop.direct(&standby)?.connect()?.execute("CHECKPOINT")?;
    let (data, outage) = (shop.volume(&standby).join("data"), shop.stop(&standby)?);
    for (from, to) in copies {
        fs::write(data.join(to), fs::read(data.join(from))?)?;
    }
    outage.end()?;
    shop.settle()?;
    Ok(standby)
}

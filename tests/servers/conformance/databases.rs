//! An application's own database, declared as a `LogicalDatabase`.

use anyhow::{Context, Result};
use quorate_harness::{Cluster, Folder, Login, ROWS_TABLE, Session};
use serde_json::{Value, json};

use super::ENGINE;
use crate::steps::with_shop;

fn manifest(name: &str, mut spec: Value) -> String {
    spec["cluster"] = "shop".into();
    let kind = "LogicalDatabase";
    json!({"apiVersion": "quorate.dev/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
}

fn log_in(folder: &Folder, shop: &Cluster, name: &str) -> Result<Session> {
    let printed = folder.run(&["credentials", &format!("ldb/{name}"), "-o", "json"])?;
    let printed: Value = serde_json::from_str(&printed)?;
    let text = |key: &str| printed[key].as_str().map(str::to_owned).context(key.to_owned());
    Login { username: text("username")?, password: text("password")?, ..shop.read_write()? }
        .connect_to(&text("database")?)
}

#[tier(Local on Postgres)]
fn a_logical_database_is_its_owners_alone_and_is_dropped_only_by_its_policy() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (name, password) = ("o'd\"d`; -- é%_$(x)", " p'a\"s\\s`$(x) Zq7telltale;%é ");
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, "stringData": {"password": password}});
        let odd = |policy| {
            manifest("odd", json!({"name": name, "secretName": "own", "deletionPolicy": policy}))
        };
        folder.apply(&format!(
            "{secret}\n---\n{}\n---\n{}",
            odd("Retain"),
            manifest("my-blog", json!({}))
        ))?;
        for application in ["odd", "my-blog"] {
            let mut session = log_in(folder, shop, application)?;
            session.execute("CREATE TABLE notes (id INT PRIMARY KEY)")?;
            session.execute("INSERT INTO notes VALUES (7)")?;
            assert!(session.execute(&format!("DELETE FROM {ROWS_TABLE}")).is_err());
        }
        let stranger =
            Login { username: name.into(), password: password.into(), ..shop.read_write()? };
        assert!(
            stranger
                .connect_to("my_blog")
                .and_then(|mut session| session.execute("SELECT id FROM notes"))
                .is_err()
        );

        shop.read_write()?.connect()?.execute("CREATE DATABASE older")?;
        for (taken, why) in [("my_blog", "my-blog has the database"), ("older", "spec.adopt")] {
            let thief = manifest(
                "thief",
                json!({"name": taken, "owner": "thief", "deletionPolicy": "Delete"}),
            );
            folder.submit(&["apply", "--yes", "-f"], &thief)?.failure(1, &[why])?;
            folder.attempt(&["credentials", "ldb/thief"])?.failure(1, &["no login"])?;
            folder.run(&["delete", "ldb/thief", "--yes"])?;
            shop.read_write()?.connect_to(taken)?;
        }

        // A password that logs in does not yet prove ownership of the database.
        let right = ENGINE
            .pick("GRANT SELECT ON older.* TO guest", "GRANT CONNECT ON DATABASE older TO guest");
        for sql in [
            ENGINE.pick("CREATE USER guest IDENTIFIED BY 'g'", "CREATE USER guest PASSWORD 'g'"),
            right,
        ] {
            shop.read_write()?.connect()?.execute(sql)?;
        }
        let key = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "guest"}, "stringData": {"password": "g"}});
        let guest = |adopt| {
            manifest(
                "guest",
                json!({"name": "older", "owner": "guest", "secretName": "guest", "adopt": adopt}),
            )
        };
        folder
            .submit(&["apply", "-f"], &format!("{key}\n---\n{}", guest(false)))?
            .failure(1, &["spec.adopt"])?;
        folder.apply(&guest(true))?;
        log_in(folder, shop, "guest")?.execute("CREATE TABLE notes (id INT PRIMARY KEY)")?;

        folder.run(&["delete", "ldb/my-blog"])?;
        // An owner outlasts the deletion of another database that it owns.
        let spare = json!({"owner": "my_blog", "adopt": true, "deletionPolicy": "Delete"});
        folder.apply(&manifest("spare", spare))?;
        let password = folder.run(&["credentials", "ldb/spare", "-o", "json"])?;
        let password = serde_json::from_str::<Value>(&password)?["password"]
            .as_str()
            .context("none")?
            .to_owned();
        folder.run(&["delete", "ldb/spare", "--yes"])?;
        Login { username: "my_blog".into(), password, ..shop.read_write()? }
            .connect_to("my_blog")?;
        folder.apply(&manifest("my-blog", json!({"adopt": true})))?;
        folder.run(&["delete", "ldb/my-blog"])?;

        shop.run("restart", &["--yes"])?;
        folder.apply(&manifest("my-blog", json!({})))?;
        assert_eq!(log_in(folder, shop, "my-blog")?.value::<u32>("SELECT id FROM notes")?, 7);

        // A change of the spec makes the operator reconcile at once.
        let mut administrator = shop.read_write()?.connect()?;
        administrator
            .execute(ENGINE.pick("DROP DATABASE my_blog", "DROP DATABASE my_blog WITH (FORCE)"))?;
        let changed = manifest("my-blog", json!({"adopt": true}));
        folder.submit(&["apply", "-f"], &changed)?.failure(1, &["was dropped"])?;
        administrator.execute("CREATE DATABASE my_blog")?;
        folder.apply(&manifest("my-blog", json!({})))?;
        log_in(folder, shop, "my-blog")?.execute("CREATE TABLE notes (id INT PRIMARY KEY)")?;
        assert!(shop.run("events", &[])?.contains("DatabaseMissing"));

        folder.apply(&odd("Delete"))?;
        folder.run(&["delete", "ldb/odd", "--yes"])?;
        assert!(shop.read_write()?.connect_to(name).is_err() && stranger.connect().is_err());
        let leaks = folder.logs().into_iter().filter(|(_, text)| text.contains("Zq7telltale"));
        assert_eq!(Vec::from_iter(leaks.map(|(file, _)| file)), [] as [std::path::PathBuf; 0]);
        Ok(())
    })
}

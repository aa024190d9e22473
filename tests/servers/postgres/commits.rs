//! Whatever a client or a subscription asks for, a commit counts only once a standby has it.

use std::thread;

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, Login, ROWS_TABLE, Session, eventually, insert_statement};

use super::ENGINE;
use crate::steps::with_shop;

const WAITING: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

fn await_waiting(session: &mut Session, condition: &str, expected: usize) -> Result<()> {
    eventually("commits to wait for a standby", || {
        let waiting: usize =
            session.value(&format!("SELECT count(*) {WAITING} AND {condition}"))?;
        ensure!(waiting == expected, "{waiting} of {expected} wait");
        Ok(())
    })
}

/// Commits a row on a server that no standby follows, by ending the session while it waits.
pub fn insert_unacknowledged(login: &Login, row: u64) -> Result<()> {
    let (mut client, mut watcher) = (login.connect()?, login.connect()?);
    let client = thread::spawn(move || client.insert(row));
    await_waiting(&mut watcher, "query LIKE 'INSERT%'", 1)?;
    watcher.execute(&format!("SELECT pg_terminate_backend(pid) {WAITING}"))?;
    let answer = client.join().expect("the client does not panic");
    ensure!(answer.is_err(), "the client was told that a row is written which no standby has");
    Ok(())
}

/// Runs on each series, because one build of the server library has to suit them all.
pub fn no_setting_and_no_cancel_ends_the_wait_for_a_standby(cluster: &Cluster) -> Result<()> {
    let (primary, first) = (cluster.primary()?, 9_000_000);
    let administrator = cluster.direct(&primary)?;
    let mut watcher = administrator.connect()?;
    watcher.execute(
        "CREATE ROLE hasty LOGIN SUPERUSER PASSWORD 'hasty'; \
         ALTER ROLE hasty SET synchronous_commit = off",
    )?;
    let hasty = Login { username: "hasty".into(), password: "hasty".into(), ..administrator };
    let insert = |row: u64| insert_statement(first + row);
    let mut scripts = vec![
        insert(0),
        format!("SET synchronous_commit = on; SET log_min_messages = panic; {}", insert(1)),
        format!("SET synchronous_commit = remote_write; {}", insert(2)),
        format!("BEGIN; SET LOCAL synchronous_commit = local; {}; COMMIT", insert(3)),
        format!("DO $$ BEGIN {}; COMMIT; PERFORM pg_sleep(600); END $$", insert(4)),
    ];
    if watcher.variable("max_prepared_transactions")? != "0" {
        watcher.execute(&format!("BEGIN; {}; PREPARE TRANSACTION 'earlier'", insert(5)))?;
        scripts.push("COMMIT PREPARED 'earlier'".to_owned());
        scripts.push("BEGIN; CREATE TABLE later (); PREPARE TRANSACTION 'later'".to_owned());
    }
    let count = format!("SELECT count(*) FROM {ROWS_TABLE} WHERE id >= {first}");

    // With its agent frozen, the primary is not fenced while its standbys are away.
    let mut outages = vec![cluster.freeze_agent(&primary)?];
    let sessions = scripts.iter().map(|_| hasty.connect()).collect::<Result<Vec<_>>>()?;
    let members = cluster.status()?.members;
    for standby in members.iter().filter(|member| member.name != primary) {
        outages.push(cluster.freeze(&standby.name)?);
    }
    thread::scope(|scope| {
        let clients = sessions.into_iter().zip(&scripts).map(|(mut session, script)| {
            scope.spawn(move || session.execute(script).map(|()| session))
        });
        let clients: Vec<_> = clients.collect();
        await_waiting(&mut watcher, "usename = 'hasty'", scripts.len())?;
        // The signal's effect is certain once the process no longer has it pending.
        let pids: Vec<u32> = watcher.query(&format!("SELECT pid {WAITING}"))?;
        watcher.execute(&format!("SELECT pg_cancel_backend(pid) {WAITING}"))?;
        pids.into_iter().try_for_each(await_no_pending_signal)?;
        await_waiting(&mut watcher, "usename = 'hasty'", scripts.len())?;
        assert_eq!(watcher.value::<u64>(&count)?, 0, "a row that no standby has can be read");

        outages.into_iter().rev().try_for_each(|outage| outage.end())?;
        let mut sessions = Vec::new();
        for (client, script) in clients.into_iter().zip(&scripts) {
            let answer = client.join().expect("the client does not panic");
            // A procedure takes the cancel once its commit has ended, and its row stays.
            if script.starts_with("DO") {
                let ending = format!("{:#}", answer.err().expect("it was cancelled"));
                assert!(ending.contains("canceling statement"), "{ending}");
            } else {
                sessions.push(answer?);
            }
        }
        // Afterwards a session has its own setting again, and can be cancelled.
        assert_eq!(sessions[0].variable("synchronous_commit")?, "off");
        let slow = sessions[0].execute("SET statement_timeout = 1; SELECT pg_sleep(30)");
        assert!(format!("{:#}", slow.expect_err("it slept")).contains("canceling statement"));
        anyhow::Ok(())
    })?;
    if scripts.len() > 5 {
        watcher.execute("ROLLBACK PREPARED 'later'")?;
    }
    assert_eq!(watcher.value::<usize>(&count)?, scripts.len().min(6));
    cluster.settle().map(drop)
}

/// Waits until a process sleeps with no signal pending.
fn await_no_pending_signal(pid: u32) -> Result<()> {
    eventually("the session to have taken the cancel", || {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
        ensure!(status.contains("State:\tS") && status.contains("ShdPnd:\t0000000000000000"));
        Ok(())
    })
}

#[tier(Local)]
fn a_subscription_confirms_only_what_a_standby_has_and_so_outlasts_a_failover() -> Result<()> {
    with_shop(ENGINE, &["parameters: {max_prepared_transactions: 5}"], |folder, shop| {
        no_setting_and_no_cancel_ends_the_wait_for_a_standby(shop)?;

        folder
            .apply(&ENGINE.manifest("feed", &["members: 1", "parameters: {wal_level: logical}"]))?;
        let Login { address, username, password, .. } = folder.prepare("feed")?.read_write()?;
        let mut publisher = Cluster::new(folder, "feed").read_write()?.connect()?;
        publisher.execute(&format!("CREATE PUBLICATION rows FOR TABLE {ROWS_TABLE}"))?;
        let primary = shop.primary()?;
        let mut subscriber = shop.direct(&primary)?.connect()?;
        subscriber.execute(&format!(
            "CREATE SUBSCRIPTION rows CONNECTION 'host={} port={} user={username} \
             password={password} dbname=postgres' PUBLICATION rows WITH (copy_data = false)",
            address.host, address.port
        ))?;
        let await_rows = |expected: u64| {
            eventually("the subscriber to have every row", || {
                let rows = shop.read_write()?.connect()?.rows()?;
                ensure!((1..=expected).all(|row| rows.contains(&row)), "it has {rows:?}");
                Ok(())
            })
        };
        publisher.insert(1)?;
        await_rows(1)?;

        let [one, other] = shop.replicas()?;
        let old = shop.freeze_agent(&primary)?;
        let standbys = [shop.stop(&one)?, shop.stop(&other)?];
        (2..=20).try_for_each(|row| publisher.insert(row))?;
        // The next worker finds a row committed that no standby has, and must not confirm it.
        let worker = "backend_type LIKE 'logical replication%worker'";
        await_waiting(&mut subscriber, worker, 1)?;
        let first: u32 = subscriber.value(&format!("SELECT pid {WAITING} AND {worker}"))?;
        subscriber.execute(&format!("SELECT pg_terminate_backend({first})"))?;
        await_waiting(&mut subscriber, &format!("{worker} AND pid <> {first}"), 1)?;
        let streaming = "SELECT count(*) FROM pg_stat_subscription WHERE received_lsn IS NOT NULL";
        assert_eq!(subscriber.value::<u64>(streaming)?, 0);

        old.end_with_wiped_disk(&shop.volume(&primary))?;
        standbys.into_iter().try_for_each(|outage| outage.end())?;
        await_rows(20)
    })
}

//! Members whose WAL has parted from the primary's.

use std::fs;

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, Fault, Outage, Running, eventually, next_row};

use super::ENGINE;
use super::commits::insert_unacknowledged;
use crate::steps::with_shop;
use crate::steps::{expect_quarantine, saved};

/// Crashes the primary with WAL that no standby has, and calls `damage` on its data folder.
fn leave_a_tail(
    shop: &Cluster,
    damage: impl FnOnce(&std::path::Path) -> Result<()>,
) -> Result<String> {
    let (old, [first, second]) = (shop.primary()?, shop.replicas()?);
    let login = shop.direct(&old)?;
    let crashed = shop.freeze_agent(&old)?;
    let replicas = [shop.stop(&first)?, shop.stop(&second)?];
    insert_unacknowledged(&login, next_row())?;
    crashed.kill_server()?;
    replicas.into_iter().try_for_each(Outage::end)?;
    let ledger = shop.write_some()?;
    damage(&shop.volume(&old).join("data"))?;
    crashed.end()?;
    shop.verify(&ledger).map(|_| old)
}

#[tier(Local)]
fn a_deposed_primary_is_rewound_or_else_copied_and_its_wal_is_saved() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        let copies = shop.events("CopyStarted")?.len();
        let old = leave_a_tail(shop, |_| Ok(()))?;
        assert!(shop.event("RewindStarted")?.message.starts_with(&old));
        assert_eq!(shop.events("CopyStarted")?.len(), copies);
        assert_eq!(saved(shop, &old)?["transactions"].as_array().map(Vec::len), Some(1));

        // The server tolerates a folder here, but pg_rewind cannot write its file.
        let old = leave_a_tail(shop, |data| {
            Ok(fs::remove_file(data.join("postgresql.conf"))
                .and(fs::create_dir(data.join("postgresql.conf")))?)
        })?;
        assert!(shop.event("RewindFailed")?.message.starts_with(&old));
        assert_eq!(shop.events("CopyStarted")?.len(), copies + 1);
        assert_eq!(saved(shop, &old)?["kind"], "tail");
        Ok(())
    })
}

#[tier(Full)]
fn a_standby_that_is_promoted_by_hand_is_quarantined_and_only_a_rebuild_cures_it() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (member, ledger, row) =
            (&shop.status()?.successor.unwrap(), shop.write_some()?, next_row());
        shop.verify(&ledger)?;
        let (login, unwatched) = (shop.direct(member)?, shop.freeze_agent(member)?);
        login.connect()?.execute("SELECT pg_promote()")?;
        insert_unacknowledged(&login, row)?;
        unwatched.end()?;
        assert!(expect_quarantine(shop, member)?.contains("bytes of WAL"));

        shop.inject(&shop.primary()?, Fault::ServerKilled)?;
        let ledger = ledger.and(shop.write_some()?);
        assert_ne!(&shop.primary()?, member);
        assert!(shop.direct(member)?.connect()?.rows()?.contains(&row));

        let policy = |name| shop.manifest(&[&format!("errantTransactionsPolicy: {name}")]);
        folder.submit(&["apply", "-f"], &policy("inject-empty"))?.failure(2, &["use rebuild"])?;
        let resolve = ["resolve", "shop", member, "--policy", "inject-empty", "--yes"];
        folder.attempt(&resolve)?.failure(2, &["use rebuild"])?;
        folder.apply(&policy("rebuild"))?;
        shop.verify(&ledger)?;
        assert!(shop.run("errant", &[member])?.contains(": 1 inserted"));
        Ok(())
    })
}

#[tier(Full)]
fn pgbench_leaves_consistent_balances_through_a_crash_and_a_switchover() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (login, program) = (shop.read_write()?, shop.server("shop-0")?.program()?);
        let pgbench = |arguments: &[&str]| {
            let mut command = folder.command(&program.with_file_name("pgbench"));
            command.envs([("PGHOST", &login.address.host), ("PGUSER", &login.username)]);
            command
                .env("PGPORT", login.address.port.to_string())
                .env("PGPASSWORD", &login.password);
            Running::start(command.args(arguments))
        };
        let count = || login.connect()?.value::<u64>("SELECT count(*) FROM pgbench_history");
        pgbench(&["--initialize"])?.finish()?.success()?;
        let kill_a_backend = || {
            let backend = login
                .connect()?
                .value("SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'")?;
            quorate_harness::Process(backend).kill()
        };
        let faults: [&dyn Fn() -> Result<()>; 3] =
            [&|| shop.inject(&shop.primary()?, Fault::ServerKilled), &kill_a_backend, &|| {
                shop.run("switchover", &[]).map(drop)
            }];
        for fault in faults {
            let (old, before) = (shop.primary()?, count()?);
            let running = pgbench(&["--no-vacuum", "--client=4", "--time=200"])?;
            eventually("transactions", || {
                ensure!(count()? > before + 200, "there are too few");
                Ok(())
            })?;
            fault()?;
            let report = running.finish()?.stdout;
            let done =
                report.split_once("actually processed: ").and_then(|parts| parts.1.lines().next());
            assert_ne!(shop.verify(&shop.write_some()?)?.primary, Some(old));
            assert!(count()? >= before + done.unwrap().parse::<u64>()?, "{report}");
        }
        let sums = "SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers), \
                    (SELECT sum(bbalance) FROM pgbench_branches), (SELECT sum(delta) FROM pgbench_history)";
        let (total, ..) = login.connect()?.value::<(i64, i64, i64, i64)>(sums)?;
        for member in shop.status()?.members {
            let found: (i64, i64, i64, i64) = shop.direct(&member.name)?.connect()?.value(sums)?;
            assert_eq!(found, (total, total, total, total), "{}", member.name);
        }
        Ok(())
    })
}

#[tier(Full)]
fn members_come_back_from_within_a_transaction_of_many_subtransactions() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let begin_nesting = || {
            let mut session = shop.read_write()?.connect()?;
            session.execute("BEGIN")?;
            for _ in 0..70 {
                session.execute("SAVEPOINT deeper")?;
                session.insert(next_row())?;
            }
            shop.read_write()?.connect()?.execute("CHECKPOINT")?;
            let ledger = shop.write_some()?;
            shop.settle()?;
            for replica in shop.replicas::<2>()? {
                shop.direct(&replica)?.connect()?.execute("CHECKPOINT")?;
            }
            anyhow::Ok((session, ledger))
        };
        let (_open, ledger) = begin_nesting()?;
        folder.kill_everything()?;
        folder.run(&["up", "--detach", "--no-wait"])?;
        shop.verify(&ledger)?;
        let was_stuck = |(_, log): &(_, String)| log.contains("more than 64 subtransactions");
        assert!(folder.logs().iter().any(was_stuck));

        let ((_open, ledger), old) = (begin_nesting()?, shop.primary()?);
        shop.inject(&old, Fault::ServerKilled)?;
        assert_ne!(shop.verify(&ledger)?.primary, Some(old));
        Ok(())
    })
}

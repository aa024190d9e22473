//! What clients get from members that have lost touch with each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use quorate_harness::{Cluster, Engine, Folder, Login, Session, eventually, next_row};

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Full)]
fn no_session_stays_read_only_and_no_replica_serves_data_older_than_max_lag() -> Result<()> {
    with_shop(ENGINE, &["services: {readOnly: {maxLag: 6s}}"], |folder, shop| {
        shop.read_write()?.connect()?.execute(ENGINE.pick(
            "CREATE USER app IDENTIFIED BY 'a'; GRANT ALL ON testbed.* TO app",
            "CREATE USER app PASSWORD 'a'; GRANT pg_read_all_data, pg_write_all_data TO app",
        ))?;
        if ENGINE == Engine::MySql {
            sessions_that_open_as_the_primary_reopens_can_write(shop)?;
        }
        a_replica_that_cannot_hear_the_primary_closes(folder, shop)
    })
}

fn as_application(login: Login) -> Login {
    Login { username: "app".into(), password: "a".into(), ..login }
}

/// MySQL's sessions take their access mode from a global variable, at the moment that they connect.
fn sessions_that_open_as_the_primary_reopens_can_write(shop: &Cluster) -> Result<()> {
    let replicas = shop.replicas::<2>()?;
    let login = as_application(shop.direct(&shop.primary()?)?);
    let outages = [shop.freeze(&replicas[0])?, shop.freeze(&replicas[1])?];
    eventually("the primary to close", || login.connect().err().context("it is open"))?;

    let has_ended = AtomicBool::new(false);
    let pool = thread::scope(|scope| {
        let connect = || -> Option<Session> {
            (0..)
                .take_while(|_| !has_ended.load(Ordering::Relaxed))
                .find_map(|_| login.connect().ok())
        };
        let pool: Vec<_> = (0..16).map(|_| scope.spawn(connect)).collect();
        let reopened = outages.into_iter().try_for_each(|outage| outage.end()).and_then(|()| {
            eventually("every client to get in", || {
                ensure!(pool.iter().all(|client| client.is_finished()), "some have not");
                Ok(())
            })
        });
        has_ended.store(true, Ordering::Relaxed);
        reopened.map(|()| Vec::from_iter(pool.into_iter().filter_map(|client| client.join().ok()?)))
    })?;
    assert_eq!(pool.len(), 16);
    for mut session in pool {
        session.insert(next_row())?;
    }
    shop.settle().map(drop)
}

fn a_replica_that_cannot_hear_the_primary_closes(folder: &Folder, shop: &Cluster) -> Result<()> {
    let (ledger, [replica, _]) = (shop.write_some()?, shop.replicas()?);
    let (primary, login) = (shop.verify(&ledger)?.primary, as_application(shop.direct(&replica)?));
    let mut reader = login.connect()?;
    // With no operator there is no failover, and the replica cannot know what the primary commits.
    let operator = folder.operator()?;
    let outage = shop.freeze_agent(&primary.context("there is no primary")?)?;
    operator.freeze()?;
    outage.server.freeze_family()?;
    reader.rows()?;
    eventually("the replica to close", || {
        ensure!(reader.is_closed() && login.connect().is_err(), "it serves reads");
        Ok(())
    })?;
    outage.end()?;
    operator.resume()?;
    shop.verify(&ledger).map(drop)
}

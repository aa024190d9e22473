//! Promoting one of three plain MySQL servers.

use std::fs;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow};
use quorate_api::Address;
use quorate_harness::{Engine, Folder, Login, Running, Session, eventually};

use super::{HOST, free_port};
use crate::probe::{Cost, Probe};

const USER: &str = "floor";

/// As durable as a cluster's members.
const SETTINGS: [&str; 14] = [
    "--bind-address=127.0.0.1",
    "--mysqlx=OFF",
    "--performance-schema=OFF",
    "--gtid-mode=ON",
    "--enforce-gtid-consistency=ON",
    "--sync-binlog=1",
    "--sync-relay-log=1",
    "--innodb-flush-log-at-trx-commit=1",
    "--skip-replica-start=ON",
    "--super-read-only=ON",
    "--plugin-load-add=semisync_source.so;semisync_replica.so",
    "--rpl-semi-sync-replica-enabled=ON",
    "--rpl-semi-sync-source-wait-point=AFTER_SYNC",
    "--rpl-semi-sync-source-timeout=4294967295",
];

struct Server {
    running: Running,
    login: Login,
}

impl Server {
    fn start(folder: &Folder, mysqld: &Path, home: &Path, id: u8, password: &str) -> Result<Self> {
        fs::create_dir_all(home)?;
        let command = || {
            let mut command = folder.command(mysqld);
            // Only root is asked for a user, and any other ignores it.
            command.args(["--no-defaults", "--user=root"]).arg("--datadir").arg(home.join("data"));
            command
        };
        let account = home.join("account.sql");
        let statements = format!(
            "CREATE USER {USER} IDENTIFIED BY '{password}';\nGRANT ALL ON *.* TO {USER};\n\
             ALTER USER root@localhost ACCOUNT LOCK;\n"
        );
        fs::write(&account, statements)?;
        Running::start(command().arg("--initialize-insecure").arg("--init-file").arg(account))?
            .finish()?
            .success()?;

        let port = free_port()?;
        let own = [format!("--port={port}"), format!("--server-id={id}"), "--socket=socket".into()];
        let running = Running::start(command().args(SETTINGS).args(own))?;
        let address = Address { host: HOST.into(), port };
        let login = Login {
            engine: Engine::MySql,
            address,
            username: USER.into(),
            password: password.into(),
        };
        Ok(Self { running, login })
    }

    fn session(&self) -> Result<Session> {
        eventually("a plain server to start", || self.login.connect())
            .with_context(|| format!("{:?}", self.running.printed()))
    }
}

/// Measures one promotion on new servers, because a crashed primary cannot simply rejoin.
pub fn measure(folder: &Folder, mysqld: &Path) -> Result<Cost> {
    let home = folder.file("floor");
    let password = uuid::Uuid::new_v4().simple().to_string();
    let start = |id: u8| Server::start(folder, mysqld, &home.join(id.to_string()), id, &password);
    let servers = [start(1)?, start(2)?, start(3)?];
    let [primary, first, second] = &servers;

    let mut leader = primary.session()?;
    lead(&mut leader)?;
    let mut replicas = [(first, first.session()?), (second, second.session()?)];
    for (_, session) in &mut replicas {
        session.execute("CHANGE REPLICATION SOURCE TO SOURCE_AUTO_POSITION = 1")?;
        follow(session, &primary.login)?;
    }

    let probe = Probe::start(primary.login.clone())?;
    primary.running.process().kill()?;
    promote(&mut replicas, &probe)?;
    let cost = probe.finish()?;
    drop(servers);
    fs::remove_dir_all(home)?;
    Ok(cost)
}

fn promote(replicas: &mut [(&Server, Session); 2], probe: &Probe) -> Result<()> {
    let mut held = [stop_receiving(&mut replicas[0].1)?, stop_receiving(&mut replicas[1].1)?];
    if replicas[0].1.value(&format!("SELECT NOT GTID_SUBSET('{}', '{}')", held[1], held[0]))? {
        replicas.swap(0, 1);
        held.swap(0, 1);
    }
    let [(winner, winning), (_, other)] = replicas;
    thread::scope(|scope| {
        let repointing = scope.spawn(|| follow(other, &winner.login));
        winning.execute(&format!("DO WAIT_FOR_EXECUTED_GTID_SET('{}')", held[0]))?;
        winning.execute("STOP REPLICA; RESET REPLICA ALL")?;
        lead(winning)?;
        probe.redirect(winner.login.address.clone());
        repointing.join().map_err(|_| anyhow!("re-pointing the other replica panicked"))?
    })
}

/// Returns all that the replica holds, applied or not.
fn stop_receiving(session: &mut Session) -> Result<String> {
    session.execute("STOP REPLICA IO_THREAD")?;
    session.value(
        "SELECT CONCAT_WS(',', @@GLOBAL.gtid_executed, received_transaction_set) \
         FROM performance_schema.replication_connection_status",
    )
}

fn lead(session: &mut Session) -> Result<()> {
    session.execute("SET GLOBAL rpl_semi_sync_source_enabled = ON; SET GLOBAL read_only = OFF")
}

fn follow(session: &mut Session, source: &Login) -> Result<()> {
    let Login { address: Address { host, port }, username, password, .. } = source;
    session.execute(&format!(
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{host}', SOURCE_PORT = {port}, \
         SOURCE_USER = '{username}', SOURCE_PASSWORD = '{password}', GET_SOURCE_PUBLIC_KEY = 1"
    ))?;
    session.execute("START REPLICA")
}

//! Promoting one of three plain PostgreSQL servers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use quorate_api::Address;
use quorate_harness::{Engine, Folder, Login, Running, Session, eventually};
use rustix::process::Signal;

use super::{HOST, free_port};
use crate::probe::{Cost, Probe};

const USER: &str = "floor";

/// As durable as a cluster's members, and as slow to log in to.
const SETTINGS: &str = "\
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
synchronous_standby_names = 'ANY 1 (*)'
wal_keep_size = 512MB
shared_buffers = 32MB
dynamic_shared_memory_type = mmap
";

/// How the primary goes.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Crash,
    Shutdown,
}

struct PlainServers<'a> {
    folder: &'a Folder,
    programs: PathBuf,
    home: PathBuf,
    password: String,
}

/// PostgreSQL refuses to run as root, and another user could not reach root's cache.
pub fn unprivileged(folder: &Folder, program: &Path) -> Command {
    let mut command = folder.command(program);
    if rustix::process::geteuid().is_root() {
        command = folder.command(Path::new("unshare"));
        command.args(["--map-user=65534", "--map-group=65534"]).arg(program);
    }
    command.env("LC_ALL", "C");
    command
}

impl PlainServers<'_> {
    fn start(&self, program: &str, arguments: &[&str]) -> Result<Running> {
        let mut command = unprivileged(self.folder, &self.programs.join(program));
        command.current_dir(&self.home).env("PGPASSWORD", &self.password);
        Running::start(command.args(arguments))
    }

    fn serve(&self, data: &str) -> Result<(Running, Login, Session)> {
        let port = free_port()?;
        let running = self.start("postgres", &["-D", data, "-p", &port.to_string()])?;
        let (address, password) = (Address { host: HOST.into(), port }, self.password.clone());
        let login = Login { engine: Engine::Postgres, address, username: USER.into(), password };
        let session = eventually("a plain server to start", || login.connect());
        let session = session.with_context(|| format!("{:?}", running.printed()))?;
        Ok((running, login, session))
    }
}

fn conninfo(login: &Login) -> String {
    format!("host={HOST} port={} user={USER}", login.address.port)
}

/// Measures one promotion on new servers.
pub fn measure(folder: &Folder, postgres: &Path, end: End) -> Result<Cost> {
    let (programs, home) = (postgres.with_file_name(""), folder.file("floor"));
    let password = uuid::Uuid::new_v4().simple().to_string();
    fs::create_dir(&home)?;
    fs::write(home.join("password"), &password)?;
    let servers = PlainServers { folder, programs, home, password };
    let accounts =
        ["--data-checksums", "--auth=scram-sha-256", "--pwfile=password", "-U", USER, "0"];
    servers.start("initdb", &accounts)?.finish()?.success()?;
    fs::write(servers.home.join("0/postgresql.conf"), SETTINGS)?;

    let (primary, login, mut leader) = servers.serve("0")?;
    let mut replicas = Vec::new();
    for data in ["1", "2"] {
        let copy =
            ["--checkpoint=fast", "--write-recovery-conf", "-d", &conninfo(&login), "-D", data];
        servers.start("pg_basebackup", &copy)?.finish()?.success()?;
        replicas.push(servers.serve(data)?);
    }

    let probe = Probe::start(login)?;
    if end == End::Shutdown {
        leader.execute("CHECKPOINT")?;
        primary.process().signal(Signal::INT)?;
        primary.finish()?;
    } else {
        // A backend that outlived it would wait on its input for ever. Some end by themselves.
        primary.process().family().into_iter().for_each(|process| drop(process.kill()));
    }
    promote(&mut replicas, &probe)?;
    let logs =
        || format!("{:?}", Vec::from_iter(replicas.iter().map(|(server, ..)| server.printed())));
    let cost = probe.finish().with_context(logs)?;
    for (running, ..) in replicas {
        running.process().signal(Signal::QUIT)?;
        running.finish()?;
    }
    fs::remove_dir_all(servers.home)?;
    Ok(cost)
}

fn promote(replicas: &mut [(Running, Login, Session)], probe: &Probe) -> Result<()> {
    replicas.iter_mut().try_for_each(|(.., session)| follow(session, ""))?;
    let mut received = Vec::new();
    for (.., session) in replicas.iter_mut() {
        wait_for(session, "NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")?;
        received.push(session.value::<u64>("SELECT pg_last_wal_receive_lsn() - '0/0'")?);
    }
    if received[1] > received[0] {
        replicas.swap(0, 1);
    }
    let (_, winner, winning) = &mut replicas[0];
    winning.execute("SELECT pg_promote(false)")?;
    wait_for(winning, "NOT pg_is_in_recovery()")?;
    let winner = winner.clone();
    probe.redirect(winner.address.clone());
    follow(&mut replicas[1].2, &conninfo(&winner))
}

fn follow(session: &mut Session, conninfo: &str) -> Result<()> {
    session.execute(&format!("ALTER SYSTEM SET primary_conninfo = '{conninfo}'"))?;
    session.execute("SELECT pg_reload_conf()")
}

fn wait_for(session: &mut Session, condition: &str) -> Result<()> {
    while !session.value::<bool>(&format!("SELECT {condition}"))? {
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

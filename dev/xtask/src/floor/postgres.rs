//! Promoting one of three plain PostgreSQL servers.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use quorate_drill::mix::Pace;
use quorate_harness::{Folder, Login, Running, Session, eventually};
use rustix::process::Signal;

use super::{HOST, Seed, USER};
use crate::probe::{self, Cost, Probe};

const EVERY_SERVER: &str = "\
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
dynamic_shared_memory_type = mmap
";

/// With this, the vendor's defaults are as durable as a cluster's members.
const SYNCHRONOUS: [&str; 2] = ["--synchronous_standby_names=ANY 1 (*)", "--wal_keep_size=512MB"];

const POLL: Duration = Duration::from_millis(2);

/// How the primary goes.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Crash,
    Shutdown,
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

fn start(seed: &Seed, program: &str, data: &Path, arguments: &[&str]) -> Result<Running> {
    let mut command = unprivileged(seed.folder, &seed.program.with_file_name(program));
    Running::start(command.env("PGPASSWORD", &seed.password).arg("-D").arg(data).args(arguments))
}

pub struct Server {
    running: Running,
    pub login: Login,
    session: Session,
}

impl Server {
    fn start(seed: &Seed, data: &Path, settings: &[&str]) -> Result<Self> {
        let login = seed.new_login()?;
        let port = login.address.port.to_string();
        let running = start(seed, "postgres", data, &[&["-p", &port], settings].concat())?;
        let session = eventually("a plain server to start", || login.connect());
        let session = session.with_context(|| format!("{:?}", running.printed()))?;
        Ok(Self { running, login, session })
    }

    /// Signals the server, unless it has exited, and waits for its exit.
    fn stop(&self, signal: Signal) -> Result<()> {
        self.running.process().signal(signal).ok();
        self.running.process().wait_for_exit()
    }
}

pub(super) fn create_seed(seed: &Seed, mix_bytes: Option<u64>) -> Result<()> {
    let data = seed.data();
    seed.folder.save("password", &seed.password)?;
    let options = [
        "--data-checksums",
        "--auth=scram-sha-256",
        "--pwfile=password",
        "--encoding=UTF8",
        "-U",
        USER,
    ];
    start(seed, "initdb", &data, &options)?.finish()?.success()?;
    let sizes = seed.sizes.iter().map(|(name, size)| format!("{name} = {size}\n"));
    fs::write(data.join("postgresql.conf"), String::from_iter(sizes) + EVERY_SERVER)?;
    let server = Server::start(seed, &data, &[])?;
    probe::prepare(&server.login, mix_bytes)?;
    server.stop(Signal::INT)
}

/// Runs `work` on a new primary and its two standbys.
pub(super) fn with_servers<T>(
    seed: &Seed,
    work: impl FnOnce(&mut Server, &mut [Server; 2]) -> Result<T>,
) -> Result<T> {
    let home = tempfile::tempdir_in(seed.folder.file(""))?;
    let copy = |name: &str| {
        let data = home.path().join(name);
        seed.copy_to(&data).map(|()| data)
    };
    let mut primary = Server::start(seed, &copy("0")?, &SYNCHRONOUS)?;
    let start_standby = |name| {
        let data = copy(name)?;
        fs::write(data.join("standby.signal"), "")?;
        let mut standby = Server::start(seed, &data, &SYNCHRONOUS)?;
        follow(&mut standby.session, &conninfo(&primary.login)).map(|()| standby)
    };
    let mut standbys = [start_standby("1")?, start_standby("2")?];
    let outcome = work(&mut primary, &mut standbys)
        .with_context(|| format!("{:?}", standbys.each_ref().map(|each| each.running.printed())));
    standbys.iter().chain([&primary]).try_for_each(|server| server.stop(Signal::QUIT))?;
    outcome
}

fn conninfo(login: &Login) -> String {
    format!("host={HOST} port={} user={USER}", login.address.port)
}

/// Measures one promotion.
pub fn measure(seed: &Seed, end: End, pace: Option<Pace>) -> Result<Cost> {
    with_servers(seed, |primary, standbys| {
        let probe = Probe::start(primary.login.clone(), pace)?;
        let process = primary.running.process();
        if end == End::Shutdown {
            // The second writes what has changed during the first.
            primary.session.execute("CHECKPOINT; CHECKPOINT")?;
            process.signal(Signal::INT)?;
            while !process.has_exited() {
                thread::sleep(POLL);
            }
        } else {
            // A backend that outlived it would wait on its input for ever. Some end by themselves.
            process.family().into_iter().for_each(|process| drop(process.kill()));
        }
        promote(standbys, &probe)?;
        probe.finish()
    })
}

fn promote(standbys: &mut [Server; 2], probe: &Probe) -> Result<()> {
    standbys.iter_mut().try_for_each(|standby| follow(&mut standby.session, ""))?;
    let mut received = Vec::new();
    for Server { session, .. } in standbys.iter_mut() {
        wait_for(session, "NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")?;
        received.push(session.value::<u64>("SELECT pg_last_wal_receive_lsn() - '0/0'")?);
    }
    if received[1] > received[0] {
        standbys.swap(0, 1);
    }
    let [winner, other] = standbys;
    winner.session.execute("SELECT pg_promote(false)")?;
    wait_for(&mut winner.session, "NOT pg_is_in_recovery()")?;
    probe.redirect(winner.login.address.clone());
    follow(&mut other.session, &conninfo(&winner.login))
}

fn follow(session: &mut Session, conninfo: &str) -> Result<()> {
    session.execute(&format!("ALTER SYSTEM SET primary_conninfo = '{conninfo}'"))?;
    session.execute("SELECT pg_reload_conf()")
}

fn wait_for(session: &mut Session, condition: &str) -> Result<()> {
    while !session.value::<bool>(&format!("SELECT {condition}"))? {
        thread::sleep(POLL);
    }
    Ok(())
}

//! The same faults under Patroni, in quorum mode at its fastest settings. The client is told of the
//! new primary at once, so Patroni pays for no route.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use quorate_api::Address;
use quorate_drill::mix::Pace;
use quorate_harness::{Login, Process, Running, WAIT_LIMIT, eventually};
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid};
use serde_json::{Value, json};

use crate::floor::postgres::unprivileged;
use crate::floor::{HOST, Seed, USER, free_port};
use crate::probe::{Cost, Disruption, Probe};

const LOOP_WAIT: Duration = Duration::from_secs(1);
const ROUTER_PACE: Duration = Duration::from_millis(10);

struct Member {
    patroni: Running,
    server: Process,
    login: Login,
}

struct Deployment<'a> {
    seed: &'a Seed<'a>,
    programs: PathBuf,
    home: PathBuf,
    etcd: String,
}

impl Deployment<'_> {
    fn run(&self, program: &str, arguments: &[&str]) -> Result<Running> {
        let mut command = unprivileged(self.seed.folder, &self.programs.join(program));
        command.env_remove("http_proxy").env_remove("HTTP_PROXY");
        Running::start(command.current_dir(&self.home).args(arguments))
    }

    fn control(&self, arguments: &[&str]) -> Result<String> {
        self.run("patronictl", &[&["-c", "n0.yml"], arguments].concat())?.finish()?.success()
    }

    fn start_etcd(&self) -> Result<Running> {
        let (clients, peers) = (&self.etcd, format!("http://{HOST}:{}", free_port()?));
        let flags = format!(
            "--data-dir=etcd --listen-client-urls=http://{clients} --listen-peer-urls={peers}
             --advertise-client-urls=http://{clients} --initial-advertise-peer-urls={peers}
             --initial-cluster=default={peers} --heartbeat-interval=50 --election-timeout=500"
        );
        let etcd = self.run("etcd", &Vec::from_iter(flags.split_whitespace()))?;
        let health = ["--endpoints", clients, "endpoint", "health"];
        eventually("etcd", || self.run("etcdctl", &health)?.finish()?.success())?;
        Ok(etcd)
    }

    fn settings(&self, name: &str, address: &Address) -> Result<Value> {
        let (api, address) = (format!("{HOST}:{}", free_port()?), address.to_string());
        let account = json!({"username": USER, "password": self.seed.password});
        Ok(json!({
            "scope": "bench", "name": name,
            "restapi": {"listen": api, "connect_address": api},
            "etcd3": {"hosts": self.etcd},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": {
                    "ttl": 20, "loop_wait": LOOP_WAIT.as_secs(), "retry_timeout": 3,
                    "primary_start_timeout": 0, "synchronous_mode": "quorum",
                },
            },
            "postgresql": {
                "listen": address, "connect_address": address, "bin_dir": self.seed.program.parent(),
                "data_dir": self.home.join(name),
                "pgpass": self.home.join(name).with_extension("pgpass"),
                "authentication": {"superuser": account, "replication": account},
                "pg_hba": [
                    format!("host all all {HOST}/32 scram-sha-256"),
                    format!("host replication all {HOST}/32 scram-sha-256"),
                ],
                "basebackup": {"checkpoint": "fast"},
            },
        }))
    }

    fn start_member(&self, name: &str) -> Result<Member> {
        let (login, file) = (self.seed.new_login()?, format!("{name}.yml"));
        fs::write(self.home.join(&file), self.settings(name, &login.address)?.to_string())?;

        // Patroni orphans its server, and takes it for alive until somebody has reaped it.
        set_child_subreaper(Some(getpid()))?;
        let patroni = self.run("patroni", &[&file])?;
        eventually("Patroni's server", || login.connect())
            .with_context(|| format!("{:?}", patroni.printed()))?;
        let note = fs::read_to_string(self.home.join(name).join("postmaster.pid"))?;
        let server = Process(note.lines().next().unwrap_or_default().parse()?);
        eventually("the server to be an orphan", || {
            ensure!(server.parent()?.0 == std::process::id(), "it has a parent");
            Ok(())
        })?;
        set_child_subreaper(None)?;
        let pid = Pid::from_raw(server.0.try_into()?);
        thread::spawn(move || waitpid(pid, WaitOptions::empty()));
        Ok(Member { patroni, server, login })
    }

    fn await_quorum(&self) -> Result<()> {
        eventually("two standbys in Patroni's quorum", || {
            let members: Vec<Value> =
                serde_json::from_str(&self.control(&["list", "-f", "json"])?)?;
            let votes = |member: &&Value| {
                member["Role"] == "Quorum Standby" && member["State"] == "streaming"
            };
            ensure!(members.iter().filter(votes).count() == 2, "it lists {members:?}");
            Ok(())
        })
    }
}

/// Measures one fault on a new cluster.
pub fn measure(seed: &Seed, disruption: Disruption, pace: Option<Pace>) -> Result<Cost> {
    let folder = seed.folder;
    let deployment = Deployment {
        seed,
        programs: quorate_harness::programs::install_patroni()?,
        home: folder.file("patroni"),
        etcd: format!("{HOST}:{}", free_port()?),
    };
    fs::create_dir(&deployment.home)?;
    seed.copy_to(&deployment.home.join("n0"))?;
    let etcd = deployment.start_etcd()?;
    let members = [
        deployment.start_member("n0")?,
        deployment.start_member("n1")?,
        deployment.start_member("n2")?,
    ];
    deployment.await_quorum()?;
    rustix::fs::syncfs(fs::File::open(&deployment.home)?)?;

    let logs = || format!("{:#?}", members.each_ref().map(|member| member.patroni.printed()));
    let cost = inject(&deployment, &members, disruption, pace).with_context(logs)?;
    drop((members, etcd));
    // Patroni may have started the old primary's server again.
    let left =
        || folder.processes().into_iter().filter(|process| works_in(*process, &deployment.home));
    eventually("Patroni's servers to end", || {
        let count = left().inspect(|process| drop(process.kill())).count();
        ensure!(count == 0, "{count} processes were left");
        Ok(())
    })?;
    fs::remove_dir_all(&deployment.home)?;
    Ok(cost)
}

fn works_in(process: Process, home: &Path) -> bool {
    fs::read_link(process.working_folder()).is_ok_and(|folder| folder.starts_with(home))
}

fn inject(
    deployment: &Deployment,
    [primary, others @ ..]: &[Member; 3],
    how: Disruption,
    pace: Option<Pace>,
) -> Result<Cost> {
    let mut standbys = [others[0].login.connect()?, others[1].login.connect()?];
    let probe = Probe::start(primary.login.clone(), pace)?;
    // Or the fault would always fall on the same moment of Patroni's loop.
    thread::sleep(LOOP_WAIT.mul_f64(rand::random()));
    let (patroni, family) = (primary.patroni.process(), primary.server.family());
    let mut _command = None;
    match how {
        Disruption::Switchover => {
            let arguments = ["-c", "n0.yml", "switchover", "--force", "--candidate", "n1"];
            _command = Some(deployment.run("patronictl", &arguments)?);
        }
        Disruption::Crash => primary.server.kill()?,
        Disruption::Loss => {
            patroni.kill()?;
            family.iter().for_each(|process| drop(process.kill()));
        }
        Disruption::Freeze => {
            patroni.freeze()?;
            primary.server.freeze_family()?;
        }
    }
    let fault_time = Instant::now();
    while fault_time.elapsed() < WAIT_LIMIT {
        for (member, session) in others.iter().zip(&mut standbys) {
            if session.is_writable()? {
                probe.redirect(member.login.address.clone());
                return probe.finish();
            }
        }
        thread::sleep(ROUTER_PACE);
    }
    bail!("Patroni promoted nobody")
}

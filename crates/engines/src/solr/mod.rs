//! SolrCloud. Its servers elect a leader for each shard, and keep their state in an ensemble.

mod backups;
mod client;
mod config;
mod configsets;
mod elections;
mod ensemble;
mod links;
mod replicas;
mod repositories;
mod security;
mod update_logs;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use async_trait::async_trait;
use quorate_api::{Address, CoordinatorTask, EngineProfile, Kind, LogTraits, Package, Settings};
use quorate_protocol::{Assignment, Keyring, Login, Replica, Topology};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use self::client::Client;
use self::ensemble::Ensemble;
use crate::registration::{ClientUsage, Registration};
use crate::validation::UsernameRules;
use crate::{
    CollectionBackups, Driver, Error, Health, ReadBack, SelfManagedEngine, Server, Setup, java,
    zookeeper,
};

pub(crate) const PROFILE: EngineProfile = EngineProfile {
    name: "solr",
    title: "Solr",
    kind: Kind::Shards { ensemble: zookeeper::PROFILE.name },
    topologies: &["cloud"],
    series: &["9.10"],
    max_members: 100,
    port: 8983,
    image: "solr",
    uid: 8983,
    administrator: "admin",
    server: "solr",
    version_argument: "--version",
    client: "solr",
    example: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/solr.yaml")),
    package: Package::Maven,
    log: LogTraits { injects_empty: false, replays: false, ..LogTraits::NUMBERED },
    sql: None,
    refuse_parameter: config::refuse,
    refuse_administrator: |name, password| {
        let trimmed = "Solr drops the spaces around a password: remove them";
        USERNAME_RULES
            .refuse(name, password)
            .or((password.trim() != password).then(|| trimmed.to_owned()))
    },
};

const USERNAME_RULES: UsernameRules = UsernameRules {
    title: PROFILE.title,
    max_length: 64,
    is_reserved: |name| name == security::AGENT,
};

/// Time for the other nodes to hear that one is gone. The shards that it leads take no writes then.
const NEWS: Duration = Duration::from_millis(600);

/// How often a server is asked for replicas that do not open.
const INSPECTION: Duration = Duration::from_secs(5);

pub(crate) const ENGINE: Registration = Registration {
    profile: &PROFILE,
    open: |setup| {
        Driver::SelfManaged(Rc::new(Solr {
            setup,
            life: RefCell::default(),
            tunnel: RefCell::default(),
        }))
    },
    client: ClientUsage::Instructions(|address, username, tls| {
        let (options, scheme) = if tls { ("--cacert ca.crt ", "https") } else { ("", "http") };
        format!("curl {options}-u {username} {scheme}://{address}/solr/admin/info/health")
    }),
    log_format: None,
};

struct Solr {
    setup: Setup,
    life: RefCell<Option<Rc<Life>>>,
    tunnel: RefCell<Option<Arc<zookeeper::Tunnel>>>,
}

/// What holds from one start of the server to the next.
struct Life {
    client: Client,
    ensemble: Ensemble,
    data: PathBuf,
    /// The keyring that it started on, if it speaks TLS.
    secured: Option<Arc<Keyring>>,
    /// The certificate that it was last given.
    chain: RefCell<String>,
    /// Whether servers reach archives in folders only through their links.
    is_confined: bool,
    /// The server's name in the cluster.
    node: String,
    /// What was in its home when it started.
    folders: BTreeSet<String>,
    version: RefCell<Option<String>>,
    is_overseer: Cell<bool>,
    /// Whether one of its replicas waits in an election that only a restart ends.
    must_restart: Cell<bool>,
    /// When it was last asked for replicas that do not open, and what it said.
    damage: RefCell<Option<(Instant, Option<String>)>>,
}

fn node_name(address: &Address) -> String {
    format!("{address}_solr")
}

impl Solr {
    fn life(&self) -> Result<Rc<Life>, Error> {
        self.life.borrow().clone().ok_or(Error::Refused)
    }
}

impl Server for Solr {
    fn holds_data(&self, data: &Path) -> io::Result<bool> {
        data.join(config::HOME).try_exists()
    }

    fn stop_signal(&self) -> Signal {
        Signal::TERM
    }

    fn on_log_line(&self, _: &str) {}

    fn parse_error<'a>(&self, line: &'a str) -> Option<&'a str> {
        java::parse_error(line)
    }
}

#[async_trait(?Send)]
impl SelfManagedEngine for Solr {
    fn initialise(&self, data: &Path, _: &Assignment) -> io::Result<()> {
        fs::create_dir(data.join(config::HOME))
    }

    async fn serve(
        &self,
        data: &Path,
        settings: &Settings,
        assignment: &Assignment,
    ) -> Result<Command, Error> {
        let outfit = assignment.order.self_managed.as_ref().map(|it| it.startup_config.clone());
        let outfit = outfit.unwrap_or_default();
        let (connection, own) = (outfit.ensemble.as_deref())
            .zip(assignment.peers.get(&assignment.member))
            .ok_or_else(|| Error::Connect("its ensemble is not known yet".into()))?;
        let keys = self.setup.keys();
        let ensemble = Ensemble::open(connection, &self.setup, &self.tunnel).await?;
        USERNAME_RULES.check(&keys.administrator)?;
        // Before the server starts, so that it never listens without logins.
        ensemble.amend("security.json", |it| security::admit(it, &keys)).await?;
        let scheme = if outfit.tls { "https" } else { "http" };
        ensemble.use_scheme(scheme).await?;
        // A core reads its update log's settings only when it is first opened.
        configsets::sync_all_logs(&ensemble).await?;
        update_logs::reopen_all(&data.join(config::HOME))?;

        let mut command =
            config::command(&self.setup, data, settings, &outfit, own, &ensemble.session.login)?;
        command.env("ZK_HOST", ensemble.connection());
        if outfit.tls {
            security::use_tls(&mut command, data, &keys)?;
        }
        let client = Client::new(scheme, &self.setup)?;
        let (version, is_overseer, must_restart, damage) = Default::default();
        let entries = fs::read_dir(data.join(config::HOME))?.flatten();
        let folders = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
        let life = Life {
            client,
            ensemble,
            folders,
            data: data.to_owned(),
            chain: keys.server.chain.clone().into(),
            secured: outfit.tls.then_some(keys),
            is_confined: outfit.protection.is_required(),
            node: node_name(own),
            version,
            is_overseer,
            must_restart,
            damage,
        };
        self.life.replace(Some(life.into()));
        Ok(command)
    }

    async fn health(&self) -> Result<Health, Error> {
        let life = self.life()?;
        if life.must_restart.get() {
            return Err(Error::Unsound("a replica waits in an election".into()));
        }
        let healthy = life.client.is_healthy(true).await?;
        let live = healthy || life.client.is_healthy(false).await?;
        if live && life.version.borrow().is_none() {
            let system = life.client.ask("read its version", "admin/info/system", &[]).await?;
            life.version.replace(system["lucene"]["solr-spec-version"].as_str().map(Into::into));
        }
        // An ensemble that is electing must not make the server seem silent.
        if live && let Ok(Ok(it)) = timeout(Duration::from_secs(1), life.ensemble.overseer()).await
        {
            life.is_overseer.set(it.as_ref() == Some(&life.node));
        }
        let version = life.version.borrow().clone();
        let is_due = life.damage.borrow().as_ref().is_none_or(|(at, _)| at.elapsed() > INSPECTION);
        if live
            && is_due
            && let Ok(Ok(it)) = timeout(Duration::from_secs(1), life.damage()).await
        {
            life.damage.replace(Some((Instant::now(), it)));
        }
        let damage = life.damage.borrow().clone().and_then(|(_, it)| it);
        Ok(Health { version, live, healthy, is_leader: live && life.is_overseer.get(), damage })
    }

    async fn read_back(&self, settings: &Settings) -> Result<ReadBack, Error> {
        let life = self.life()?;
        let read = life.client.ask("read its settings", "admin/info/properties", &[]).await?;
        let mismatch = settings.iter().find_map(|(name, value)| {
            let read = read["system.properties"][name].as_str().unwrap_or("nothing");
            (read != value.to_string() && read != "--REDACTED--")
                .then(|| format!("{name} reads back as {read}"))
        });
        let failure = life.unopened().await?.map(|core| format!("{core} does not open"));
        Ok(ReadBack { mismatch, failure })
    }

    /// Its clients, with which it calls the other servers, read their authorities only once.
    fn needs_restart_for(&self) -> Option<&'static str> {
        let (life, keys) = (self.life().ok()?, self.setup.keys());
        if life.ensemble.session.tunnel.is_some() != keys.ensemble_authority.is_some() {
            return Some("a change of TLS to its ensemble");
        }
        (!life.secured.as_ref()?.trusted.is_superset(&keys.trusted)).then_some("a new authority")
    }

    async fn maintain(&self) -> Infallible {
        match self.life() {
            Ok(life) => tokio::join!(configsets::follow(&life.ensemble), elections::watch(&life)).0,
            Err(_) => std::future::pending().await,
        }
    }

    async fn apply_keyring(&self) -> Result<bool, Error> {
        let (life, keys) = (self.life()?, self.setup.keys());
        if life.secured.is_some() {
            // Each writing differs, and the server waits until the file has stood still.
            if *life.chain.borrow() != keys.server.chain {
                security::write_identity(&life.data, &keys)?;
                life.chain.replace(keys.server.chain.clone());
            }
            if !self.setup.shows_certificate().await? {
                return Ok(false);
            }
        }
        if !keys.sets_passwords() {
            return Ok(true);
        }
        life.ensemble.amend("security.json", |it| security::set_passwords(it, &keys)).await?;
        let Login { username, password } = &keys.administrator;
        Ok(life.client.accepts(username, password).await?
            && life.client.accepts(security::AGENT, &keys.peer_password).await?)
    }

    /// By itself it first stops listening, and only then says that it is gone. A node that passes a
    /// request on to it meanwhile tries no other.
    async fn withdraw(&self) -> Result<(), Error> {
        let life = self.life()?;
        life.ensemble.strike_off(&life.node).await?;
        sleep(NEWS).await;
        Ok(())
    }

    /// Logins are set up in the ensemble before each server starts.
    async fn bootstrap(&self) -> Result<(), Error> {
        Ok(())
    }

    async fn topology(&self, assignment: &Assignment) -> Result<Topology, Error> {
        self.life()?.chart(&assignment.peers).await
    }

    async fn run_task(
        &self,
        key: &str,
        task: &CoordinatorTask,
        assignment: &Assignment,
    ) -> Result<(), Error> {
        let life = self.life()?;
        match task {
            CoordinatorTask::Copy { shard, to, like, replaces } => {
                let to = assignment.peers.get(to).map(node_name);
                let to = to.ok_or_else(|| Error::Connect("that member has no address".into()))?;
                life.copy(shard, like, &Replica::name_of_copy(shard, key, *replaces), &to).await
            }
            CoordinatorTask::Drop { shard, replica } => life.drop_replica(shard, replica).await,
            CoordinatorTask::AddVoter(_) | CoordinatorTask::RemoveVoter(_) => {
                Err(Error::Configure("it has no voters".into()))
            }
        }
    }

    fn backups(&self) -> Option<&dyn CollectionBackups> {
        Some(self)
    }
}

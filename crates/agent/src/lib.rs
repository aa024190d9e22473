//! The parent of one database server. It converges on its stored assignment, with or without an
//! operator, and reports what the server really does.
//!
//! ```text
//! streams ── Assignment ─► volume ─┬─► supply   makes, copies and erases the data
//!    ▲                             ├─► keeper   runs the server, and steps it toward its role:
//!    │                             │            fence, lead or follow; or as one of a group
//!    │                             ├─► tuning   changes its settings, and reads them back
//!    │                             ├─► keys     the same for its passwords and its certificate
//!    │                             ├─► maintenance  keeps events, grants and tables in order
//!    │                             ├─► tasks    takes backups, and archives logs
//!    │                             ├─► space    purges logs, and warns of a full volume
//!    │                             ├─► quarantine  marks the data, and saves what is errant
//!    └────── Observation ── agent ◄┴── contact  listens to the other members' servers
//! ```
//!
//! The agent of a server that elects for itself is in `fleet`.
//!
//! All of it runs on one thread, so what happens between two awaits happens at once.

mod agent;
mod comparison;
mod contact;
mod duty;
mod fence;
mod fleet;
mod follow;
mod group;
mod handover;
mod harmless;
mod host;
mod keeper;
mod keys;
mod lead;
mod maintenance;
mod metrics;
mod mishap;
mod orphans;
mod probes;
mod process;
mod pulse;
mod quarantine;
mod questions;
mod rewind;
mod saved;
mod space;
mod stall;
mod standalone;
mod streams;
mod supply;
mod tasks;
mod tuning;
mod volume;

use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::{fs, io};

use futures::future::OptionFuture;
use quorate_api::{Address, secret_keys};
use quorate_engines::{Driver, Setup, SqlServer};
use quorate_protocol::Launch;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use crate::agent::Agent;
use crate::host::System;
pub use crate::host::{Child, Connections, Host, Socket, Spawned};
pub use crate::standalone::main;
use crate::streams::Inbox;
use crate::volume::Volume;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot set up the process: {0}")]
    Start(#[from] io::Error),
    #[error("cannot read {}: {source}", path.display())]
    ReadSecret { path: PathBuf, source: io::Error },
    #[error("cannot use the cluster's keyring: {0}")]
    Keyring(String),
    #[error("this build has no engine named {0:?}")]
    FindEngine(String),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: Address, source: io::Error },
    #[error(transparent)]
    Tls(#[from] streams::Error),
    #[error(transparent)]
    Volume(#[from] volume::Error),
}

/// Runs the agent until SIGTERM or SIGINT. The server does not outlive the calling thread.
pub fn run(launch: Launch) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Error::Start).and_then(|runtime| {
        let outcome = tokio::task::LocalSet::new().block_on(&runtime, serve(launch));
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(launch: Launch) -> Result<(), Error> {
    orphans::adopt()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let told_to_stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    serve_on(Rc::new(System), &launch, told_to_stop).await
}

/// Runs the agent on that host, inside a [`tokio::task::LocalSet`]. It stops its server and returns
/// once `told_to_stop` has.
pub async fn run_on(
    host: Rc<dyn Host>,
    launch: &Launch,
    told_to_stop: impl Future<Output = ()>,
) -> Result<(), impl std::error::Error> {
    serve_on(host, launch, told_to_stop).await
}

async fn serve_on(
    host: Rc<dyn Host>,
    launch: &Launch,
    told_to_stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (latest, keys) = watch::channel(keys::read(&launch.secrets)?.into());
    let setup = Setup {
        programs: launch.programs.as_ref().map(path::absolute).transpose()?,
        address: launch.server.clone(),
        memory_bytes: launch.memory_bytes,
        keys,
    };
    let keys = setup.keys.clone();
    let driver = host
        .engine(&launch.engine, setup)
        .ok_or_else(|| Error::FindEngine(launch.engine.clone()))?;
    let work = async {
        let engine: Rc<dyn SqlServer> = match driver.clone() {
            Driver::Replicated(engine) => engine,
            Driver::Group(engine) => engine,
            Driver::SelfManaged(engine) => {
                return fleet::serve(launch, engine, keys, told_to_stop).await;
            }
        };
        attend(host, launch, driver, engine, keys, told_to_stop).await
    };
    tokio::select! {
        outcome = work => outcome,
        never = keys::follow(&launch.secrets, &latest) => match never {},
    }
}

async fn attend(
    host: Rc<dyn Host>,
    launch: &Launch,
    driver: Driver,
    engine: Rc<dyn SqlServer>,
    keys: keys::Keys,
    told_to_stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let volume = Volume::open(&path::absolute(&launch.volume)?, &|data| engine.holds_data(data))?;
    let Doors { streams, acceptor, probes } = Doors::open(launch, &*host, &volume).await?;

    let agent = Rc::new(Agent::new(launch.member, host, driver, engine, volume, keys.clone()));
    agent.note(|facts| facts.transient.clone_from(&launch.transient));
    let probes = probes::serve(probes, launch, keys, agent.observations(), agent.room.subscribe());
    let signals = async {
        told_to_stop.await;
        if launch.hands_over {
            handover::wait(&agent).await;
        }
        let asked = Instant::now();
        agent.until(|| tasks::has_shipped(&agent, asked)).await;
        tracing::info!("stopping");
        agent.stop();
        std::future::pending().await
    };
    tokio::select! {
        outcome = keeper::keep(&agent) => Ok(outcome?),
        never = streams::serve(streams, acceptor, agent.clone()) => match never {},
        never = probes => match never {},
        never = contact::listen(&agent) => match never {},
        never = space::watch(&agent) => match never {},
        never = quarantine::keep(&agent) => match never {},
        never = tasks::keep(&agent) => match never {},
        never = tuning::keep(&agent) => match never {},
        never = keys::keep(&agent) => match never {},
        never = maintenance::keep(&agent) => match never {},
        never = agent.tick() => match never {},
        () = signals => Ok(()),
    }
}

/// Where an agent listens.
struct Doors {
    streams: Connections,
    acceptor: TlsAcceptor,
    probes: Option<TcpListener>,
}

impl Doors {
    async fn open(launch: &Launch, host: &dyn Host, volume: &Volume) -> Result<Self, Error> {
        let secret = |key| read_secret(&launch.secrets, key);
        let acceptor = streams::acceptor(
            &secret(secret_keys::CA)?,
            &secret(secret_keys::CERTIFICATE)?,
            &secret(secret_keys::KEY)?,
        )?;
        let address = launch.agent.clone();
        let streams = host.listen(&address).await;
        let streams = streams.map_err(|source| Error::Listen { address, source })?;
        let probes = OptionFuture::from(launch.probes.as_ref().map(listen)).await.transpose()?;
        tracing::info!(disk = %volume.disk(), "{} has started", launch.member.name(&launch.cluster));
        Ok(Self { streams, acceptor, probes })
    }
}

async fn listen(address: &Address) -> Result<TcpListener, Error> {
    let bound = TcpListener::bind((address.host.as_str(), address.port)).await;
    bound.map_err(|source| Error::Listen { address: address.clone(), source })
}

fn read_secret(folder: &Path, key: &str) -> Result<String, Error> {
    let path = folder.join(key);
    fs::read_to_string(&path).map_err(|source| Error::ReadSecret { path, source })
}

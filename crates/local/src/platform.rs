//! The platform, as processes, folders and forwarded ports.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::join_all;
use futures::stream::BoxStream;
use quorate_api::{DatabaseCluster, EngineProfile, Event, EventType, Key, Ordinal, Secret};
use quorate_operator::{
    Hosts, PlacedMember, Placement, Platform, PlatformError, Progress, Removal, Routes, Store,
};
use quorate_protocol::Launch;

use crate::forwarder::Forwarder;
use crate::install::Installs;
use crate::layout::remove_folder;
use crate::lock::Lock;
use crate::ports::{self, Ports, Purpose};
use crate::process::Agent;
use crate::secrets::Secrets;
use crate::supervisor::{Recipe, Supervisor};
use crate::{Folder, FolderError, Options, locked, unblock, volume};

/// Runs the members of every cluster in a claimed [`Folder`].
///
/// Dropping it gives up the claim and closes the endpoints, but leaves the agents running, as a
/// killed operator does. [`LocalPlatform::stop_all`] stops them.
pub struct LocalPlatform {
    folder: Folder,
    options: Options,
    ports: Ports,
    installs: Installs,
    /// Never held across an await, so that nothing delays a change of routes.
    running: Mutex<Running>,
    watchers: Arc<Mutex<Watchers>>,
    _locks: [Lock; 2],
}

#[derive(Default)]
struct Running {
    stopped: bool,
    forwarders: BTreeMap<String, Forwarder>,
    supervisors: BTreeMap<String, BTreeMap<Ordinal, Arc<Supervisor>>>,
}

impl Running {
    fn unless_stopped(&mut self) -> Result<&mut Self, PlatformError> {
        if self.stopped { Err(failed("quorate is stopping")) } else { Ok(self) }
    }

    fn supervisor(&self, cluster: &str, member: Ordinal) -> Option<Arc<Supervisor>> {
        self.supervisors.get(cluster)?.get(&member).cloned()
    }
}

#[derive(Default)]
struct Watchers {
    senders: Vec<UnboundedSender<Key>>,
    /// The key of each cluster that was asked about. An adopted agent knows only the name.
    keys: BTreeMap<String, Key>,
}

/// Whether an agent has to be replaced to go from one spec to the other.
pub fn replaces(old: &DatabaseCluster, new: &DatabaseCluster, profile: &EngineProfile) -> bool {
    let made_from = |it: &DatabaseCluster| (it.version(profile).to_owned(), it.spec.memory_bytes());
    made_from(old) != made_from(new)
}

/// The version is pinned in the status from the first, so only a spec that names one changes it.
fn is_outdated(launch: &Launch, cluster: &DatabaseCluster) -> bool {
    let pinned = cluster.status.as_ref().and_then(|status| status.version.as_ref());
    let version = cluster.spec.version.as_ref().filter(|it| !it.is_empty()).or(pinned);
    version.is_some_and(|version| *version != launch.version)
        || launch.memory_bytes != cluster.spec.memory_bytes()
}

pub(crate) fn failed(cause: impl Display) -> PlatformError {
    PlatformError::Failed(cause.to_string())
}

impl LocalPlatform {
    pub(crate) async fn start(
        folder: Folder,
        options: Options,
        agents: Vec<(Launch, Agent)>,
        locks: [Lock; 2],
    ) -> Result<Self, FolderError> {
        let trash = folder.layout.trash();
        if let Err(error) = unblock(move || remove_folder(&trash)).await {
            tracing::warn!("cannot finish deleting old volumes: {error}");
        }
        let platform = Self {
            ports: Ports::load(folder.store.database.clone()).await?,
            installs: Installs::new(options.bin_dir.clone()),
            running: Mutex::default(),
            watchers: Arc::default(),
            _locks: locks,
            folder,
            options,
        };
        platform.ports.ensure(ports::NO_CLUSTER, Purpose::OperatorMetrics).await?;
        for (launch, agent) in agents {
            platform.adopt(launch, agent).await;
        }
        Ok(platform)
    }

    /// Closes the endpoints, stops every agent and server, and marks every cluster Stopped. Call
    /// it once the operator has ended, or that would write statuses afterwards.
    pub async fn stop_all(&self) -> Result<(), FolderError> {
        let (forwarders, supervisors) = {
            let mut running = locked(&self.running);
            running.stopped = true;
            (std::mem::take(&mut running.forwarders), running.supervisors.clone())
        };
        // Clients go first: none may be told of a commit by a server that is shutting down.
        join_all(forwarders.into_values().map(Forwarder::close)).await;
        // A server that has lost its ensemble does not stop cleanly.
        let is_ensemble = |it: &&Arc<Supervisor>| it.launch().engine == "zookeeper";
        let (last, first): (Vec<_>, Vec<_>) =
            supervisors.values().flat_map(BTreeMap::values).partition(is_ensemble);
        for some in [first, last] {
            join_all(some.into_iter().map(|each| each.stop())).await;
        }
        locked(&self.running).supervisors.clear();
        self.folder.mark_stopped().await
    }

    /// What each member's agent was started with.
    pub(crate) fn launches(&self) -> Vec<(Option<Key>, Launch)> {
        let supervisors = locked(&self.running).supervisors.clone();
        let launches = supervisors.values().flat_map(BTreeMap::values).map(|it| it.launch());
        launches.map(|it| (locked(&self.watchers).keys.get(&it.cluster).cloned(), it)).collect()
    }

    async fn adopt(&self, launch: Launch, agent: Agent) {
        let (cluster, member) = (launch.cluster.clone(), launch.member);
        tracing::info!("adopted the agent of {} (process {})", member.name(&cluster), agent.pid());
        // The state folder may have been moved since it started.
        let folder = self.folder.layout.member(&cluster, member);
        let launch = Launch { volume: folder.volume(), secrets: folder.secrets(), ..launch };
        let recipe = self.recipe(launch, unblock(move || Secrets::read(&folder.secrets())).await);
        let supervisor = Supervisor::spawn(recipe, Some(agent), self.notifier(&cluster));
        locked(&self.running).supervisors.entry(cluster).or_default().insert(member, supervisor);
    }

    fn recipe(&self, launch: Launch, secrets: Secrets) -> Recipe {
        let (layout, program) = (self.folder.layout.clone(), self.options.agent_program.clone());
        Recipe { layout, program, launch, secrets }
    }

    /// The cluster's name. From now on, watchers hear of its changes.
    fn introduce<'a>(&self, cluster: &'a DatabaseCluster) -> &'a str {
        let name = &cluster.metadata.name;
        locked(&self.watchers).keys.insert(name.clone(), cluster.metadata.key());
        name
    }

    /// A function that tells the watchers of a change to this cluster.
    fn notifier(&self, cluster: &str) -> impl Fn() + Clone + Send + Sync + use<> {
        let (watchers, cluster) = (self.watchers.clone(), cluster.to_owned());
        move || {
            let Watchers { senders, keys } = &mut *locked(&watchers);
            if let Some(key) = keys.get(&cluster) {
                senders.retain(|sender| sender.unbounded_send(key.clone()).is_ok());
            }
        }
    }

    async fn agent_secret(&self, cluster: &DatabaseCluster) -> Result<Secret, PlatformError> {
        let key = cluster.agent_secret();
        let secret = self.folder.store.secret(&key).await.map_err(failed)?;
        secret.ok_or_else(|| {
            PlatformError::Blocked(format!("the Secret {} does not exist", key.name))
        })
    }

    pub(crate) async fn port(&self, cluster: &str, purpose: Purpose) -> Result<u16, PlatformError> {
        self.ports.ensure(cluster, purpose).await.map_err(failed)
    }

    /// Keeps the member's agent running from this recipe. True if it is the cluster's first.
    fn supervise(&self, recipe: Recipe) -> Result<(Arc<Supervisor>, bool), PlatformError> {
        let (cluster, mut running) = (recipe.launch.cluster.clone(), locked(&self.running));
        let members = running.unless_stopped()?.supervisors.entry(cluster.clone()).or_default();
        // A removal may have been given up half way.
        members.retain(|_, supervisor| !supervisor.has_ended());
        let is_first = members.is_empty();
        let supervisor = match members.entry(recipe.launch.member) {
            Entry::Occupied(known) => {
                known.get().update(recipe);
                known.into_mut()
            }
            Entry::Vacant(new) => {
                new.insert(Supervisor::spawn(recipe, None, self.notifier(&cluster)))
            }
        };
        Ok((supervisor.clone(), is_first))
    }
}

#[async_trait]
impl Platform for LocalPlatform {
    fn watch(&self) -> BoxStream<'static, Key> {
        let (sender, receiver) = unbounded();
        locked(&self.watchers).senders.push(sender);
        receiver.chain(futures::stream::pending()).boxed()
    }

    async fn observe(&self, cluster: &DatabaseCluster) -> Result<Placement, PlatformError> {
        let name = self.introduce(cluster);
        let (layout, owner) = (self.folder.layout.clone(), name.to_owned());
        let mut volumes = unblock(move || volume::list(&layout, &owner))
            .await
            .map_err(|cause| failed(format!("cannot list the volumes of {name}: {cause}")))?;
        let (supervisors, endpoints) = {
            let running = locked(&self.running);
            let endpoints = running.forwarders.get(name).and_then(|open| open.endpoints().ok());
            (running.supervisors.get(name).cloned().unwrap_or_default(), endpoints)
        };
        let mut members = BTreeMap::new();
        for member in volumes.keys().chain(supervisors.keys()).copied().collect::<BTreeSet<_>>() {
            let supervisor = supervisors.get(&member);
            let state = supervisor.map(|supervisor| supervisor.state()).unwrap_or_default();
            let agent = supervisor.and(self.ports.get(name, Purpose::Agent(member)));
            let placed = PlacedMember {
                server: ports::address(self.port(name, Purpose::Server(member)).await?),
                peer: None,
                volume: volumes.remove(&member),
                volume_size: None,
                outdated: supervisor.is_some_and(|it| is_outdated(&it.launch(), cluster)),
                has_old_agent: state.is_old,
                instance: supervisor.map(|supervisor| supervisor.instance.clone()),
                agent: agent.map(ports::address),
                agent_pid: state.pid,
                draining: false,
                problem: state.problem.map(Into::into),
            };
            members.insert(member, placed);
        }
        Ok(Placement { members, endpoints, ..Placement::default() })
    }

    fn hosts(&self, _: &DatabaseCluster) -> Hosts {
        Hosts { members: ports::address(0).host, all: Vec::new() }
    }

    fn secret_period(&self, _: &DatabaseCluster) -> Duration {
        Duration::from_secs(2)
    }

    async fn refresh_secrets(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<(), PlatformError> {
        let name = &cluster.metadata.name;
        let Some(supervisor) = locked(&self.running).supervisor(name, member) else {
            return Ok(());
        };
        let written = supervisor.refresh(self.agent_secret(cluster).await?).await;
        written.map_err(|cause| {
            failed(format!("cannot write the secrets of {}: {cause}", member.name(name)))
        })
    }

    async fn ensure_member(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
        member: Ordinal,
    ) -> Result<Progress, PlatformError> {
        let name = self.introduce(cluster);
        let version = cluster.version(profile);
        let programs = self.installs.programs(profile, version).await?;
        // A new cluster may start on the nearest version. An upgrade that did would do nothing.
        let running = locked(&self.running).supervisor(name, member);
        if let Some(missing) = &programs.missing
            && running.is_some_and(|it| it.launch().version != version)
        {
            return Err(PlatformError::Blocked(format!("{missing}. Ask for another version.")));
        }
        let folder = self.folder.layout.member(name, member);
        let launch = Launch {
            cluster: name.to_owned(),
            member,
            engine: profile.name.to_owned(),
            version: version.to_owned(),
            memory_bytes: cluster.spec.memory_bytes(),
            volume: folder.volume(),
            secrets: folder.secrets(),
            programs: Some(programs.dir.clone()),
            agent: ports::address(self.port(name, Purpose::Agent(member)).await?),
            server: ports::address(self.port(name, Purpose::Server(member)).await?),
            probes: Some(ports::address(self.port(name, Purpose::Metrics(member)).await?)),
            hands_over: false,
            transient: None,
            relay: None,
        };
        let secrets = Secrets::default();
        secrets.offer(self.agent_secret(cluster).await?);
        let (supervisor, is_first) = self.supervise(self.recipe(launch, secrets))?;
        // The keyring may have changed meanwhile, or while no operator ran.
        self.refresh_secrets(cluster, member).await?;
        if let Some(message) = programs.notice().filter(|_| is_first) {
            let (time, kind) = (jiff::Timestamp::now(), EventType::Warning);
            let event = Event { time, kind, reason: "VersionUnavailable".to_owned(), message };
            self.folder.store.add_event(cluster, &event).await.map_err(failed)?;
        }
        supervisor.tried().await;
        Ok(Progress::Done)
    }

    async fn remove_member(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        instance: &str,
        _why: Removal,
    ) -> Result<(), PlatformError> {
        let name = self.introduce(cluster);
        let supervisor = locked(&self.running).supervisor(name, member);
        let Some(supervisor) = supervisor.filter(|found| found.instance == instance) else {
            return Ok(());
        };
        supervisor.stop().await;
        let secrets = self.folder.layout.member(name, member).secrets();
        let removed = unblock(move || remove_folder(&secrets)).await;
        if let Some(members) = locked(&self.running).supervisors.get_mut(name) {
            members.retain(|_, kept| kept.instance != instance);
        }
        self.notifier(name)();
        let member = member.name(name);
        removed.map_err(|cause| failed(format!("cannot delete the secrets of {member}: {cause}")))
    }

    /// A folder has no size of its own.
    async fn grow_volume(
        &self,
        _: &DatabaseCluster,
        _: Ordinal,
    ) -> Result<Progress, PlatformError> {
        Ok(Progress::Done)
    }

    async fn remove_volume(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        volume: &str,
    ) -> Result<(), PlatformError> {
        let name = self.introduce(cluster);
        let refuse = |cause: &dyn Display| {
            failed(format!("cannot delete the volume of {}: {cause}", member.name(name)))
        };
        if locked(&self.running).supervisor(name, member).is_some() {
            return Err(refuse(&"its agent has not stopped yet"));
        }
        let (layout, owner, uid) = (self.folder.layout.clone(), name.to_owned(), volume.to_owned());
        let removed = unblock(move || volume::remove(&layout, &owner, member, &uid)).await;
        if removed.map_err(|cause| refuse(&cause))? {
            self.notifier(name)();
            // One that is rebuilt keeps its address.
            if cluster.metadata.deletion_timestamp.is_some() || !cluster.members().contains(&member)
            {
                let purposes = [Purpose::Server, Purpose::Agent, Purpose::Metrics];
                self.ports.forget(name, &purposes.map(|it| it(member))).await.map_err(failed)?;
            }
        }
        Ok(())
    }

    async fn set_routes(
        &self,
        cluster: &DatabaseCluster,
        _profile: &'static EngineProfile,
        routes: &Routes,
    ) -> Result<(), PlatformError> {
        let name = self.introduce(cluster);
        let ports =
            [self.port(name, Purpose::ReadWrite).await?, self.port(name, Purpose::ReadOnly).await?];
        let mut running = locked(&self.running);
        let forwarders = &mut running.unless_stopped()?.forwarders;
        let is_new = !forwarders.contains_key(name);
        let forwarder = forwarders
            .entry(name.to_owned())
            .or_insert_with(|| Forwarder::open(name, ports, self.notifier(name)));
        let server = |member| self.ports.get(name, Purpose::Server(member));
        forwarder.route(&cluster.metadata.uid, routes, server);
        if is_new {
            self.notifier(name)();
        }
        forwarder.endpoints().map(drop)
    }

    async fn remove_routes(&self, cluster: &DatabaseCluster) -> Result<(), PlatformError> {
        let name = self.introduce(cluster);
        let forwarder = locked(&self.running).forwarders.remove(name);
        if let Some(forwarder) = forwarder {
            forwarder.close().await;
            self.notifier(name)();
        }
        if cluster.spec.deletes_data() {
            let purposes = [Purpose::ReadWrite, Purpose::ReadOnly];
            self.ports.forget(name, &purposes).await.map_err(failed)?;
        }
        Ok(())
    }
}

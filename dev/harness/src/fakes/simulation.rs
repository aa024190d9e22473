//! What a test does with a simulated cluster, and what it checks.

use std::collections::BTreeSet;
use std::fs;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use quorate_api::{
    ClusterStatus, DatabaseCluster, DatabaseOperation, Event, OperationStatus, Ordinal, Phase,
    Settings, secret_keys,
};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use super::clients::Clients;
use super::nodes::{Node, Nodes};
use super::operators::Operators;
use super::platform::{Infrastructure, cluster_key};
use super::servers::{Change, DiskState, Servers, State};
use super::store::{Contents, raise_generation};
use super::{CLUSTER, Calls, StoreFaults, engine, locked, logs};

/// How long anything may take, in the simulation's time.
const WAIT_LIMIT: Duration = Duration::from_secs(180);

const POLL: Duration = Duration::from_millis(50);

/// What can happen to a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server is killed, and its agent sees that.
    ServerKilled,
    /// The agent is killed, and the server with it.
    AgentKilled,
    /// The agent and the server are frozen, until [`Simulation::heal`].
    Frozen,
    /// Only clients reach the member, until [`Simulation::heal`].
    Isolated,
    /// The agent and the server are killed, and come back on an empty volume.
    DiskLost,
    /// The server answers but writes nothing, until [`Simulation::heal`].
    DiskHung,
    /// The server is in the middle of receiving one transaction, until [`Simulation::heal`].
    DiskSlow,
    /// The member's instance is deleted, as a pod is in a drain.
    Evicted,
    /// The server logs a statement that changes nothing, as after a reader's `FLUSH`.
    Flushed,
    /// The server commits a row of its own, as when a superuser writes on a replica.
    ErrantWrite,
}

/// One cluster, with its operators, agents, servers and clients.
pub struct Simulation {
    contents: Arc<Mutex<Contents>>,
    infrastructure: Arc<Infrastructure>,
    servers: Rc<Servers>,
    nodes: Nodes,
    operators: Operators,
    clients: Clients,
}

impl Simulation {
    /// Runs a scenario with that many replicas of the operator, and no cluster yet.
    pub fn run(
        seed: u64,
        operators: usize,
        scenario: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()?;
        let run = async {
            let _logs = logs::capture();
            let contents = Arc::<Mutex<Contents>>::default();
            let infrastructure =
                Arc::new(Infrastructure::new(folder.path().to_owned(), contents.clone()));
            let servers =
                Rc::new(Servers::new(infrastructure.clone(), StdRng::seed_from_u64(seed)));
            let node = |member| (member, Rc::new(Node::new(member, servers.clone())));
            let this = Self {
                nodes: (0..engine::PROFILE.max_members).map(Ordinal).map(node).collect(),
                operators: Operators::new(
                    contents.clone(),
                    infrastructure.clone(),
                    operators,
                    seed,
                ),
                clients: Clients::new(servers.clone()),
                contents,
                infrastructure,
                servers,
            };
            let nodes =
                this.nodes.values().map(|node| tokio::task::spawn_local(node.clone().run()));
            tokio::select! {
                outcome = scenario(&this) => outcome,
                (outcome, ..) = futures::future::select_all(nodes) => outcome?,
                never = this.operators.run() => match never {},
                never = this.servers.replicate() => match never {},
                never = this.clients.run() => match never {},
            }
        };
        LocalSet::new().block_on(&runtime, run).with_context(|| format!("with seed {seed}"))
    }

    /// Calls `probe` until it succeeds, or for three minutes of the simulation's time.
    pub async fn eventually<T>(
        &self,
        what: &str,
        mut probe: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            match probe() {
                Err(error) if started.elapsed() > WAIT_LIMIT => {
                    return Err(error.context(format!("waited {WAIT_LIMIT:?} for {what}")));
                }
                Err(_) => sleep(POLL).await,
                found => return found,
            }
        }
    }

    /// Stores a new cluster with these fields in its spec.
    pub fn submit(&self, mut spec: Value) -> Result<()> {
        spec["engine"] = engine::PROFILE.name.into();
        let metadata = json!({"name": CLUSTER, "namespace": cluster_key().namespace});
        let cluster: DatabaseCluster =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
        Ok(locked(&self.contents).create(cluster).map(drop)?)
    }

    /// Sets these fields of the cluster's spec, as a user's `kubectl apply` would.
    pub fn edit(&self, fields: Value) -> Result<()> {
        let cluster = self.cluster()?;
        let mut spec = json!(cluster.spec);
        for (name, value) in fields.as_object().context("the fields are no object")? {
            spec[name] = value.clone();
        }
        let spec = serde_json::from_value(spec)?;
        locked(&self.contents).swap(&cluster.metadata, |stored: &mut DatabaseCluster| {
            stored.spec = spec;
            raise_generation(&mut stored.metadata);
        })?;
        Ok(())
    }

    /// Removes the cluster's status, and the record with it, as a restore of the store would.
    pub fn wipe_status(&self) -> Result<()> {
        let known = self.cluster()?.metadata;
        locked(&self.contents).swap(&known, |stored: &mut DatabaseCluster| stored.status = None)?;
        Ok(())
    }

    /// Waits for a stored status that meets `condition`.
    pub async fn wait_until(
        &self,
        what: &str,
        condition: impl Fn(&ClusterStatus) -> bool,
    ) -> Result<()> {
        self.eventually(what, || {
            let status = self.status()?;
            ensure!(condition(&status), "it is {:?}: {}", status.phase, status.message);
            Ok(())
        })
        .await
    }

    /// Asks for the cluster's deletion, and waits until it is gone.
    pub async fn delete(&self) -> Result<()> {
        let known = self.cluster()?.metadata;
        locked(&self.contents).swap(&known, |cluster: &mut DatabaseCluster| {
            cluster.metadata.deletion_timestamp = Some(Timestamp::now());
            raise_generation(&mut cluster.metadata);
        })?;
        self.eventually("the cluster to go", || match self.cluster() {
            Ok(cluster) => bail!("{:?}", cluster.status.map(|status| status.message)),
            Err(_) => Ok(()),
        })
        .await
    }

    /// The names of the Secrets, and the members that have a volume or an instance.
    pub fn remains(&self) -> (Vec<String>, Vec<Ordinal>) {
        let secrets = locked(&self.contents).secrets.keys().map(|key| key.name.clone()).collect();
        (secrets, self.infrastructure.members.borrow().keys().copied().collect())
    }

    /// The cluster as it is stored.
    pub fn cluster(&self) -> Result<DatabaseCluster> {
        locked(&self.contents).clusters.get(&cluster_key()).cloned().context("there is no cluster")
    }

    /// The cluster's stored status.
    pub fn status(&self) -> Result<ClusterStatus> {
        self.cluster()?.status.context("it has no status")
    }

    /// The primary of the stored record.
    pub fn primary(&self) -> Result<Ordinal> {
        self.status()?.record.and_then(|record| record.primary()).context("it has no primary")
    }

    /// The epoch of the stored record.
    pub fn epoch(&self) -> Result<u64> {
        Ok(self.status()?.record.context("it has no record")?.epoch)
    }

    /// The events with that reason.
    pub fn events(&self, reason: &str) -> Vec<Event> {
        locked(&self.contents)
            .events
            .iter()
            .filter(|event| event.reason == reason)
            .cloned()
            .collect()
    }

    /// Stores an operation with these fields in its spec, and gives its name.
    pub fn request(&self, mut spec: Value) -> Result<String> {
        let mut contents = locked(&self.contents);
        let name = format!("operation-{}", contents.operations.len());
        tracing::info!("asking for {name}: {spec}");
        spec["cluster"] = CLUSTER.into();
        let metadata = json!({"name": name, "namespace": cluster_key().namespace});
        let operation = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
        contents.create::<DatabaseOperation>(operation)?;
        Ok(name)
    }

    /// Waits until the operation with that name has ended.
    pub async fn outcome(&self, name: &str) -> Result<OperationStatus> {
        let key = quorate_api::Key { name: name.to_owned(), ..cluster_key() };
        self.eventually(name, || {
            let status = locked(&self.contents).operations[&key].status.clone().unwrap_or_default();
            ensure!(status.phase.is_final(), "it is {:?}: {}", status.phase, status.message);
            Ok(status)
        })
        .await
    }

    /// The calls of the operator that leads.
    pub async fn operator(&self) -> Calls {
        self.operators.leader().await
    }

    /// Sets how the store treats the operators from now on.
    pub fn set_store_faults(&self, faults: StoreFaults) {
        *locked(&self.operators.faults) = faults;
    }

    /// Injects a fault into a member.
    pub fn inject(&self, member: Ordinal, fault: Fault) -> Result<()> {
        tracing::warn!("{fault:?}: {}", member.name(CLUSTER));
        let node = &self.nodes[&member];
        match fault {
            Fault::ServerKilled => node.kill_server(),
            Fault::AgentKilled => node.kill_agent(),
            Fault::Frozen => node.freeze(),
            Fault::Isolated => self.infrastructure.isolated.send_modify(|all| all.extend([member])),
            Fault::DiskLost => {
                node.kill_server();
                node.kill_agent();
                let volume = self
                    .infrastructure
                    .members
                    .borrow()
                    .get(&member)
                    .and_then(|held| held.volume.clone());
                let folder = volume
                    .map(|uid| self.infrastructure.volume(&uid))
                    .filter(|folder| folder.exists());
                folder.map_or(Ok(()), fs::remove_dir_all)?;
            }
            Fault::DiskHung | Fault::DiskSlow => {
                let state =
                    if fault == Fault::DiskHung { DiskState::Hung } else { DiskState::Slow };
                self.servers.change().disks.insert(member, (state, Instant::now()));
            }
            Fault::Evicted => self.infrastructure.edit(member, |held, _| {
                held.instance.iter_mut().for_each(|instance| instance.is_leaving = true);
            }),
            Fault::ErrantWrite => {
                let mut state = self.servers.change();
                let (_, data) = state.server(member).context("the member has no server")?;
                let length = data.append_own(Change::Row(u64::MAX));
                data.commit_up_to(length);
            }
            Fault::Flushed => {
                let mut state = self.servers.change();
                let open = state.server(member).filter(|(server, _)| server.online);
                open.map(|(_, data)| data.append_own(Change::Nothing));
            }
        }
        Ok(())
    }

    /// Ends every freeze, every isolation and every fault of a disk.
    pub fn heal(&self) {
        tracing::warn!("all members run and are reached again");
        self.infrastructure.isolated.send_replace(BTreeSet::new());
        self.servers.change().disks.clear();
        self.nodes.values().for_each(|node| node.thaw());
    }

    /// Waits until a row is acknowledged through the read-write endpoint, and says how long that took.
    pub async fn await_writes(&self) -> Result<Duration> {
        let since = Instant::now();
        self.eventually("a write", || {
            let acknowledged = self.clients.last_routed.get().filter(|at| *at > since);
            let message = || self.status().map(|status| status.message).unwrap_or_default();
            Ok(acknowledged.with_context(message)? - since)
        })
        .await
    }

    /// Stops the clients or lets them go on.
    pub fn pause_clients(&self, is_paused: bool) {
        self.clients.is_paused.set(is_paused);
    }

    /// The settings of each server that runs.
    pub fn settings(&self) -> Vec<Settings> {
        self.servers
            .read(|state| state.running.values().map(|server| server.settings.clone()).collect())
    }

    /// How many volumes the platform has made so far.
    pub fn volumes_made(&self) -> usize {
        self.infrastructure.volumes_made()
    }

    /// The process ID of each server that runs.
    pub fn processes(&self) -> BTreeSet<u32> {
        self.servers.read(|state| state.running.values().map(|server| server.pid).collect())
    }

    /// The administrator's password in its Secret.
    pub fn password(&self) -> Result<String> {
        let key = self.cluster()?.admin_secret();
        let secret = locked(&self.contents).secrets.get(&key).cloned().unwrap_or_default();
        Ok(secret.expose(secret_keys::PASSWORD).context("there is no password")?.to_owned())
    }

    /// Waits until the cluster is Ready, takes writes and has the same rows on every member. Then
    /// checks that no acknowledged row is missing.
    pub async fn verify(&self) -> Result<()> {
        self.await_writes().await?;
        self.pause_clients(true);
        let rows = self
            .eventually("a Ready cluster", || self.servers.read(|state| self.settled_rows(state)))
            .await;
        self.pause_clients(false);
        let (rows, acknowledged) = (rows?, self.clients.acknowledged.borrow());
        let lost = Vec::from_iter(acknowledged.keys().filter(|row| !rows.contains(row)));
        ensure!(lost.is_empty(), "acknowledged rows are lost: {lost:?}");
        Ok(())
    }

    /// The rows of every member, if the status says Ready and the servers confirm that.
    fn settled_rows(&self, state: &State) -> Result<BTreeSet<u64>> {
        let (cluster, status, primary) = (self.cluster()?, self.status()?, self.primary()?);
        ensure!(status.phase == Phase::Ready, "it is {:?}: {}", status.phase, status.message);
        ensure!(status.observed_generation == cluster.metadata.generation, "its status is old");
        let running = BTreeSet::from_iter(state.running.keys().copied());
        ensure!(running == cluster.members(), "the servers of {running:?} run");
        let is_leaving = |held: &super::platform::Member| {
            held.instance.iter().any(|instance| instance.is_leaving)
        };
        ensure!(
            !self.infrastructure.members.borrow().values().any(is_leaving),
            "a member is leaving"
        );
        let leading = &state.data[state.running.get(&primary).context("its primary is down")?.data];
        let password = self.password()?;
        for (member, server) in &state.running {
            let (data, name) = (&state.data[server.data], member.name(CLUSTER));
            ensure!(
                server.writable == (*member == primary),
                "{name} is writable: {}",
                server.writable
            );
            ensure!(server.online, "{name} takes no clients");
            ensure!(
                data.logged == leading.applied,
                "{name} has {}, not {}",
                data.logged,
                leading.applied
            );
            ensure!(data.password.0 == password, "{name} has another password than the Secret");
        }
        let rows = leading.rows();
        let is_same = state.running.values().all(|server| state.data[server.data].rows() == rows);
        ensure!(is_same, "the members' rows differ");
        Ok(rows)
    }
}

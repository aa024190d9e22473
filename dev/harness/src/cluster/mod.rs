//! One cluster, as the command line shows it.

mod checks;
mod direct_writes;
mod fault;
mod platform;
mod search;

use anyhow::{Context, Result, ensure};
use quorate_api::{
    Address, ClusterStatus, DatabaseCluster, DatabaseOperation, Endpoints, Event, MemberRole,
    MemberStatus,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use self::direct_writes::DirectWrites;
pub use self::fault::Outage;
pub use self::platform::{Platform, lock_binary};
pub(crate) use self::search::client as http_client;
pub use self::search::{Load, Search};
use crate::{Login, Process, Writer, eventually};

/// A cluster on either platform.
pub struct Cluster<'a, P> {
    platform: &'a P,
    name: String,
}

#[derive(Deserialize)]
struct Credentials {
    username: String,
    password: String,
}

impl<'a, P: Platform> Cluster<'a, P> {
    /// The cluster of that name, which need not exist yet.
    pub fn new(platform: &'a P, name: &str) -> Self {
        Self { platform, name: name.to_owned() }
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The platform that the cluster runs on.
    pub fn platform(&self) -> &'a P {
        self.platform
    }

    /// The resource, with its spec and status.
    pub fn resource(&self) -> Result<DatabaseCluster> {
        self.read("status")
    }

    /// The cluster's current status.
    pub fn status(&self) -> Result<ClusterStatus> {
        self.resource()?.status.context("the cluster has no status yet")
    }

    /// Waits for a status that meets `condition`.
    pub fn wait_until(
        &self,
        what: &str,
        condition: impl Fn(&ClusterStatus) -> bool,
    ) -> Result<ClusterStatus> {
        eventually(what, || {
            let status = self.status()?;
            ensure!(condition(&status), "it is {:?}: {}", status.phase, status.message);
            Ok(status)
        })
    }

    /// The cluster's events with that reason, oldest first.
    pub fn events(&self, reason: &str) -> Result<Vec<Event>> {
        let all: Vec<Event> = self.read("events")?;
        Ok(all.into_iter().filter(|event| event.reason == reason).collect())
    }

    /// Waits for an event with that reason, and returns the newest.
    pub fn event(&self, reason: &str) -> Result<Event> {
        eventually(reason, || self.events(reason)?.pop().context("there is no such event"))
    }

    /// The cluster's operations, oldest first.
    pub fn operations(&self) -> Result<Vec<DatabaseOperation>> {
        let list: serde_json::Value = self.read("operations")?;
        Ok(serde_json::from_value(list["items"].clone())?)
    }

    /// What each member's server says a variable is.
    pub fn variable(&self, name: &str) -> Result<Vec<String>> {
        let ask = |member: &MemberStatus| self.direct(&member.name)?.connect()?.variable(name);
        self.status()?.members.iter().map(ask).collect()
    }

    /// The members that a rollout has restarted or replaced, in order.
    pub fn restarted(&self) -> Result<Vec<String>> {
        let name = |event: Event| Some(event.message.split([' ', '.']).nth(1)?.to_owned());
        Ok(self.events("MemberRestart")?.into_iter().filter_map(name).collect())
    }

    /// The epoch of the cluster's record.
    pub fn epoch(&self) -> Result<u64> {
        Ok(self.status()?.record.context("the cluster has no record")?.epoch)
    }

    /// The name of the member that takes writes.
    pub fn primary(&self) -> Result<String> {
        self.status()?.primary.context("the cluster has no primary")
    }

    /// The names of the replicas, of which there must be `N`.
    pub fn replicas<const N: usize>(&self) -> Result<[String; N]> {
        let members = self.status()?.members.into_iter();
        let replicas = members.filter(|member| member.role == MemberRole::Replica);
        let names: Vec<_> = replicas.map(|member| member.name).collect();
        names.try_into().map_err(|names| anyhow::anyhow!("expected {N} replicas: {names:?}"))
    }

    /// One member's status.
    pub fn member(&self, name: &str) -> Result<MemberStatus> {
        let found = self.status()?.members.into_iter().find(|member| member.name == name);
        found.with_context(|| format!("{name} is not a member"))
    }

    /// A member's server.
    pub fn server(&self, member: &str) -> Result<Process> {
        self.platform.server(self, member)
    }

    /// Every member's server.
    pub fn servers(&self) -> Result<Vec<Process>> {
        self.status()?.members.iter().map(|member| self.server(&member.name)).collect()
    }

    /// The cluster's manifest, with these lines in the spec.
    pub fn manifest(&self, spec: &[&str]) -> String {
        self.platform.engine().manifest(&self.name, spec)
    }

    /// Applies a spec with these lines, and does not wait for the change.
    pub fn edit(&self, spec: &[&str]) -> Result<()> {
        self.platform.store(&self.manifest(spec))
    }

    /// Where clients connect.
    pub fn endpoints(&self) -> Result<Endpoints> {
        self.status()?.endpoints.context("the cluster has no endpoints")
    }

    /// The administrator's login at the read-write endpoint.
    pub fn read_write(&self) -> Result<Login> {
        self.login(self.endpoints()?.read_write)
    }

    /// The administrator's login at the read-only endpoint.
    pub fn read_only(&self) -> Result<Login> {
        self.login(self.endpoints()?.read_only)
    }

    /// The administrator's login at one member, which bypasses the routes.
    pub fn direct(&self, member: &str) -> Result<Login> {
        self.login(self.member(member)?.address.context("the member has no address")?)
    }

    /// The superuser's login at one member.
    pub fn superuser(&self, member: &str) -> Result<Login> {
        let json = self.run("credentials", &["--superuser", "-o", "json"])?;
        let Credentials { username, password } = serde_json::from_str(&json)?;
        Ok(Login { username, password, ..self.direct(member)? })
    }

    /// Starts writing through the read-write endpoint, and returns once writes flow.
    pub fn writer(&self, connections: usize) -> Result<Writer> {
        Writer::with_timeouts(self.read_write()?, connections, self.platform.writer_timeouts())
    }

    /// Runs a command that takes the cluster's name, and returns the output of its success.
    pub fn run(&self, command: &str, arguments: &[&str]) -> Result<String> {
        self.platform.quorate(&[&[command, &self.name], arguments].concat())
    }

    fn login(&self, address: Address) -> Result<Login> {
        let Credentials { username, password } = self.read("credentials")?;
        Ok(Login {
            engine: self.platform.engine(),
            address: self.platform.reach(address)?,
            username,
            password,
        })
    }

    fn read<T: DeserializeOwned>(&self, command: &str) -> Result<T> {
        let json = self.run(command, &["-o", "json"])?;
        serde_json::from_str(&json).with_context(|| format!("reading the output of {command}"))
    }
}

//! What a test can see of, and do to, members that run on this machine.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use quorate_api::{Address, Phase, Pids};
use quorate_protocol::Launch;

use super::Folder;
use crate::cluster::{Cluster, http_client};
use crate::{Process, eventually};

/// A fault that the platform recovers from by itself.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The server is killed, and its agent sees it.
    ServerKilled,
    /// The agent is killed, and nothing is done to its server.
    AgentKilled,
    /// Agent and server are killed, so nobody reports it.
    BothKilled,
}

impl Cluster<'_, Folder> {
    /// A member's agent.
    pub fn agent(&self, member: &str) -> Result<Process> {
        Ok(Process(self.pids(member)?.agent))
    }

    /// What each agent serves as a metric, in order of size. One that has no sample is left out.
    pub fn samples(&self, metric: &str) -> Result<Vec<f64>> {
        let (client, mut samples) = (http_client().build()?, Vec::<f64>::new());
        for member in self.status()?.members {
            let arguments = self.agent(&member.name)?.arguments();
            let launch =
                arguments.iter().find_map(|argument| serde_json::from_str::<Launch>(argument).ok());
            let address =
                launch.and_then(|launch| launch.probes).context("it has no port for probes")?;
            let page = client.get(format!("http://{address}/metrics")).send()?.text()?;
            let sample = page.lines().find(|line| line.starts_with(&format!("{metric}{{")));
            let value = sample.and_then(|line| line.rsplit(' ').next());
            samples.extend(value.map(str::parse::<f64>).transpose()?);
        }
        samples.sort_by(f64::total_cmp);
        Ok(samples)
    }

    /// Waits until a member has started a server in place of `dead`.
    pub fn wait_for_server_other_than(&self, member: &str, dead: Process) -> Result<()> {
        eventually("a new server", || {
            ensure!(self.server(member)? != dead, "{member} still reports the old one");
            let address = self.direct(member)?.address;
            Ok(TcpStream::connect((address.host, address.port)).map(drop)?)
        })
    }

    /// The folder that stands for a member's disk.
    pub fn volume(&self, member: &str) -> PathBuf {
        self.platform().state().join("clusters").join(self.name()).join(member).join("volume")
    }

    pub(crate) fn pids(&self, member: &str) -> Result<Pids> {
        self.member(member)?.pids.with_context(|| format!("{member} has no processes"))
    }

    /// Injects `fault` into a member, and returns once its server has exited.
    pub fn inject(&self, member: &str, fault: Fault) -> Result<()> {
        let (agent, server) = (self.agent(member)?, self.server(member)?);
        match fault {
            Fault::ServerKilled => server.kill()?,
            Fault::AgentKilled => agent.kill()?,
            Fault::BothKilled => {
                agent.freeze()?;
                server.kill()?;
                agent.kill()?;
            }
        }
        server.wait_for_exit()
    }

    /// Kills a member's server so many times: by turns as soon as it listens, and once it has rejoined.
    pub fn keep_crashing(&self, member: &str, times: usize) -> Result<()> {
        (0..times).try_for_each(|time| {
            if time % 2 == 0 {
                self.wait_until("it to rejoin", |status| status.phase == Phase::Ready)?;
            }
            let server = eventually("a server to kill", || self.server(member))?;
            server.kill()?;
            self.wait_for_server_other_than(member, server)
        })
    }

    /// Kills a member's server and takes its port. Its agent goes on reporting, but can start no
    /// server until the listener is dropped.
    pub fn prevent_restart(&self, member: &str) -> Result<TcpListener> {
        let address = self.direct(member)?.address;
        let outage = self.stop(member)?;
        let listener = occupy(&address)?;
        outage.end()?;
        Ok(listener)
    }
}

/// Takes a port, as some other program might.
pub fn occupy(address: &Address) -> Result<TcpListener> {
    Ok(TcpListener::bind((address.host.as_str(), address.port))?)
}

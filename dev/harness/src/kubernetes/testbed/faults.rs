//! What can be broken in a lab, and mended again.

use crate::Process;
use anyhow::Result;

use super::node::Node;
use super::{cgroups, hub, network};
use crate::kubernetes::TestCluster;

impl TestCluster {
    /// Ends a node and its pods at once. Its peers get no FIN or RST, and its disk is kept.
    pub fn kill_node(&self, node: &str) -> Result<()> {
        Node::named(self.site()?, node)?.kill()
    }

    /// Boots a node that was killed, and waits until it can run pods. Does nothing if it is up.
    pub fn boot_node(&self, node: &str) -> Result<()> {
        Node::named(self.site()?, node)?.boot()
    }

    /// Cuts a node off from the other nodes, the API server and DNS. Clients still reach its pods.
    pub fn isolate_node(&self, node: &str) -> Result<()> {
        let site = self.site()?;
        network::isolate(&site.hub(), Node::named(site, node)?.name())
    }

    /// Undoes [`isolate_node`](Self::isolate_node), if there is anything to undo.
    pub fn heal_node(&self, node: &str) -> Result<()> {
        let site = self.site()?;
        network::heal(&site.hub(), Node::named(site, node)?.name())
    }

    /// The API server's process.
    pub fn api_server(&self) -> Result<Process> {
        hub::api_server(self.site()?)
    }

    /// Kills the API server.
    pub fn stop_api_server(&self) -> Result<()> {
        let server = self.api_server()?;
        server.kill()?;
        server.wait_for_exit()
    }

    /// Starts the API server unless it runs, and waits until it is ready.
    pub fn start_api_server(&self) -> Result<()> {
        hub::start_api_server(self.site()?)
    }

    /// The process of a pod that runs `program`, such as `mysqld` or `quorate-agent`. Signalling
    /// it does not need the API server, but finding it does.
    pub fn process(&self, namespace: &str, pod: &str, program: &str) -> Result<Process> {
        self.site()?;
        let uid = self.field(namespace, &format!("pod/{pod}"), ".metadata.uid")?;
        cgroups::find_process(&format!("/pod{uid}/"), program)
    }
}

//! Faults of the test bed's nodes and API server, and how to undo them.

use crate::Process;
use anyhow::Result;

use super::test_cluster::TestCluster;
use super::testbed::node::Node;
use super::testbed::{cgroups, control_plane, network};

impl TestCluster {
    /// Ends a node and its pods at once. Its peers get no FIN or RST, and its disk is kept.
    pub fn kill_node(&self, node: &str) -> Result<()> {
        Node::named(self.testbed()?, node)?.kill()
    }

    /// Boots a node that was killed, and waits until it can run pods. Does nothing if it is up.
    pub fn boot_node(&self, node: &str) -> Result<()> {
        Node::named(self.testbed()?, node)?.boot()
    }

    /// Cuts a node off from the other nodes, the API server and DNS. Clients still reach its pods.
    pub fn isolate_node(&self, node: &str) -> Result<()> {
        let testbed = self.testbed()?;
        network::isolate(&testbed.control_plane(), Node::named(testbed, node)?.name())
    }

    /// Undoes [`isolate_node`](Self::isolate_node), if there is anything to undo.
    pub fn heal_node(&self, node: &str) -> Result<()> {
        let testbed = self.testbed()?;
        network::heal(&testbed.control_plane(), Node::named(testbed, node)?.name())
    }

    /// The API server's process.
    pub fn api_server(&self) -> Result<Process> {
        control_plane::api_server(self.testbed()?)
    }

    /// Kills the API server.
    pub fn stop_api_server(&self) -> Result<()> {
        let server = self.api_server()?;
        server.kill()?;
        server.wait_for_exit()
    }

    /// Starts the API server unless it runs, and waits until it is ready.
    pub fn start_api_server(&self) -> Result<()> {
        control_plane::start_api_server(self.testbed()?)
    }

    /// The process of a pod that runs `program`, such as `mysqld` or `quorate-agent`. Signalling
    /// it does not need the API server, but finding it does.
    pub fn process(&self, namespace: &str, pod: &str, program: &str) -> Result<Process> {
        self.testbed()?;
        let uid = self.field(namespace, &format!("pod/{pod}"), ".metadata.uid")?;
        cgroups::find_process(&format!("/pod{uid}/"), program)
    }
}

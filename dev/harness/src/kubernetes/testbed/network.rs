//! Addresses, links and partitions. No machine has a default route.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::machine::Machine;
use crate::command::{feed, run};

/// The names of the nodes. Each is in a zone of its own.
pub const NODES: [&str; 3] = ["node1", "node2", "node3"];

/// Where a test, and the control plane, are for the pods.
pub const CONTROL_PLANE: &str = "172.30.0.1";
pub const API_PORT: u16 = 6443;
pub const PODS: &str = "10.244.0.0/16";
pub const SERVICES: &str = "10.96.0.0/16";
/// The first address of `SERVICES`, which Kubernetes gives to its own API.
pub const API_SERVICE: &str = "10.96.0.1";
pub const DOMAIN: &str = "cluster.local";

const KUBELET_PORT: u16 = 10250;

pub fn node_address(index: usize) -> String {
    format!("172.30.0.{}", 11 + index)
}

pub fn node_pods(index: usize) -> String {
    format!("10.244.{}.0/24", 1 + index)
}

/// The `resolv.conf` of a pod in the default namespace.
pub fn resolver() -> String {
    format!(
        "nameserver {CONTROL_PLANE}\nsearch default.svc.{DOMAIN} svc.{DOMAIN} {DOMAIN}\noptions ndots:5\n"
    )
}

pub fn enter(control_plane: &Machine<'_>) -> Result<()> {
    let namespace = File::open(format!("/proc/{}/ns/net", control_plane.init()?.0))?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .context("cannot enter the test bed's network")
}

/// Gives the control plane the bridge that all nodes are plugged into.
pub fn build_bridge(control_plane: &Machine<'_>) -> Result<()> {
    // Without an address of its own, a bridge takes that of a port, and ports come and go.
    ip(control_plane, "link add eth0 address 02:51:00:00:00:00 type bridge")?;
    configure(control_plane, None)
}

pub fn plug(control_plane: &Machine<'_>, node: &Machine<'_>, index: usize) -> Result<()> {
    // The same address after a reboot, or peers would go on sending to the old one.
    let peer = format!("name eth0 address 02:51:00:00:01:{index:02x} netns {}", node.init()?.0);
    // The ID is the host's, so this stays out of the control plane's processes.
    let link = format!("link add {} master eth0 up type veth peer {peer}", node.name);
    feed(control_plane.testbed.command("ip").args(["-batch", "-"]), &link)?;
    configure(node, Some(index))
}

pub fn unplug(control_plane: &Machine<'_>, node: &str) -> Result<()> {
    ip(control_plane, &format!("link delete {node}"))
}

/// Sets up `eth0` on the node with this index, or on the control plane.
fn configure(machine: &Machine<'_>, node: Option<usize>) -> Result<()> {
    let address = node.map_or(CONTROL_PLANE.to_owned(), node_address);
    let mut steps = vec![
        "link set lo up".to_owned(),
        "link set eth0 up".to_owned(),
        format!("address add {address}/24 dev eth0"),
        format!("route add {SERVICES} dev eth0"),
    ];
    let others = (0..NODES.len()).filter(|index| Some(*index) != node);
    steps.extend(
        others.map(|other| format!("route add {} via {}", node_pods(other), node_address(other))),
    );
    ip(machine, &steps.join("\n"))?;
    // A node routes and translates for its pods. The control plane is only a switch to them.
    let settings = ["net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables"]
        .map(|name| format!("{name}={}", u8::from(node.is_some())));
    run(machine.command("busybox")?.args(["sysctl", "-w"]).args(settings)).map(drop)
}

fn ip(machine: &Machine<'_>, steps: &str) -> Result<()> {
    feed(machine.command("ip")?.args(["-batch", "-"]), steps).map(drop)
}

/// ARP still passes, so packets vanish without an error and flow again as soon as it is healed.
pub fn isolate(control_plane: &Machine<'_>, node: &str) -> Result<()> {
    let rules = format!(
        "table bridge {node} {{
            chain peers {{
                type filter hook forward priority 0
                iifname {node} ether type ip drop
                oifname {node} ether type ip drop
            }}
            chain to_control_plane {{
                type filter hook input priority 0
                iifname {node} ip protocol {{ tcp, udp }} th dport {{ 53, {API_PORT} }} drop
                iifname {node} tcp sport {KUBELET_PORT} drop
            }}
            chain from_control_plane {{
                type filter hook output priority 0
                oifname {node} ip protocol {{ tcp, udp }} th sport {{ 53, {API_PORT} }} drop
                oifname {node} tcp dport {KUBELET_PORT} drop
            }}
        }}"
    );
    nft(control_plane, &rules)
}

pub fn heal(control_plane: &Machine<'_>, node: &str) -> Result<()> {
    nft(control_plane, &format!("add table bridge {node}\ndelete table bridge {node}"))
}

fn nft(machine: &Machine<'_>, rules: &str) -> Result<()> {
    feed(machine.command("nft")?.args(["--file", "-"]), rules).map(drop)
}

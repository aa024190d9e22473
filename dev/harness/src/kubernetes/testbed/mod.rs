//! The test bed: a real Kubernetes cluster in private namespaces, with no registry and no route out.
//!
//! ```text
//! owner ── a test, or the process behind `cargo xtask testbed up`; it provisions volumes
//!   └─ cleaner ── removes the cgroups and the state folder once the hub has ended
//!        └─ hub ── a bridge, the control plane and DNS; it ends when the owner does
//!             └─ node1, node2, node3 ── containerd, a kubelet, kube-proxy and the pods
//! ```

pub mod audit;
mod cgroups;
mod faults;
pub mod host;
mod hub;
mod image;
pub mod images;
mod machine;
pub mod network;
pub mod node;
mod pki;
pub mod shared;
pub mod site;
mod volumes;

//! Quorate on Kubernetes: the store as custom resources, and members as pods and claims.
//!
//! ```text
//! DatabaseCluster ─ owns ─┬─ Pod <member> ──── mounts ── claim data-<member>   no owner, so that
//!                         ├─ Services -rw, -ro, -members       Secrets         they can be kept
//!                         └─ PodDisruptionBudget
//! ```

mod cache;
mod client;
mod diagnosis;
mod endpoints;
mod events;
mod labels;
mod lease;
mod members;
mod names;
mod objects;
mod platform;
mod resources;
mod store;
mod watch;

pub use client::Scope;
pub use lease::Lease;
pub use platform::KubernetesPlatform;
pub use store::KubernetesStore;

//! The loop that observes, plans and acts. It carries out plans and chooses nothing.
//!
//! ```text
//! dispatch ──► one conductor for each cluster ──► Store: swap the record, then the status
//!                 ├─ a link to each agent         assignments out, observations in
//!                 ├─ placer                       Secrets, members and volumes; may be slow
//!                 ├─ locksmith                    new passwords and certificates
//!                 ├─ grower                       the volumes' sizes
//!                 ├─ courier                      saved transactions, off a volume that is to go
//!                 ├─ archivist                    backups, and the agents' tasks
//!                 ├─ patron                       the spec of the cluster's own ensemble
//!                 ├─ router                       endpoints
//!                 └─ announcer                    events
//!          ──► one landlord for each cluster that has LogicalDatabases
//! ```
//!
//! A conductor waits only for writes of the cluster's own resource, which a failover needs too. All
//! else runs beside it.

mod admission;
mod announcer;
mod archivist;
mod backoff;
mod conductor;
mod courier;
mod credentials;
mod dispatch;
mod ensemble;
mod errand;
mod gate;
mod landlord;
mod link;
mod locksmith;
mod metrics;
mod orders;
mod placer;
mod platform;
mod queue;
mod router;
mod rush;
mod status;
mod store;
mod stream;
mod teardown;
mod tls;
mod worker;

pub use dispatch::run;
pub use locksmith::credentials_are_applied;
pub use metrics::Metrics;
pub use platform::{
    Access, ClientAccess, Hosts, PlacedMember, Placement, Platform, PlatformError, Progress,
    Removal, Tunnel,
};
pub use quorate_planner::{Obstacle, Routes};
pub use store::{
    Applied, CLUSTER_FINALIZER, Object, ResourceKind, Store, StoreError, Stored, WatchEvent,
    Watched,
};
pub use stream::{AgentStream, observe_members};

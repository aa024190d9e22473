//! The loop that observes, plans and acts. It carries out plans and chooses nothing.

mod platform;
mod store;

pub use platform::{Access, ClientAccess, Placed, Placement, Platform, PlatformError, Tunnel};
pub use quorate_planner::Routes;
pub use store::{Applied, Store, StoreError, Update};

/// Runs every cluster until the future is dropped.
pub async fn run(
    _store: std::sync::Arc<dyn Store>,
    _platform: std::sync::Arc<dyn Platform>,
    _profiles: &'static [&'static quorate_api::EngineProfile],
) {
}

/// Asks each member's agent for one observation. A member that does not answer in time is left out.
pub async fn observe_members(
    _store: &dyn Store,
    _access: &dyn Access,
    _cluster: &quorate_api::DatabaseCluster,
) -> Result<std::collections::BTreeMap<quorate_api::Ordinal, quorate_api::Observation>, StoreError>
{
    Ok(Default::default())
}

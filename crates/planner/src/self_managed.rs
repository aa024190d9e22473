//! The decisions for servers that elect their own leaders: ensembles, and clusters of shards.
//!
//! ```text
//! membership   the first record, members and disks, the coordinator, stops and requests
//! canary       which member tries new settings
//! limits       which members may be out of service at once, and in which order they go
//! disruptions  each member's way out of service and back: prepare, drain, update
//! tasks        copies of replicas and changes of voters, so that nothing depends on a member that goes
//! rebalance    spreading replicas evenly after members were added or emptied
//! protection   the rolling restarts by which running servers take up stricter security
//! ```

mod canary;
mod context;
mod disruptions;
mod events;
mod forecast;
mod limits;
mod membership;
mod outcome;
mod protection;
mod rebalance;
mod report;
mod routes;
mod tasks;

use quorate_api::{DisruptionPhase, Ordinal, Phase, Record};

pub(crate) use self::context::Context;
use self::context::leaderless;
pub(crate) use self::events::events;
pub(crate) use self::forecast::forecast;
pub(crate) use self::outcome::outcome;
pub(crate) use self::report::{member_trouble, report};
pub(crate) use self::routes::{role, routes};
use crate::shared::facts::Facts;
use crate::shared::platform_actions::{self, PlatformActions};
use crate::shared::view::View;
use crate::shared::wait::Wait;
use crate::shared::{self, requests};

/// Decides the most urgent change to the record.
pub(crate) fn decide(view: &View) -> Result<Option<Record>, Wait> {
    let facts = Facts::of(view);
    let Some(context) = &facts.as_ref().and_then(Context::of) else {
        return if view.goal.stopped { Ok(None) } else { membership::establish(view).map(Some) };
    };
    if view.goal.stopped {
        return Ok(membership::stop(context));
    }
    Ok(membership::review(context)
        .or_else(|| requests::cancel_rebuild(context))
        .or_else(|| shared::canary::skip(context))
        .or_else(|| membership::accept_request(context))
        .or_else(|| canary::advance(context))
        .or_else(|| tasks::finish(context))
        .or_else(|| disruptions::advance(context))
        .or_else(|| tasks::begin(context))
        .or_else(|| disruptions::begin(context))
        .or_else(|| rebalance::advance(context))
        .or_else(|| protection::advance(context)))
}

/// Lets the platform replace an instance only once its member has been prepared and drained.
pub(crate) fn platform_actions(view: &View) -> PlatformActions {
    let state = Facts::of(view).and_then(|facts| facts.record.self_managed.as_deref());
    let updates = (state.into_iter().flat_map(|state| &state.disruptions))
        .filter(|(_, disruption)| disruption.phase == DisruptionPhase::Updating)
        .map(|(member, disruption)| (*member, &disruption.action));
    platform_actions::common(view, updates)
}

/// The member that is to run a backup. A backup reads each shard from its leader, so it waits until
/// every shard has one and no replica is being moved.
pub(crate) fn backup_source(context: &Context, phase: Phase) -> Option<Ordinal> {
    let is_fit = phase == Phase::Degraded || phase == Phase::Ready && context.is_quiet();
    let has_all_leaders =
        context.topology.is_some_and(|topology| leaderless(topology).next().is_none());
    context.state.coordinator.filter(|_| is_fit && has_all_leaders)
}

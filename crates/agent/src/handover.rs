//! Keeps a primary serving after it was told to stop, until the operator has moved its role.

use std::time::Duration;

use quorate_protocol::{Activity, Role};

use crate::agent::Agent;

/// Leaves most of a pod's grace period for the server to stop in.
const LIMIT: Duration = Duration::from_secs(20);

/// Whether it leads, with a replica that could take over.
fn can_hand_over(agent: &Agent) -> bool {
    let assignment = agent.assignment();
    let role = assignment.as_ref().map(|assignment| &assignment.role);
    let activity = agent.facts().report().and_then(|report| report.finding.activity);
    matches!(role, Some(Role::Primary(terms)) if !terms.voters.is_empty())
        && matches!(activity, Some(Activity::Leading { starved: false, .. }))
}

pub(crate) async fn wait(agent: &Agent) {
    if !can_hand_over(agent) {
        return;
    }
    tracing::info!("waiting to hand over before stopping");
    // The successor may need this member to acknowledge its marker.
    let changing = || agent.assignment().is_some_and(|assignment| !assignment.order.has_served);
    let done = agent.until(|| !can_hand_over(agent) && !changing());
    if tokio::time::timeout(LIMIT, done).await.is_err() {
        tracing::warn!("no replica took over in {LIMIT:?}");
    }
}

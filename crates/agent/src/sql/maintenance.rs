//! Runs the engine's regular maintenance beside the steps toward the member's role, and reports its warnings.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use quorate_api::Address;
use quorate_engines::Maintenance;
use tokio::time::{Instant, sleep};

use super::context::Context;
use crate::member::Member;

/// The shortest pause between two rounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

/// A round that takes longer is followed by a longer pause, up to this one.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Maintenance starts over with each run of the server, and whenever it starts or stops taking writes.
pub(super) async fn run(context: &Context) -> Infallible {
    let member = &context.member;
    loop {
        let process = member.wait_for(|| context.running_process()).await;
        let epoch = context.serving_epoch();
        let Some(maintenance) = context.engine.maintenance(&member.data_folder()) else {
            return std::future::pending().await;
        };
        tokio::select! {
            biased;
            () = context.wait_for_exit(&process) => {}
            () = member.wait_until(|| context.serving_epoch() != epoch) => {}
            never = repeat(context, maintenance, epoch.is_some()) => match never {},
        }
    }
}

async fn repeat(
    context: &Context,
    mut maintenance: Box<dyn Maintenance>,
    is_primary: bool,
) -> Infallible {
    let mut last_warnings = BTreeSet::new();
    let mut last_failure = None;
    loop {
        let started = Instant::now();
        let warnings = RefCell::new(BTreeSet::new());
        let warn = |reason: &'static str, message: String| {
            // A condition that lasts is reported only in its first round.
            if !last_warnings.contains(&message) {
                context.warnings.add(reason, message.clone());
            }
            warnings.borrow_mut().insert(message);
        };
        let mut outcome = maintenance.on_any_member(&warn).await;
        if is_primary {
            outcome =
                outcome.and(maintenance.on_primary(&peers_with_data(&context.member), &warn).await);
        }
        let failure = outcome.err().map(|error| error.to_string());
        if let Some(message) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::info!("a round of maintenance failed, and is repeated: {message}");
        }
        last_warnings = warnings.into_inner();
        last_failure = failure;
        sleep((started.elapsed() * 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

/// The other members that hold the cluster's data. A member that waits for its copy is left out.
fn peers_with_data(member: &Member) -> Vec<Address> {
    let Some(assignment) = member.assignment() else { return Vec::new() };
    let members = assignment.order.members.iter();
    let others =
        members.filter(|(ordinal, other)| **ordinal != member.ordinal && other.acknowledges);
    others.filter_map(|(ordinal, _)| assignment.peers.get(ordinal).cloned()).collect()
}

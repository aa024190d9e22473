//! Runs the engine's regular maintenance beside the member's role, and reports its warnings.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use quorate_api::Address;
use quorate_engines::Maintenance;
use tokio::time::{Instant, sleep};

use crate::agent::Agent;
use crate::keys::serving;

/// The shortest pause between two rounds.
const PAUSE: Duration = Duration::from_millis(500);

/// A round that takes longer is followed by a longer pause, up to this one.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The server's process ID once it takes connections, and its epoch while it takes writes.
fn situation(agent: &Agent) -> Option<(u32, Option<u64>)> {
    let pid = agent.facts().life.as_ref().filter(|life| life.report.is_some())?.pid?;
    Some((pid, serving(agent)))
}

/// The other members that hold the cluster's data. One that is still to get its copy has none.
fn other_members(agent: &Agent) -> Vec<Address> {
    let Some(assignment) = agent.assignment() else { return Vec::new() };
    let seats = assignment.order.members.iter();
    let others = seats.filter(|(member, seat)| **member != agent.member && seat.acknowledges);
    others.filter_map(|(member, _)| assignment.peers.get(member).cloned()).collect()
}

pub(crate) async fn keep(agent: &Agent) -> Infallible {
    loop {
        let (pid, epoch) = agent.when(|| situation(agent)).await;
        let data = agent.volume.borrow().data();
        let Some(maintenance) = agent.engine.maintenance(&data) else {
            return std::future::pending().await;
        };
        tokio::select! {
            biased;
            () = agent.until(|| situation(agent) != Some((pid, epoch))) => {}
            never = repeat(agent, maintenance, epoch.is_some()) => match never {},
        }
    }
}

async fn repeat(agent: &Agent, mut maintenance: Box<dyn Maintenance>, leads: bool) -> Infallible {
    let (mut last_warnings, mut last_failure) = (BTreeSet::new(), None);
    loop {
        let (started, warnings) = (Instant::now(), RefCell::new(BTreeSet::new()));
        let warn = |reason: &'static str, message: String| {
            // A condition that lasts is told once.
            if !last_warnings.contains(&message) {
                agent.warn(reason, message.clone());
            }
            warnings.borrow_mut().insert(message);
        };
        let mut outcome = maintenance.on_any_member(&warn).await;
        if leads {
            outcome = outcome.and(maintenance.on_primary(&other_members(agent), &warn).await);
        }
        let failure = outcome.err().map(|error| error.to_string());
        if let Some(words) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::info!("a round of maintenance failed, and is repeated: {words}");
        }
        (last_warnings, last_failure) = (warnings.into_inner(), failure);
        sleep((started.elapsed() * 20).clamp(PAUSE, LONGEST_PAUSE)).await;
    }
}

//! While the record names this member, it charts the cluster and does the chores.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::CoordinatorTask;
use quorate_engines::Error;
use quorate_protocol::{Assignment, MAX_MESSAGE_BYTES, Topology};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::peer::{Peer, fleet_of};
use crate::keeper::back_off;

const AT_EASE: Duration = Duration::from_secs(1);
const ALERT: Duration = Duration::from_millis(250);
/// A chart fails for a moment whenever an ensemble elects.
const PATIENCE: Duration = Duration::from_secs(15);

fn office(peer: &Peer) -> Option<Rc<Assignment>> {
    peer.assignment()
        .filter(|it| fleet_of(it).is_some_and(|fleet| fleet.coordinator == Some(it.member)))
}

pub(super) async fn keep(peer: &Rc<Peer>) -> Infallible {
    tokio::join!(keep_chart(peer), keep_chores(peer)).0
}

async fn keep_chart(peer: &Peer) -> Infallible {
    let mut drawn = Instant::now();
    loop {
        let serving = || office(peer).filter(|_| peer.is_live());
        if serving().is_none() {
            peer.note(|facts| facts.chart_problem = None);
            peer.when(serving).await;
            drawn = Instant::now();
        }
        let Some(assignment) = serving() else { continue };
        let began = Instant::now();
        match draw(peer, &assignment).await {
            Ok(chart) => {
                drawn = Instant::now();
                peer.note(|facts| {
                    (facts.chart, facts.chart_problem) = (Some((began, chart)), None)
                });
            }
            Err(error) if drawn.elapsed() > PATIENCE => {
                peer.note(|facts| facts.chart_problem = Some(error.to_string()));
            }
            Err(error) => tracing::debug!("{error}"),
        }
        let is_busy = fleet_of(&assignment)
            .is_some_and(|it| !it.disruptions.is_empty() || !it.tasks.is_empty());
        let news = peer.until(|| peer.assignment().is_none_or(|it| it.order != assignment.order));
        let _ = timeout(if is_busy { ALERT } else { AT_EASE }, news).await;
    }
}

async fn draw(peer: &Peer, assignment: &Assignment) -> Result<Topology, Error> {
    if !assignment.order.bootstrapped {
        peer.engine.bootstrap().await?;
    }
    let chart =
        Topology { revision: assignment.order.revision, ..peer.engine.topology(assignment).await? };
    // The rest of an observation has to fit beside it.
    if serde_json::to_vec(&chart).map_or(0, |it| it.len()) > MAX_MESSAGE_BYTES / 4 * 3 {
        let replicas: usize = chart.shards.iter().map(|shard| shard.replicas.len()).sum();
        return Err(Error::Unsound(format!(
            "its {replicas} replicas are more than Quorate can follow"
        )));
    }
    Ok(chart)
}

async fn keep_chores(peer: &Rc<Peer>) -> Infallible {
    let mut running = BTreeMap::new();
    let chores =
        || office(peer).and_then(|it| Some(fleet_of(&it)?.tasks.clone())).unwrap_or_default();
    loop {
        let wanted = peer.when(|| Some(chores()).filter(|it| !it.keys().eq(running.keys()))).await;
        running.retain(|key, _| wanted.contains_key(key));
        peer.note(|facts| facts.failures.retain(|key, _| wanted.contains_key(key)));
        for (key, chore) in wanted {
            let work = || tokio::task::spawn_local(perform(peer.clone(), key.clone(), chore));
            running.entry(key.clone()).or_insert_with(|| AbortOnDropHandle::new(work()));
        }
    }
}

/// A copy is tried once, because the planner may know a better place for it. Any other chore is tried
/// until it is withdrawn.
async fn perform(peer: Rc<Peer>, key: String, chore: CoordinatorTask) {
    let is_copy = matches!(chore, CoordinatorTask::Copy { .. });
    let setbacks = office(&peer).and_then(|it| Some(fleet_of(&it)?.copy_failures.as_ref()?.0));
    let mut failures = setbacks.filter(|_| is_copy).map_or(0, |count| count.saturating_add(2));
    loop {
        sleep(back_off(failures)).await;
        let assignment = peer.when(|| office(&peer).filter(|_| peer.is_live())).await;
        tracing::info!("doing a chore: {chore:?}");
        let Err(error) = peer.engine.run_task(&key, &chore, &assignment).await else { return };
        tracing::warn!("{error}");
        peer.note(|facts| drop(facts.failures.insert(key.clone(), error.to_string())));
        if is_copy {
            return;
        }
        failures = failures.max(2) + 1;
    }
}

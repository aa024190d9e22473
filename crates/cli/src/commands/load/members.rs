//! Waits until every member has applied a load.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use quorate_api::{DatabaseCluster, Durability, Phase};
use quorate_engines::dump::{LogPosition, some_of};

use crate::error::Error;
use crate::lookup;
use crate::target::Target;
use crate::terminal::Progress;

/// Fails if the cluster has no primary. A connection to it would wait without saying why.
pub fn require_primary(cluster: &DatabaseCluster) -> Result<(), Error> {
    let status = cluster.status.clone().unwrap_or_default();
    if status.primary.is_some() && status.phase != Phase::Stopped {
        return Ok(());
    }
    let message = format!("{} has no primary now. {}", cluster.metadata.name, status.message);
    Err(Error::Failed(message.trim_end().to_owned()).advise(super::summary::NOTHING_LOADED))
}

/// Returns the members' names once each one's agent has reported `position` as applied.
pub async fn wait(
    target: &dyn Target,
    before: &DatabaseCluster,
    position: &LogPosition,
    limit: Duration,
) -> Result<Vec<String>, Error> {
    let name = &before.metadata.name;
    let started = Instant::now();
    let mut progress = Progress::new();
    let mut confirmed = BTreeSet::new();
    loop {
        let cluster = lookup::cluster_in(target, &before.metadata.key()).await?;
        let cluster = lookup::with_accepted_spec(&cluster);
        for (member, observation) in lookup::observe(target, &cluster).await? {
            if observation.replication.position.is_some_and(|held| position.is_in(&held.applied)) {
                confirmed.insert(member);
            }
        }
        check_no_loss(before, &cluster)?;
        let (done, behind): (Vec<_>, Vec<_>) =
            cluster.members().into_iter().partition(|member| confirmed.contains(member));
        if behind.is_empty() {
            return Ok(done.iter().map(|member| member.name(name)).collect());
        }
        let behind = some_of(behind.iter().map(|member| member.name(name)));
        let reason = cluster.status.map(|status| status.message).unwrap_or_default();
        if started.elapsed() > limit {
            return Err(Error::Failed(format!(
                "the primary has the whole dump, but {behind} had not applied it after {limit:?}. \
                 Do not load it again: members catch up by themselves. {reason}"
            )));
        }
        if started.elapsed() > Duration::from_secs(1) {
            let waiting = format!("Waiting for {behind} to apply the dump. {reason}");
            progress.show(vec![waiting.trim_end().to_owned()]);
        }
        tokio::time::sleep(target.poll_interval().min(started.elapsed() / 4)).await;
    }
}

/// Unless commits wait for replicas, a failover can drop the end of the load, and a position in
/// the new primary's log then says nothing about it.
fn check_no_loss(before: &DatabaseCluster, now: &DatabaseCluster) -> Result<(), Error> {
    let epoch = |cluster: &DatabaseCluster| cluster.record().map(|record| record.epoch);
    if epoch(before) == epoch(now) || now.spec.durability() == Durability::Required {
        return Ok(());
    }
    Err(Error::Failed(
        "the primary changed during the load, and the cluster's durability is not \"required\", \
         so a part may be lost. Load the dump again with --yes"
            .into(),
    ))
}

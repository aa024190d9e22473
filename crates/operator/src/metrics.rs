//! The operator's metrics: each cluster's status as numbers, and its changes of primary.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::{Cause, Condition, DatabaseCluster, Key, Phase, Record, Stage};
use quorate_telemetry::Page;
use quorate_telemetry::metrics::*;
use tokio::sync::watch;
use tokio::time::Instant;

const PHASES: [Phase; 7] = [
    Phase::Creating,
    Phase::Ready,
    Phase::Degraded,
    Phase::Updating,
    Phase::FailingOver,
    Phase::Unavailable,
    Phase::Stopped,
];

const FAILOVER: &str = "failover";
const SWITCHOVER: &str = "switchover";

/// What a replica of the operator knows, for whoever serves it to Prometheus.
#[derive(Clone, Default)]
pub struct Metrics(Arc<watch::Sender<State>>);

#[derive(Default)]
struct State {
    leadership: Option<watch::Receiver<bool>>,
    clusters: BTreeMap<Key, Entry>,
}

struct Entry {
    cluster: Arc<DatabaseCluster>,
    wants_durability: bool,
    handovers: Handovers,
}

/// The changes of primary that this replica has seen, and how long each paused writes.
#[derive(Default)]
struct Handovers {
    /// Since when writes are paused, and the `kind` label of the handover once that is known.
    under_way: Option<(Instant, Option<&'static str>)>,
    failovers: Tally,
    switchovers: Tally,
}

#[derive(Default)]
struct Tally {
    count: u32,
    total: Duration,
    last: Option<Duration>,
}

impl Handovers {
    fn follow(&mut self, record: &Record, now: Instant) {
        if record.pauses_writes() {
            let (_, kind) = self.under_way.get_or_insert((now, None));
            // A switchover that ends in a failover counts as a failover.
            if *kind != Some(FAILOVER) {
                *kind = kind_of(&record.stage).or(*kind);
            }
        } else if let Some((since, Some(kind))) = self.under_way.take() {
            let tally = if kind == FAILOVER { &mut self.failovers } else { &mut self.switchovers };
            tally.count += 1;
            tally.last = Some(now - since);
            tally.total += now - since;
        }
    }
}

fn kind_of(stage: &Stage) -> Option<&'static str> {
    let (Stage::Fencing { cause } | Stage::Promoting { cause }) = stage else { return None };
    match cause {
        Cause::Switchover { .. } => Some(SWITCHOVER),
        _ => cause.is_failure().then_some(FAILOVER),
    }
}

impl Metrics {
    pub(crate) fn watch_leadership(&self, leadership: watch::Receiver<bool>) {
        self.0.send_modify(|state| state.leadership = Some(leadership));
    }

    /// Takes a version of a cluster. The count of handovers needs every version, in order.
    pub(crate) fn update(&self, cluster: &Arc<DatabaseCluster>, wants_durability: bool) {
        self.0.send_modify(|state| {
            let key = cluster.metadata.key();
            let known = state.clusters.remove(&key);
            let known = known.filter(|entry| entry.cluster.metadata.uid == cluster.metadata.uid);
            let mut handovers = known.map(|entry| entry.handovers).unwrap_or_default();
            if let Some(record) = cluster.record() {
                handovers.follow(record, Instant::now());
            }
            let entry = Entry { cluster: cluster.clone(), wants_durability, handovers };
            state.clusters.insert(key, entry);
        });
    }

    pub(crate) fn forget(&self, uid: &str) {
        self.0.send_modify(|state| {
            state.clusters.retain(|_, entry| entry.cluster.metadata.uid != uid)
        });
    }

    /// Adds the operator's metrics to a page.
    pub fn fill(&self, page: &mut Page) {
        let is_leader = self.0.borrow().leadership.as_ref().is_some_and(|leads| *leads.borrow());
        page.add(OPERATOR_LEADS, &[], is_leader);
        // The lock is taken for one cluster at a time, so that a scrape of many clusters holds up no failover.
        let keys = Vec::from_iter(self.0.borrow().clusters.keys().cloned());
        for key in keys {
            if let Some(entry) = self.0.borrow().clusters.get(&key) {
                entry.fill(page);
            }
        }
    }
}

impl Entry {
    fn fill(&self, page: &mut Page) {
        let Self { cluster, wants_durability, handovers } = self;
        let Some(status) = &cluster.status else { return };
        let (namespace, name) = (&*cluster.metadata.namespace, &*cluster.metadata.name);
        let own = [("namespace", namespace), (CLUSTER_LABEL, name)];
        let version = status.version.as_deref().unwrap_or_default();
        let versions = [("engine", cluster.spec.engine.as_str()), ("version", version)];
        page.add(CLUSTER_INFO, &[own, versions].concat(), 1);
        for phase in PHASES {
            let word = format!("{phase:?}");
            page.add(CLUSTER_PHASE, &[own[0], own[1], ("phase", &word)], phase == status.phase);
        }
        for (metric, holds) in [
            (CLUSTER_AVAILABLE, status.is(Condition::AVAILABLE)),
            (CLUSTER_SHARD_OFFLINE, status.is(Condition::SHARD_OFFLINE)),
            (CLUSTER_DURABLE, status.is(Condition::DURABLE)),
            (CLUSTER_DURABILITY_WANTED, *wants_durability),
            (CLUSTER_STALLED, status.is(Condition::STALLED)),
            (CLUSTER_ARCHIVE_STALLED, status.is(Condition::ARCHIVE_STALLED)),
            (CLUSTER_PAUSED, cluster.is_paused()),
        ] {
            page.add(metric, &own, holds);
        }
        let quarantined = status.members.iter().filter(|member| member.quarantined).count();
        page.add(CLUSTER_MEMBERS, &own, status.replicas);
        page.add(CLUSTER_READY_MEMBERS, &own, status.ready_members);
        page.add(CLUSTER_QUARANTINED_MEMBERS, &own, quarantined as f64);
        page.add(CLUSTER_EPOCH, &own, cluster.record().map_or(0, |record| record.epoch) as f64);

        for (kind, tally) in
            [(FAILOVER, &handovers.failovers), (SWITCHOVER, &handovers.switchovers)]
        {
            let labels = [own[0], own[1], ("kind", kind)];
            page.add(CLUSTER_HANDOVERS, &labels, tally.count);
            page.add(CLUSTER_HANDOVER_SECONDS, &labels, tally.total.as_secs_f64());
            if let Some(last) = tally.last {
                page.add(CLUSTER_LAST_HANDOVER, &labels, last.as_secs_f64());
            }
        }

        let last = status.backup.as_ref().and_then(|archive| archive.last_success);
        let schedule = cluster.spec.backup.as_ref().and_then(|policy| policy.schedule().ok());
        let since = last.or(cluster.metadata.creation_timestamp);
        let due = schedule.zip(since).and_then(|(schedule, since)| schedule.next(since));
        for (metric, time) in [(CLUSTER_LAST_BACKUP, last), (CLUSTER_BACKUP_DUE, due)] {
            if let Some(time) = time {
                page.add(metric, &own, time.as_second() as f64);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use quorate_api::{Ordinal, Step};
    use serde_json::json;

    use super::*;

    /// The failovers and the switchovers in these stages, which are a second apart.
    fn tallies(stages: &[&Stage]) -> serde_json::Result<[(u32, u64); 2]> {
        let (mut handovers, start) = (Handovers::default(), Instant::now());
        for (second, stage) in (0..).zip(stages) {
            let record = serde_json::from_value(json!({
                "format": 1, "epoch": 1, "revision": 1, "stage": stage, "seats": {}, "reigns": [],
                "quorum": {"acks": 1, "synchronous": true}, "formed": true,
            }))?;
            handovers.follow(&record, start + Duration::from_secs(second));
        }
        Ok([handovers.failovers, handovers.switchovers]
            .map(|tally| (tally.count, tally.total.as_secs())))
    }

    #[test]
    fn a_handover_counts_once_from_the_pause_until_writes_resume() {
        let to = Ordinal(1);
        let serving = &Stage::Serving { step: None };
        let paused = &Stage::Serving { step: Some(Step::Pause { to }) };
        let [handing, failing, starting] =
            &[Cause::Switchover { to }, Cause::Silent, Cause::Restart]
                .map(|cause| Stage::Fencing { cause });
        for (stages, expected) in [
            (&[serving, failing, failing, serving, serving][..], [(1, 2), (0, 0)]),
            (&[paused, handing, serving], [(0, 0), (1, 2)]),
            (&[paused, handing, failing, serving], [(1, 3), (0, 0)]),
            (&[paused, serving, starting, serving, failing], [(0, 0), (0, 0)]),
        ] {
            assert_eq!(tallies(stages).unwrap(), expected, "{stages:?}");
        }
    }
}

//! What happens in a namespace over a stretch of time.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use super::Write;
use crate::{Cluster, Ledger, eventually};
use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{ObjectList, WatchEvent};

use super::Namespace;

/// Enough to span the operator's slowest timer.
const RENEWALS: usize = 3;

/// Longer than the operator waits for an answer in a failover.
const SILENCE: Duration = Duration::from_secs(4);
const ANSWERING: Duration = Duration::from_secs(1);

/// The pods of a namespace at one moment, by name.
pub type Pods = BTreeMap<String, Pod>;

fn by_name(list: ObjectList<Pod>) -> Pods {
    list.into_iter().map(|pod| (pod.name_any(), pod)).collect()
}

impl Namespace<'_> {
    /// Every state that the pods went through while `work` ran.
    pub fn pods_during(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<Pods>> {
        let api = self.api::<Pod>();
        let first = self.request(api.list(&Default::default()))?;
        let version = first.metadata.resource_version.clone().unwrap_or_default();
        work()?;
        let last = by_name(self.request(api.list(&Default::default()))?);

        let mut changes = pin!(self.request(api.watch(&Default::default(), &version))?);
        let mut pods = by_name(first);
        let mut states = vec![pods.clone()];
        while pods != last {
            match self.request(changes.try_next())? {
                Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => {
                    pods.insert(pod.name_any(), pod)
                }
                Some(WatchEvent::Deleted(pod)) => pods.remove(&pod.name_any()),
                Some(WatchEvent::Bookmark(_)) => continue,
                end => bail!("the watch on the pods ended with {end:?}"),
            };
            states.push(pods.clone());
        }
        Ok(states)
    }

    /// What else the operator writes while it renews its Lease a few times.
    pub fn writes_besides_renewals(&self) -> Result<Vec<Write>> {
        let before = self.test_cluster.operator_writes()?.len();
        eventually("the Lease to be renewed", || {
            let writes = self.test_cluster.operator_writes()?.into_iter().skip(before);
            let (renewals, others): (Vec<_>, _) =
                writes.partition(|write| write.resource == "leases");
            ensure!(renewals.len() >= RENEWALS, "it was renewed {} times", renewals.len());
            Ok(others)
        })
    }

    /// Takes the API server away under load, then lets it answer only at times for half as long.
    /// Throughout, the primary has to take writes, and no other member may.
    pub fn lose_api_server(&self, cluster: &Cluster<Self>, away: Duration) -> Result<Ledger> {
        let (primary, epoch) = (cluster.primary()?, cluster.epoch()?);
        let members = cluster.status()?.members.into_iter().map(|member| member.name);
        let sessions = members.map(|name| Ok((cluster.direct(&name)?.connect()?, name)));
        let mut sessions = sessions.collect::<Result<Vec<_>>>()?;
        let writer = cluster.writer(2)?;
        let mut observe = |period: Duration| {
            let started = Instant::now();
            while started.elapsed() < period {
                writer.wait_for_progress()?;
                for (session, name) in &mut sessions {
                    let writable = session.is_writable()?;
                    ensure!(writable == (*name == primary), "{name} takes writes: {writable}");
                }
            }
            Ok(())
        };

        self.test_cluster.stop_api_server()?;
        let observed = observe(away);
        self.test_cluster.start_api_server().and(observed)?;
        let (server, started) = (self.test_cluster.api_server()?, Instant::now());
        while started.elapsed() < away / 2 {
            server.freeze()?;
            let observed = observe(SILENCE);
            server.resume().and(observed)?;
            observe(ANSWERING)?;
        }
        let ledger = writer.finish()?;
        cluster.settle()?;
        ensure!(cluster.epoch()? == epoch, "a new epoch was opened");
        Ok(ledger)
    }
}

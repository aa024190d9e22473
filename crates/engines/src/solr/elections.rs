//! Keeps a replica that lacks acknowledged writes from leading its shard.
//!
//! While the other replicas are down, Solr acknowledges a write that only the leader has, and marks
//! those replicas as behind in the shard's terms. If the leader then dies, Solr waits for
//! `leaderVoteWait`, and elects one of them all the same, which loses the write. So Quorate sets that
//! wait as long as it can be, and the agent restarts a server before it runs out.
//!
//! The long wait has two side effects, which the agent undoes:
//! - The same setting is how long a starting replica waits for the others before it holds an
//!   election at all. The agent ends that wait, by adding placeholder candidates for the missing ones.
//! - A replica that is already waiting does not notice `FORCELEADER`. The agent restarts its server.
//!
//! `FORCELEADER` also skips a replica that already has the highest term, as one does whose leader
//! died during its recovery. The agent raises the terms of the complete replicas above that one's.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::try_join_all;
use quorate_api::ShardId;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};
use zookeeper_client::Error::{NoNode, NodeExists};
use zookeeper_client::{Acls, Client, CreateMode};

use super::cluster_state::{ClusterState, Election};
use super::ensemble::Terms;
use super::process::ServerProcess;
use crate::Error;

/// `leaderVoteWait`: 12 days. A longer one overflows, because Solr adds ten minutes to it and
/// doubles the sum in 32 bits.
pub(super) const VOTE_WAIT: Duration = Duration::from_millis(1_073_000_000);

/// The Java method in which a replica that is behind waits. It shows in a thread dump.
const WAITING_METHOD: &str = "waitForEligibleBecomeLeaderAfterTimeout";

/// How long a shard's replicas wait for each other when they start.
const START_WAIT: Duration = Duration::from_secs(20);

/// How long a placeholder candidate exists. A waiting replica counts the candidates twice a second.
const PLACEHOLDER_LIFETIME: Duration = Duration::from_secs(2);

const POLL_INTERVAL: Duration = Duration::from_secs(3);

/// A shard that has no leader, and whose election is run by a replica on this server.
struct OpenElection {
    /// When the agent first saw this election.
    since: Instant,
    /// When the agent last added placeholders, or else `since`.
    placeholders_at: Instant,
    /// The key of the replica that runs the election.
    replica: String,
    /// The shard's terms when that replica was last seen to be behind.
    earlier_terms: Option<Terms>,
    /// Whether that replica lacks acknowledged writes.
    is_behind: bool,
}

#[derive(Default)]
struct Watcher {
    open: BTreeMap<ShardId, OpenElection>,
    /// The last result of [`Self::waits_needlessly`].
    had_needless_wait: bool,
}

/// Watches the elections of this server's replicas, for as long as the server runs.
pub(super) async fn watch(process: &ServerProcess) -> Infallible {
    let mut watcher = Watcher::default();
    loop {
        sleep(POLL_INTERVAL).await;
        if let Err(error) = watcher.check(process).await {
            tracing::debug!("cannot read the shards' elections: {error}");
        }
    }
}

impl Watcher {
    async fn check(&mut self, process: &ServerProcess) -> Result<(), Error> {
        // A waiting replica is not active, so a healthy server has none. That saves reading the
        // cluster's state, which may be large.
        let elections = if process.client.has_only_active_cores().await? {
            Vec::new()
        } else {
            ClusterState::read(&process.client, None).await?.elections(&process.node)
        };
        self.open.retain(|shard, _| elections.iter().any(|election| election.shard == *shard));
        let mut placeholders = Vec::new();
        for election in elections {
            placeholders.extend(self.track(process, election).await?);
        }
        try_join_all(placeholders.iter().map(|path| add_placeholder(process, path))).await?;

        // Two checks in a row must agree, because one may fall between a change of the terms and
        // the moment when Solr notices it.
        let has_needless_wait = self.waits_needlessly(process).await?;
        let is_forced = self.had_needless_wait && has_needless_wait;
        self.had_needless_wait = has_needless_wait;
        if is_forced {
            self.restore_term_order(process).await?;
        }
        let is_running_out = |election: &OpenElection| election.since.elapsed() > VOTE_WAIT / 2;
        if is_forced || self.open.values().any(is_running_out) {
            tracing::warn!(
                "restarting the server, to end a replica's wait in its shard's election"
            );
            process.must_restart.set(true);
        }
        Ok(())
    }

    /// Reads one election, and returns the paths of the placeholders that it needs now.
    async fn track(
        &mut self,
        process: &ServerProcess,
        election: Election,
    ) -> Result<Vec<String>, Error> {
        let Election { shard, own_replicas, eligible_replicas } = election;
        let queue =
            format!("collections/{}/leader_elect/{}/election", shard.collection, shard.name);
        let candidates = process.ensemble.children(&queue).await?;
        let terms = process.ensemble.terms(&shard).await?;
        for replica in own_replicas.iter().filter(|own| terms.is_recovering_at_highest(own)) {
            process.ensemble.raise_terms_above(&shard, replica).await?;
        }
        // Only the first candidate in the queue runs the election.
        let first = candidates.iter().min_by_key(|name| name.rsplit("-n_").next());
        let is_first = |replica: &String| first.is_some_and(|name| is_candidate_of(name, replica));
        let Some(replica) = own_replicas.into_iter().find(is_first) else {
            self.open.remove(&shard);
            return Ok(Vec::new());
        };
        let now = Instant::now();
        let is_behind = terms.is_behind(&replica);
        let new = OpenElection {
            since: now,
            placeholders_at: now,
            replica,
            earlier_terms: None,
            is_behind,
        };
        let election = self.open.entry(shard).or_insert(new);
        election.is_behind = is_behind;
        if is_behind {
            election.earlier_terms = Some(terms);
        }
        if election.placeholders_at.elapsed() < START_WAIT {
            return Ok(Vec::new());
        }
        election.placeholders_at = now;
        Ok((candidates.len()..eligible_replicas)
            .map(|index| placeholder_path(process, &queue, index))
            .collect())
    }

    /// Whether more threads are waiting than replicas are behind. That means that `FORCELEADER` has
    /// raised the term of a replica which is already waiting.
    async fn waits_needlessly(&self, process: &ServerProcess) -> Result<bool, Error> {
        let behind = self.open.values().filter(|election| election.is_behind).count();
        if behind == self.open.len() {
            return Ok(false);
        }
        let threads = process.client.read("list the threads", "admin/info/threads", &[]).await?;
        Ok(threads.to_string().matches(WAITING_METHOD).count() > behind)
    }

    /// `FORCELEADER` gives all running replicas the same term. This lowers the terms of those that
    /// had fewer writes than this server's replica, so that none of them is elected while this
    /// server restarts.
    async fn restore_term_order(&self, process: &ServerProcess) -> Result<(), Error> {
        for (shard, election) in self.open.iter().filter(|(_, election)| !election.is_behind) {
            let Some(earlier) = &election.earlier_terms else { continue };
            let further_behind = earlier.below(&election.replica);
            let put_behind = |terms: &mut Map<String, Value>| {
                let Some(own) = terms.get(&election.replica).and_then(Value::as_i64) else {
                    return;
                };
                let others =
                    terms.iter_mut().filter(|(replica, _)| further_behind.contains(replica));
                others.for_each(|(_, term)| *term = (own - 1).into());
            };
            process.ensemble.update_json(&Terms::path(shard), put_behind).await?;
        }
        Ok(())
    }
}

/// Whether a candidate's ID, `SESSION-REPLICA-n_NUMBER`, is that of this replica.
fn is_candidate_of(candidate: &str, replica: &str) -> bool {
    candidate.contains(&format!("-{replica}-n_"))
}

/// The path of a placeholder candidate. It sorts after every real one, and so is never elected.
fn placeholder_path(process: &ServerProcess, queue: &str, index: usize) -> String {
    format!("{}/{queue}/0-absent-n_{}", process.ensemble.root, 2_000_000_000 + index)
}

/// Creates a placeholder candidate for a moment. If this is cancelled, the node is deleted with the
/// agent's session.
async fn add_placeholder(process: &ServerProcess, path: &str) -> Result<(), Error> {
    let ensemble = &process.ensemble;
    let rights = [ensemble.session.all_rights()];
    let options = CreateMode::Ephemeral.with_acls(Acls::new(&rights));
    let work = async |client: &Client| {
        match client.create(path, &[], &options).await {
            Ok(_) | Err(NodeExists) => sleep(PLACEHOLDER_LIFETIME).await,
            Err(error) => return Err(error),
        }
        match client.delete(path, None).await {
            Err(NoNode) => Ok(()),
            outcome => outcome,
        }
    };
    ensemble.session.run(&ensemble.hosts, "end a shard's wait for its replicas", work).await
}

//! Keeps a replica that lacks acknowledged writes from leading its shard.
//!
//! Solr acknowledges a write that only the leader has, if the other replicas are away. It notes
//! those as behind, in the shard's terms. After `leaderVoteWait` it would elect one of them all the
//! same, and the write would be lost. So that wait is set as long as it can be.
//!
//! The agent restarts a server before that wait runs out, and undoes two side effects:
//! - The same setting is how long a starting replica waits for the others before it holds an
//!   election at all. The agent ends that wait, by standing in for the missing ones.
//! - A replica that waits does not notice `FORCELEADER`. The agent restarts its server.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::try_join_all;
use quorate_api::ShardId;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};
use zookeeper_client::Error::{NoNode, NodeExists};
use zookeeper_client::{Acls, Client, CreateMode};

use super::Life;
use super::ensemble::Terms;
use super::replicas::Election;
use crate::Error;

/// `leaderVoteWait`: 12 days. Solr adds ten minutes to it and doubles that, in 32 bits.
pub(super) const VOTE_WAIT: Duration = Duration::from_millis(1_073_000_000);

/// The method of Solr in which a replica that is behind sits that wait out.
const WAITING: &str = "waitForEligibleBecomeLeaderAfterTimeout";

/// How long a shard's replicas wait for each other when they start.
const START_WAIT: Duration = Duration::from_secs(20);

/// A candidate counts the others twice a second.
const STANDING_IN: Duration = Duration::from_secs(2);

const POLL: Duration = Duration::from_secs(3);

/// A shard that has no leader, and whose election a replica on this server holds.
struct Vacancy {
    since: Instant,
    /// When the agent last stood in, or else `since`.
    stood_in: Instant,
    /// The key of that replica.
    replica: String,
    /// The shard's terms when that replica was last seen to be behind.
    earlier_terms: Option<Terms>,
    is_behind: bool,
}

#[derive(Default)]
struct Watch {
    vacancies: BTreeMap<ShardId, Vacancy>,
    /// Whether, at the last look, more replicas waited than were behind.
    was_needless: bool,
}

/// Runs for as long as the server does.
pub(super) async fn watch(life: &Life) -> Infallible {
    let mut watch = Watch::default();
    loop {
        sleep(POLL).await;
        if let Err(error) = watch.look(life).await {
            tracing::debug!("cannot read the shards' elections: {error}");
        }
    }
}

impl Watch {
    async fn look(&mut self, life: &Life) -> Result<(), Error> {
        // A replica that waits is not active, and the cluster's state may be large.
        let elections = if life.client.is_healthy(true).await? {
            Vec::new()
        } else {
            life.state(None).await?.elections(&life.node)
        };
        self.vacancies.retain(|shard, _| elections.iter().any(|election| election.shard == *shard));
        let mut stand_ins = Vec::new();
        for election in elections {
            stand_ins.extend(self.note(life, election).await?);
        }
        try_join_all(stand_ins.iter().map(|path| hold(life, path))).await?;

        // One look may fall between a change of the terms and Solr's notice of it.
        let is_needless = self.waits_needlessly(life).await?;
        let is_forced = std::mem::replace(&mut self.was_needless, is_needless) && is_needless;
        if is_forced {
            self.restore_order(life).await?;
        }
        let is_running_out = |vacancy: &Vacancy| vacancy.since.elapsed() > VOTE_WAIT / 2;
        if is_forced || self.vacancies.values().any(is_running_out) {
            tracing::warn!("a replica waits in an election, and only a restart ends that wait");
            life.must_restart.set(true);
        }
        Ok(())
    }

    /// Reads one election, and gives the paths of the stand-ins that it needs now.
    async fn note(&mut self, life: &Life, election: Election) -> Result<Vec<String>, Error> {
        let Election { shard, own, voters } = election;
        let queue =
            format!("collections/{}/leader_elect/{}/election", shard.collection, shard.name);
        let candidates = life.ensemble.children(&queue).await?;
        // Only the first in the queue holds the election.
        let first = candidates.iter().min_by_key(|name| name.rsplit("-n_").next());
        let is_first = |replica: &String| first.is_some_and(|name| is_of(name, replica));
        let Some(replica) = own.into_iter().find(is_first) else {
            self.vacancies.remove(&shard);
            return Ok(Vec::new());
        };
        let (terms, now) = (life.ensemble.terms(&shard).await?, Instant::now());
        let is_behind = terms.is_behind(&replica);
        let new = Vacancy { since: now, stood_in: now, replica, earlier_terms: None, is_behind };
        let vacancy = self.vacancies.entry(shard).or_insert(new);
        vacancy.is_behind = is_behind;
        if is_behind {
            vacancy.earlier_terms = Some(terms);
        }
        if vacancy.stood_in.elapsed() < START_WAIT {
            return Ok(Vec::new());
        }
        vacancy.stood_in = now;
        Ok((candidates.len()..voters).map(|place| stand_in(life, &queue, place)).collect())
    }

    /// Whether a replica sits the wait out although it may lead by now.
    async fn waits_needlessly(&self, life: &Life) -> Result<bool, Error> {
        let behind = self.vacancies.values().filter(|vacancy| vacancy.is_behind).count();
        if behind == self.vacancies.len() {
            return Ok(false);
        }
        let threads = life.client.ask("list its threads", "admin/info/threads", &[]).await?;
        Ok(threads.to_string().matches(WAITING).count() > behind)
    }

    /// `FORCELEADER` makes all running replicas equal. Those that had less than this server's are put
    /// behind again, or one of them would be elected while it restarts.
    async fn restore_order(&self, life: &Life) -> Result<(), Error> {
        for (shard, vacancy) in self.vacancies.iter().filter(|(_, vacancy)| !vacancy.is_behind) {
            let Some(earlier) = &vacancy.earlier_terms else { continue };
            let lesser = earlier.below(&vacancy.replica);
            let put_behind = |terms: &mut Map<String, Value>| {
                let Some(own) = terms.get(&vacancy.replica).and_then(Value::as_i64) else { return };
                let others = terms.iter_mut().filter(|(replica, _)| lesser.contains(replica));
                others.for_each(|(_, term)| *term = (own - 1).into());
            };
            life.ensemble.amend(&Terms::path(shard), put_behind).await?;
        }
        Ok(())
    }
}

/// Whether a candidate, `SESSION-REPLICA-n_NUMBER`, is that replica.
fn is_of(candidate: &str, replica: &str) -> bool {
    candidate.contains(&format!("-{replica}-n_"))
}

/// The path of a candidate that comes after every real one, and so is never elected.
fn stand_in(life: &Life, queue: &str, place: usize) -> String {
    format!("{}/{queue}/0-absent-n_{}", life.ensemble.root, 2_000_000_000 + place)
}

/// Has that node exist for a moment. If that is cut short, the node goes with the agent's session.
async fn hold(life: &Life, path: &str) -> Result<(), Error> {
    let (ensemble, rights) = (&life.ensemble, [life.ensemble.session.all_rights()]);
    let options = CreateMode::Ephemeral.with_acls(Acls::new(&rights));
    let work = async |client: &Client| {
        match client.create(path, &[], &options).await {
            Ok(_) | Err(NodeExists) => sleep(STANDING_IN).await,
            Err(error) => return Err(error),
        }
        match client.delete(path, None).await {
            Err(NoNode) => Ok(()),
            outcome => outcome,
        }
    };
    ensemble.session.run(&ensemble.hosts, "end a shard's wait for its replicas", work).await
}

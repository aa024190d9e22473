//! Keeps a replica that lacks acknowledged writes from leading its shard.
//!
//! Solr acknowledges a write that only the leader has, if the other replicas are away. It notes
//! those as behind, in the shard's terms. After `leaderVoteWait` it would elect one of them all the
//! same, and the write would be lost. So that wait is set as long as it can be.
//!
//! This has two side effects, which the agent undoes:
//! - The same setting is how long a starting replica waits for the others before it holds an
//!   election at all. The agent ends that wait, by standing in for the missing ones.
//! - A replica that waits does not notice `FORCELEADER`. The agent restarts its server.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use quorate_api::ShardId;
use tokio::time::{Instant, sleep};
use zookeeper_client::Error::{NoNode, NodeExists};
use zookeeper_client::{Acls, Client, CreateMode};

use super::Life;
use super::replicas::Election;
use crate::Error;

/// `leaderVoteWait`, in milliseconds: 12 days. Solr adds ten minutes and doubles that, in 32 bits.
pub(super) const VOTE_WAIT: u32 = 1_073_000_000;

/// How long a shard's replicas wait for each other when they start.
const START_WAIT: Duration = Duration::from_secs(20);

/// A candidate counts the others twice a second.
const STANDING_IN: Duration = Duration::from_secs(2);

const POLL: Duration = Duration::from_secs(3);

/// What is known of a shard that has no leader, and a replica on this server.
struct Vacancy {
    /// When it was first seen so, or the agent last stood in.
    since: Instant,
    was_behind: bool,
}

/// Runs for as long as the server does.
pub(super) async fn watch(life: &Life) -> Infallible {
    let mut vacancies = BTreeMap::new();
    loop {
        sleep(POLL).await;
        if let Err(error) = inspect(life, &mut vacancies).await {
            tracing::debug!("cannot read the shards' elections: {error}");
        }
    }
}

async fn inspect(life: &Life, vacancies: &mut BTreeMap<ShardId, Vacancy>) -> Result<(), Error> {
    // A replica that waits is not active, and the cluster's state may be large.
    let elections = match life.client.is_healthy(true).await? {
        true => Vec::new(),
        false => life.state(None).await?.elections(&life.node),
    };
    vacancies.retain(|shard, _| elections.iter().any(|election| election.shard == *shard));
    let mut due = Vec::new();
    for Election { shard, own, voters } in elections {
        let queue =
            format!("collections/{}/leader_elect/{}/election", shard.collection, shard.name);
        let candidates = life.ensemble.children(&queue).await?;
        // Only the first in the queue holds the election.
        let first = candidates.iter().min_by_key(|name| name.rsplit("-n_").next());
        let is_first = |replica: &&String| first.is_some_and(|name| is_of(name, replica));
        let Some(replica) = own.iter().find(is_first) else {
            vacancies.remove(&shard);
            continue;
        };
        let is_behind = life.ensemble.terms(&shard).await?.is_behind(replica);
        let vacancy = vacancies
            .entry(shard.clone())
            .or_insert(Vacancy { since: Instant::now(), was_behind: false });
        if vacancy.was_behind && !is_behind {
            tracing::warn!("{shard} may now be led from here, which takes a restart of the server");
            life.must_restart.set(true);
        }
        vacancy.was_behind = is_behind;
        if candidates.len() < voters && vacancy.since.elapsed() > START_WAIT {
            vacancy.since = Instant::now();
            due.extend((candidates.len()..voters).map(|place| stand_in(life, &queue, place)));
        }
    }
    futures::future::try_join_all(Vec::from_iter(due.iter().map(|path| hold(life, path)))).await?;
    Ok(())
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

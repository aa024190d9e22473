//! Watches the room on the volume, and purges the logs that no member needs.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quorate_api::{DiskId, History, Ordinal};
use quorate_engines::Error;
use quorate_protocol::Assignment;
use tokio::time::{sleep, timeout};

use crate::agent::Agent;
use crate::volume;

/// The room that a recipient takes, and some to spare.
const HEADROOM: u64 = 256 << 20;

/// Logs that no member needs may take this share of the volume, for those who read them by choice.
const LOG_PERCENT: u64 = 20;

/// With less than this share free, all such logs go. If that is not enough, the user is warned.
const SHORT_PERCENT: u64 = 20;

/// The warning ends with this share free, so that it does not come and go.
const EASED_PERCENT: u64 = 25;

/// With less than this share free, a gap in the archive is better than a server that stops.
const LAST_PERCENT: u64 = 5;

/// With this share free, the volume is looked at less often.
const ROOMY_PERCENT: u64 = 50;

const PATIENCE: Duration = Duration::from_secs(5);

/// What users are told of a volume, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub size: u64,
    pub free: u64,
}

/// In bytes.
pub(crate) struct Space {
    /// What was asked for, or the whole file system if that is smaller.
    size: u64,
    used: u64,
    data: u64,
    /// What the file system has left, whatever was asked for.
    available: u64,
}

impl Space {
    fn measure(root: &Path, data: &Path, asked: u64) -> io::Result<Self> {
        let system = rustix::fs::statvfs(root)?;
        let bytes = |blocks: u64| blocks.saturating_mul(system.f_frsize);
        let (size, available) = (asked.min(bytes(system.f_blocks)), bytes(system.f_bavail));
        let mut space = Self { size, available, used: 0, data: 0 };
        volume::walk(root, &mut |path, metadata| {
            space.used += metadata.blocks() * 512;
            space.data += if path.starts_with(data) { metadata.blocks() * 512 } else { 0 };
            Ok(())
        })?;
        Ok(space)
    }

    fn share(&self, percent: u64) -> u64 {
        self.size / 100 * percent
    }

    pub(crate) fn is_filling(&self, was: bool) -> bool {
        !self.has_free(if was { EASED_PERCENT } else { SHORT_PERCENT })
    }

    fn has_free(&self, percent: u64) -> bool {
        self.room().free >= self.share(percent)
    }

    pub(crate) fn room(&self) -> Room {
        Room { size: self.size, free: self.available.min(self.size.saturating_sub(self.used)) }
    }
}

async fn measure(agent: &Agent, asked: u64) -> Option<Space> {
    let (root, data) = (agent.volume.borrow().root().to_owned(), agent.volume.borrow().data());
    tokio::task::spawn_blocking(move || Space::measure(&root, &data, asked)).await.ok()?.ok()
}

/// Measures a volume that has no logs to purge.
pub(crate) async fn of_volume(root: PathBuf, asked: u64) -> Option<Space> {
    tokio::task::spawn_blocking(move || Space::measure(&root, &root, asked)).await.ok()?.ok()
}

pub(crate) async fn watch(agent: &Agent) -> Infallible {
    let mut known = BTreeMap::new();
    loop {
        let assignment = agent.when(|| agent.assignment()).await;
        let asked = assignment.volume_bytes;
        let mut space = measure(agent, asked).await;
        let mut keepers = BTreeSet::new();
        let is_steady = agent.facts().report().is_some() && !assignment.order.pauses_writes;
        let can_purge = is_steady && assignment.order.group.is_none();
        if let Some(before) = space.as_ref().filter(|_| can_purge) {
            match timeout(PATIENCE * 2, purge(agent, &assignment, before, &mut known)).await {
                Ok(Ok(members)) => keepers = members,
                other => tracing::debug!("cannot purge logs: {other:?}"),
            }
            // A walk of the volume is dear, and matters only if room was short.
            if !before.has_free(ROOMY_PERCENT) {
                space = measure(agent, asked).await;
            }
        }
        agent.room.send_replace(space.as_ref().map(Space::room));
        if let Some(space) = &space {
            agent.note(|facts| {
                // With no data there is nothing to make room by erasing.
                facts.cramped = space.data > 0 && space.available < space.data + HEADROOM;
                facts.filling = space.is_filling(facts.filling.is_some()).then_some(keepers);
            });
        }
        let is_roomy = space.is_none_or(|space| space.has_free(ROOMY_PERCENT));
        sleep(Duration::from_secs(if is_roomy && is_steady { 10 } else { 1 })).await;
    }
}

/// Purges what is beyond the budget and on every other member. Names those that lack some of it.
async fn purge(
    agent: &Agent,
    assignment: &Assignment,
    space: &Space,
    known: &mut BTreeMap<DiskId, History>,
) -> Result<BTreeSet<Ordinal>, Error> {
    let data = agent.volume.borrow().data();
    let mut session = agent.replicated()?.session(&data).await?;
    session.limit_logs(space.size).await?;
    let budget = if space.has_free(SHORT_PERCENT) { space.share(LOG_PERCENT) } else { 0 };
    let excess = session.excess_logs(budget).await?;
    // A backup may fetch its logs last.
    if excess.is_empty() || agent.facts().tasks.backup.is_some() && space.has_free(LAST_PERCENT) {
        return Ok(BTreeSet::new());
    }
    let others = || assignment.order.members.iter().filter(|(member, _)| **member != agent.member);
    let questions = others().map(async |(member, seat)| {
        let ask = async {
            let mut peer = agent
                .replicated()
                .ok()?
                .remote_session(assignment.peers.get(member)?)
                .await
                .ok()?;
            Some((seat.disk, peer.offer(seat.disk).await.ok()?.held))
        };
        timeout(PATIENCE, ask).await.ok()?
    });
    // A disk that does not answer still holds what it last did. Of any other, nothing is known.
    known.extend(futures::future::join_all(questions).await.into_iter().flatten());
    known.retain(|disk, _| others().any(|(_, seat)| seat.disk == *disk));
    let (mut spent, mut keepers) = (excess.clone(), BTreeSet::new());
    for (member, seat) in others() {
        let held = known.entry(seat.disk).or_default();
        spent = spent.shared_with(held);
        keepers.extend((!held.contains(&excess)).then_some(*member));
    }
    if assignment.archives && space.has_free(LAST_PERCENT) {
        spent = spent.shared_with(&agent.facts().tasks.archived);
    }
    session.purge_logs(&spent).await?;
    Ok(keepers)
}

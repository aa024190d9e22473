//! Purges the logs that no member needs any more.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{DiskId, History, Ordinal};
use quorate_engines::{Error, ReplicatedEngine};
use quorate_protocol::Assignment;
use tokio::time::timeout;

use super::remote::RemoteServer;
use crate::member::Member;
use crate::space::{LOW_PERCENT, Space};

/// Logs that no member needs may take this percentage of the volume, because other tools may read
/// them. With less than [`LOW_PERCENT`] free, all such logs are purged.
const SPARE_LOGS_PERCENT: u64 = 20;

/// With less than this percentage free, a gap in the archive is better than a server that stops.
const CRITICAL_PERCENT: u64 = 5;

/// How long another member may take to say what it holds.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);

const PURGE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct LogPurger {
    member: Rc<Member>,
    engine: Rc<dyn ReplicatedEngine>,
    /// What each other member's disk held when it last answered.
    held_by: RefCell<BTreeMap<DiskId, History>>,
}

impl LogPurger {
    pub(super) fn new(member: Rc<Member>, engine: Rc<dyn ReplicatedEngine>) -> Self {
        Self { member, engine, held_by: RefCell::default() }
    }

    /// Purges the logs that exceed the budget, as far as every other member holds their transactions.
    /// Returns the members that lack some of them.
    pub(super) async fn purge(&self, assignment: &Assignment, space: &Space) -> BTreeSet<Ordinal> {
        match timeout(PURGE_TIMEOUT, self.try_purge(assignment, space)).await {
            Ok(Ok(lagging)) => lagging,
            failure => {
                tracing::debug!("cannot purge logs: {failure:?}");
                BTreeSet::new()
            }
        }
    }

    async fn try_purge(
        &self,
        assignment: &Assignment,
        space: &Space,
    ) -> Result<BTreeSet<Ordinal>, Error> {
        let member = &self.member;
        let mut session = self.engine.session(&member.data_folder()).await?;
        session.limit_logs(space.usage().size).await?;
        let budget =
            if space.has_free(LOW_PERCENT) { space.percent(SPARE_LOGS_PERCENT) } else { 0 };
        let excess = session.excess_logs(budget).await?;
        // A backup in progress may fetch its logs last.
        let is_kept_for_backup =
            member.tasks().backup.is_some() && space.has_free(CRITICAL_PERCENT);
        if excess.is_empty() || is_kept_for_backup {
            return Ok(BTreeSet::new());
        }

        let mut purgeable = excess.clone();
        let mut lagging = BTreeSet::new();
        for (ordinal, held) in self.held_by_others(assignment).await {
            purgeable = purgeable.shared_with(&held);
            if !held.contains(&excess) {
                lagging.insert(ordinal);
            }
        }
        if assignment.archives && space.has_free(CRITICAL_PERCENT) {
            purgeable = purgeable.shared_with(&member.tasks().archived);
        }
        session.purge_logs(&purgeable).await?;
        Ok(lagging)
    }

    /// What each other member is known to hold. A disk that does not answer still holds what it last
    /// did, and a disk that has never answered counts as holding nothing.
    async fn held_by_others(&self, assignment: &Assignment) -> Vec<(Ordinal, History)> {
        let mut others = Vec::from_iter(
            assignment.order.members.iter().map(|(ordinal, other)| (*ordinal, other.disk)),
        );
        others.retain(|(ordinal, _)| *ordinal != self.member.ordinal);
        let questions = others.iter().map(async |&(ordinal, disk)| {
            let mut server = RemoteServer::default();
            let offer = server.offer(&*self.engine, assignment.peers.get(&ordinal)?, disk);
            Some((disk, timeout(PEER_TIMEOUT, offer).await.ok()?.ok()?.held))
        });
        let answers = futures::future::join_all(questions).await;
        let mut held_by = self.held_by.borrow_mut();
        held_by.extend(answers.into_iter().flatten());
        held_by.retain(|disk, _| others.iter().any(|(_, other)| other == disk));
        let held = |disk| held_by.get(disk).cloned().unwrap_or_default();
        others.iter().map(|(ordinal, disk)| (*ordinal, held(disk))).collect()
    }
}

//! What a primary remembers during its epoch: whether its voters are there, and which writes of its
//! own are in progress.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{History, Ordinal, Quorum, Source};
use quorate_engines::{Reading, ReplicatedEngine};
use quorate_protocol::{Assignment, Leadership};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

use super::receipt::ReceiptWatch;
use crate::clock::{idle_interval, track};
use crate::replicated::contacts::Contacts;
use crate::sql::context::Context;

/// The pause after an empty transaction could not be written.
const WRITE_RETRY: Duration = Duration::from_millis(100);

/// How long one attempt to write empty transactions may take, while it waits for no replica.
const WRITE_DEADLINE: Duration = Duration::from_secs(7);

/// Empty transactions are injected in batches, so that a pause or a barrier never waits long. A batch
/// has this many sessions.
const SESSIONS: usize = 8;

/// How many empty transactions each session of a batch writes.
const PER_SESSION: usize = 50;

struct Voters {
    quorum: Quorum,
    members: BTreeSet<Ordinal>,
    since: Instant,
}

pub(super) struct Term {
    pub epoch: u64,
    pub began: Instant,
    /// Since when the marker could have been written, and was not.
    pub unmarked_since: Option<Instant>,
    /// Since when the primary is to pause with no successor.
    pub stopping_since: Option<Instant>,
    context: Rc<Context>,
    engine: Rc<dyn ReplicatedEngine>,
    voters: Option<Voters>,
    /// The task that writes a marker, a barrier or a batch of injected transactions.
    write: Option<JoinHandle<()>>,
    /// Since when that task has run with no commit waiting for a replica.
    write_idle_since: Option<Instant>,
    /// The tasks that ask the replicas to acknowledge a waiting commit.
    ack_requests: JoinSet<()>,
    last_ack_request: Option<Instant>,
    /// Since when a commit has waited, and how many transactions were applied then.
    stalled: Option<(Instant, u64)>,
    /// Present while that commit has waited for longer than commits usually do.
    receipts: Option<ReceiptWatch>,
    starved_since: Option<Instant>,
}

impl Term {
    pub(super) fn new(epoch: u64, context: Rc<Context>, engine: Rc<dyn ReplicatedEngine>) -> Self {
        Self {
            epoch,
            began: Instant::now(),
            unmarked_since: None,
            stopping_since: None,
            context,
            engine,
            voters: None,
            write: None,
            write_idle_since: None,
            ack_requests: JoinSet::new(),
            last_ack_request: None,
            stalled: None,
            receipts: None,
            starved_since: None,
        }
    }

    fn is_overdue(&self, since: Instant, limit: Duration) -> bool {
        self.context.member.clock.is_overdue(since, limit)
    }

    /// Records the quorum in force. After a change, every voter has a full timeout to be heard.
    pub(super) fn set_voters(&mut self, leadership: &Leadership) {
        let is_same =
            |old: &Voters| old.quorum == leadership.quorum && old.members == leadership.voters;
        if !self.voters.as_ref().is_some_and(is_same) {
            self.voters = Some(Voters {
                quorum: leadership.quorum,
                members: leadership.voters.clone(),
                since: Instant::now(),
            });
        }
    }

    /// Returns since when the primary is starved, if it is: too few voters follow it, or a waiting
    /// commit has made no progress for `detect_after`.
    pub(super) fn track_starvation(
        &mut self,
        contacts: &Contacts,
        reading: &Reading,
        assignment: &Assignment,
    ) -> Option<Instant> {
        let limit = assignment.detect_after;
        let applied = reading.position.applied.count();
        let still_stalled = self.stalled.filter(|&(_, applied_then)| applied_then == applied);
        self.stalled = reading.waiting.then(|| still_stalled.unwrap_or((Instant::now(), applied)));
        self.watch_receipts(assignment);
        let is_starved = self.lacks_voters(contacts, limit) || self.is_stalled(limit);
        track(&mut self.starved_since, is_starved)
    }

    /// Asks the voters how far they have received, for as long as one commit is slow.
    fn watch_receipts(&mut self, assignment: &Assignment) {
        let interval = idle_interval(assignment.detect_after);
        let is_slow = self.stalled.is_some_and(|(since, _)| since.elapsed() >= interval / 2);
        match self.voters.as_ref().filter(|_| is_slow) {
            Some(voters) if self.receipts.is_none() => {
                let peers = assignment.peers.clone().into_iter();
                let voters = peers.filter(|(peer, _)| voters.members.contains(peer));
                self.receipts = Some(ReceiptWatch::start(&self.engine, voters, interval));
            }
            Some(_) => {}
            None => self.receipts = None,
        }
    }

    /// Whether fewer voters have been heard within `limit` than a commit needs.
    pub(super) fn lacks_voters(&self, contacts: &Contacts, limit: Duration) -> bool {
        let Some(voters) = &self.voters else { return false };
        let present = voters.members.iter().filter(|&&voter| {
            let contact = contacts.with_replica(voter);
            let latest = contact.followed_at.max(contact.unasked_at);
            let heard = latest.map_or(voters.since, |at| at.max(voters.since));
            voter != self.context.member.ordinal
                && !contact.refuses
                && !self.is_overdue(heard, limit)
        });
        present.count() < voters.quorum.acks
    }

    /// Whether a commit has waited for `limit`, with nothing applied meanwhile and nothing received by
    /// a voter that it needs.
    pub(super) fn is_stalled(&self, limit: Duration) -> bool {
        let acks = self.voters.as_ref().map_or(0, |voters| voters.quorum.acks);
        let advanced_at = self.receipts.as_ref().and_then(|receipts| receipts.advanced_at(acks));
        self.stalled.is_some_and(|(since, _)| self.is_overdue(advanced_at.unwrap_or(since), limit))
    }

    /// Whether a write of the agent's own may have been in progress during the last reading.
    pub(super) fn may_be_writing(&mut self) -> bool {
        // A finished task still counts this once, so that the first reading for which this returns
        // false was made after the task had ended.
        let has_tasks = self.write.is_some() || !self.ack_requests.is_empty();
        self.write.take_if(|task| task.is_finished());
        while self.ack_requests.try_join_next().is_some() {}
        has_tasks
    }

    /// Starts to write the next batch of these transactions as empty ones. That may wait for ever, so
    /// it has sessions of its own.
    pub(super) fn start_writing(&mut self, transactions: &History) {
        let context = self.context.clone();
        let engine = self.engine.clone();
        let shares = next_batch(transactions);
        self.write_idle_since = None;
        self.write = Some(tokio::task::spawn_local(async move {
            let data = context.member.data_folder();
            let write = async |share| engine.session(&data).await?.commit_empty(share).await;
            // Every session runs to its end, so that none commits after this task has ended.
            let outcomes = futures::future::join_all(shares.iter().map(write)).await;
            if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                tracing::warn!("{error}");
                tokio::time::sleep(WRITE_RETRY).await;
            }
            context.request_step();
        }));
    }

    /// Aborts a write that hangs, because it would keep every later barrier from being written.
    pub(super) fn abort_hung_write(&mut self, reading: &Reading) {
        let idle_task = self.write.as_ref().filter(|task| !task.is_finished() && !reading.waiting);
        let idle_since = track(&mut self.write_idle_since, idle_task.is_some());
        if let Some((task, since)) = idle_task.zip(idle_since)
            && self.is_overdue(since, WRITE_DEADLINE)
        {
            tracing::warn!(reading.committing, "an empty transaction hangs, and is begun again");
            task.abort();
        }
    }

    /// Requests an acknowledgement each time that a commit has waited for `interval`. One request may
    /// not be enough: each session of a batch can end up behind it in a group commit.
    pub(super) fn request_acknowledgement(&mut self, interval: Duration) {
        let is_due = self.last_ack_request.is_none_or(|at| at.elapsed() >= interval);
        if !is_due || self.ack_requests.len() > SESSIONS || !self.is_stalled(interval) {
            return;
        }
        self.last_ack_request = Some(Instant::now());
        let context = self.context.clone();
        let engine = self.engine.clone();
        // The request may wait for ever, so it has a session of its own.
        self.ack_requests.spawn_local(async move {
            let data = context.member.data_folder();
            let request = async { engine.session(&data).await?.request_acknowledgement().await };
            if let Err(error) = request.await {
                tracing::warn!("{error}");
            }
            context.request_step();
        });
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        // The task must not write to the next run of the server.
        self.write.iter().for_each(JoinHandle::abort);
    }
}

/// The next batch of these transactions, with one share for each session. The shares commit side by
/// side, and so need fewer flushes.
fn next_batch(transactions: &History) -> Vec<History> {
    let next: Vec<_> = transactions.each().take(SESSIONS * PER_SESSION).collect();
    let share = |part: &[(&Source, u64)]| {
        part.iter().map(|&(source, number)| (source.clone(), number, number)).collect()
    };
    next.chunks(PER_SESSION).map(share).collect()
}

//! Promotes a server, holds it to its terms, and closes it when its voters are gone.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{History, Ordinal, Quorum, Source};
use quorate_engines::{Error, Link, Reading, ServerMode, Session};
use quorate_protocol::{Activity, Assignment, Leadership, ReplicationFailure};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

use crate::agent::{Agent, Finding};
use crate::duty::{Duty, Progress};

/// The pause after a marker or barrier could not be written.
const MARK_RETRY: Duration = Duration::from_millis(100);

/// How long a marker may take while it waits for no replica. Then a new life of the server tries.
const MARK_DEADLINE: Duration = Duration::from_secs(15);

/// How long one attempt at a marker or a barrier may take, while it waits for no replica.
const JOB_DEADLINE: Duration = Duration::from_secs(7);

/// Errant transactions are covered a few at a time, so that a pause or a barrier never waits long.
const SESSIONS: usize = 8;
const PER_SESSION: usize = 50;

/// How long an empty transaction may wait before the replicas are asked for an acknowledgement.
const COVER_PATIENCE: Duration = Duration::from_millis(20);

/// When a new primary removes its idle applier. That is slow, and clients need not wait for it.
const TIDY_AFTER: Duration = Duration::from_millis(400);

/// What a primary remembers during its epoch.
pub(crate) struct Reign {
    epoch: u64,
    since: Instant,
    /// Its quorum and voters, and since when it has had them.
    terms: Option<(Quorum, BTreeSet<Ordinal>, Instant)>,
    /// The job that writes a marker, a barrier or a part of a cover.
    marking: Option<JoinHandle<()>>,
    /// The jobs that ask the replicas to acknowledge a commit that waits.
    requests: JoinSet<()>,
    /// When the last of them began.
    requested_at: Option<Instant>,
    /// Since when the marking job has run with no commit waiting for a replica.
    idle_since: Option<Instant>,
    /// Since when its marker could have been written, and was not.
    unmarked_since: Option<Instant>,
    /// Since when a commit has waited, and how many were applied then.
    stalled: Option<(Instant, u64)>,
    starved_since: Option<Instant>,
    /// Since when it is to pause with no successor.
    parting_since: Option<Instant>,
}

impl Reign {
    pub(crate) fn is_marking(&mut self) -> bool {
        // Forgotten only here, so that the reading which follows is later than its end.
        let marking = self.marking.is_some() || !self.requests.is_empty();
        self.marking.take_if(|job| job.is_finished());
        while self.requests.try_join_next().is_some() {}
        marking
    }

    /// Or it would keep every later barrier from being written.
    fn give_up_hung_job(&mut self, agent: &Agent, reading: &Reading) {
        let job = self.marking.as_ref().filter(|job| !job.is_finished() && !reading.waiting);
        self.idle_since = job.map(|_| self.idle_since.unwrap_or_else(Instant::now));
        let is_late = self.idle_since.is_some_and(|it| agent.pulse.is_overdue(it, JOB_DEADLINE));
        if let Some(job) = job.filter(|_| is_late) {
            tracing::warn!(reading.committing, "an empty transaction hangs, and is begun again");
            job.abort();
        }
    }

    /// Whether too few voters are with it, or none has acknowledged for too long.
    fn weigh(&mut self, agent: &Agent, reading: &Reading, limit: Duration) -> bool {
        let applied = reading.position.applied.count();
        let stalled = self.stalled.filter(|&(_, then)| then == applied);
        self.stalled = reading.waiting.then(|| stalled.unwrap_or((Instant::now(), applied)));
        let starved = self.lacks_voters(agent, limit) || self.is_stalled(agent, limit);
        self.starved_since = starved.then(|| self.starved_since.unwrap_or_else(Instant::now));
        starved
    }

    /// Asks for an acknowledgement each time that a commit has waited that long. One request may
    /// not do: each session of a cover can end up behind it in a group commit.
    fn request_acknowledgement(&mut self, agent: &Rc<Agent>, patience: Duration) {
        let is_due = self.requested_at.is_none_or(|at| at.elapsed() >= patience);
        if is_due && self.requests.len() <= SESSIONS && self.is_stalled(agent, patience) {
            self.requested_at = Some(Instant::now());
            self.requests.spawn_local(request(agent.clone()));
        }
    }

    /// Whether fewer voters are in touch than a commit needs.
    fn lacks_voters(&self, agent: &Agent, limit: Duration) -> bool {
        self.terms.as_ref().is_some_and(|(quorum, voters, since)| {
            let present = voters.iter().filter(|&voter| {
                let touch = agent.facts().touch.get(voter).copied().unwrap_or_default();
                let heard = touch.followed.map_or(*since, |at| at.max(*since));
                *voter != agent.member && !touch.refused && !agent.pulse.is_overdue(heard, limit)
            });
            present.count() < quorum.acks
        })
    }

    fn is_stalled(&self, agent: &Agent, limit: Duration) -> bool {
        self.stalled.is_some_and(|(since, _)| agent.pulse.is_overdue(since, limit))
    }
}

impl Drop for Reign {
    fn drop(&mut self) {
        // It must not find the server's next life.
        self.marking.iter().for_each(JoinHandle::abort);
    }
}

/// Whether an asynchronous primary must not commit. Its successor counts on this by the clock, so
/// there is no allowance here for an agent that was itself frozen.
pub(crate) fn is_cut_off(agent: &Agent, assignment: &Assignment, terms: &Leadership) -> bool {
    let facts = agent.facts();
    let followed = terms.voters.iter().filter_map(|voter| facts.touch.get(voter)?.followed);
    let in_touch = followed.filter(|at| at.elapsed() < assignment.detect_after).count();
    !terms.quorum.synchronous && in_touch < terms.quorum.acks
}

fn leading(serving: bool, starved: bool, confirmed: bool) -> Finding {
    let activity = Some(Activity::Leading { serving, starved });
    Finding { confirmed, activity, breakage: None, ready: serving, problem: None }
}

impl Duty {
    pub(crate) async fn lead(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        assignment: &Assignment,
        terms: &Leadership,
    ) -> Result<Progress, Error> {
        let epoch = assignment.order.epoch;
        if self.fenced_in != Some(epoch) {
            return Ok(match self.fence(session, reading, Some(assignment)).await? {
                Progress::Settled(finding) | Progress::Waiting(finding) => {
                    Progress::Settled(Finding {
                        activity: Some(Activity::Resigned),
                        ready: false,
                        ..finding
                    })
                }
                Progress::Acted => Progress::Acted,
            });
        }
        if self.is_parting(reading, assignment, terms) {
            return Ok(Progress::Waiting(leading(true, false, false)));
        }
        if terms.paused && reading.mode == ServerMode::Primary {
            self.step_down(session, true).await?;
        }
        let fresh = self.reign.as_ref().is_none_or(|reign| reign.epoch != epoch);
        if fresh {
            // A reader's lock could hold up the applier.
            session.shut_out_clients().await?;
            self.reign = Some(Reign {
                epoch,
                since: Instant::now(),
                terms: None,
                marking: None,
                requests: JoinSet::new(),
                requested_at: None,
                idle_since: None,
                unmarked_since: None,
                stalled: None,
                starved_since: None,
                parting_since: None,
            });
        }
        if reading.link() != Link::Stopped {
            session.stop_receiving().await?;
            return Ok(Progress::Acted);
        }
        if reading.has_backlog() {
            return self.drain(session, reading).await;
        }
        if reading.mode == ServerMode::Replica {
            // Its replicas can attach meanwhile.
            session.admit(&terms.admitted).await?;
            self.exposure.raise(epoch);
            session.promote(epoch).await?;
            return Ok(Progress::Acted);
        }
        // Before its first write, only the applier can be committing: half a transaction, with locks.
        let torn = reading.committing && self.exposure.is_sealed();
        let settled = self.reign.as_ref().is_some_and(|reign| reign.since.elapsed() > TIDY_AFTER);
        if reading.upstream.is_some() && (torn || settled) {
            session.forget_source().await?;
            return Ok(Progress::Acted);
        }
        if self.take_up(session, reading, epoch, terms).await? || fresh {
            return Ok(Progress::Acted);
        }
        self.rule(session, reading, assignment, terms).await
    }

    /// Whether it goes on serving for a moment, because no successor will archive its last writes.
    fn is_parting(
        &mut self,
        reading: &Reading,
        assignment: &Assignment,
        terms: &Leadership,
    ) -> bool {
        let Some(reign) = &mut self.reign else { return false };
        let stops = assignment.order.pauses_to_stop;
        reign.parting_since = stops.then(|| reign.parting_since.unwrap_or_else(Instant::now));
        reading.writable
            && reading.online
            && !is_cut_off(&self.agent, assignment, terms)
            && reign.parting_since.is_some_and(|it| !crate::tasks::has_shipped(&self.agent, it))
    }

    /// Waits for the applier. If it cannot finish, the server gives up the epoch.
    async fn drain(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
    ) -> Result<Progress, Error> {
        Ok(match self.keep_applying(session, reading).await? {
            None => Progress::Waiting(leading(false, false, false)),
            problem => {
                self.fenced_in = None;
                Progress::Settled(Finding {
                    activity: Some(Activity::Resigned),
                    breakage: Some(ReplicationFailure::ApplierFailed),
                    problem,
                    ..leading(false, false, false)
                })
            }
        })
    }

    /// Sets what a commit needs and who may replicate. Says whether anything had to change.
    async fn take_up(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        epoch: u64,
        terms: &Leadership,
    ) -> Result<bool, Error> {
        let acks = if terms.quorum.synchronous { terms.quorum.acks } else { 0 };
        let strangers = reading.admitted != terms.admitted
            || reading.has_stale_logins
            || !reading.attached.is_subset(&terms.admitted);
        // Stricter first: a commit must never count on one who is no longer to count.
        if reading.acks < acks {
            session.require_acks(acks).await?;
        }
        if strangers {
            self.exposure.raise(epoch);
            session.admit(&terms.admitted).await?;
        } else if reading.acks > acks {
            session.require_acks(acks).await?;
        }
        Ok(strangers || reading.acks != acks)
    }

    /// Leads on terms that this reading shows to be in force.
    async fn rule(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        assignment: &Assignment,
        terms: &Leadership,
    ) -> Result<Progress, Error> {
        let (agent, epoch, limit) =
            (self.agent.clone(), assignment.order.epoch, assignment.detect_after);
        let Some(reign) = &mut self.reign else { return Ok(Progress::Acted) };
        if reign.terms.as_ref().is_none_or(|t| (t.0, &t.1) != (terms.quorum, &terms.voters)) {
            reign.terms = Some((terms.quorum, terms.voters.clone(), Instant::now()));
        }
        let starved = reign.weigh(&agent, reading, limit);
        let famished =
            reign.starved_since.is_some_and(|since| agent.pulse.is_overdue(since, limit));
        // A copy or a login may wait for the commits in progress, and they for that very member.
        // Only a restart ends their wait without telling anybody that they succeeded.
        let is_awaited = assignment.order.is_donor || reading.blocks_logins;
        if famished && reign.is_stalled(&agent, limit) && is_awaited {
            self.exposure
                .wedge("its commits wait for a replica whose copy or login waits for them");
        }

        // A commit is applied only once it has been acknowledged.
        let applied = &reading.position.applied;
        let marked = applied.holds(&Source::Markers, epoch);
        let barrier = terms.barrier.filter(|&number| !applied.holds(&Source::Barriers, number));
        let due = match (marked, barrier) {
            (false, _) => History::from_iter([(Source::Markers, epoch, epoch)]),
            (_, Some(number)) => History::from_iter([(Source::Barriers, number, number)]),
            _ if reading.writable && reading.online => terms.inject_empty.without(applied),
            _ => History::default(),
        };
        // With too few replicas it would only wait, and keep a new one from taking its copy.
        // One that does not acknowledge yet counts: it gets its vote by receiving the marker.
        let writes = !terms.paused && reading.attached.len() >= reading.acks;
        let hangs = !marked && writes && !reading.waiting;
        reign.unmarked_since = hangs.then(|| reign.unmarked_since.unwrap_or_else(Instant::now));
        if reign.unmarked_since.is_some_and(|since| agent.pulse.is_overdue(since, MARK_DEADLINE)) {
            self.exposure.wedge(match reading.committing {
                true => "it does not finish the commit of its marker",
                false => "it does not take its marker",
            });
        }
        // A replica that already has a transaction does not acknowledge it. That is usual in a
        // cover, and otherwise takes a link that broke just before its acknowledgement.
        if marked && writes && reading.writable && !reign.lacks_voters(&agent, limit) {
            let is_covering = !terms.inject_empty.without(applied).is_empty();
            reign.request_acknowledgement(&agent, if is_covering { COVER_PATIENCE } else { limit });
        }
        reign.give_up_hung_job(&agent, reading);
        if !reign.is_marking() && writes && !due.is_empty() {
            self.exposure.raise(epoch);
            reign.idle_since = None;
            reign.marking = Some(tokio::task::spawn_local(mark(agent.clone(), shares(&due))));
        }

        let cut_off = is_cut_off(&agent, assignment, terms);
        let read_only = terms.paused || cut_off || !marked;
        let serving = !(read_only || (famished && terms.quorum.synchronous));
        if serving && !(reading.writable && reading.online) {
            self.exposure.open(epoch);
            session.open_for_writes().await?;
            tracing::info!(epoch, "open for writes");
            agent.note(|facts| facts.saw_primary = true);
            return Ok(Progress::Acted);
        }
        if !serving && reading.online {
            if !terms.paused {
                tracing::warn!("closing its clients, because too few voters are with it");
            }
            session.shut_out_clients().await?;
            return Ok(Progress::Acted);
        }
        // Read-only would wait for the commits of a starved primary, which are to go on waiting.
        let sealed = read_only && self.seal(session, reading).await?;
        if reading.writable && read_only {
            return Ok(Progress::Acted);
        }
        if serving {
            crate::quarantine::unmark(&agent)?;
        }
        let finding = leading(serving, starved, sealed || !terms.paused);
        let finding = Finding { problem: reading.hazard.clone(), ..finding };
        let busy = if terms.paused { !sealed } else { !due.is_empty() || cut_off };
        Ok(if busy && !famished { Progress::Waiting(finding) } else { Progress::Settled(finding) })
    }
}

/// The next of these transactions, in shares that commit side by side and so share their flushes.
fn shares(transactions: &History) -> Vec<History> {
    let next: Vec<_> = transactions.each().take(SESSIONS * PER_SESSION).collect();
    let share =
        |part: &[(&Source, u64)]| part.iter().map(|&(source, n)| (source.clone(), n, n)).collect();
    next.chunks(PER_SESSION).map(share).collect()
}

/// Writes empty transactions on sessions of their own, since that may wait for ever.
async fn mark(agent: Rc<Agent>, shares: Vec<History>) {
    let data = agent.volume.borrow().data();
    let write = async |share| agent.replicated()?.session(&data).await?.commit_empty(share).await;
    // Each runs to its end, so that none commits after this has returned.
    let outcomes = futures::future::join_all(shares.iter().map(write)).await;
    if let Some(error) = outcomes.into_iter().find_map(Result::err) {
        tracing::warn!("{error}");
        tokio::time::sleep(MARK_RETRY).await;
    }
    agent.nudge.notify_one();
}

/// Requests an acknowledgement on a session of its own, since that may wait for ever.
async fn request(agent: Rc<Agent>) {
    let data = agent.volume.borrow().data();
    let request =
        async { agent.replicated()?.session(&data).await?.request_acknowledgement().await };
    if let Err(error) = request.await {
        tracing::warn!("{error}");
    }
    agent.nudge.notify_one();
}

//! Promotes a server, keeps its quorum in force, and closes it to clients when its voters are gone.

use std::time::Duration;

use quorate_api::{History, Source};
use quorate_engines::{Error, Link, Reading, ServerMode, Session};
use quorate_protocol::{Activity, Assignment, Leadership, ReplicationFailure};

use super::term::Term;
use super::{Progress, Steps};
use crate::clock::track;
use crate::sql::quarantine;
use crate::sql::readings::Finding;

/// How long a marker may take while it waits for no replica. Then the server is restarted.
const MARKER_DEADLINE: Duration = Duration::from_secs(15);

/// How long an injected transaction may wait before the replicas are asked for an acknowledgement.
const INJECTION_ACK_WAIT: Duration = Duration::from_millis(20);

/// When a new primary removes its idle applier. That is slow, and clients need not wait for it.
const FORGET_SOURCE_AFTER: Duration = Duration::from_millis(400);

/// The finding of a primary that has not confirmed its role.
fn unconfirmed(serving: bool) -> Finding {
    let activity = Some(Activity::Leading { serving, starved: false });
    Finding { confirmed: false, activity, failure: None, ready: serving, problem: None }
}

/// The empty transactions that the primary has to write next: its marker, else a barrier, else those
/// that it is to inject. A commit counts as applied only once it has been acknowledged.
fn due_writes(reading: &Reading, epoch: u64, leadership: &Leadership) -> History {
    let applied = &reading.position.applied;
    if !applied.holds(&Source::Markers, epoch) {
        return History::from_iter([(Source::Markers, epoch, epoch)]);
    }
    match leadership.barrier.filter(|&number| !applied.holds(&Source::Barriers, number)) {
        Some(number) => History::from_iter([(Source::Barriers, number, number)]),
        None if is_open(reading) => leadership.inject_empty.without(applied),
        None => History::default(),
    }
}

fn is_open(reading: &Reading) -> bool {
    reading.writable && reading.online
}

/// How a primary's commits are doing.
struct Commits {
    /// Whether a marker, a barrier or an injected transaction is still to be applied.
    has_due_writes: bool,
    has_marker: bool,
    /// See [`Term::track_starvation`].
    is_starved: bool,
    /// Whether the primary has been starved for `detect_after`.
    is_starved_too_long: bool,
}

impl Steps<'_> {
    /// Takes the next step toward serving as the primary. In order: apply what was received,
    /// promote the server, enforce the quorum, write the marker, and open for writes.
    pub(super) async fn lead(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        assignment: &Assignment,
        leadership: &Leadership,
    ) -> Result<Progress, Error> {
        let epoch = assignment.order.epoch;
        // The planner chose this member by the position that its server had when it was fenced. A
        // server that has restarted since may hold something else, so the member resigns.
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
        if self.serves_until_archived(reading, assignment, leadership) {
            return Ok(Progress::Waiting(unconfirmed(true)));
        }
        if leadership.paused && reading.mode == ServerMode::Primary {
            self.step_down(session, true).await?;
        }
        let is_new_term = self.term.as_ref().is_none_or(|term| term.epoch != epoch);
        if is_new_term {
            // A reader's lock could block the applier.
            session.shut_out_clients().await?;
            self.term = Some(Term::new(epoch, self.context.clone(), self.engine.clone()));
        }
        if reading.link() != Link::Stopped {
            session.stop_receiving().await?;
            return Ok(Progress::Acted);
        }
        if reading.has_backlog() {
            return self.apply_backlog(session, reading).await;
        }
        if reading.mode == ServerMode::Replica {
            // The replicas are admitted first, so that they can attach during the promotion.
            session.admit(&leadership.admitted).await?;
            self.guard.allow_own_writes(epoch);
            session.promote(epoch).await?;
            return Ok(Progress::Acted);
        }
        // Before the primary's first write, only the applier can be committing. It then holds half a
        // transaction, and its locks.
        let has_partial_transaction = reading.committing && self.guard.has_stopped_committing();
        let is_established =
            self.term.as_ref().is_some_and(|term| term.began.elapsed() > FORGET_SOURCE_AFTER);
        if reading.upstream.is_some() && (has_partial_transaction || is_established) {
            session.forget_source().await?;
            return Ok(Progress::Acted);
        }
        if self.enforce_quorum(session, reading, epoch, leadership).await? || is_new_term {
            return Ok(Progress::Acted);
        }
        let Some(commits) = self.drive_commits(reading, assignment, leadership) else {
            return Ok(Progress::Acted);
        };
        self.open_or_close(session, reading, assignment, leadership, &commits).await
    }

    /// Whether a primary that is to pause goes on serving for a moment, because it has no successor
    /// that would archive its last writes.
    fn serves_until_archived(
        &mut self,
        reading: &Reading,
        assignment: &Assignment,
        leadership: &Leadership,
    ) -> bool {
        let Some(term) = &mut self.term else { return false };
        let stopping_since = track(&mut term.stopping_since, assignment.order.pauses_to_stop);
        is_open(reading)
            && !self.contacts.is_isolated(assignment, leadership)
            && stopping_since.is_some_and(|since| !self.parts.log_archiver.flush(since))
    }

    /// Waits for the applier. If the applier cannot finish, the server resigns from this epoch.
    async fn apply_backlog(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
    ) -> Result<Progress, Error> {
        let Some(error) = self.applier.keep_running(session, reading).await? else {
            return Ok(Progress::Waiting(unconfirmed(false)));
        };
        self.fenced_in = None;
        Ok(Progress::Settled(Finding {
            activity: Some(Activity::Resigned),
            failure: Some(ReplicationFailure::ApplierFailed),
            problem: Some(error),
            ..unconfirmed(false)
        }))
    }

    /// Sets how many acknowledgements a commit needs, and who may replicate. Returns whether anything
    /// had to change.
    async fn enforce_quorum(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        epoch: u64,
        leadership: &Leadership,
    ) -> Result<bool, Error> {
        let acks = if leadership.quorum.synchronous { leadership.quorum.acks } else { 0 };
        let admits_wrong_disks = reading.admitted != leadership.admitted
            || reading.has_stale_logins
            || !reading.attached.is_subset(&leadership.admitted);
        // The number of acknowledgements rises before the admitted disks change, and falls only
        // after that. So no commit ever relies on a disk that no longer counts.
        if reading.acks < acks {
            session.require_acks(acks).await?;
        }
        if admits_wrong_disks {
            self.guard.allow_own_writes(epoch);
            session.admit(&leadership.admitted).await?;
        } else if reading.acks > acks {
            session.require_acks(acks).await?;
        }
        Ok(admits_wrong_disks || reading.acks != acks)
    }

    /// Starts the primary's own writes that are due, and deals with commits that are stuck. The
    /// reading shows the quorum to be in force. Returns `None` if no term has begun.
    fn drive_commits(
        &mut self,
        reading: &Reading,
        assignment: &Assignment,
        leadership: &Leadership,
    ) -> Option<Commits> {
        let epoch = assignment.order.epoch;
        let limit = assignment.detect_after;
        let clock = &self.member.clock;
        let term = self.term.as_mut()?;
        term.set_voters(leadership);
        let starved_since = term.track_starvation(self.contacts, reading, assignment);
        let is_starved_too_long = starved_since.is_some_and(|since| clock.is_overdue(since, limit));
        // A replica's copy or login may wait for the commits in progress, while they wait for that
        // very replica. Only a restart ends their wait without telling anybody that they succeeded.
        let blocks_replica = assignment.order.is_donor || reading.blocks_logins;
        if is_starved_too_long && term.is_stalled(limit) && blocks_replica {
            self.guard
                .request_kill("its commits wait for a replica whose copy or login waits for them");
        }

        let applied = &reading.position.applied;
        let has_marker = applied.holds(&Source::Markers, epoch);
        let due = due_writes(reading, epoch, leadership);
        // With too few replicas a write would only wait, and keep a new replica from taking its copy.
        // A replica that does not acknowledge yet counts: it gets its vote by receiving the marker.
        let may_write = !leadership.paused && reading.attached.len() >= reading.acks;
        let marker_hangs = !has_marker && may_write && !reading.waiting;
        if track(&mut term.unmarked_since, marker_hangs)
            .is_some_and(|since| clock.is_overdue(since, MARKER_DEADLINE))
        {
            self.guard.request_kill(if reading.committing {
                "it does not finish the commit of its marker"
            } else {
                "it does not take its marker"
            });
        }
        // A replica does not acknowledge a transaction that it already has. That is usual for an
        // injected one. Otherwise it happens only if a link broke just before its acknowledgement.
        if has_marker && may_write && reading.writable && !term.lacks_voters(self.contacts, limit) {
            let is_injecting = !leadership.inject_empty.without(applied).is_empty();
            term.request_acknowledgement(if is_injecting { INJECTION_ACK_WAIT } else { limit });
        }
        term.abort_hung_write(reading);
        if !term.may_be_writing() && may_write && !due.is_empty() {
            self.guard.allow_own_writes(epoch);
            term.start_writing(&due);
        }
        Some(Commits {
            has_due_writes: !due.is_empty(),
            has_marker,
            is_starved: starved_since.is_some(),
            is_starved_too_long,
        })
    }

    /// Opens the primary to clients' writes, or closes it.
    async fn open_or_close(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        assignment: &Assignment,
        leadership: &Leadership,
        commits: &Commits,
    ) -> Result<Progress, Error> {
        let epoch = assignment.order.epoch;
        let is_isolated = self.contacts.is_isolated(assignment, leadership);
        let must_be_read_only = leadership.paused || is_isolated || !commits.has_marker;
        let cannot_commit = commits.is_starved_too_long && leadership.quorum.synchronous;
        let serving = !must_be_read_only && !cannot_commit;
        if serving && !is_open(reading) {
            self.guard.allow_client_writes(epoch);
            session.open_for_writes().await?;
            tracing::info!(epoch, "open for writes");
            self.contacts.record_writable_primary();
            return Ok(Progress::Acted);
        }
        if !serving && reading.online {
            if !leadership.paused {
                tracing::warn!("closing its clients, because too few voters are with it");
            }
            session.shut_out_clients().await?;
            return Ok(Progress::Acted);
        }
        // A primary that only lacks its quorum is not made read-only. That statement would block
        // behind its commits, which have to go on waiting for acknowledgements.
        let has_stopped_committing =
            must_be_read_only && self.stop_commits(session, reading).await?;
        if reading.writable && must_be_read_only {
            return Ok(Progress::Acted);
        }
        if serving {
            quarantine::unmark(self.member)?;
        }
        let finding = Finding {
            confirmed: has_stopped_committing || !leadership.paused,
            activity: Some(Activity::Leading { serving, starved: commits.is_starved }),
            failure: None,
            ready: serving,
            problem: reading.hazard.clone(),
        };
        let expects_change = if leadership.paused {
            !has_stopped_committing
        } else {
            commits.has_due_writes || is_isolated
        };
        Ok(if expects_change && !commits.is_starved_too_long {
            Progress::Waiting(finding)
        } else {
            Progress::Settled(finding)
        })
    }
}

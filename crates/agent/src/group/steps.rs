//! Steps one life of a group's server toward its role: a reader, or the one writer.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{History, Source};
use quorate_engines::{Error, GroupEngine, GroupReading, GroupSession};
use quorate_protocol::{Activity, Assignment, GroupState, Leadership, Role};
use tokio::time::{Instant, timeout};

use super::era;
use crate::agent::{Agent, Finding};
use crate::duty::{ALERT, AT_EASE};
use crate::keeper::STOP_DEADLINE;
use crate::process::Process;
use crate::pulse::soon;

/// A member that gives a joiner its last few writes is a donor for moments. That is no news.
const DONOR_MOMENT: Duration = Duration::from_millis(500);

/// What a writer gets to close in, beyond the time in which its commits may wait for a silent peer.
const CLOSE_MARGIN: Duration = Duration::from_secs(5);

/// A schema change that takes longer is worth a word, and is waited for.
const LONG_SCHEMA_CHANGE: Duration = Duration::from_millis(750);

/// How long a reader's lock may make the writer wait.
const READERS_LOCK: Duration = Duration::from_millis(500);

const READERS_ENDED: &str = "Closed its clients' sessions, because a lock of one of them held up \
    every write of the cluster. Dump with --single-transaction, which takes no lock.";

/// A session that was opened while the server joined may never be answered.
const JOINER_PATIENCE: Duration = Duration::from_secs(5);

/// What both the steps and their guard know.
#[derive(Default)]
struct Flags {
    /// Raised before clients are let in, and lowered only once their commits have ended.
    exposed: Cell<bool>,
    /// Whether the server has left its group for good.
    given_up: Cell<bool>,
}

/// Returns once the server has exited, and says whether it was asked to.
pub(crate) async fn attend(
    agent: &Rc<Agent>,
    engine: &dyn GroupEngine,
    process: &mut Process,
) -> bool {
    let (flags, settings) = (Flags::default(), agent.settings());
    let must_end = || {
        let (facts, assignment) = (agent.facts(), agent.assignment());
        let (entered, peers) = facts.part.entered.as_ref().map(|it| (it.0, &it.1)).unzip();
        let is_searching = facts.report().is_none() && !engine.has_found_component();
        let knows_better =
            peers != assignment.as_ref().map(|it| &it.peers) || agent.settings() != settings;
        entered != assignment.as_deref().and_then(era)
            || is_searching && knows_better
            || flags.given_up.get()
    };
    let mut steps = Steps::new(agent, engine, &flags);
    let mut since = None;
    let is_overdue = || {
        let (assignment, leaves) = (agent.assignment(), agent.winds_down() || must_end());
        let may_write = |it: &Rc<Assignment>| matches!(&it.role, Role::Primary(it) if !it.paused);
        let must_close = flags.exposed.get() && (leaves || !assignment.iter().any(may_write));
        since = must_close.then(|| since.unwrap_or_else(Instant::now));
        let limit = assignment.map_or(Duration::ZERO, |it| it.detect_after * 3) + CLOSE_MARGIN;
        since.is_some_and(|since| agent.pulse.is_overdue(since, limit))
    };
    tokio::select! {
        biased;
        _ = process.exited() => return false,
        () = agent.until(|| (agent.winds_down() || must_end()) && !flags.exposed.get()) => {}
        () = agent.until(is_overdue) => {
            tracing::warn!("killing the server, because it did not stop committing in time");
            process.kill().await;
            return false;
        }
        never = steps.pursue() => match never {},
    }
    agent.note(|facts| facts.life.iter_mut().for_each(|life| life.disown()));
    tracing::info!("stopping the server");
    // One that is in says goodbye, or the others would count it as lost.
    let may_be_in = engine.has_found_component() || agent.facts().report().is_some();
    match may_be_in {
        true => process.terminate(STOP_DEADLINE).await,
        false => process.kill().await,
    }
    // To drop one that is leaving would turn its goodbye into a loss.
    let entered = agent.facts().part.era();
    if process.exited().await.is_some_and(|status| status.success())
        && let Some(era) = entered.filter(|_| agent.facts().part.was_inside)
        && let Err(error) = agent.volume.borrow_mut().note_server(era, None)
    {
        tracing::warn!("cannot store that the server has left: {error}");
    }
    true
}

struct Steps<'a> {
    agent: &'a Agent,
    engine: &'a dyn GroupEngine,
    flags: &'a Flags,
    /// The epoch in which it confirmed a fence, and what it held then, unless it has been out of
    /// the component since.
    fenced_in: Option<(u64, History)>,
    expelled: Vec<Source>,
    synced_at: Option<Instant>,
    holding_up_since: Option<Instant>,
    /// Since when it has made the writer wait, also in a schema change, as a reader.
    pausing_writer_since: Option<Instant>,
    changing_schema_since: Option<Instant>,
}

impl<'a> Steps<'a> {
    fn new(agent: &'a Agent, engine: &'a dyn GroupEngine, flags: &'a Flags) -> Self {
        Self {
            agent,
            engine,
            flags,
            fenced_in: None,
            expelled: Vec::new(),
            synced_at: None,
            holding_up_since: None,
            pausing_writer_since: None,
            changing_schema_since: None,
        }
    }

    async fn pursue(&mut self) -> Infallible {
        let (mut session, mut previous, mut since) = (None, None, Instant::now());
        loop {
            let assignment = self.agent.when(|| self.agent.assignment()).await;
            if previous.replace(assignment.clone()).as_ref() != Some(&assignment) {
                since = Instant::now();
            }
            let pause = match self.step(&mut session, &assignment).await {
                Ok(true) if !assignment.order.pauses_writes => AT_EASE,
                Ok(_) => soon(since, ALERT),
                Err(error) => {
                    session = None;
                    self.agent.stumble(&error);
                    soon(since, ALERT)
                }
            };
            let _ = timeout(pause, self.agent.nudge.notified()).await;
        }
    }

    /// Changes what is wrong, or else reports. Says whether no news is expected.
    async fn step(
        &mut self,
        session: &mut Option<Box<dyn GroupSession>>,
        assignment: &Rc<Assignment>,
    ) -> Result<bool, Error> {
        let data = self.agent.volume.borrow().data();
        let read = async {
            let session = match session {
                Some(open) => open,
                None => session.insert(self.engine.session(&data).await?),
            };
            session.read().await.map(|reading| (session, reading))
        };
        let (session, mut reading) = match self.synced_at {
            Some(_) => read.await?,
            None => timeout(JOINER_PATIENCE, read).await.map_err(|_| {
                tracing::warn!("the joining server did not answer, so it is asked anew");
                Error::Refused
            })??,
        };
        self.flags.given_up.set(reading.state.is_none());
        let entered = self.agent.facts().part.era();
        let (epoch, is_of_era) = (assignment.order.epoch, entered == era(assignment));
        let is_inside = is_of_era && !reading.component.is_empty();
        if is_inside {
            self.keep_group(session.as_mut(), &reading, assignment).await?;
        }
        self.fenced_in.take_if(|_| !is_inside || self.agent.winds_down());
        self.steady(&mut reading);
        let in_schema_change = lasted(&mut self.changing_schema_since, reading.changes_schema);
        let changes_schema = in_schema_change > LONG_SCHEMA_CHANGE;
        self.agent.note(|facts| facts.part.changes_schema = changes_schema);

        let mut finding = match &assignment.role {
            Role::Primary(terms) if self.was_chosen(&reading, assignment) => {
                as_writer(&reading, assignment, terms)
            }
            role => as_reader(&reading, role, in_schema_change),
        };
        let serves = matches!(finding.activity, Some(Activity::Leading { serving: true, .. }));
        if serves && !reading.open {
            self.flags.exposed.set(true);
            session.open().await?;
            tracing::info!(epoch, "open for writes");
            return Ok(false);
        }
        if !serves && (!reading.closed || self.flags.exposed.get()) {
            session.close().await?;
            self.flags.exposed.set(false);
            return Ok(false);
        }
        if assignment.role == Role::Fenced && is_inside {
            self.fenced_in.take_if(|(fenced, _)| *fenced != epoch);
            self.fenced_in.get_or_insert_with(|| (epoch, reading.position.applied.clone()));
        }
        if lasted(&mut self.pausing_writer_since, reading.requests_flow_control && !serves)
            > READERS_LOCK
            && session.unblock_applier().await?
        {
            self.pausing_writer_since = None;
            self.agent.warn("ReadersDisconnected", READERS_ENDED.to_owned());
        }
        let holds_up = reading.requests_flow_control && !reading.changes_schema;
        if lasted(&mut self.holding_up_since, holds_up) > assignment.detect_after {
            finding.problem =
                Some("writes wait for it, because it cannot apply them fast enough".into());
        }
        // In one breath with the report, or the server would pass for one that has ended.
        if let Some(era) = entered.filter(|_| is_inside) {
            self.agent.volume.borrow_mut().note_server(era, Some(&reading.position.source))?;
        }
        let is_settled =
            finding.ready && assignment.order.group.iter().all(|it| it.expelled.is_empty());
        self.report(assignment, reading, finding);
        Ok(is_settled)
    }

    /// Whether this very server has been in the component since it was chosen. The planner waits
    /// for no writer that was dropped, so one that has come back may have a successor already.
    fn was_chosen(&self, reading: &GroupReading, assignment: &Assignment) -> bool {
        self.fenced_in.as_ref().zip(assignment.order.term()).is_some_and(
            |((epoch, held), reign)| {
                *epoch == reign.epoch
                    && reign.source == reading.position.source
                    && reign.base.contains(held)
            },
        )
    }

    /// Gives the server the record's word on who is gone, and on how long to wait for the rest.
    async fn keep_group(
        &mut self,
        session: &mut dyn GroupSession,
        reading: &GroupReading,
        assignment: &Assignment,
    ) -> Result<(), Error> {
        self.expelled.retain(|server| reading.component.contains_key(server));
        let named = || assignment.order.group.iter().flat_map(|group| &group.expelled);
        if reading.has_expelled && named().all(|it| !reading.component.contains_key(it)) {
            session.forget_expelled().await?;
        }
        for server in named() {
            let is_due = reading.component.contains_key(server) && !self.expelled.contains(server);
            // Galera no longer waits for those that it has dropped. A minority that dropped the rest
            // would go on, without whatever they had committed.
            let leaves_majority = (self.expelled.len() + 1) * 2 < reading.component.len();
            if is_due && leaves_majority && *server != reading.position.source {
                session.expel(server).await?;
                self.expelled.push(server.clone());
            }
        }
        let is_off = |set: Duration| set.abs_diff(assignment.detect_after).as_millis() > 1;
        if reading.detect_after.is_some_and(is_off) {
            session.set_detect_after(assignment.detect_after).await?;
        }
        Ok(())
    }

    /// Overlooks a moment out of step.
    fn steady(&mut self, reading: &mut GroupReading) {
        if reading.state == Some(GroupState::Synced) {
            self.synced_at = Some(Instant::now());
        }
        self.synced_at.take_if(|_| reading.component.is_empty());
        if self.synced_at.is_some_and(|at| at.elapsed() < DONOR_MOMENT) {
            reading.state = Some(GroupState::Synced);
        }
    }

    fn report(&self, assignment: &Rc<Assignment>, reading: GroupReading, finding: Finding) {
        let GroupReading { position, version, state: standing, component, .. } = reading;
        let standing = standing.unwrap_or(GroupState::Outside);
        self.agent.note(|facts| {
            if facts.part.seen.as_ref().is_none_or(|it| (it.0, &it.1) != (standing, &component)) {
                tracing::info!("{standing:?}, in a component of {}", component.len());
            }
            facts.part.trying_since.take_if(|_| !component.is_empty());
            if !component.is_empty() {
                (facts.part.was_inside, facts.part.failed_joins) = (true, 0);
            }
            facts.part.seen = Some((standing, component));
            facts.file_report(Some(assignment.clone()), version, position, finding);
        });
    }
}

/// For how long something has held, in readings one after another.
fn lasted(since: &mut Option<Instant>, holds: bool) -> Duration {
    *since = holds.then(|| since.unwrap_or_else(Instant::now));
    since.map_or(Duration::ZERO, |since| since.elapsed())
}

fn as_writer(reading: &GroupReading, assignment: &Assignment, terms: &Leadership) -> Finding {
    let with_it =
        terms.voters.iter().filter(|voter| reading.component.values().any(|it| it == *voter));
    let starved = with_it.count() < terms.quorum.acks;
    let has_all =
        assignment.order.term().is_some_and(|it| reading.position.applied.contains(&it.base));
    let serving = has_all && !starved && !terms.paused;
    let activity = Some(Activity::Leading { serving, starved });
    Finding { confirmed: true, activity, breakage: None, ready: serving, problem: None }
}

fn as_reader(reading: &GroupReading, role: &Role, lag: Duration) -> Finding {
    let (is_synced, was_chosen) =
        (reading.state == Some(GroupState::Synced), matches!(role, Role::Primary(_)));
    let following = Activity::Following { receiving: is_synced, lag };
    Finding {
        confirmed: !was_chosen,
        activity: Some(if was_chosen { Activity::Resigned } else { following }),
        breakage: None,
        ready: is_synced && !was_chosen,
        problem: None,
    }
}

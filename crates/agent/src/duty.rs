//! Steps one life of the server toward its role: read it, change what is wrong, read it again.
//!
//! A step is short and is never cancelled, so no statement of an older assignment can land after
//! a newer one was confirmed. What can take long runs beside the steps, or is only a question.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::CopyOrder;
use quorate_engines::{Error, Link, Reading, Session};
use quorate_protocol::{Assignment, Contact, ReplicationFailure, Role};
use tokio::time::{Instant, timeout};

use crate::agent::{Agent, Finding, continues};
use crate::fence::Exposure;
use crate::follow::Following;
use crate::harmless::Harmless;
use crate::lead::Reign;
use crate::pulse::soon;

/// The time between readings when nothing is awaited, unless the agent rests.
pub(crate) const AT_EASE: Duration = Duration::from_millis(250);

/// The longest time between readings when something is.
pub(crate) const ALERT: Duration = Duration::from_millis(50);

/// How long a replica stays ready while it attaches again.
const REATTACH: Duration = Duration::from_secs(5);

/// How often an applier that fails is tried again.
const APPLIER_RETRY: Duration = Duration::from_secs(1);

/// An applier that fails so often at one place will not get past it.
const APPLIER_TRIES: u32 = 12;

/// How a step ended.
pub(crate) enum Progress {
    /// It changed the server, so the reading is out of date.
    Acted,
    /// It changed nothing, and expects news at any moment.
    Waiting(Finding),
    /// It changed nothing.
    Settled(Finding),
}

/// What the agent remembers about one life of its server.
pub(crate) struct Duty {
    pub(crate) agent: Rc<Agent>,
    pub(crate) exposure: Rc<Exposure>,
    /// The last epoch in which it confirmed a fence.
    pub(crate) fenced_in: Option<u64>,
    /// The last epoch in which it was told to stop receiving.
    pub(crate) detached_in: Option<u64>,
    /// Whether this session keeps everybody from writing.
    pub(crate) is_barred: bool,
    /// Whether the server was last found unable to open.
    is_stranded: bool,
    pub(crate) reign: Option<Reign>,
    pub(crate) following: Following,
    pub(crate) harmless: Harmless,
    /// When its data was last known to be within `max_lag` of the primary's.
    current_at: Instant,
    /// When it last was ready as a replica, or had an excuse.
    ready_at: Option<Instant>,
    /// When the applier was last started, and how often since it last got anywhere.
    applier_starts: Option<(Instant, u64, u32)>,
}

impl Duty {
    pub(crate) fn new(agent: Rc<Agent>, exposure: Rc<Exposure>) -> Self {
        Self {
            agent,
            exposure,
            fenced_in: None,
            detached_in: None,
            is_barred: false,
            is_stranded: false,
            reign: None,
            following: Following::default(),
            harmless: Harmless::default(),
            current_at: Instant::now(),
            ready_at: None,
            applier_starts: None,
        }
    }

    pub(crate) async fn pursue(&mut self) -> Infallible {
        let agent = self.agent.clone();
        let (mut session, mut previous) = (None, None);
        // When the present effort began, and how many steps in a row have acted.
        let (mut since, mut acts) = (Instant::now(), 0);
        loop {
            let assignment = agent.assignment();
            if assignment != previous {
                if !continues(previous.as_deref(), assignment.as_deref()) {
                    self.following = Following::default();
                }
                (since, acts, previous) = (Instant::now(), 0, assignment.clone());
            }
            let watched = assignment.as_ref().is_some_and(|it| it.order.awaits_positions);
            let pause = match self.step(&mut session, assignment.as_deref()).await {
                Ok((_, Progress::Acted)) => {
                    acts += 1;
                    if acts < 10 {
                        continue;
                    }
                    ALERT
                }
                Ok((reading, Progress::Waiting(finding))) => {
                    acts = 0;
                    self.report(assignment, reading, finding);
                    soon(since, ALERT)
                }
                Ok((reading, Progress::Settled(finding))) => {
                    acts = 0;
                    self.report(assignment, reading, finding);
                    let at_ease = agent.rest().map_or(AT_EASE, |pace| AT_EASE.max(pace * 2));
                    if watched { soon(since, ALERT) } else { at_ease }
                }
                Err(error) => {
                    (session, self.is_barred) = (None, false);
                    agent.stumble(&error);
                    self.coax(assignment.as_deref());
                    soon(since, ALERT)
                }
            };
            let _ = timeout(pause, agent.nudge.notified()).await;
        }
    }

    async fn step(
        &mut self,
        session: &mut Option<Box<dyn Session>>,
        assignment: Option<&Assignment>,
    ) -> Result<(Reading, Progress), Error> {
        let session = match session {
            Some(open) => open,
            None => {
                let data = self.agent.volume.borrow().data();
                session.insert(self.agent.replicated()?.session(&data).await?)
            }
        };
        let session = session.as_mut();
        let reading = session.read(assignment.map_or(0, |it| it.order.epoch)).await?;
        let is_detached = reading.link() == Link::Stopped;
        if is_detached != self.agent.facts().detached_since.is_some() {
            self.agent.note(|facts| facts.detached_since = is_detached.then(Instant::now));
        }
        self.harmless.examine(session, &reading.position, assignment).await?;
        // What is saved of data that is about to go must be all of it.
        let is_doomed = assignment.is_some_and(|it| self.is_doomed(it)) && !reading.has_backlog();
        if is_doomed != self.is_barred && (self.is_barred || !reading.writable) {
            session.bar_writes(is_doomed).await?;
            self.is_barred = is_doomed;
            return Ok((reading, Progress::Acted));
        }
        let progress = match assignment.filter(|_| !self.agent.winds_down()).map(|a| (a, &a.role)) {
            Some((assignment, Role::Primary(terms))) => {
                self.ready_at = None;
                self.lead(session, &reading, assignment, terms).await?
            }
            Some((assignment, &Role::Replica { source, acknowledge })) => {
                self.follow(session, &reading, assignment, source, acknowledge).await?
            }
            _ => self.fence(session, &reading, assignment).await?,
        };
        Ok((reading, progress))
    }

    /// Whether the member has transactions of its own, and its data is to be replaced.
    fn is_doomed(&self, assignment: &Assignment) -> bool {
        let is_copied = |order: &CopyOrder| self.agent.volume.borrow().has_copied(order.number);
        let tail = match &assignment.role {
            Role::Copy(order) if !is_copied(order) => &order.tail,
            Role::Erase { tail } => tail,
            _ => return assignment.order.errant.is_some() && assignment.order.is_rebuilt,
        };
        !tail.is_empty()
    }

    fn report(&self, assignment: Option<Rc<Assignment>>, reading: Reading, finding: Finding) {
        self.agent.note(|facts| {
            facts.harmless = self.harmless.transactions();
            facts.file_report(assignment, reading.version, reading.position, finding)
        });
    }

    fn coax(&mut self, assignment: Option<&Assignment>) {
        let agent = &self.agent;
        if agent.facts().report().is_some() {
            return;
        }
        let primary = assignment
            .and_then(|it| it.peers.get(&it.order.primary().filter(|it| *it != agent.member)?));
        let data = agent.volume.borrow().data();
        match agent.replicated().and_then(|engine| engine.assist_startup(&data, primary)) {
            Ok(why) if why.is_some() || self.is_stranded => {
                self.is_stranded = why.is_some();
                agent.note(|facts| facts.start_problem = why);
            }
            Ok(_) => {}
            Err(error) => tracing::debug!("{error}"),
        }
    }

    /// Starts the applier if it has stopped. Gives its error once it has failed again at the same
    /// place: one failure may be a lock or a kill.
    pub(crate) async fn keep_applying(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
    ) -> Result<Option<String>, Error> {
        let applied = reading.position.applied.count();
        let starts =
            self.applier_starts.filter(|&(_, at, _)| at == applied && reading.has_backlog());
        let Some(upstream) = reading.upstream.as_ref().filter(|upstream| !upstream.applying) else {
            return Ok(None);
        };
        let count = starts.map_or(0, |(_, _, count)| count);
        let failure = upstream.applier_error.clone().filter(|_| count >= 2);
        if failure.is_none() || starts.is_some_and(|(at, ..)| at.elapsed() >= APPLIER_RETRY) {
            self.applier_starts = Some((Instant::now(), applied, count + 1));
            if let Err(error) = session.start_applying().await {
                return match error {
                    Error::Statement { message, .. } if count >= 2 => Ok(Some(message)),
                    other => Err(other),
                };
            }
        }
        Ok(failure)
    }

    /// How bad the failure is that [`Duty::keep_applying`] gave.
    pub(crate) fn applier_breakage(&self) -> ReplicationFailure {
        match self.applier_starts {
            Some((.., count)) if count >= APPLIER_TRIES => ReplicationFailure::ApplierStuck,
            _ => ReplicationFailure::ApplierFailed,
        }
    }

    /// The next value of `ready_at` for a member that is not attached. It stays ready while its
    /// primary is replaced, but not once its data may be older than `max_lag`.
    fn stay_ready(&mut self, assignment: &Assignment) -> Option<Instant> {
        let (since, order) = (self.ready_at?, &assignment.order);
        // There is no primary, so no newer data either.
        if order.is_fencing {
            self.current_at = Instant::now();
        }
        // A silent primary passes for a present one until `detect_after` is over.
        let allowed = assignment.max_lag.saturating_sub(assignment.detect_after).max(REATTACH);
        if self.current_at.elapsed() > allowed {
            return None;
        }
        let awaits_primary = !order.has_served
            || matches!(self.agent.contact(assignment), Contact::Refused | Contact::Silent);
        if awaits_primary {
            Some(Instant::now())
        } else {
            (since.elapsed() < REATTACH).then_some(since)
        }
    }

    /// Settles whether a member that does not lead is ready, and lets clients in only then.
    /// `current` says whether it keeps up, if it is attached.
    pub(crate) async fn serve_reads(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        assignment: Option<&Assignment>,
        current: Option<bool>,
    ) -> Result<bool, Error> {
        let fit = assignment.filter(|assignment| {
            assignment.order.may_serve_reads && !crate::quarantine::is_marked(&self.agent)
        });
        self.ready_at = match (fit, current) {
            (None, _) | (_, Some(false)) => None,
            (_, Some(true)) => {
                self.current_at = Instant::now();
                Some(self.current_at)
            }
            (Some(assignment), None) => self.stay_ready(assignment),
        };
        let ready = self.ready_at.is_some();
        if reading.online != ready {
            session.set_online(ready).await?;
        }
        Ok(ready)
    }
}

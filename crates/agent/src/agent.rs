//! What the parts of the agent share, and the observation that is made from it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use jiff::Timestamp;
use quorate_api::{History, Ordinal, Settings};
use quorate_engines::{Backups, Driver, Error, GroupEngine, ReplicatedEngine, SqlServer};
use quorate_protocol::{
    Activity, Answer, Assignment, Contact, GroupState, Observation, OpaqueRecord, PROTOCOL,
    Position, Question, Replication, ReplicationFailure, Role, Server, SettingsState, TaskStatus,
    Tasks, Warning,
};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::comparison::Comparisons;
use crate::contact::Touch;
use crate::group::{self, Part};
use crate::host::Host;
use crate::keys::{self, Keyed, Keys};
use crate::pulse::{BEAT, Pulse, resting_pace};
use crate::space::Room;
use crate::streams::Inbox;
use crate::tasks::FailedRestore;
use crate::tuning::Task;
use crate::volume::Volume;

/// How long a reading stands for the server.
const FRESH: Duration = Duration::from_millis(1250);

/// How long after an assignment the agent stays alert. It is longer than any deadline of a fence.
const VIGIL: Duration = Duration::from_secs(3);

/// What a cut-off asynchronous primary gets, beyond `detect_after`, to fence itself.
const QUIET_MARGIN: Duration = Duration::from_secs(1);

/// How long a warning stays in the observations, so that an operator which reconnects still gets it.
const WARNING_KEPT: Duration = Duration::from_secs(60);

/// Observations have a size limit, so a warning's message is cut to this many bytes.
const LONGEST_WARNING: usize = 1000;

/// What a reading of the server says about its role.
#[derive(Clone)]
pub(crate) struct Finding {
    pub(crate) confirmed: bool,
    /// There is none for a member that neither leads nor follows.
    pub(crate) activity: Option<Activity>,
    pub(crate) breakage: Option<ReplicationFailure>,
    pub(crate) ready: bool,
    pub(crate) problem: Option<String>,
}

/// A finding, with the reading and the assignment that it came from.
pub(crate) struct Report {
    pub(crate) assignment: Option<Rc<Assignment>>,
    pub(crate) at: Instant,
    pub(crate) position: Position,
    pub(crate) finding: Finding,
}

/// The server process, from its start to its exit.
pub(crate) struct Life {
    pub(crate) pid: Option<u32>,
    /// The revision of the record that it was started under.
    pub(crate) started_under: u64,
    /// What it was started with, or told since.
    pub(crate) settings: Settings,
    /// The settings that it would have had, if the server had started on them, and its last words.
    pub(crate) fatal: Option<(Settings, String)>,
    pub(crate) tuning: Option<(Task, SettingsState)>,
    /// There is none until it takes connections.
    pub(crate) report: Option<Report>,
    /// Why the last step toward its role failed.
    pub(crate) obstacle: Option<String>,
    pub(crate) keyed: Keyed,
}

/// All that the parts of the agent have found out.
#[derive(Default)]
pub(crate) struct Facts {
    pub(crate) life: Option<Life>,
    pub(crate) version: Option<String>,
    /// Why the server does not start.
    pub(crate) start_problem: Option<String>,
    /// Why data cannot be made or copied.
    pub(crate) supply_problem: Option<String>,
    pub(crate) failed_restore: Option<FailedRestore>,
    /// Why the last assignment could not be stored.
    pub(crate) store_problem: Option<String>,
    pub(crate) cramped: bool,
    pub(crate) saved: History,
    pub(crate) unlogged: History,
    pub(crate) filling: Option<BTreeSet<Ordinal>>,
    /// What was heard from the primary of that epoch.
    pub(crate) contact: Option<(u64, Ordinal, Contact)>,
    pub(crate) saw_primary: bool,
    /// What the primary of that epoch holds and cannot send.
    pub(crate) primary_purged: Option<(u64, History)>,
    /// See [`Observation::harmless`].
    pub(crate) harmless: History,
    warnings: Vec<(Instant, Warning)>,
    /// On a primary, what it knows of each other member.
    pub(crate) touch: BTreeMap<Ordinal, Touch>,
    /// Since when the server is known not to receive.
    pub(crate) detached_since: Option<Instant>,
    pub(crate) part: Part,
    /// What the operator last asked of it. They hold credentials, and so are never stored.
    pub(crate) tasks: Tasks,
    pub(crate) news: TaskStatus,
    /// A folder that is no place for an archive.
    pub(crate) transient: Option<std::path::PathBuf>,
    /// When its last whole round of archiving logs began.
    pub(crate) shipped: Option<Instant>,
    /// When a round was last asked for.
    pub(crate) hurried: Cell<Option<Instant>>,
}

impl Facts {
    /// The last word on the server, while it runs.
    pub(crate) fn report(&self) -> Option<&Report> {
        self.life.as_ref()?.report.as_ref()
    }

    /// Drops what is known of data that was being made.
    pub(crate) fn forget_supply(&mut self) {
        (self.supply_problem, self.failed_restore, self.news.restore) = (None, None, None);
    }

    pub(crate) fn file_report(
        &mut self,
        assignment: Option<Rc<Assignment>>,
        version: String,
        position: Position,
        finding: Finding,
    ) {
        (self.version, self.start_problem) = (Some(version), None);
        if let Some(life) = &mut self.life {
            life.report = Some(Report { assignment, at: Instant::now(), position, finding });
            life.obstacle = None;
        }
    }
}

pub(crate) struct Agent {
    pub(crate) member: Ordinal,
    pub(crate) host: Rc<dyn Host>,
    driver: Driver,
    pub(crate) engine: Rc<dyn SqlServer>,
    pub(crate) volume: RefCell<Volume>,
    pub(crate) keys: Keys,
    pub(crate) pulse: Pulse,
    /// Makes the keeper take its next step now.
    pub(crate) nudge: Notify,
    pub(crate) room: watch::Sender<Option<Room>>,
    pub(crate) comparisons: Comparisons,
    facts: RefCell<Facts>,
    stopping: Cell<bool>,
    assigned: Cell<Instant>,
    changed: Notify,
    observation: watch::Sender<Option<Observation<OpaqueRecord>>>,
}

impl Agent {
    pub(crate) fn new(
        member: Ordinal,
        host: Rc<dyn Host>,
        driver: Driver,
        engine: Rc<dyn SqlServer>,
        volume: Volume,
        keys: Keys,
    ) -> Self {
        let agent = Self {
            member,
            host,
            driver,
            engine,
            volume: volume.into(),
            keys,
            pulse: Pulse::new(),
            nudge: Notify::new(),
            room: watch::Sender::new(None),
            comparisons: Comparisons::default(),
            facts: RefCell::default(),
            stopping: Cell::new(false),
            assigned: Instant::now().into(),
            changed: Notify::new(),
            observation: watch::Sender::new(None),
        };
        agent.note(|facts| facts.detached_since = Some(Instant::now()));
        agent
    }

    pub(crate) fn replicated(&self) -> Result<&dyn ReplicatedEngine, Error> {
        match &self.driver {
            Driver::Replicated(engine) => Ok(&**engine),
            _ => Err(Error::Unsupported("replicas")),
        }
    }

    pub(crate) fn grouped(&self) -> Option<&dyn GroupEngine> {
        match &self.driver {
            Driver::Group(engine) => Some(&**engine),
            _ => None,
        }
    }

    pub(crate) fn backups(&self) -> Result<&dyn Backups, Error> {
        self.engine.backups().ok_or(Error::Unsupported("backups"))
    }

    pub(crate) fn assignment(&self) -> Option<Rc<Assignment>> {
        self.volume.borrow().assignment()
    }

    pub(crate) fn settings(&self) -> Settings {
        self.assignment().map(|assignment| assignment.settings().clone()).unwrap_or_default()
    }

    pub(crate) fn facts(&self) -> std::cell::Ref<'_, Facts> {
        self.facts.borrow()
    }

    /// Changes the facts, and tells the operators and all who wait.
    pub(crate) fn note(&self, change: impl FnOnce(&mut Facts)) {
        change(&mut self.facts.borrow_mut());
        let observation = Some(self.observe());
        self.observation.send_if_modified(|sent| std::mem::replace(sent, observation) != *sent);
        self.changed.notify_waiters();
    }

    /// Waits until `check` gives something. It is asked at each change, and at each beat.
    pub(crate) async fn when<T>(&self, check: impl FnMut() -> Option<T>) -> T {
        crate::pulse::when(&self.changed, check).await
    }

    pub(crate) async fn until(&self, mut holds: impl FnMut() -> bool) {
        self.when(|| holds().then_some(())).await;
    }

    /// Keeps up with what changes by time alone.
    pub(crate) async fn tick(&self) -> Infallible {
        loop {
            self.pulse.beat_after(self.rest().unwrap_or(BEAT)).await;
            self.note(|facts| facts.warnings.retain(|(at, _)| at.elapsed() < WARNING_KEPT));
        }
    }

    /// Tells users of something in the server, in the log and as an event.
    pub(crate) fn warn(&self, reason: &str, mut message: String) {
        const MOST_KEPT: usize = 20;
        tracing::warn!("{message}");
        message.truncate(message.floor_char_boundary(LONGEST_WARNING));
        let warning = Warning { at: Timestamp::now(), reason: reason.to_owned(), message };
        self.note(|facts| {
            facts.warnings.push((Instant::now(), warning));
            facts.warnings.drain(..facts.warnings.len().saturating_sub(MOST_KEPT));
        });
    }

    /// The slower pace that it may keep, if nothing is under way and no deadline runs.
    pub(crate) fn rest(&self) -> Option<Duration> {
        let assignment = self.assignment()?;
        let is_calm = self.observation.borrow().as_ref().is_some_and(|it| it.confirmed && it.ready);
        // A successor counts on an asynchronous primary to fence itself by the clock.
        let is_timed =
            matches!(&assignment.role, Role::Primary(terms) if !terms.quorum.synchronous);
        (is_calm && !is_timed && !self.is_stopping() && self.assigned.get().elapsed() > VIGIL)
            .then(|| resting_pace(assignment.detect_after))
    }

    /// Changes a fact that is in no observation, and that nobody waits for.
    pub(crate) fn jot(&self, change: impl FnOnce(&mut Facts)) {
        change(&mut self.facts.borrow_mut());
    }

    pub(crate) fn stop(&self) {
        self.stopping.set(true);
        self.nudge.notify_one();
        self.changed.notify_waiters();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.get()
    }

    /// Whether the server is to be fenced and then ended: for good, or for its turn to restart.
    pub(crate) fn winds_down(&self) -> bool {
        let restart_below = self.assignment().and_then(|it| it.order.restart_below);
        let started_under = self.facts().life.as_ref().map(|life| life.started_under);
        self.is_stopping() || started_under.zip(restart_below).is_some_and(|(at, below)| at < below)
    }

    /// Notes why a step toward the role failed.
    pub(crate) fn stumble(&self, error: &Error) {
        // A server that is starting or dying has no socket, and its exit will tell the rest.
        if matches!(error, Error::Refused | Error::Connect(_) | Error::Files(_)) {
            return;
        }
        let text = Some(error.to_string());
        self.note(|facts| {
            if let Some(life) = facts.life.as_mut().filter(|life| life.obstacle != text) {
                tracing::warn!("{error}");
                if life.report.is_none() {
                    facts.start_problem.clone_from(&text);
                }
                life.obstacle = text;
            }
        });
    }

    /// What it hears from the primary of that assignment.
    pub(crate) fn contact(&self, assignment: &Assignment) -> Contact {
        let order = &assignment.order;
        let current = self.facts().contact.filter(|&(epoch, primary, _)| {
            epoch == order.epoch && Some(primary) == order.primary()
        });
        current.map_or(Contact::Unknown, |(_, _, contact)| contact)
    }

    fn observe(&self) -> Observation<OpaqueRecord> {
        let (volume, facts) = (self.volume.borrow(), self.facts());
        let assignment = volume.assignment();
        let assigned = assignment.as_deref();
        let role = assigned.map(|assignment| &assignment.role);
        let detect_after = assigned.map(|assignment| assignment.detect_after);
        let life = facts.life.as_ref();
        let last = facts.report();
        let server = match last {
            _ if !volume.has_data() => Server::Empty,
            Some(_) => Server::Running,
            None => Server::Down,
        };

        // What was found under another epoch or duty says nothing about this one.
        let relevant = last.filter(|report| continues(report.assignment.as_deref(), assigned));
        let fresh = relevant.filter(|report| report.at.elapsed() < FRESH);
        let confirmed = match fresh {
            Some(report) => report.finding.confirmed && report.assignment == assignment,
            None => server == Server::Empty && role == Some(&Role::Fenced),
        };
        // A slow answer is no reason to move clients away. No answer for `detect_after` is.
        let patience = FRESH + detect_after.unwrap_or_default();
        let answers = last.filter(|report| report.at.elapsed() < patience);
        let has_same_role = relevant.and_then(|it| Some(&it.assignment.as_ref()?.role)) == role;
        let copying = matches!(role, Some(Role::Copy(order)) if !volume.has_copied(order.number));
        let activity = match (role, relevant.and_then(|report| report.finding.activity)) {
            _ if copying => Activity::Copying,
            (Some(Role::Primary(_)), _) if last.is_none() => Activity::Resigned,
            // A replica that gets or loses its vote is about to attach again.
            (_, Some(Activity::Following { lag, .. })) if !has_same_role => {
                Activity::Following { receiving: false, lag }
            }
            (_, Some(activity)) => activity,
            (_, None) => {
                let since = facts.detached_since.zip(detect_after);
                let quiet = since.is_some_and(|(at, limit)| at.elapsed() >= limit + QUIET_MARGIN);
                Activity::Detached { quiet }
            }
        };
        let marked = volume.has_data() && crate::quarantine::is_marked(self);
        let mute = last.is_some() && answers.is_none();
        let leads = matches!(activity, Activity::Leading { .. });
        let locked_out = leads && life.is_some_and(|life| life.keyed.is_locked_out);
        let problem = (facts.store_problem.clone())
            .or_else(|| facts.supply_problem.clone())
            .or_else(|| facts.failed_restore.as_ref()?.problem_of(assigned?.generation))
            .or_else(|| facts.start_problem.clone())
            .or_else(|| last.and(life).and_then(|life| life.obstacle.clone()))
            .or_else(|| mute.then(|| "the server does not answer".to_owned()))
            .or_else(|| relevant.and_then(|report| report.finding.problem.clone()))
            .or_else(|| locked_out.then(|| keys::REFUSED.to_owned()));
        let sighting = group::sight(self, &facts, answers.is_some());
        let (membership, recovered) = sighting.map(|it| (it.membership, it.position)).unzip();
        let is_halted = membership.as_ref().is_some_and(|it| it.state == GroupState::Halted);

        Observation {
            self_managed: None,
            protocol: PROTOCOL,
            member: self.member,
            disk: volume.disk(),
            record: assigned.map(|assignment| assignment.record.clone()),
            generation: assigned.map(|assignment| assignment.generation),
            confirmed: confirmed || is_halted,
            server,
            membership,
            replication: Replication {
                position: fresh.map(|report| report.position.clone()).or(recovered.flatten()),
                activity,
                failure: relevant.and_then(|report| report.finding.breakage),
                contact: assigned.map_or(Contact::Unknown, |assignment| self.contact(assignment)),
                saw_primary: facts.saw_primary,
            },
            ready: !copying && !marked && answers.is_some_and(|report| report.finding.ready),
            problem,
            settings: (life.and_then(|life| life.tuning.as_ref()))
                .filter(|(task, _)| Some(task) == assigned.map(Task::of).as_ref())
                .map_or(SettingsState::Unknown, |(_, tuning)| tuning.clone()),
            started_under: life.map_or(0, |life| life.started_under),
            volume_filling: facts.filling.clone(),
            has_quarantine_file: marked,
            saved: facts.saved.clone(),
            unlogged: facts.unlogged.clone(),
            harmless: last.map(|_| facts.harmless.clone()).unwrap_or_default(),
            warnings: facts.warnings.iter().map(|(_, warning)| warning.clone()).collect(),
            conflicting: volume.clash().clone(),
            room_for_copy: !facts.cramped,
            version: facts.version.clone(),
            pid: life.and_then(|life| life.pid),
            credentials: keys::news(&self.keys, life.map(|life| &life.keyed)),
            tasks: (facts.news != TaskStatus::default()).then(|| facts.news.clone().into()),
        }
    }
}

/// Whether two assignments ask for the same kind of role in the same epoch.
pub(crate) fn continues(old: Option<&Assignment>, new: Option<&Assignment>) -> bool {
    let kind = |a: &Assignment| (a.order.epoch, std::mem::discriminant(&a.role));
    old.map(kind) == new.map(kind)
}

impl Inbox for Agent {
    fn deliver(&self, offered: Assignment) {
        let mut volume = self.volume.borrow_mut();
        if !volume.welcomes(self.member, &offered, &|data| self.engine.holds_data(data)) {
            return;
        }
        let (epoch, revision) = (offered.order.epoch, offered.order.revision);
        tracing::info!(epoch, revision, "assigned: {}", describe(&offered.role));
        let mut facts = self.facts.borrow_mut();
        if volume.assignment().is_some_and(|old| old.settings() != offered.settings()) {
            // The new settings have not failed yet.
            (facts.start_problem, facts.supply_problem) = (None, None);
        }
        let failure = volume.assign(offered).err();
        facts.store_problem = failure.map(|error| format!("cannot store its assignment: {error}"));
        drop((volume, facts));
        self.assigned.set(Instant::now());
        self.nudge.notify_one();
        self.changed.notify_waiters();
        // A running server is read at once, and that reading carries the news.
        if self.facts().report().is_none() {
            self.note(|_| {});
        }
    }

    fn entrust(&self, tasks: Tasks) {
        self.note(|facts| facts.tasks = tasks);
    }

    fn answer(self: Rc<Self>, question: Question) -> LocalBoxFuture<'static, Answer> {
        Box::pin(async move {
            let answer = crate::questions::answer(&self, question).await;
            answer.unwrap_or_else(|error| Answer::Failed(error.to_string()))
        })
    }

    fn observations(&self) -> watch::Receiver<Option<Observation<OpaqueRecord>>> {
        self.observation.subscribe()
    }
}

fn describe(role: &Role) -> String {
    match role {
        Role::Initialise => "make the first data".to_owned(),
        Role::Fenced => "stay fenced".to_owned(),
        Role::Primary(terms) if terms.paused => "pause".to_owned(),
        Role::Primary(terms) => format!("lead, with {} of its replicas", terms.quorum.acks),
        Role::Replica { source, .. } => format!("follow member {}", source.0),
        Role::Copy(order) if order.rewind => format!("rewind to member {}", order.donor.0),
        Role::Copy(order) => format!("copy member {}", order.donor.0),
        Role::SelfManaged => "serve".to_owned(),
        Role::Erase { .. } => "erase the data".to_owned(),
    }
}

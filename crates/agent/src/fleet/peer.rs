//! What the parts of a fleet's agent share, and the observation that is made from it.

use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use quorate_api::{History, Protection, SelfManaged, Settings, StartupConfig};
use quorate_engines::{Health, SelfManagedEngine};
use quorate_protocol::{
    Activity, Answer, Assignment, Contact, CredentialStatus, Effects, Launch, Observation,
    OpaqueRecord, PROTOCOL, Question, Replication, SelfManagedStatus, Server, SettingsState,
    TaskStatus, Tasks, Topology,
};
use rustix::process::Signal;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::host::{Host, System};
use crate::keys::Keys;
use crate::process::Parent;
use crate::space::{self, Room};
use crate::streams::Inbox;
use crate::volume::Volume;

/// How long a reading stands for the server. One that collects its garbage is silent for seconds.
const FRESH: Duration = Duration::from_secs(10);
/// How long a server keeps its clients while it is cut off, as all are when an ensemble elects.
const GRACE: Duration = Duration::from_secs(3);
/// How long routes take to follow, and requests to end: on this machine, and through a Service.
const DRAIN: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(6)];
const TICK: Duration = Duration::from_millis(200);

/// The server process, from its start to its exit.
pub(super) struct Life {
    pub pid: Option<u32>,
    /// The revision of the record that it was started under.
    pub started_under: u64,
    pub settings: Settings,
    pub outfit: StartupConfig,
    /// The settings that it would have had, if the server had run on them, and why it did not.
    pub fatal: Option<(Settings, String)>,
    /// There are none until it answers.
    pub vitals: Option<(Instant, Health)>,
    pub live_at: Option<Instant>,
    /// How it stands to the settings that it was started with.
    pub verdict: Option<Result<(), String>>,
    pub keys: CredentialStatus,
}

impl Life {
    fn fresh_vitals(&self) -> Option<&Health> {
        self.vitals.as_ref().filter(|(at, _)| at.elapsed() < FRESH).map(|(_, vitals)| vitals)
    }

    fn tuning(&self, assignment: &Assignment, lacks: Option<&str>) -> SettingsState {
        let wanted = assignment.settings();
        let fatal = self.fatal.as_ref().filter(|(settings, _)| settings == wanted);
        let mut due =
            fleet_of(assignment).map_or(Vec::new(), |it| self.outfit.lacks(&it.startup_config));
        due.extend(changed(&self.settings, wanted).filter(|_| fatal.is_none()));
        due.extend(lacks.map(str::to_owned));
        match (&self.verdict, fatal) {
            _ if !due.is_empty() => SettingsState::NeedsRestart(due),
            (None, _) => SettingsState::Unknown,
            (_, Some((_, words))) | (Some(Err(words)), _) => SettingsState::Refused(words.clone()),
            (Some(Ok(())), None) => SettingsState::Applied,
        }
    }
}

fn changed<'a>(old: &'a Settings, new: &'a Settings) -> impl Iterator<Item = String> + 'a {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter(|name| old.get(*name) != new.get(*name)).cloned()
}

pub(super) fn fleet_of(assignment: &Assignment) -> Option<&SelfManaged> {
    assignment.order.self_managed.as_deref()
}

/// All that the parts of the agent have found out.
#[derive(Default)]
pub(super) struct Facts {
    pub life: Option<Life>,
    pub version: Option<String>,
    /// Why the server does not start, or cannot be read.
    pub server_problem: Option<String>,
    pub chart_problem: Option<String>,
    store_problem: Option<String>,
    is_filling: bool,
    /// Whether the agent was told to stop, and whether the server now is to.
    pub is_leaving: bool,
    pub is_stopping: bool,
    closed_at: Option<Instant>,
    pub chart: Option<(Instant, Topology)>,
    pub failures: BTreeMap<String, String>,
    /// They hold credentials, and so are never stored.
    pub tasks: Tasks,
    pub news: TaskStatus,
    /// What it has restored, in the record's words.
    pub restored: Option<String>,
    /// Why the restore failed, and the generation that asked for it.
    pub failed_restore: Option<(i64, String)>,
}

pub(super) struct Peer {
    pub launch: Launch,
    pub engine: Rc<dyn SelfManagedEngine>,
    pub volume: RefCell<Volume>,
    pub keys: Keys,
    pub room: watch::Sender<Option<Room>>,
    /// How far the servers have come with their protections, once there is an assignment.
    pub protection: watch::Sender<Option<Protection>>,
    facts: RefCell<Facts>,
    changed: Notify,
    observation: watch::Sender<Option<Observation<OpaqueRecord>>>,
}

impl Peer {
    pub fn new(
        launch: Launch,
        engine: Rc<dyn SelfManagedEngine>,
        volume: Volume,
        keys: Keys,
    ) -> Self {
        let (room, protection, facts, changed, observation) = Default::default();
        let peer = Self {
            launch,
            engine,
            volume: volume.into(),
            keys,
            room,
            protection,
            facts,
            changed,
            observation,
        };
        peer.note(|_| {});
        peer
    }

    pub fn assignment(&self) -> Option<Rc<Assignment>> {
        self.volume.borrow().assignment()
    }

    pub fn facts(&self) -> Ref<'_, Facts> {
        self.facts.borrow()
    }

    /// Changes the facts, and tells the operators and all who wait.
    pub fn note(&self, change: impl FnOnce(&mut Facts)) {
        let assignment = self.assignment();
        let fleet = assignment.as_deref().and_then(fleet_of);
        self.protection.send_replace(fleet.map(|fleet| fleet.startup_config.protection));
        let mut facts = self.facts.borrow_mut();
        change(&mut facts);
        let is_closed =
            facts.is_leaving || fleet.is_some_and(|it| it.is_closed(self.launch.member));
        facts.closed_at = facts.closed_at.or(Some(Instant::now())).filter(|_| is_closed);
        drop(facts);
        let observation = Some(self.observe());
        self.observation.send_if_modified(|sent| std::mem::replace(sent, observation) != *sent);
        self.changed.notify_waiters();
    }

    /// Waits until `check` gives something. It is asked at each change, and at each tick.
    pub async fn when<T>(&self, check: impl FnMut() -> Option<T>) -> T {
        crate::pulse::when(&self.changed, check).await
    }

    pub async fn until(&self, mut holds: impl FnMut() -> bool) {
        self.when(|| holds().then_some(())).await;
    }

    /// Keeps up with what changes by time alone.
    pub async fn tick(&self) -> Infallible {
        let beat = async {
            loop {
                sleep(TICK).await;
                self.note(|_| {});
            }
        };
        let room = async {
            loop {
                let asked = self.when(|| self.assignment()).await.volume_bytes;
                let root = self.volume.borrow().root().to_owned();
                if let Some(space) = space::of_volume(root, asked).await {
                    self.room.send_replace(Some(space.room()));
                    self.note(|facts| facts.is_filling = space.is_filling(facts.is_filling));
                }
                sleep(FRESH).await;
            }
        };
        tokio::select! { never = beat => never, never = room => never }
    }

    pub fn is_live(&self) -> bool {
        self.facts().life.as_ref().and_then(Life::fresh_vitals).is_some_and(|vitals| vitals.live)
    }

    pub fn is_drained(&self) -> bool {
        let needed = DRAIN[usize::from(self.launch.hands_over)];
        self.facts().closed_at.is_some_and(|at| at.elapsed() >= needed)
    }

    fn observe(&self) -> Observation<OpaqueRecord> {
        let (volume, facts) = (self.volume.borrow(), self.facts());
        let assignment = volume.assignment();
        let life = facts.life.as_ref();
        let Health { live, healthy: whole, is_leader: leads, damage, .. } =
            life.and_then(Life::fresh_vitals).cloned().unwrap_or_default();
        let server = match life.and_then(|life| life.vitals.as_ref()) {
            _ if !volume.has_data() => Server::Empty,
            Some(_) => Server::Running,
            None => Server::Down,
        };
        let order = assignment.as_ref().map(|assignment| &assignment.order);
        let generation = assignment.as_ref().map(|assignment| assignment.generation);
        let chart = facts.chart.as_ref().filter(|(at, _)| at.elapsed() < FRESH / 2);
        let post = SelfManagedStatus {
            live,
            healthy: whole,
            is_leader: leads,
            drained: self.is_drained(),
            restored: facts.restored.is_some()
                && order.is_some_and(|it| it.restored == facts.restored),
            topology: chart
                .map(|(_, chart)| Topology { failures: facts.failures.clone(), ..chart.clone() }),
        };
        let is_mute = server == Server::Running && life.and_then(Life::fresh_vitals).is_none();
        let failed_restore =
            facts.failed_restore.as_ref().filter(|(of, _)| Some(*of) == generation);
        let problem = (facts.store_problem.clone())
            .or_else(|| facts.server_problem.clone())
            .or_else(|| is_mute.then(|| "the server does not answer".to_owned()))
            .or_else(|| {
                let cure = "correct the cause, and restart it. If its files are damaged and another \
                    member has that shard active, \"quorate rebuild\" copies it from there";
                damage.map(|it| format!("{it}; {cure}"))
            })
            .or_else(|| facts.chart_problem.clone())
            .or_else(|| {
                failed_restore.map(|(_, why)| format!("it cannot restore the data: {why}"))
            });
        let was_live = life.and_then(|life| life.live_at).is_some_and(|at| at.elapsed() < GRACE);
        let lacks = life.and_then(|_| self.engine.needs_restart_for());
        let expiry = self.keys.borrow().server.expiry(jiff::Timestamp::now());
        let known = if lacks.is_some() { 0 } else { self.keys.borrow().serial };
        Observation {
            protocol: PROTOCOL,
            member: self.launch.member,
            disk: volume.disk(),
            record: assignment.as_ref().map(|assignment| assignment.record.clone()),
            generation,
            confirmed: live,
            server,
            replication: Replication {
                position: None,
                activity: Activity::Detached { quiet: false },
                failure: None,
                contact: Contact::Unknown,
                saw_primary: false,
            },
            membership: None,
            self_managed: Some(post.into()),
            ready: (live || was_live)
                && facts.closed_at.is_none()
                && order.is_some_and(|it| it.bootstrapped),
            problem,
            settings: life
                .zip(assignment.as_deref())
                .map_or(SettingsState::Unknown, |(life, it)| life.tuning(it, lacks)),
            started_under: life.map_or(0, |life| life.started_under),
            volume_filling: facts.is_filling.then(BTreeSet::new),
            has_quarantine_file: false,
            saved: History::default(),
            unlogged: History::default(),
            harmless: History::default(),
            warnings: Vec::new(),
            conflicting: History::default(),
            room_for_copy: true,
            version: facts.version.clone(),
            pid: life.and_then(|life| life.pid),
            credentials: CredentialStatus {
                known,
                expiry,
                ..life.map(|life| life.keys.clone()).unwrap_or_default()
            },
            tasks: (facts.news != TaskStatus::default()).then(|| facts.news.clone().into()),
        }
    }
}

impl Parent for Peer {
    fn host(&self) -> &dyn Host {
        &System
    }

    fn share_lock(&self) -> io::Result<File> {
        self.volume.borrow().share_lock()
    }

    fn stop_signal(&self) -> Signal {
        Signal::TERM
    }

    fn overhear<'a>(&self, line: &'a str) -> Option<&'a str> {
        self.engine.parse_error(line.trim_end())
    }
}

impl Inbox for Peer {
    fn deliver(&self, offered: Assignment) {
        let mut volume = self.volume.borrow_mut();
        if !volume.welcomes(self.launch.member, &offered, &|data| self.engine.holds_data(data)) {
            return;
        }
        let outfit = |it: &Assignment| fleet_of(it).map(|it| it.startup_config.clone());
        let is_untried = (volume.assignment()).is_some_and(|old| {
            old.settings() != offered.settings() || outfit(&old) != outfit(&offered)
        });
        let failure = volume.assign(offered).err();
        drop(volume);
        self.note(|facts| {
            facts.server_problem.take_if(|_| is_untried);
            facts.store_problem =
                failure.map(|error| format!("cannot store its assignment: {error}"));
        });
    }

    fn entrust(&self, tasks: Tasks) {
        self.note(|facts| facts.tasks = tasks);
    }

    fn answer(self: Rc<Self>, question: Question) -> LocalBoxFuture<'static, Answer> {
        Box::pin(async move {
            match (question, self.engine.backups()) {
                (Question::PreviewSettings(wanted), _) => {
                    let given =
                        self.assignment().map(|it| it.settings().clone()).unwrap_or_default();
                    Answer::SettingsPreview(Effects {
                        at_restart: changed(&given, &wanted).collect(),
                        ..Effects::default()
                    })
                }
                (Question::CheckTables, Some(engine)) => engine
                    .check_tables()
                    .await
                    .map_or_else(|it| Answer::Failed(it.to_string()), Answer::TablesChecked),
                (Question::ListSaved, _) => Answer::Listed(Vec::new()),
                _ => Answer::Failed("this engine has nothing of that kind".to_owned()),
            }
        })
    }

    fn observations(&self) -> watch::Receiver<Option<Observation<OpaqueRecord>>> {
        self.observation.subscribe()
    }
}

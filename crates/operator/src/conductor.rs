//! One cluster's loop: gather what is known, store what the planner decides, and pass it on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use quorate_api::{
    Assignment, ClusterStatus, DatabaseCluster, EngineProfile, OperationPhase, OperationStatus,
    Ordinal, Phase, Record, Stage, Step,
};
use quorate_planner::{Goal, Report, View};
use tokio::sync::{SetOnce, mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsConnector;

use crate::announcer::Announcer;
use crate::dispatch::{Context, News, is_newer};
use crate::link::{self, Link, Observations};
use crate::placer::{self, Layout};
use crate::queue::Queue;
use crate::router::{self, Routing};
use crate::status::{self, Circumstances};
use crate::worker::Worker;
use crate::{Placement, PlatformError, StoreError, teardown};

/// Time alone can change a plan, as when a wait runs out.
const TICK: Duration = Duration::from_millis(200);
const IDLE_TICK: Duration = Duration::from_secs(5);

/// While writes are paused for less than this, only the record is worth a write to the store.
const HURRY: Duration = Duration::from_secs(1);

struct Conductor {
    context: Context,
    profile: &'static EngineProfile,
    cluster: DatabaseCluster,
    queue: Queue,
    placement: Result<Placement, PlatformError>,
    connector: Arc<SetOnce<TlsConnector>>,
    links: BTreeMap<Ordinal, Link>,
    observations: watch::Sender<Observations>,
    placer: Worker<Layout>,
    router: Worker<Routing>,
    announcer: Announcer,
    started: Instant,
    stage_began: Instant,
}

pub(crate) async fn run(
    context: Context,
    cluster: DatabaseCluster,
    mut inbox: mpsc::UnboundedReceiver<News>,
) {
    let engine = &cluster.spec.engine;
    let Some(profile) = context.profiles.iter().find(|profile| profile.name == engine) else {
        return tracing::error!(cluster = cluster.metadata.name, engine, "unknown engine");
    };
    let mut conductor = Conductor::start(context.clone(), profile, cluster).await;
    let mut observations = conductor.observations.subscribe();
    while conductor.cluster.metadata.deletion_timestamp.is_none() {
        let seen = observations.borrow_and_update().clone();
        match conductor.step(&seen).await {
            Ok(Progress::Stored) => {}
            Ok(Progress::Waiting) => conductor.wait(&mut inbox, &mut observations).await,
            Err(error) => conductor.read_again(&error).await,
        }
        while let Ok(news) = inbox.try_recv() {
            conductor.hear(news).await;
        }
    }
    let cluster = conductor.cluster.clone();
    drop(conductor);
    teardown::run(&context, &cluster).await;
}

enum Progress {
    /// Something was stored, and more may follow from it.
    Stored,
    Waiting,
}

impl Conductor {
    async fn start(
        context: Context,
        profile: &'static EngineProfile,
        cluster: DatabaseCluster,
    ) -> Self {
        let connector = Arc::new(SetOnce::new());
        Self {
            placement: context.platform.observe(&cluster).await,
            placer: placer::start(context.clone(), profile, connector.clone()),
            router: router::start(context.clone(), profile),
            announcer: Announcer::start(context.store.clone(), cluster.clone()),
            queue: Queue::default(),
            links: BTreeMap::new(),
            observations: watch::Sender::default(),
            started: Instant::now(),
            stage_began: Instant::now(),
            connector,
            context,
            profile,
            cluster,
        }
    }

    async fn wait(
        &mut self,
        inbox: &mut mpsc::UnboundedReceiver<News>,
        observations: &mut watch::Receiver<Observations>,
    ) {
        let ready = self.cluster.status.as_ref().is_some_and(|status| status.phase == Phase::Ready);
        let idle = ready && self.started.elapsed() > link::SILENCE;
        tokio::select! {
            Some(news) = inbox.recv() => self.hear(news).await,
            _ = observations.changed() => {}
            _ = self.placer.attempt.changed() => self.hear(News::Placement).await,
            _ = self.router.attempt.changed() => {}
            _ = self.connector.wait(), if !self.connector.initialized() => {}
            () = sleep(if idle { IDLE_TICK } else { TICK }) => self.hear(News::Placement).await,
        }
    }

    async fn hear(&mut self, news: News) {
        match news {
            News::Cluster(cluster) if is_newer(&cluster.metadata, &self.cluster.metadata) => {
                self.adopt(*cluster);
            }
            News::Cluster(_) => {}
            News::Operation(operation) => self.queue.insert(*operation),
            News::OperationGone(uid) => self.queue.remove(&uid),
            News::Placement => self.placement = self.context.platform.observe(&self.cluster).await,
        }
    }

    fn adopt(&mut self, cluster: DatabaseCluster) {
        let (old, new) = (self.cluster.record(), cluster.record());
        if old.map(|r| (r.epoch, &r.stage)) != new.map(|r| (r.epoch, &r.stage)) {
            self.stage_began = Instant::now();
        }
        // A record is rebuilt only from what the agents say after it was lost.
        if new.map(Record::stamp) < old.map(Record::stamp) {
            self.links.clear();
        }
        self.cluster = cluster;
    }

    /// A write that failed may have happened, so nothing more is planned from the old reading.
    async fn read_again(&mut self, error: &StoreError) {
        if !matches!(error, StoreError::Conflict(_)) {
            tracing::warn!(cluster = self.cluster.metadata.name, %error, "cannot store the status");
            sleep(TICK).await;
        }
        match self.context.store.cluster(&self.cluster.metadata.key()).await {
            Ok(Some(stored)) if stored.metadata.uid == self.cluster.metadata.uid => {
                self.adopt(stored)
            }
            _ => sleep(TICK).await,
        }
    }

    async fn step(&mut self, observations: &Observations) -> Result<Progress, StoreError> {
        let record = self.cluster.record().cloned();
        let spec = &self.cluster.spec;
        let goal = Goal {
            members: (0..spec.members).map(Ordinal).collect(),
            durability: spec.durability(),
        };
        let placed = self.placement.iter().flat_map(|placement| placement.members.keys());
        let existing: BTreeSet<_> = placed.copied().collect();
        let turn = self.queue.turn(record.as_ref());
        // Until each agent has had time to answer, its silence is no news to report or to act on.
        let informed = self.started.elapsed() > link::SILENCE
            || existing.iter().chain(&goal.members).all(|member| observations.contains_key(member));
        let acts = !self.cluster.is_paused();
        let view = View {
            goal: &goal,
            record: record.as_ref(),
            observations,
            existing: &existing,
            request: turn.request.as_ref().filter(|_| informed && acts),
            stage_age: self.stage_began.elapsed(),
        };
        let plan = quorate_planner::plan(&view);
        // Without a record, a volume that was not seen could hold the cluster's data.
        let may_plan = acts && (record.is_some() || self.placement.is_ok());
        self.pass_on(&view, acts);
        if let Some(next) = plan.record.as_ref().filter(|_| may_plan) {
            let same_stage = record.as_ref().is_some_and(|record| record.stage == next.stage);
            let stage_age = if same_stage { view.stage_age } else { Duration::ZERO };
            let view = View { record: Some(next), stage_age, ..view };
            let report = self.report(&view, quorate_planner::plan(&view).wait.as_ref());
            self.store(self.status(&view, &report)).await?;
            return Ok(Progress::Stored);
        }
        if record.as_ref().is_some_and(|record| is_hurried(record, view.stage_age)) {
            return Ok(Progress::Waiting);
        }
        let report = self.report(&view, plan.wait.as_ref());
        let status = self.status(&view, &report);
        let worth_telling = informed || record.is_none();
        if worth_telling && self.cluster.status.as_ref() != Some(&status) {
            self.store(status).await?;
            return Ok(Progress::Stored);
        }
        let outcome = quorate_planner::outcome(&self.cluster.metadata.name, &view, &report)
            .filter(|outcome| outcome.phase != OperationPhase::Succeeded || self.router.is_done());
        let head = view.request.map(|request| request.id.clone()).zip(outcome);
        for (uid, status) in head.into_iter().chain(turn.others) {
            self.store_operation(&uid, status).await?;
        }
        Ok(Progress::Waiting)
    }

    /// Hands the stored record to the agents, the router and the placer.
    fn pass_on(&mut self, view: &View, acts: bool) {
        let Ok(placement) = &self.placement else { return };
        let agent = |member| placement.members.get(&member)?.agent.as_ref();
        self.links.retain(|member, link| agent(*member) == Some(&link.address));
        for member in placement.members.keys().copied() {
            if let (Some(address), Some(connector)) = (agent(member), self.connector.get()) {
                self.links.entry(member).or_insert_with(|| {
                    Link::open(
                        connector.clone(),
                        member,
                        address.clone(),
                        self.observations.clone(),
                    )
                });
            }
        }
        for (member, link) in &self.links {
            let record = view.record.filter(|_| acts);
            link.assign(
                record.and_then(|record| assignment(&self.cluster, placement, record, *member)),
            );
        }
        let cluster = without_status(&self.cluster, self.profile);
        self.router.wish(acts.then(|| Routing {
            cluster: cluster.clone(),
            routes: quorate_planner::routes(view),
            placement: placement.clone(),
        }));
        self.placer.wish(acts.then(|| Layout {
            cluster,
            members: quorate_planner::members(view),
            placement: placement.clone(),
        }));
    }

    fn report(&self, view: &View, wait: Option<&quorate_planner::Wait>) -> Report {
        let metadata = &self.cluster.metadata;
        quorate_planner::report(&metadata.name, metadata.generation.unwrap_or_default(), view, wait)
    }

    fn status(&self, view: &View, report: &Report) -> ClusterStatus {
        let unobserved = Placement::default();
        let placement = self.placement.as_ref().unwrap_or(&unobserved);
        let is_current =
            |tried: &DatabaseCluster| tried.metadata.generation == self.cluster.metadata.generation;
        let of_members =
            report.members.keys().filter_map(|m| placement.members.get(m)?.problem.clone());
        let problems = (self.placement.clone().err().into_iter())
            .chain(self.placer.problem(|layout| is_current(&layout.cluster)))
            .chain(self.router.problem(|routing| is_current(&routing.cluster)))
            .chain(of_members);
        let surplus = (placement.members.iter()).any(|(member, placed)| {
            placed.instance.is_some() && !report.members.contains_key(member)
        });
        let primary = quorate_planner::routes(view).primary;
        let routed = matches!(&*self.router.attempt.borrow(), Some((done, Ok(()))) if done.routes.primary == primary);
        let known = Circumstances {
            cluster: &self.cluster,
            profile: self.profile,
            placement,
            problems: problems.collect(),
            carried_out: routed && !surplus,
        };
        status::compose(&known, view, report)
    }

    async fn store(&mut self, status: ClusterStatus) -> Result<(), StoreError> {
        let next = DatabaseCluster { status: Some(status), ..self.cluster.clone() };
        let stored = self.context.store.swap_status(&next).await?;
        if let Some(status) = &stored.status {
            self.announcer.changed(&stored.metadata.name, self.cluster.status.as_ref(), status);
        }
        self.adopt(stored);
        Ok(())
    }

    async fn store_operation(
        &mut self,
        uid: &str,
        status: OperationStatus,
    ) -> Result<(), StoreError> {
        let Some(operation) = self.queue.changed(uid, status) else { return Ok(()) };
        match self.context.store.swap_operation_status(&operation).await {
            Ok(stored) => self.queue.insert(stored),
            // The watch brings the newer version, and with it the next attempt.
            Err(StoreError::Conflict(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn is_hurried(record: &Record, stage_age: Duration) -> bool {
    let paused = matches!(
        record.stage,
        Stage::Fencing { .. }
            | Stage::Promoting { .. }
            | Stage::Serving { step: Some(Step::Pause { .. }) }
    );
    paused && stage_age < HURRY
}

/// The cluster as a platform needs it, which a write of the status leaves the same.
fn without_status(cluster: &DatabaseCluster, profile: &EngineProfile) -> DatabaseCluster {
    let version = Some(cluster.version(profile).to_owned());
    let mut metadata = cluster.metadata.clone();
    metadata.resource_version.clear();
    let status = Some(ClusterStatus { version, ..ClusterStatus::default() });
    DatabaseCluster { metadata, spec: cluster.spec.clone(), status }
}

fn assignment(
    cluster: &DatabaseCluster,
    placement: &Placement,
    record: &Record,
    member: Ordinal,
) -> Option<Assignment> {
    let peers = placement.members.iter().map(|(peer, placed)| (*peer, placed.server.clone()));
    Some(Assignment {
        role: quorate_planner::role(record, member)?,
        disk: record.seats.get(&member)?.disk,
        record: record.clone(),
        member,
        peers: peers.collect(),
        generation: cluster.metadata.generation.unwrap_or_default(),
        settings: cluster.spec.settings(),
        detect_after: cluster.spec.detect_after(),
        max_lag: cluster.spec.max_lag(),
    })
}

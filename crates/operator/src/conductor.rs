//! One cluster's loop: gather what is known, store what the planner decides, and pass it on.
//!
//! There may be thousands. What seldom runs is boxed, so that a loop at rest is small.

mod operation_writer;
mod operations;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use quorate_api::{ClusterStatus, DatabaseCluster, Invalid, Phase, Record, Stage};
use quorate_planner::{ClusterReport, Goal, MemberResources, View, Wait};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use self::operation_writer::OperationWriter;
use crate::admission::{Admitted, admit};
use crate::announcer::{Announcer, RecordedWarnings};
use crate::archivist::{Archivist, Backups};
use crate::dispatch::{Context, News, is_newer};
use crate::ensemble::Patron;
use crate::errand::Errand;
use crate::link::{self, Heard, Observations};
use crate::orders::Orders;
use crate::queue::Queue;
use crate::status::{self, Circumstances};
use crate::{Obstacle, PlacedMember, Placement, StoreError, teardown};

/// Time alone can change a plan, as when a wait runs out.
const TICK: Duration = Duration::from_millis(200);
const IDLE_TICK: Duration = Duration::from_secs(5);

type Inbox = mpsc::UnboundedReceiver<News>;

pub(crate) async fn run(context: Context, mut cluster: Arc<DatabaseCluster>, mut inbox: Inbox) {
    let announcer = Announcer::start(&context, &cluster);
    let (mut queue, backups) = (Queue::default(), Backups::default());
    while cluster.metadata.deletion_timestamp.is_none() {
        let invalid = match admit(&cluster, context.profiles) {
            Ok(admitted) => {
                drop(cluster);
                cluster =
                    Conductor::run(context.clone(), admitted, queue, backups, announcer, inbox)
                        .await;
                break;
            }
            Err(invalid) => invalid,
        };
        cluster = Box::pin(refuse(&context, &announcer, cluster, &invalid)).await;
        context.metrics.note(&cluster, false);
        if let Ok(Some(news)) = tokio::time::timeout(IDLE_TICK, inbox.recv()).await {
            cluster = file(news, &cluster, &mut queue, &backups).unwrap_or(cluster);
        }
    }
    Box::pin(teardown::run(&context, &cluster)).await;
}

async fn refuse(
    context: &Context,
    announcer: &Announcer,
    cluster: Arc<DatabaseCluster>,
    invalid: &Invalid,
) -> Arc<DatabaseCluster> {
    let status = status::refused(&cluster, invalid);
    if !*context.leads.borrow() || cluster.status.as_ref() == Some(&status) {
        return cluster;
    }
    // After a failure, the next news or tick brings the next attempt.
    swap(context, announcer, &cluster, status, &[]).await.unwrap_or(cluster)
}

/// Files news of an operation or a backup, and returns that of a newer version of the cluster.
fn file(
    news: News,
    known: &DatabaseCluster,
    queue: &mut Queue,
    backups: &Backups,
) -> Option<Arc<DatabaseCluster>> {
    match news {
        // An equal one is taken too, so that only the dispatcher's copy is kept.
        News::Cluster(cluster)
            if is_newer(&cluster.metadata, &known.metadata) || *cluster == *known =>
        {
            return Some(cluster);
        }
        News::Operation(operation) => queue.insert(*operation),
        News::OperationGone(uid) => queue.remove(&uid),
        News::Backup(backup) => backups.insert(*backup),
        News::BackupGone(uid) => backups.remove(&uid),
        News::Cluster(_) | News::Placement => {}
    }
    None
}

async fn swap(
    context: &Context,
    announcer: &Announcer,
    cluster: &DatabaseCluster,
    status: ClusterStatus,
    problems: &[Obstacle],
) -> Result<Arc<DatabaseCluster>, StoreError> {
    let next = DatabaseCluster { status: Some(status.clone()), ..cluster.clone() };
    let write = context.store.swap_status(&next);
    let is_urgent =
        [cluster, &next].iter().any(|it| it.record().is_some_and(Record::pauses_writes));
    let stored = if is_urgent { context.rush.urgently(write).await } else { write.await }?;
    let profile = context.profiles.iter().find(|profile| profile.name == cluster.spec.engine);
    announcer.changed(
        &cluster.metadata.name,
        profile.copied(),
        cluster.status.as_ref(),
        &status,
        problems,
    );
    Ok(stored.into())
}

enum Progress {
    /// Something was stored, and more may follow from it.
    Stored,
    Waiting,
}

struct Conductor {
    context: Context,
    admitted: Admitted,
    queue: Queue,
    operation_writer: OperationWriter,
    placement: Result<Arc<Placement>, Obstacle>,
    orders: Orders,
    archivist: Archivist,
    patron: Patron,
    announcer: Announcer,
    /// Since when agents have been dialled.
    dialled: Instant,
    stage_began: Instant,
}

impl Conductor {
    /// Returns the cluster once it has been deleted.
    async fn run(
        context: Context,
        admitted: Admitted,
        queue: Queue,
        backups: Backups,
        announcer: Announcer,
        mut inbox: Inbox,
    ) -> Arc<DatabaseCluster> {
        let mut dialling = match admitted.cluster.record() {
            Some(_) => Some(context.dialling.enter().await),
            None => None,
        };
        let (orders, mut observations) = Orders::start(&context, admitted.profile, &announcer);
        let archivist = Archivist::start(
            context.store.clone(),
            announcer.clone(),
            backups,
            observations.clone(),
        );
        let placement =
            context.platform.observe(&admitted.cluster).await.map(Arc::new).map_err(Obstacle::from);
        let (dialled, stage_began) = (Instant::now(), Instant::now());
        let mut this = Self {
            patron: Patron::start(&context),
            operation_writer: OperationWriter::new(context.store.clone(), announcer.clone()),
            context,
            admitted,
            queue,
            placement,
            orders,
            archivist,
            announcer,
            dialled,
            stage_began,
        };
        this.tell_metrics(&this.admitted.cluster);
        let mut warnings = RecordedWarnings::default();
        let mut placed_for = this.cluster().metadata.generation;
        loop {
            while let Ok(news) = inbox.try_recv() {
                this.hear(news).await;
            }
            if this.cluster().metadata.deletion_timestamp.is_some() {
                return this.admitted.cluster;
            }
            // Which members are outdated depends on the spec.
            let generation = this.cluster().metadata.generation;
            if std::mem::replace(&mut placed_for, generation) != generation {
                this.hear(News::Placement).await;
            }
            let progress = {
                let seen = observations.borrow_and_update().all();
                dialling.take_if(|_| !seen.is_empty());
                if *this.context.leads.borrow() {
                    warnings.add(&this.announcer, &this.cluster().metadata.name, &seen);
                }
                Box::pin(this.step(&seen)).await
            };
            match progress {
                Ok(Progress::Stored) => {}
                Ok(Progress::Waiting) => this.wait(&mut inbox, &mut observations).await,
                Err(error) => Box::pin(this.read_again(&error)).await,
            }
        }
    }

    fn cluster(&self) -> &DatabaseCluster {
        &self.admitted.cluster
    }

    async fn wait(&mut self, inbox: &mut Inbox, observations: &mut watch::Receiver<Heard>) {
        let phase = self.cluster().status.as_ref().map(|status| status.phase);
        let idle = matches!(phase, Some(Phase::Ready | Phase::Stopped))
            && self.dialled.elapsed() > link::SILENCE;
        let record = self.cluster().record();
        let serves = record.is_some_and(|it| matches!(it.stage, Stage::Serving { step: None }));
        self.orders.rest(idle && serves && self.queue.is_idle());
        tokio::select! {
            Some(news) = inbox.recv() => self.hear(news).await,
            _ = observations.changed() => {}
            stored = self.operation_writer.finished() => {
                stored.into_iter().for_each(|operation| self.queue.insert(operation));
            }
            () = self.archivist.progress() => {}
            Ok(()) = self.context.leads.changed() => {}
            () = self.orders.progress() => self.hear(News::Placement).await,
            () = sleep(if idle { IDLE_TICK } else { TICK }) => self.hear(News::Placement).await,
        }
        self.orders.rest(false);
    }

    async fn hear(&mut self, news: News) {
        if matches!(news, News::Placement) {
            let placement = self
                .context
                .platform
                .observe(self.cluster())
                .await
                .map(Arc::new)
                .map_err(Obstacle::from);
            // The workers share the one that it has.
            if placement != self.placement {
                self.placement = placement;
            }
        } else if let Some(cluster) =
            file(news, &self.admitted.cluster, &mut self.queue, &self.archivist.backups)
        {
            self.adopt(cluster);
        }
    }

    fn adopt(&mut self, stored: Arc<DatabaseCluster>) {
        let (old, new) = (self.admitted.cluster.record(), stored.record());
        if old.map(stage) != new.map(stage) {
            self.stage_began = Instant::now();
        }
        // A record is rebuilt only from what the agents say after it was lost.
        if new.map(Record::stamp) < old.map(Record::stamp) {
            self.orders.hang_up();
            self.dialled = Instant::now();
        }
        self.admitted = admit(&stored, self.context.profiles)
            .unwrap_or_else(|invalid| self.admitted.standing_in_for(&stored, &invalid));
        self.tell_metrics(&stored);
    }

    fn tell_metrics(&self, stored: &Arc<DatabaseCluster>) {
        let goal = Goal::of(self.cluster(), self.admitted.profile);
        self.context.metrics.note(stored, goal.wants_durability());
    }

    /// A write that failed may have happened, so nothing more is planned from the old reading.
    async fn read_again(&mut self, error: &StoreError) {
        let known = &self.cluster().metadata;
        if !matches!(error, StoreError::Conflict(_)) {
            tracing::warn!(cluster = known.name, %error, "cannot store the status");
            sleep(TICK).await;
        }
        match self.context.store.get::<DatabaseCluster>(&known.key()).await {
            Ok(Some(stored)) if stored.metadata.uid == known.uid => self.adopt(stored.into()),
            _ => sleep(TICK).await,
        }
    }

    async fn step(&mut self, observations: &Observations) -> Result<Progress, StoreError> {
        let record = self.cluster().record().cloned();
        let own_ensemble = self.patron.look(&self.admitted);
        let turn = self.queue.turn(record.as_ref());
        let errand =
            turn.head.as_ref().map(|operation| Errand { operation, admitted: &self.admitted });
        let placed = || self.placement.iter().flat_map(|placement| &placement.members);
        let mut goal = Goal::of(self.cluster(), self.admitted.profile);
        goal.self_managed.startup_config.ensemble =
            goal.self_managed.startup_config.ensemble.or(own_ensemble);
        goal.draining.extend(placed().filter(|(_, it)| it.draining).map(|(member, _)| *member));
        goal.settings = errand.as_ref().and_then(Errand::trial).unwrap_or(goal.settings);
        let existing: BTreeMap<_, _> =
            placed().map(|(member, it)| (*member, holding(it))).collect();
        if self.placement.is_ok() && !self.orders.has_looked_for_agents() {
            self.dialled = Instant::now();
        }
        // Until each agent has had time to answer, its silence is no news to report or to act on.
        let informed = self.dialled.elapsed() > link::SILENCE
            || goal.members.iter().all(|member| observations.contains_key(member));
        let (leads, acts) = (*self.context.leads.borrow(), !self.cluster().is_paused());
        let request =
            errand.as_ref().and_then(Errand::request).filter(|_| informed && acts && leads);
        let view = View {
            goal: &goal,
            record: record.as_ref(),
            observations,
            existing: &existing,
            request: request.as_ref(),
            stage_age: self.stage_began.elapsed(),
        };
        if let Ok(placement) = &self.placement {
            self.orders.give(&self.admitted, placement, &view, leads);
            self.patron.give(&view, leads && acts);
        }
        self.archivist.brief(Some(&self.admitted).filter(|_| leads && acts));
        self.orders.entrust(&self.archivist.tasks());
        let plan = quorate_planner::plan(&view);
        // Without a record, a volume that was not seen could hold the cluster's data.
        let may_plan =
            acts && (leads || plan.urgent) && (record.is_some() || self.placement.is_ok());
        if let Some(next) = plan.record.as_ref().filter(|_| may_plan) {
            let same_stage = record.as_ref().is_some_and(|record| stage(record) == stage(next));
            let stage_age = if same_stage { view.stage_age } else { Duration::ZERO };
            let view = View { record: Some(next), stage_age, ..view };
            return self
                .publish(&view, &self.report(&view, quorate_planner::plan(&view).wait.as_ref()))
                .await;
        }
        // While writes are paused, only the record is worth a write to the store.
        if quorate_planner::routes(&view).passing
            || !leads
            || !(informed || existing.is_empty() || self.cluster().status.is_none())
        {
            return Ok(Progress::Waiting);
        }
        let report = self.report(&view, plan.wait.as_ref());
        if self.is_taking_over(&report) {
            return Ok(Progress::Waiting);
        }
        if let Progress::Stored = self.publish(&view, &report).await? {
            return Ok(Progress::Stored);
        }
        self.operate(turn, &view, &report).await
    }

    fn report(&self, view: &View, wait: Option<&Wait>) -> ClusterReport {
        quorate_planner::report(&self.cluster().metadata.name, view, wait)
    }

    /// Whether the stored status still holds, but for checks that this operator has yet to make.
    fn is_taking_over(&self, report: &ClusterReport) -> bool {
        let cluster = self.cluster();
        let holds = cluster.status.as_ref().is_some_and(|stored| {
            matches!(stored.phase, Phase::Ready | Phase::Stopped)
                && stored.phase == report.phase
                && stored.observed_generation == cluster.metadata.generation
        });
        holds && self.placement.is_ok() && !cluster.is_paused() && !self.orders.have_taken_over()
    }

    /// What keeps the members from running and being reached. The most serious sorts first.
    fn obstacles(&self, report: &ClusterReport) -> BTreeSet<Obstacle> {
        let placed = self.placement.iter().flat_map(|placement| &placement.members);
        let of_members = placed.filter(|(member, _)| report.members.contains_key(member));
        let of_members = of_members.filter_map(|(_, placed)| match placed.problem.clone()? {
            // The present spec may be its cure.
            Obstacle::Blocked(text) if placed.outdated => Some(Obstacle::Failed(text)),
            problem => Some(problem),
        });
        (self.placement.as_ref().err().cloned().into_iter())
            .chain(self.orders.problems(self.cluster().metadata.generation))
            .chain(self.patron.problem(self.cluster().spec.stopped))
            .chain(of_members)
            .collect()
    }

    /// Whether the endpoints lead where they should, and nothing is left to remove.
    fn is_carried_out(&self, view: &View, report: &ClusterReport) -> bool {
        let surplus = view.existing.iter().any(|(member, held)| {
            held.instance.is_some() && (view.goal.stopped || !report.members.contains_key(member))
        });
        let primary = quorate_planner::routes(view).primary;
        let has_stopped_half = view.goal.stopped && self.patron.problem(true).is_some();
        !surplus
            && !has_stopped_half
            && self.orders.are_carried_out(self.cluster().metadata.generation, primary)
    }

    /// Stores the view's record, and the status that goes with it, unless that is stored already.
    async fn publish(
        &mut self,
        view: &View<'_>,
        report: &ClusterReport,
    ) -> Result<Progress, StoreError> {
        let Admitted { cluster, profile, refusal } = &self.admitted;
        let unobserved = Placement::default();
        let placement = self.placement.as_deref().unwrap_or(&unobserved);
        let generation = cluster.metadata.generation;
        let aside = [self.orders.growth(generation), self.orders.keys(generation)];
        let carried_out = aside.iter().all(Option::is_some) && self.is_carried_out(view, report);
        let mut problems = self.obstacles(report);
        problems
            .extend(refusal.iter().cloned().chain(aside.into_iter().filter_map(|it| it?.err())));
        let (archive, of_archives) = self.archivist.account(cluster, report.available);
        problems.extend(of_archives);
        let problems = &Vec::from_iter(problems);
        let known = Circumstances { cluster, profile, placement, problems, carried_out, archive };
        let status = status::compose(&known, view, report);
        if cluster.status.as_ref() == Some(&status) {
            return Ok(Progress::Waiting);
        }
        let stored = swap(&self.context, &self.announcer, cluster, status, problems).await?;
        self.adopt(stored);
        Ok(Progress::Stored)
    }
}

fn stage(record: &Record) -> (u64, &Stage) {
    (record.epoch, &record.stage)
}

fn holding(placed: &PlacedMember) -> MemberResources {
    let PlacedMember { volume, instance, outdated, has_old_agent, .. } = placed.clone();
    MemberResources { volume, instance, outdated, has_old_agent }
}

//! Passes a stored record on: to the agents, and to the workers.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorate_api::{ClusterStatus, DatabaseCluster, EngineProfile, Ordinal, Record};
use quorate_planner::keys::CredentialStatuses;
use quorate_planner::{RequestedAction, View};
use quorate_protocol::{Assignment, Order, Tasks};
use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use crate::admission::Admitted;
use crate::announcer::Announcer;
use crate::courier::{self, Journey};
use crate::dispatch::Context;
use crate::ensemble::Ensembles;
use crate::link::{Heard, Link};
use crate::locksmith::{self, Round};
use crate::placer::{self, Layout};
use crate::router::{self, Routing};
use crate::worker::Worker;
use crate::{Obstacle, Placement, Platform};

/// All who carry out one cluster's plans.
pub(crate) struct Orders {
    connector: Arc<SetOnce<TlsConnector>>,
    links: BTreeMap<Ordinal, Link>,
    observations: watch::Sender<Heard>,
    /// The one copy that the workers share.
    cluster: Option<Arc<DatabaseCluster>>,
    placer: Worker<Layout>,
    grower: Worker<Layout>,
    locksmith: Worker<Round>,
    platform: Arc<dyn Platform>,
    ensembles: Ensembles,
    started: Instant,
    courier: Worker<Journey>,
    router: Worker<Routing>,
}

impl Orders {
    pub fn start(
        context: &Context,
        profile: &'static EngineProfile,
        announcer: &Announcer,
    ) -> (Self, watch::Receiver<Heard>) {
        let connector = Arc::new(SetOnce::new());
        let (observations, observed) = watch::channel(Heard::default());
        let placer = placer::start(context.clone(), profile, connector.clone());
        let router = router::start(context.clone(), profile);
        let courier = courier::start(context.platform.clone(), connector.clone());
        let grower = placer::start_grower(context.clone());
        (
            Self {
                connector,
                links: BTreeMap::new(),
                observations,
                cluster: None,
                placer,
                grower,
                locksmith: locksmith::start(context.clone(), profile, announcer.clone()),
                platform: context.platform.clone(),
                ensembles: context.ensembles.clone(),
                started: Instant::now(),
                courier,
                router,
            },
            observed,
        )
    }

    /// An operator that does not lead gives assignments and routes, but places nothing.
    pub fn give(
        &mut self,
        admitted: &Admitted,
        placement: &Arc<Placement>,
        view: &View,
        leads: bool,
    ) {
        let agent = |member| placement.members.get(&member)?.agent.as_ref();
        self.links.retain(|member, link| agent(*member) == Some(&link.address));
        for member in placement.members.keys().copied() {
            if let (Some(address), Some(connector)) = (agent(member), self.connector.get()) {
                self.links.entry(member).or_insert_with(|| {
                    Link::open(
                        self.platform.clone(),
                        connector.clone(),
                        member,
                        address.clone(),
                        self.observations.clone(),
                    )
                });
            }
        }
        let acts = !admitted.cluster.is_paused();
        for (member, link) in &self.links {
            let record = view.record.filter(|_| acts);
            link.assign(
                record.and_then(|record| assignment(&admitted.cluster, placement, record, *member)),
            );
        }
        let fresh = without_status(admitted);
        self.cluster.take_if(|known| **known != fresh);
        let cluster = self.cluster.get_or_insert_with(|| fresh.into()).clone();
        self.router.wish(acts.then(|| Routing {
            cluster: cluster.clone(),
            routes: quorate_planner::routes(view),
            placement: placement.clone(),
            leads,
        }));
        let platform_actions = quorate_planner::platform_actions(view);
        self.courier.wish(platform_actions.transfer.clone().filter(|_| acts && leads).and_then(
            |delivery| {
                let (from, to) = (agent(delivery.from)?.clone(), agent(delivery.to)?.clone());
                Some(Journey { delivery, from, to })
            },
        ));
        let has_keys = acts && leads && !view.existing.is_empty();
        self.locksmith.wish(has_keys.then(|| self.round(cluster.clone(), view)));
        let layout =
            Layout { cluster, platform_actions, placement: placement.clone(), acts: acts && leads };
        let layout = Arc::new(layout);
        self.grower.wish(Some(layout.clone()));
        self.placer.wish(Some(layout));
    }

    fn round(&self, cluster: Arc<DatabaseCluster>, view: &View) -> Round {
        let period = self.platform.secret_period(&cluster);
        let rotation =
            view.request.filter(|it| it.action == RequestedAction::Rotate && !it.cancelled);
        let uptake = CredentialStatuses::of(view);
        Round {
            number: self.started.elapsed().div_duration_f64(period) as u64,
            rotation: rotation.map(|it| it.id.clone()),
            // A keyring at rest is not read again for each member that comes or goes.
            uptake: if self.locksmith.problem(|_| true).is_some() {
                uptake
            } else {
                uptake.without_answers()
            },
            ensemble: self
                .ensembles
                .borrow()
                .get(&cluster.metadata.key())
                .map(|ensemble| ensemble.metadata.resource_version.clone()),
            cluster,
        }
    }

    /// While it is set, a member that has only committed more is no news.
    pub fn rest(&self, at_rest: bool) {
        self.observations.send_if_modified(|heard| {
            heard.at_rest = at_rest;
            false
        });
    }

    /// Passes the archivist's tasks on.
    pub fn entrust(&self, tasks: &BTreeMap<Ordinal, Arc<Tasks>>) {
        self.links.iter().for_each(|(member, link)| link.entrust(tasks.get(member).cloned()));
    }

    /// Forgets what the agents have said. They are dialled again with the next orders.
    pub fn hang_up(&mut self) {
        self.links.clear();
    }

    /// Returns when there is more to report, or agents can be dialled at last.
    pub async fn progress(&mut self) {
        tokio::select! {
            _ = self.placer.attempt.changed() => {}
            _ = self.grower.attempt.changed() => {}
            _ = self.locksmith.attempt.changed() => {}
            _ = self.courier.attempt.changed() => {}
            _ = self.router.attempt.changed() => {}
            _ = self.connector.wait(), if !self.connector.initialized() => {}
        }
    }

    /// What keeps this generation of the spec from being placed and routed.
    pub fn problems(&self, generation: Option<i64>) -> impl Iterator<Item = Obstacle> {
        let placing =
            self.placer.problem(|layout| layout.cluster.metadata.generation == generation);
        let routing =
            self.router.problem(|routing| routing.cluster.metadata.generation == generation);
        let carrying = self.courier.problem(|journey| self.courier.wishes(journey));
        placing.into_iter().chain(routing).chain(carrying)
    }

    /// How the volumes stand to this generation of the spec, once that is known.
    pub fn growth(&self, generation: Option<i64>) -> Option<Result<(), Obstacle>> {
        self.grower.outcome(|it| it.acts && it.cluster.metadata.generation == generation)
    }

    /// The same for the passwords and certificates.
    pub fn keys(&self, generation: Option<i64>) -> Option<Result<(), Obstacle>> {
        match self.locksmith.is_idle() {
            true => Some(Ok(())),
            false => self.locksmith.outcome(|it| it.cluster.metadata.generation == generation),
        }
    }

    /// How the rotation with that UID stands, once that is known.
    pub fn rotation(&self, id: &str) -> Option<Result<(), Obstacle>> {
        self.locksmith.outcome(|it| it.rotation.as_deref() == Some(id))
    }

    /// Whether this generation has been placed, and writes go to this primary.
    pub fn are_carried_out(&self, generation: Option<i64>, primary: Option<Ordinal>) -> bool {
        self.placer
            .has_done(|layout| layout.acts && layout.cluster.metadata.generation == generation)
            && self.router.has_done(|routing| {
                (routing.routes.primary == primary
                    || routing.routes.spreads && !routing.routes.readers.is_empty())
                    && routing.cluster.metadata.generation == generation
            })
    }

    /// Whether it has the means to dial the agents, or knows why not.
    pub fn has_looked_for_agents(&self) -> bool {
        self.connector.initialized() || self.placer.has_tried(|_| true)
    }

    /// Whether it has compared what exists with what should, since it came to lead.
    pub fn have_taken_over(&self) -> bool {
        self.placer.has_tried(|layout| layout.acts)
            && self.grower.has_tried(|layout| layout.acts)
            && (self.locksmith.is_idle() || self.locksmith.has_tried(|_| true))
            && self.router.has_tried(|routing| routing.leads)
    }

    /// Whether the endpoints lead exactly where the latest orders say.
    pub fn are_routed(&self) -> bool {
        self.router.is_done()
    }
}

/// The cluster as a platform needs it, which a write of the status leaves the same.
fn without_status(Admitted { cluster, profile, .. }: &Admitted) -> DatabaseCluster {
    let version = Some(cluster.version(profile).to_owned());
    let mut metadata = cluster.metadata.clone();
    metadata.resource_version.clear();
    let status = Some(ClusterStatus { version, ..ClusterStatus::default() });
    DatabaseCluster { metadata, spec: cluster.spec.clone(), status, unreadable: None }
}

fn assignment(
    cluster: &DatabaseCluster,
    placement: &Placement,
    record: &Record,
    member: Ordinal,
) -> Option<Assignment<Record>> {
    // Their servers store each other's addresses, so those have to last.
    let is_fleet = record.self_managed.is_some();
    let peers = placement.members.iter().map(|(peer, placed)| {
        (*peer, placed.peer.as_ref().filter(|_| !is_fleet).unwrap_or(&placed.server).clone())
    });
    Some(Assignment {
        role: quorate_planner::role(record, member)?,
        disk: record.members.get(&member)?.disk,
        record: record.clone(),
        order: Order::of(record, member),
        member,
        peers: peers.collect(),
        generation: cluster.metadata.generation.unwrap_or_default(),
        volume_bytes: cluster.spec.volume_size().units(),
        detect_after: cluster.spec.detect_after(),
        max_lag: cluster.spec.max_lag(),
        archives: cluster.spec.backup.is_some(),
    })
}

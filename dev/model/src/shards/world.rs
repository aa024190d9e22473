//! Members, their servers and their replicas, a tick at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_api::{
    CoordinatorTask, DiskId, Disruption, DisruptionPhase, Durability, History, Kind, Ordinal,
    Phase, Record, Settings, ShardAdvice, ShardId, UpdateAction,
};
use quorate_planner::{ClusterReport, Goal, MemberResources, View};
use quorate_protocol::{
    Activity, Contact, Observation, PROTOCOL, Replica, ReplicaRole, ReplicaState, Replication,
    SelfManagedStatus, Server, SettingsState, Shard, Topology,
};
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

const PATIENCE: u32 = 20_000;

const ADVICE: ShardAdvice = ShardAdvice {
    force_leader: "force a leader",
    force_leader_after_disk_loss: "delete the lost replica, and force a leader",
    refill_shard: "write the data again",
};

pub(super) struct Member {
    instance: u64,
    disk: DiskId,
    /// The edition of the spec that it was made from.
    pub edition: u32,
    pub live: bool,
    started_under: u64,
    pub settings: Settings,
    stored: Option<Record>,
    /// Whether it has had no new clients for a tick.
    pub drained: bool,
}

pub(super) struct World {
    pub goal: Goal,
    pub edition: u32,
    pub record: Option<Record>,
    pub members: BTreeMap<Ordinal, Member>,
    pub shards: Vec<Shard>,
    pub overseer: Option<Ordinal>,
    /// The replicas that have every acknowledged write.
    pub complete: BTreeSet<String>,
    /// How many replicas each shard was made with.
    pub sizes: Vec<usize>,
    /// The faults that are still to come, and whether any has.
    pub faults: u32,
    pub has_crashed: bool,
    pub in_rounds: bool,
    pub rounds: u32,
    pub stopped: Vec<Ordinal>,
    pub copies: usize,
    chart: Option<(Ordinal, Topology)>,
    failures: BTreeMap<String, String>,
    begun: BTreeSet<String>,
    dice: StdRng,
}

impl World {
    /// A cluster that is Ready. `shape` gives a shard's replicas, and whether one of them only reads.
    pub fn new(
        seed: u64,
        members: u16,
        shape: impl Fn(&mut StdRng) -> (usize, bool),
        shards: usize,
    ) -> Self {
        let mut goal = Goal::of_size(members, Durability::Required);
        (goal.kind, goal.self_managed.startup_config.ensemble) =
            (Kind::Shards { ensemble: "", advice: &ADVICE }, Some("there".into()));
        let mut world = Self {
            goal,
            edition: 0,
            record: None,
            members: BTreeMap::new(),
            shards: Vec::new(),
            overseer: None,
            complete: BTreeSet::new(),
            sizes: Vec::new(),
            faults: 0,
            has_crashed: false,
            in_rounds: false,
            rounds: 0,
            stopped: Vec::new(),
            copies: 0,
            chart: None,
            failures: BTreeMap::new(),
            begun: BTreeSet::new(),
            dice: StdRng::seed_from_u64(seed),
        };
        world.converge().expect("a cluster with no shard is made");
        for number in 0..shards {
            let ((count, has_reader), id) = (
                shape(&mut world.dice),
                ShardId { collection: "c".into(), name: number.to_string() },
            );
            let holders = (0..members).map(Ordinal).sample(&mut world.dice, count);
            let leader = world.dice.random_range(0..holders.len());
            let replicas = holders.iter().enumerate().map(|(at, &member)| Replica {
                name: format!("c_{number}_replica_n{at}"),
                member: Some(member),
                state: ReplicaState::Active,
                is_behind: false,
                role: match () {
                    () if at == leader => ReplicaRole::Leader,
                    () if has_reader && at == (leader + 1) % holders.len() => ReplicaRole::Reader,
                    () => ReplicaRole::Follower,
                },
            });
            world.shards.push(Shard { id, replicas: replicas.collect() });
            world.sizes.push(holders.len());
        }
        world.chart = None;
        world.elect();
        world
    }

    /// Ticks until the cluster is Ready, and checks that it then is as it should be.
    pub fn converge(&mut self) -> Result<(), String> {
        let mut quiet = 0;
        for _ in 0..PATIENCE {
            let has_planned = self.operate()?;
            quiet = if has_planned { 0 } else { quiet + 1 };
            self.deliver()?;
            // Agents take a few ticks to drain and to chart.
            let is_round = self.in_rounds && quiet > 3;
            if self.serve(is_round) && is_round {
                (self.rounds, quiet) = (self.rounds + 1, 0);
            }
            self.elect();
            self.check_data()?;
            if !has_planned && self.report().phase == Phase::Ready {
                return self.check_end();
            }
        }
        Err(format!(
            "it is stuck: {} {:?}",
            self.report().message,
            self.record.as_ref().map(|it| &it.self_managed)
        ))
    }

    fn report(&self) -> ClusterReport {
        self.look(|view| quorate_planner::report("s", view, None))
    }

    pub fn look<T>(&self, at: impl FnOnce(&View) -> T) -> T {
        let observations =
            self.members.iter().map(|(it, member)| (*it, self.observe(*it, member))).collect();
        let holding = |it: &Member| MemberResources {
            volume: (!self.goal.self_managed.ephemeral).then(|| it.disk.to_string()),
            instance: Some(it.instance.to_string()),
            outdated: it.edition != self.edition,
            has_old_agent: false,
        };
        let existing = self.members.iter().map(|(it, member)| (*it, holding(member))).collect();
        let (goal, record) = (&self.goal, self.record.as_ref());
        at(&View {
            goal,
            record,
            observations: &observations,
            existing: &existing,
            request: None,
            stage_age: Duration::ZERO,
        })
    }

    pub fn held_by(&self, member: Ordinal) -> impl Iterator<Item = &Replica> {
        self.shards.iter().flat_map(|it| &it.replicas).filter(move |it| it.member == Some(member))
    }

    pub fn is_whole(&self, member: Ordinal) -> bool {
        self.members.get(&member).is_some_and(|it| it.live)
            && self.held_by(member).all(|it| it.state == ReplicaState::Active)
    }

    fn observe(&self, ordinal: Ordinal, member: &Member) -> Observation {
        let chart = self.chart.as_ref().filter(|(steward, _)| *steward == ordinal && member.live);
        let post = SelfManagedStatus {
            live: member.live,
            healthy: self.is_whole(ordinal),
            is_leader: self.overseer == Some(ordinal),
            drained: member.drained,
            restored: false,
            topology: chart.map(|(_, chart)| chart.clone()),
        };
        let activity = Activity::Detached { quiet: false };
        Observation {
            protocol: PROTOCOL,
            member: ordinal,
            disk: member.disk,
            record: member.stored.clone(),
            generation: Some(1),
            confirmed: member.live,
            server: match &member.stored {
                None if self.record.is_none() => Server::Empty,
                _ if member.live => Server::Running,
                _ => Server::Down,
            },
            replication: Replication {
                position: None,
                activity,
                failure: None,
                contact: Contact::Unknown,
                saw_primary: false,
            },
            membership: None,
            self_managed: Some(post.into()),
            ready: member.live && !member.drained,
            problem: None,
            settings: match member.stored.as_ref().filter(|_| member.live) {
                None => SettingsState::Unknown,
                Some(record) if *record.rollout.settings_of(ordinal) == member.settings => {
                    SettingsState::Applied
                }
                Some(_) => SettingsState::NeedsRestart(Vec::new()),
            },
            started_under: if member.live { member.started_under } else { 0 },
            volume_filling: None,
            has_quarantine_file: false,
            saved: History::default(),
            unlogged: History::default(),
            harmless: History::default(),
            warnings: Vec::new(),
            conflicting: History::default(),
            room_for_copy: true,
            version: None,
            pid: None,
            credentials: Default::default(),
            tasks: None,
        }
    }

    /// Whether something that takes a while happens now.
    fn happens(&mut self, chance: f64, in_rounds: bool) -> bool {
        if self.in_rounds { in_rounds } else { self.dice.random_bool(chance) }
    }

    fn strikes(&mut self, chance: f64) -> bool {
        let strikes = self.faults > 0 && self.dice.random_bool(chance);
        self.faults -= u32::from(strikes);
        strikes
    }

    /// Stores a plan, and carries out what the record asks of the platform.
    fn operate(&mut self) -> Result<bool, String> {
        let next = self.look(quorate_planner::plan).record;
        let has_planned = next.is_some();
        self.record = next.or(self.record.take());
        let platform_actions = self.look(quorate_planner::platform_actions);
        for (ordinal, instance) in
            Vec::from_iter(self.members.iter().map(|(it, member)| (*it, member.instance)))
        {
            let leaves = !platform_actions.members.contains(&ordinal);
            if (leaves || platform_actions.replace.get(&ordinal) == Some(&instance.to_string()))
                && self.happens(0.5, true)
            {
                self.check_stop(ordinal, leaves || self.goal.self_managed.ephemeral)?;
                self.halt(ordinal);
                let old = self
                    .members
                    .remove(&ordinal)
                    .filter(|_| !leaves && !self.goal.self_managed.ephemeral);
                self.members.extend(old.map(|old| {
                    (ordinal, Member { instance: instance + 1, edition: self.edition, ..old })
                }));
            }
        }
        for ordinal in platform_actions.members {
            self.members.entry(ordinal).or_insert_with(|| Member {
                instance: self.dice.random::<u32>().into(),
                disk: DiskId(self.dice.random()),
                edition: self.edition,
                live: false,
                started_under: 0,
                settings: Settings::new(),
                stored: None,
                drained: false,
            });
        }
        Ok(has_planned)
    }

    pub fn halt(&mut self, ordinal: Ordinal) {
        self.members.entry(ordinal).and_modify(|it| it.live = false);
        let all = self.shards.iter_mut().flat_map(|it| &mut it.replicas);
        all.filter(|it| it.member == Some(ordinal)).for_each(|it| it.state = ReplicaState::Down);
    }

    /// Agents store the record, drain, restart their servers in their turn, and chart.
    fn deliver(&mut self) -> Result<(), String> {
        let Some(record) = self.record.clone() else { return Ok(()) };
        for ordinal in Vec::from_iter(self.members.keys().copied()) {
            let is_delivered = self.happens(0.7, true);
            let Some(member) = self.members.get_mut(&ordinal) else { continue };
            let fleet =
                member.stored.as_ref().and_then(|it| it.self_managed.clone()).unwrap_or_default();
            member.drained = fleet.is_closed(ordinal);
            let is_turn = matches!(
                fleet.disruptions.get(&ordinal),
                Some(Disruption { action: UpdateAction::Restart(after), phase: DisruptionPhase::Updating }) if member.started_under < *after
            );
            let (is_live, revision) =
                (member.live, member.stored.as_ref().map_or(0, |it| it.revision));
            if is_delivered && record.members.get(&ordinal).is_some_and(|it| it.disk == member.disk)
            {
                member.stored = Some(record.clone());
            }
            if is_turn && is_live {
                self.check_stop(ordinal, false)?;
                self.halt(ordinal);
            } else if fleet.coordinator == Some(ordinal) && is_live {
                self.do_chores(&fleet.tasks);
                self.draw_chart(ordinal, revision);
            }
        }
        Ok(())
    }

    pub fn draw_chart(&mut self, steward: Ordinal, revision: u64) {
        let live = self.members.iter().filter(|(_, it)| it.live).map(|(it, _)| *it).collect();
        let (shards, failures) = (self.shards.clone(), self.failures.clone());
        self.chart =
            Some((steward, Topology { revision, live, shards, failures, ..Topology::default() }));
    }

    fn do_chores(&mut self, chores: &BTreeMap<String, CoordinatorTask>) {
        for (key, chore) in chores {
            match chore {
                CoordinatorTask::Copy { shard, to, like, replaces }
                    if self.begun.insert(key.clone()) =>
                {
                    if self.strikes(0.3) {
                        self.failures.insert(key.clone(), "it fails".into());
                    }
                    let Some(shard) = self.shards.iter_mut().find(|it| it.id == *shard) else {
                        continue;
                    };
                    let is_reader = shard
                        .replicas
                        .iter()
                        .any(|it| it.name == *like && it.role == ReplicaRole::Reader);
                    let part = if is_reader { ReplicaRole::Reader } else { ReplicaRole::Follower };
                    let name = Replica::name_of_copy(&shard.id, key, *replaces);
                    shard.replicas.push(Replica {
                        name,
                        member: Some(*to),
                        state: ReplicaState::Down,
                        is_behind: false,
                        role: part,
                    });
                    self.copies += 1;
                }
                CoordinatorTask::Drop { shard, replica } => {
                    // As the driver does, it looks once more.
                    let leads = |it: &Replica| {
                        it.name != *replica
                            && it.state == ReplicaState::Active
                            && it.role != ReplicaRole::Reader
                    };
                    let found = self
                        .shards
                        .iter_mut()
                        .find(|it| it.id == *shard && it.replicas.iter().any(leads));
                    found
                        .into_iter()
                        .for_each(|shard| shard.replicas.retain(|it| it.name != *replica));
                }
                _ => {}
            }
        }
    }

    /// Servers start and crash, and replicas catch up. Says whether any did.
    fn serve(&mut self, is_round: bool) -> bool {
        let mut has_moved = false;
        for ordinal in Vec::from_iter(self.members.keys().copied()) {
            if self.strikes(0.004) {
                self.has_crashed = true;
                self.halt(ordinal);
            } else if self.happens(0.15, is_round)
                && let Some(member) = self.members.get_mut(&ordinal).filter(|it| !it.live)
                && let Some(record) = &member.stored
            {
                (member.live, member.started_under) = (true, record.revision);
                (member.settings, has_moved) = (record.rollout.settings_of(ordinal).clone(), true);
            }
        }
        let broken = Vec::from_iter(self.failures.keys().cloned());
        for at in 0..self.shards.len() {
            let has_leader = self.shards[at]
                .replicas
                .iter()
                .any(|it| it.state == ReplicaState::Active && it.role != ReplicaRole::Reader);
            for place in 0..self.shards[at].replicas.len() {
                let happens = self.happens(0.3, is_round);
                let Shard { id, replicas } = &mut self.shards[at];
                let replica = &mut replicas[place];
                let is_live =
                    replica.member.and_then(|it| self.members.get(&it)).is_some_and(|it| it.live);
                let is_broken = broken.iter().any(|key| {
                    [true, false]
                        .iter()
                        .any(|it| Replica::name_of_copy(id, key, *it) == replica.name)
                });
                let can_lead =
                    self.complete.contains(&replica.name) && replica.role != ReplicaRole::Reader;
                if happens
                    && is_live
                    && !is_broken
                    && replica.state != ReplicaState::Active
                    && (has_leader || can_lead)
                {
                    (replica.state, has_moved) = (ReplicaState::Active, true);
                }
            }
        }
        has_moved
    }

    /// Each shard that can elects a leader and takes a write, which its other replicas may miss.
    fn elect(&mut self) {
        let live = || self.members.iter().filter(|(_, it)| it.live).map(|(it, _)| *it);
        self.overseer = self
            .overseer
            .filter(|it| live().any(|live| live == *it))
            .or(live().choose(&mut self.dice));
        for shard in &mut self.shards {
            let able = shard
                .replicas
                .iter()
                .filter(|it| it.state == ReplicaState::Active && it.role != ReplicaRole::Reader);
            let Some(leader) =
                able.max_by_key(|it| it.role == ReplicaRole::Leader).map(|it| it.name.clone())
            else {
                continue;
            };
            for replica in shard.replicas.iter_mut().filter(|it| it.role != ReplicaRole::Reader) {
                replica.role = if replica.name == leader {
                    ReplicaRole::Leader
                } else {
                    ReplicaRole::Follower
                };
                match replica.state {
                    ReplicaState::Active => self.complete.insert(replica.name.clone()),
                    _ => self.complete.remove(&replica.name),
                };
            }
        }
    }
}

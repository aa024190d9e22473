//! Probes other members' servers: a replica probes its primary, and a primary all the others.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{Address, History, Ordinal};
use quorate_engines::{Error, Probe, ReplicatedEngine};
use quorate_protocol::{Assignment, Contact, Leadership};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::lag::{Lag, LagMeter};
use super::remote::RemoteServer;
use crate::clock::{idle_interval, poll_interval};
use crate::member::Member;
use crate::sql::context::Context;
use crate::state::Published;

/// How often a primary that is silent is checked again.
const SILENCE_RECHECK: Duration = Duration::from_millis(100);

/// The shortest pause after a server has refused a login. It may start a process for each login.
const DENIED_PAUSE: Duration = Duration::from_millis(25);

/// What a primary knows of another member.
#[derive(Clone, Copy, Default)]
pub(super) struct ReplicaContact {
    /// A time at or after which the member was replicating from this server.
    pub followed_at: Option<Instant>,
    /// When this machine last lacked what it needs to ask the member.
    pub unasked_at: Option<Instant>,
    /// Whether the member's port is closed.
    pub refuses: bool,
}

#[derive(Default)]
struct ContactStatus {
    /// An epoch, its primary, and the contact with that primary.
    primary: Option<(u64, Ordinal, Contact)>,
    /// An epoch, and the transactions that its primary holds and can no longer send.
    purged_by_primary: Option<(u64, History)>,
    saw_writable_primary: bool,
    replicas: BTreeMap<Ordinal, ReplicaContact>,
}

/// The servers to probe.
#[derive(PartialEq)]
struct Targets {
    epoch: u64,
    primary: Ordinal,
    servers: Vec<(Ordinal, Address)>,
}

impl Targets {
    fn of(member: &Member) -> Option<Self> {
        let assignment = member.assignment()?;
        let primary = assignment.order.primary()?;
        let is_target =
            |peer| peer != member.ordinal && (member.ordinal == primary || peer == primary);
        let servers = assignment.peers.clone().into_iter().filter(|(peer, _)| is_target(*peer));
        Some(Self { epoch: assignment.order.epoch, primary, servers: servers.collect() })
    }
}

/// Owns what this member has heard from the other members' servers.
pub(super) struct Contacts {
    context: Rc<Context>,
    engine: Rc<dyn ReplicatedEngine>,
    status: Published<ContactStatus>,
    lag: RefCell<LagMeter>,
}

impl Contacts {
    pub(super) fn new(context: Rc<Context>, engine: Rc<dyn ReplicatedEngine>) -> Self {
        Self { status: context.member.published(), lag: RefCell::default(), context, engine }
    }

    /// The contact with the primary of that assignment.
    pub(super) fn with_primary(&self, assignment: &Assignment) -> Contact {
        let order = &assignment.order;
        match self.status.get().primary {
            Some((epoch, primary, contact))
                if epoch == order.epoch && Some(primary) == order.primary() =>
            {
                contact
            }
            _ => Contact::Unknown,
        }
    }

    pub(super) fn with_replica(&self, replica: Ordinal) -> ReplicaContact {
        self.status.get().replicas.get(&replica).copied().unwrap_or_default()
    }

    /// See [`LagMeter::measure`].
    pub(super) fn lag(&self, applied: &History, has_backlog: bool) -> Option<Lag> {
        self.lag.borrow_mut().measure(applied, has_backlog)
    }

    /// Whether the primary of that epoch has purged transactions that are not in `held`.
    pub(super) fn primary_has_purged_beyond(&self, epoch: u64, held: &History) -> bool {
        let status = self.status.get();
        status
            .purged_by_primary
            .as_ref()
            .is_some_and(|(of_epoch, purged)| *of_epoch == epoch && !held.contains(purged))
    }

    /// Whether this agent has seen any primary take writes, its own server included.
    pub(super) fn saw_writable_primary(&self) -> bool {
        self.status.get().saw_writable_primary
    }

    pub(super) fn record_writable_primary(&self) {
        if !self.saw_writable_primary() {
            self.status.update(|status| status.saw_writable_primary = true);
        }
    }

    /// Whether this is an asynchronous primary that must not commit, because too few voters follow
    /// it. Its successor relies on this timeout, so time in which this agent was frozen counts too.
    pub(super) fn is_isolated(&self, assignment: &Assignment, leadership: &Leadership) -> bool {
        let followed =
            leadership.voters.iter().filter_map(|voter| self.with_replica(*voter).followed_at);
        let following = followed.filter(|at| at.elapsed() < assignment.detect_after).count();
        !leadership.quorum.synchronous && following < leadership.quorum.acks
    }

    pub(super) async fn run(&self) -> Infallible {
        let member = &self.context.member;
        let mut epoch = None;
        loop {
            let targets = member.wait_for(|| Targets::of(member)).await;
            if epoch.replace(targets.epoch) != Some(targets.epoch) {
                self.status.update(|status| status.replicas.clear());
                self.lag.take();
            }
            let watches = targets.servers.iter().map(async |(peer, address)| {
                if targets.primary == member.ordinal {
                    self.watch_replica(*peer, address).await
                } else {
                    self.watch_primary(&targets, address).await
                }
            });
            let watch_all = async {
                futures::future::join_all(watches).await;
                pending().await
            };
            tokio::select! {
                biased;
                () = member.wait_until(|| Targets::of(member).as_ref() != Some(&targets)) => {}
                () = watch_all => {}
            }
        }
    }

    fn detect_after(&self) -> Duration {
        let assignment = self.context.member.assignment();
        assignment.map_or(Duration::from_secs(1), |assignment| assignment.detect_after)
    }

    /// Publishes whether the primary answers, refuses connections or is silent. The planner starts
    /// a failover when enough replicas report one of the last two.
    async fn watch_primary(&self, targets: &Targets, address: &Address) -> Infallible {
        let last_answer = Cell::new(Instant::now());
        let publish = |contact| {
            let primary = Some((targets.epoch, targets.primary, contact));
            if self.status.get().primary != primary {
                match contact {
                    Contact::Refused => {
                        tracing::info!("the primary at {address} refuses connections")
                    }
                    Contact::Silent => tracing::warn!("the primary at {address} is silent"),
                    _ => {}
                }
                self.status.update(|status| status.primary = primary);
            }
        };
        let probing = self.probe_forever(address, |answer, _| {
            let contact = match answer {
                Err(Error::Connect(_)) => return true,
                Err(Error::Refused) => Contact::Refused,
                Err(Error::Shortage(_) | Error::Files(_)) => Contact::Unknown,
                _ => Contact::Heard,
            };
            if let Ok(probe) = answer {
                if probe.writable {
                    self.record_writable_primary();
                }
                if let Some(last_write) = probe.last_write.clone() {
                    self.lag.borrow_mut().record(last_write);
                }
                let purged = Some((targets.epoch, probe.purged.clone()));
                self.status.update_silently(|status| status.purged_by_primary = purged);
            }
            last_answer.set(Instant::now());
            publish(contact);
            self.saw_writable_primary()
        });
        let clock = &self.context.member.clock;
        let timing = async {
            loop {
                if clock.is_overdue(last_answer.get(), self.detect_after()) {
                    publish(Contact::Silent);
                    sleep(SILENCE_RECHECK).await;
                } else {
                    sleep_until(clock.deadline(last_answer.get(), self.detect_after())).await;
                }
            }
        };
        tokio::select! {
            biased;
            never = probing => never,
            never = timing => never,
        }
    }

    async fn watch_replica(&self, replica: Ordinal, address: &Address) -> Infallible {
        let context = &self.context;
        self.probe_forever(address, |answer, not_before| {
            let its_source = answer.ok().and_then(|probe| probe.follows.as_ref());
            let follows = context.report_is(|report| Some(&report.position.source) == its_source);
            let old = self.with_replica(replica);
            let new = ReplicaContact {
                followed_at: follows.then_some(not_before).or(old.followed_at),
                unasked_at: matches!(answer, Err(Error::Shortage(_)))
                    .then_some(not_before)
                    .or(old.unasked_at),
                refuses: matches!(answer, Err(Error::Refused)),
            };
            self.status.update_silently(|status| status.replicas.extend([(replica, new)]));
            if new.refuses != old.refuses || new.followed_at.is_some() != old.followed_at.is_some()
            {
                context.request_step();
            }
            // Only an asynchronous primary has to see its replicas follow before it serves.
            follows
                || context
                    .member
                    .assignment()
                    .is_some_and(|assignment| assignment.order.is_synchronous)
        })
        .await
    }

    /// Keeps a probe open at a server at all times, so that a closed connection is noticed at once.
    ///
    /// `on_answer` gets each outcome, and a time that the outcome is not older than. It returns
    /// whether the next probe may be a slow one.
    async fn probe_forever(
        &self,
        address: &Address,
        mut on_answer: impl FnMut(Result<&Probe, &Error>, Instant) -> bool,
    ) -> Infallible {
        let started = Instant::now();
        let mut server = RemoteServer::default();
        let mut answered = started;
        let mut hold = Duration::ZERO;
        loop {
            let limit = self.detect_after();
            // The longest that the server holds a probe, and so the longest gap between two answers.
            let longest = idle_interval(limit);
            let asked = Instant::now();
            let question = server.probe(&*self.engine, address, hold);
            // After a network partition, a new connection gets through sooner than the old one recovers.
            match timeout(limit + Duration::from_secs(1), question).await {
                Ok(Ok(probe)) => {
                    answered = Instant::now();
                    let may_be_slow = on_answer(Ok(&probe), asked + hold);
                    hold = if may_be_slow {
                        longest
                    } else {
                        poll_interval(started, longest).max(longest / 25)
                    };
                }
                Ok(Err(error)) => {
                    on_answer(Err(&error), asked);
                    hold = Duration::ZERO;
                    let shortest = match error {
                        Error::Statement { .. } | Error::Denied(_) => DENIED_PAUSE,
                        _ => Duration::ZERO,
                    };
                    sleep(poll_interval(answered, longest).max(shortest)).await;
                }
                Err(_) => hold = Duration::ZERO,
            }
        }
    }
}

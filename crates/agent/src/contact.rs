//! Listens to other members' servers: a replica to its primary, and a primary to all the rest.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use quorate_api::{Address, Ordinal};
use quorate_engines::{Error, Probe, RemoteSession};
use quorate_protocol::Contact;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::agent::Agent;
use crate::pulse::{resting_pace, soon};

/// How often a silence is looked at again.
const RECHECK: Duration = Duration::from_millis(100);

/// The least pause after a server has turned a login down. It may spend a process on each.
const REBUFFED: Duration = Duration::from_millis(25);

/// What a primary knows of another member.
#[derive(Clone, Copy, Default)]
pub(crate) struct Touch {
    /// A time at or after which it was replicating from this server.
    pub(crate) followed: Option<Instant>,
    /// Whether its port is closed.
    pub(crate) refused: bool,
}

/// Whom to listen to.
#[derive(PartialEq)]
struct Watch {
    epoch: u64,
    primary: Ordinal,
    servers: Vec<(Ordinal, Address)>,
}

impl Watch {
    fn of(agent: &Agent) -> Option<Self> {
        let assignment = agent.assignment()?;
        // The servers of a group listen to each other.
        let primary = assignment.order.primary().filter(|_| assignment.order.group.is_none())?;
        let watched = |member| member != agent.member && [agent.member, member].contains(&primary);
        let servers = assignment.peers.clone().into_iter().filter(|(member, _)| watched(*member));
        Some(Self { epoch: assignment.order.epoch, primary, servers: servers.collect() })
    }
}

pub(crate) async fn listen(agent: &Agent) -> Infallible {
    let mut epoch = None;
    loop {
        let watch = agent.when(|| Watch::of(agent)).await;
        if epoch.replace(watch.epoch) != Some(watch.epoch) {
            agent.note(|facts| facts.touch.clear());
        }
        let each = watch.servers.iter().map(async |(member, address)| {
            if watch.primary == agent.member {
                listen_to_replica(agent, *member, address).await
            } else {
                listen_to_primary(agent, &watch, address).await
            }
        });
        let all = async {
            futures::future::join_all(each).await;
            pending().await
        };
        tokio::select! {
            biased;
            () = agent.until(|| Watch::of(agent).as_ref() != Some(&watch)) => {}
            () = all => {}
        }
    }
}

fn detect_after(agent: &Agent) -> Duration {
    agent.assignment().map_or(Duration::from_secs(1), |assignment| assignment.detect_after)
}

async fn listen_to_primary(agent: &Agent, watch: &Watch, address: &Address) -> Infallible {
    let last_sign = Cell::new(Instant::now());
    let report = |contact| {
        let news = Some((watch.epoch, watch.primary, contact));
        if agent.facts().contact != news {
            match contact {
                Contact::Refused => tracing::info!("the primary at {address} refuses connections"),
                Contact::Silent => tracing::warn!("the primary at {address} is silent"),
                _ => {}
            }
            agent.note(|facts| facts.contact = news);
        }
    };
    let probing = probe(agent, address, |answer, _| {
        let contact = match answer {
            Err(Error::Connect(_)) => return true,
            Err(Error::Refused) => Contact::Refused,
            _ => Contact::Heard,
        };
        if answer.is_ok_and(|probe| probe.writable) && !agent.facts().saw_primary {
            agent.note(|facts| facts.saw_primary = true);
        }
        if let Ok(probe) = answer {
            agent.jot(|facts| facts.primary_purged = Some((watch.epoch, probe.purged.clone())));
        }
        last_sign.set(Instant::now());
        report(contact);
        agent.facts().saw_primary
    });
    let timing = async {
        loop {
            if agent.pulse.is_overdue(last_sign.get(), detect_after(agent)) {
                report(Contact::Silent);
                sleep(RECHECK).await;
            } else {
                sleep_until(agent.pulse.due(last_sign.get(), detect_after(agent))).await;
            }
        }
    };
    tokio::select! {
        biased;
        never = probing => never,
        never = timing => never,
    }
}

async fn listen_to_replica(agent: &Agent, member: Ordinal, address: &Address) -> Infallible {
    probe(agent, address, |answer, not_before| {
        let (follows, old) = {
            let facts = agent.facts();
            let report = facts.report();
            let theirs = answer.ok().and_then(|probe| probe.follows.as_ref());
            let follows = report.is_some_and(|report| Some(&report.position.source) == theirs);
            (follows, facts.touch.get(&member).copied().unwrap_or_default())
        };
        let new = Touch {
            followed: follows.then_some(not_before).or(old.followed),
            refused: matches!(answer, Err(Error::Refused)),
        };
        agent.jot(|facts| facts.touch.extend([(member, new)]));
        if new.refused != old.refused || new.followed.is_some() != old.followed.is_some() {
            agent.nudge.notify_one();
        }
        // Only an asynchronous primary waits for this in order to serve.
        follows || agent.assignment().is_some_and(|assignment| assignment.order.is_synchronous)
    })
    .await
}

/// Keeps a question open at a server for ever. `hear` gets each outcome, with a time that it is
/// not older than, and says whether the next may take its time.
async fn probe(
    agent: &Agent,
    address: &Address,
    mut hear: impl FnMut(Result<&Probe, &Error>, Instant) -> bool,
) -> Infallible {
    let started = Instant::now();
    let (mut peer, mut answered) = (None::<Box<dyn RemoteSession>>, started);
    let mut hold = Duration::ZERO;
    loop {
        let limit = detect_after(agent);
        // The longest that the server holds a probe, and so how often it is heard.
        let longest = resting_pace(limit);
        let asked = Instant::now();
        let question = async {
            let mut open = match peer.take() {
                Some(open) => open,
                None => agent.replicated()?.remote_session(address).await?,
            };
            Ok((open.probe(hold).await?, open))
        };
        // After a cut, a new connection gets through sooner than the old one recovers.
        match timeout(limit + Duration::from_secs(1), question).await {
            Ok(Ok((probe, open))) => {
                (peer, answered) = (Some(open), Instant::now());
                let at_ease = hear(Ok(&probe), asked + hold);
                hold = if at_ease { longest } else { soon(started, longest).max(longest / 25) };
            }
            Ok(Err(error)) => {
                hear(Err(&error), asked);
                hold = Duration::ZERO;
                let least = match error {
                    Error::Statement { .. } | Error::Denied(_) => REBUFFED,
                    _ => Duration::ZERO,
                };
                sleep(soon(answered, longest).max(least)).await;
            }
            Err(_) => hold = Duration::ZERO,
        }
    }
}

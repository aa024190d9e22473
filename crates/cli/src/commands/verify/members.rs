//! Takes the members' agents through the steps of a comparison together.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use futures::future::join_all;
use quorate_api::{DatabaseCluster, Ordinal};
use quorate_operator::AgentStream;
use quorate_protocol::comparison::{Fingerprint, Object, Reply, Request, Step};
use quorate_protocol::{Answer, Question};
use tokio::time::timeout;

use crate::error::Error;
use crate::render::printable;
use crate::target::Target;
use crate::terminal::Progress;

/// This is shorter than an agent's lease, so one frozen member does not end the others' comparisons.
const REPLY_WITHIN: Duration = Duration::from_secs(10);

/// What each member has of each object in one snapshot. The primary is first.
pub type Readings = Vec<(String, BTreeMap<Object, Fingerprint>)>;

/// The members that are being compared.
pub struct Members {
    /// The primary is first.
    reached: Vec<Member>,
    /// The replicas that could not be compared, each with the reason.
    left_out: BTreeMap<String, String>,
    /// How long a replica may take to catch up.
    patience: Duration,
    progress: Progress,
}

/// The members that were compared, and those that were not.
pub struct Participants {
    /// The primary is first.
    pub compared: Vec<String>,
    /// The members that were not compared, each with the reason.
    pub left_out: BTreeMap<String, String>,
}

struct Member {
    name: String,
    stream: AgentStream,
    round: Round,
}

/// A member's state in the present snapshot.
#[derive(Default)]
struct Round {
    id: u64,
    busy: bool,
    position: Option<String>,
    reading: Option<Object>,
    fingerprints: BTreeMap<Object, Fingerprint>,
    failure: Option<String>,
}

impl Member {
    async fn ask(&mut self, request: Request) -> io::Result<Reply> {
        let answer = timeout(REPLY_WITHIN, self.stream.ask(Question::Compare(request))).await;
        match answer.map_err(|_| io::Error::other("its agent does not answer"))?? {
            Answer::Compared(reply) => Ok(reply),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Sends a request and notes the reply, unless the member has failed in this round.
    async fn send(&mut self, request: Request) {
        if self.round.failure.is_some() {
            return;
        }
        let reply = self.ask(request).await;
        let round = &mut self.round;
        match reply {
            Ok(Reply::Begun(id)) => round.id = id,
            Ok(Reply::Progress(progress)) => {
                round.busy = progress.busy;
                round.reading = progress.reading;
                round.position = progress.position;
                round.fingerprints.extend(progress.fingerprints);
            }
            Ok(Reply::Ended | Reply::Scopes(_)) => {}
            Err(error) => {
                round.busy = false;
                round.failure = Some(error.to_string());
            }
        }
    }
}

impl Members {
    pub async fn reach(
        target: &dyn Target,
        cluster: &DatabaseCluster,
        patience: Duration,
    ) -> Result<Self, Error> {
        let name = &cluster.metadata.name;
        let status = cluster.status.clone().unwrap_or_default();
        let primary = status.primary.ok_or_else(|| {
            Error::Failed(format!("{name} has no primary to compare its members with"))
        })?;
        let attempts = status.members.iter().filter_map(|listed| {
            let ordinal = Ordinal::of(name, &listed.name)?;
            Some(async move {
                (
                    listed,
                    AgentStream::reach(&*target.store(), &*target.access(), cluster, ordinal).await,
                )
            })
        });
        let mut reached = Vec::new();
        let mut left_out = BTreeMap::new();
        for (listed, stream) in join_all(attempts).await {
            let name = listed.name.clone();
            match stream {
                Ok(_) if listed.quarantined => {
                    left_out.insert(name, "it is quarantined, and receives no writes".to_owned());
                }
                Ok(stream) => reached.push(Member { name, stream, round: Round::default() }),
                Err(error) => {
                    left_out.insert(name, format!("its agent cannot be reached: {error}"));
                }
            }
        }
        reached.sort_by_key(|member| member.name != primary);
        if reached.first().is_none_or(|first| first.name != primary) {
            let reason = left_out.get(&primary).map_or("it is not a member", String::as_str);
            return Err(unreadable_primary(&primary, reason));
        }
        Ok(Self { reached, left_out, patience, progress: Progress::new() })
    }

    /// The parts of the primary's data that each need a snapshot of their own.
    pub async fn scopes(&mut self) -> Result<Vec<String>, Error> {
        let primary = &mut self.reached[0];
        match primary.ask(Request::ListScopes).await {
            Ok(Reply::Scopes(scopes)) => Ok(scopes),
            Ok(_) => Err(unreadable_primary(&primary.name, "its agent gave another answer")),
            Err(error) => Err(unreadable_primary(&primary.name, &error.to_string())),
        }
    }

    /// Has every member read a scope, or only some of its objects, at one position.
    pub async fn read(
        &mut self,
        scope: &str,
        only: Option<&BTreeSet<Object>>,
    ) -> Result<Readings, Error> {
        self.send_to_all(|_, _| Request::Begin(scope.to_owned())).await;
        self.step(Some(Step::Locate), None).await;
        let position = self.primary_position();
        let patience = self.patience;
        self.step(None, Some(Step::CatchUp { position, patience })).await;
        self.step(None, Some(Step::Hold)).await;
        let held = self.reached[1..].iter().filter_map(|replica| replica.round.position.clone());
        self.step(Some(Step::Choose(held.collect())), None).await;
        self.step(None, Some(Step::Match(self.primary_position()))).await;
        let read = Some(Step::Read(only.cloned()));
        self.step(read.clone(), read).await;
        self.end_round().await
    }

    pub fn finish(self) -> Participants {
        let compared = self.reached.into_iter().map(|member| member.name).collect();
        Participants { compared, left_out: self.left_out }
    }

    fn primary_position(&self) -> String {
        self.reached[0].round.position.clone().unwrap_or_default()
    }

    async fn send_to_all(&mut self, request: impl Fn(usize, &Member) -> Request) {
        let members = self.reached.iter_mut().enumerate();
        join_all(members.map(|(index, member)| member.send(request(index, member)))).await;
    }

    /// Starts a step on the primary or the replicas, and waits until all have finished it. Members
    /// with nothing to do are asked too, which renews their leases.
    async fn step(&mut self, mut on_primary: Option<Step>, mut on_replicas: Option<Step>) {
        while self.reached[0].round.failure.is_none() {
            self.send_to_all(|index, member| {
                let step = if index == 0 { &on_primary } else { &on_replicas };
                Request::Continue { id: member.round.id, step: step.clone() }
            })
            .await;
            (on_primary, on_replicas) = (None, None);
            let Some(slow) = self.reached.iter().find(|member| member.round.busy) else { return };
            self.progress.show(vec![match &slow.round.reading {
                Some(table) => format!("Reading {}", printable(&table.to_string())),
                None => format!("Waiting for {} to reach the snapshot", slow.name),
            }]);
        }
    }

    /// Ends the round on every member, and leaves the replicas that failed out of later rounds.
    async fn end_round(&mut self) -> Result<Readings, Error> {
        let ends = self.reached.iter_mut().map(async |member| {
            let round = std::mem::take(&mut member.round);
            // If this fails, the agent ends the comparison when its lease expires.
            if round.failure.is_none() {
                member.ask(Request::End(round.id)).await.ok();
            }
            (member.name.clone(), round)
        });
        let rounds = join_all(ends).await;
        if let Some((primary, Round { failure: Some(reason), .. })) = rounds.first() {
            return Err(unreadable_primary(primary, reason));
        }
        let mut readings = Readings::new();
        for (name, round) in rounds {
            if let Some(reason) = round.failure {
                self.reached.retain(|member| member.name != name);
                self.left_out.insert(name, reason);
            } else {
                readings.push((name, round.fingerprints));
            }
        }
        Ok(readings)
    }
}

fn unreadable_primary(primary: &str, reason: &str) -> Error {
    Error::Failed(format!("cannot compare with the primary {primary}: {}", printable(reason)))
}

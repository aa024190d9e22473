//! Keeps the cluster's archive while the member is its primary: sends the logs, and deletes what
//! has expired. The archive itself says where to go on, so a new primary needs no other news.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::pending;
use std::io::{BufWriter, Write};
use std::time::Duration;

use futures::TryFutureExt;
use jiff::Timestamp;
use quorate_api::{ArchiveAccess, History};
use quorate_archive::{Archive, Log, Term, Tip, range};
use quorate_engines::LogExporter;
use quorate_protocol::{Activity, ArchiveProgress, Owner, RestorableRange, Role, TaskError};
use tokio::time::{Instant, timeout, timeout_at};

use super::{fresh_position, open, pipe, setback};
use crate::agent::{Agent, Report};

/// The pause between two logs.
const ROUND: Duration = Duration::from_secs(5);

/// How far the archive may be behind before that is told.
const LATE: Duration = Duration::from_secs(60);

/// How long a primary that is to stop waits for a last round.
const PARTING: Duration = Duration::from_secs(3);

/// How often the archive is looked through with no reason to.
const SURVEY: Duration = Duration::from_mins(10);

/// Whether a primary that is to stop has sent what it held at that time, or has waited long enough.
/// It has a round begin at once.
pub(crate) fn has_shipped(agent: &Agent, asked: Instant) -> bool {
    let facts = agent.facts();
    facts.hurried.set(Some(asked));
    let is_behind = facts.report().is_some_and(leads) && facts.shipped.is_some_and(|at| at < asked);
    !is_behind || asked.elapsed() > PARTING
}

pub(super) async fn keep(agent: &Agent) -> Infallible {
    let led = || {
        let leading = agent.assignment().filter(|it| matches!(it.role, Role::Primary(_)));
        leading.map(|it| it.order.epoch)
    };
    loop {
        let reign = Term { epoch: agent.when(led).await, since: Timestamp::now() };
        let duty = || {
            let task = agent.facts().tasks.archive.clone();
            (led() == Some(reign.epoch)).then(|| task.map(|task| (task.access, task.owner)))
        };
        while let Some(current) = duty() {
            let work = async {
                let Some((vault, owner)) = &current else { return pending().await };
                let shipper = Shipper { agent, reign, vault, owner, known: RefCell::default() };
                tokio::join!(shipper.ship(), shipper.survey()).0
            };
            tokio::select! {
                () = agent.until(|| duty().as_ref() != Some(&current)) => {}
                never = work => match never {},
            }
            agent.note(|facts| (facts.news.archive, facts.shipped) = (None, None));
        }
    }
}

struct Shipper<'a> {
    agent: &'a Agent,
    reign: Term,
    vault: &'a ArchiveAccess,
    owner: &'a Owner,
    known: RefCell<Known>,
}

#[derive(Default)]
struct Known {
    /// How the last round ended.
    round: Option<Result<(), TaskError>>,
    /// How often the logs have begun anew, which no earlier survey knows of.
    beginnings: u32,
    tip: Option<Tip>,
    archived: History,
    survey: Option<Result<RestorableRange, TaskError>>,
}

fn leads(report: &Report) -> bool {
    matches!(report.finding.activity, Some(Activity::Leading { .. }))
}

fn takes_writes(report: &Report) -> bool {
    report.finding.activity == Some(Activity::Leading { serving: true, starved: false })
}

impl Shipper<'_> {
    fn learn(&self, change: impl FnOnce(&mut Known)) {
        change(&mut self.known.borrow_mut());
        let Known { round, tip, archived, survey, .. } = &*self.known.borrow();
        let reach = |(first, last): (_, Timestamp)| {
            (first, tip.as_ref().map_or(last, |it| it.until.max(last)))
        };
        let news = round.clone().map(|round| ArchiveProgress {
            destination: self.vault.destination.clone(),
            error: round.err().or_else(|| survey.clone()?.err()),
            archived: archived.clone(),
            written_at: tip.as_ref().map(|tip| tip.log.until),
            resumed_at: tip.as_ref().and_then(|tip| tip.log.resumed_at),
            restorable: survey
                .clone()
                .and_then(Result::ok)
                .map(|it| RestorableRange { range: it.range.map(reach), ..it }),
        });
        self.agent.note(|facts| facts.news.archive = news);
    }

    async fn ship(&self) -> Infallible {
        let (mut opened, mut last) = (None, None);
        loop {
            // With no writes there is nothing to fall behind.
            if !self.agent.facts().report().is_some_and(|it| self.may_ship(it)) {
                self.agent
                    .until(|| self.agent.facts().report().is_some_and(|it| self.may_ship(it)))
                    .await;
                last = None;
            }
            let (round, began) = (self.round(&mut opened), Instant::now());
            tokio::pin!(round);
            let outcome = match timeout_at(last.unwrap_or(began) + LATE, &mut round).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    let message = "the logs in it are more than a minute behind".to_owned();
                    self.learn(|known| {
                        known.round = Some(Err(TaskError { message, is_permanent: false }))
                    });
                    round.await
                }
            };
            if let Err(setback) = &outcome
                && self.known.borrow().round.as_ref() != Some(&outcome)
            {
                tracing::warn!("the archive is stalled: {}", setback.message);
            }
            last = outcome.is_ok().then_some(began);
            self.learn(|known| known.round = Some(outcome));
            self.agent
                .note(|facts| facts.shipped = self.known.borrow().tip.as_ref().and(Some(began)));
            let is_hurried = || self.agent.facts().hurried.get() > Some(began);
            timeout(ROUND, self.agent.until(is_hurried)).await.ok();
        }
    }

    /// One that has lost its voters still has acknowledged writes to send.
    fn may_ship(&self, report: &Report) -> bool {
        takes_writes(report) || leads(report) && self.known.borrow().tip.is_some()
    }

    async fn round(&self, opened: &mut Option<Archive>) -> Result<(), TaskError> {
        let archive = match opened {
            Some(archive) => archive,
            None => opened.insert(open(self.agent, self.vault)?),
        };
        // Each time, because somebody may have emptied it.
        if archive.claim(self.owner).await? {
            self.learn(|known| {
                *known = Known { beginnings: known.beginnings + 1, ..Known::default() }
            });
        }
        let Some(exporter) = self.agent.backups().map_err(setback)?.log_exporter() else {
            return Ok(());
        };
        // A write that seemed to fail may have happened.
        let is_current = self.known.borrow().round == Some(Ok(()));
        let last =
            self.known.borrow().tip.as_ref().filter(|_| is_current).map(|tip| tip.log.clone());
        let last = if last.is_some() { last } else { archive.last_log().await? };
        if last.as_ref().is_some_and(|last| last.epoch > self.reign.epoch) {
            return Err(TaskError {
                message: "a later primary has written into it".into(),
                is_permanent: false,
            });
        }
        let now = Timestamp::now();
        let holds = fresh_position(self.agent, |it| self.may_ship(it)).await.applied;
        // Another may be taking writes, so it vouches for no later time.
        let serves = self.agent.facts().report().is_some_and(takes_writes);
        let vouched = self.known.borrow().tip.as_ref().filter(|_| !serves).map(|tip| tip.until);
        let next = Log::after(last.as_ref(), self.reign, vouched.unwrap_or(now), holds.clone());
        let until = next.until;
        let log =
            match last.filter(|last| last.epoch == next.epoch && next.adds.writes().is_empty()) {
                Some(_) if !serves => return Ok(()),
                Some(last) => last,
                None => self.send(archive, exporter, next).await?,
            };
        let tip = Tip { log, until };
        archive.write_head(&tip).await?;
        self.learn(|known| {
            if known.tip.as_ref().is_some_and(|it| it.log.resumed_at != tip.log.resumed_at) {
                (known.beginnings, known.survey) = (known.beginnings + 1, None);
            }
            (known.tip, known.archived) = (Some(tip), holds);
        });
        Ok(())
    }

    async fn send(
        &self,
        archive: &Archive,
        exporter: LogExporter,
        mut log: Log,
    ) -> Result<Log, TaskError> {
        let (data, wanted) = (self.agent.volume.borrow().data(), log.adds.writes());
        if !wanted.is_empty() {
            let find = async {
                self.agent.replicated()?.session(&data).await?.logs_holding(&wanted).await
            };
            let (files, (reader, writer)) = (find.await.map_err(setback)?.files, pipe()?);
            let export = tokio::task::spawn_blocking(move || {
                let mut output = BufWriter::with_capacity(64 << 10, writer);
                let missing = exporter(&data, &files, &wanted, &mut output)?;
                Ok::<_, quorate_engines::Error>(output.flush().map(|()| missing)?)
            });
            let export = async {
                export.await.map_err(|it| setback(std::io::Error::from(it)))?.map_err(setback)
            };
            let upload = archive.upload_log(&log, reader).err_into();
            let (blob, missing) = tokio::try_join!(upload, export)?;
            log.data = blob;
            if !missing.is_empty() {
                tracing::warn!("the archive has a gap, because no log here holds {missing}");
                log = log.after_gap();
            }
        }
        archive.complete_log(&log).await?;
        Ok(log)
    }

    /// Beside the rounds, because it may take long.
    async fn survey(&self) -> Infallible {
        let reasons = || {
            let (task, known) = (self.agent.facts().tasks.archive.clone()?, self.known.borrow());
            Some((task.retention, task.last_success, known.beginnings))
        };
        loop {
            let is_ours = || self.known.borrow().round == Some(Ok(()));
            let current = self.agent.when(|| reasons().filter(|_| is_ours())).await;
            let (retention, after, beginnings) = &current;
            let look = async {
                let archive = Archive::open(self.vault)?;
                let backups = archive.prune(retention, Timestamp::now()).await?;
                let floor = archive.floor().await?;
                Ok(RestorableRange {
                    after: *after,
                    range: range(&backups, self.known.borrow().tip.as_ref(), &floor),
                })
            };
            let outcome = look.await;
            let pause = if outcome.is_ok() { SURVEY } else { ROUND };
            self.learn(|known| {
                known.survey = Some(outcome).filter(|_| known.beginnings == *beginnings)
            });
            timeout(pause, self.agent.until(|| reasons().as_ref() != Some(&current))).await.ok();
        }
    }
}

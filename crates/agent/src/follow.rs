//! Attaches a replica to its source, and keeps it attached.

use std::time::Duration;

use quorate_api::{Address, History, Ordinal};
use quorate_engines::{Error, Link, Offer, Reading, RemoteSession, Session};
use quorate_protocol::{Activity, Assignment, Contact, ReplicationFailure};
use tokio::time::{Instant, timeout};

use crate::agent::Finding;
use crate::duty::{Duty, Progress};
use crate::quarantine;

/// How long a link that was started may take to come up.
const LINK_WAIT: Duration = Duration::from_secs(3);

/// How long a source may take to answer, if `detect_after` is shorter.
const OFFER_WAIT: Duration = Duration::from_millis(700);

/// What a replica remembers while it follows in one epoch.
#[derive(Default)]
pub(crate) struct Following {
    /// The connection for asking the source, until it is attached.
    source: Option<Box<dyn RemoteSession>>,
    /// When the link was last started, and whether to acknowledge.
    started: Option<(Instant, bool)>,
    /// How many starts in a row have not lasted.
    failures: u32,
    /// All that the source had when the link was started, or has sent since.
    vouched: History,
    /// Since when the source could not be asked, and why not.
    unanswered: Option<(Instant, String)>,
    /// How much it had applied when it last compared its plugins with the source's.
    compared_plugins_at: Option<u64>,
    /// Why it does not attach, as the source last showed.
    refusal: Option<(ReplicationFailure, String)>,
}

impl Duty {
    pub(crate) async fn follow(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        assignment: &Assignment,
        source: Ordinal,
        acknowledge: bool,
    ) -> Result<Progress, Error> {
        if !self.stand_down(session, reading).await? {
            return Ok(Progress::Acted);
        }
        if reading.has_stale_logins {
            session.shut_out_clients().await?;
            session.admit(&reading.admitted).await?;
            return Ok(Progress::Acted);
        }
        self.detached_in = None;
        let address = assignment.peers.get(&source);
        let ours = reading.upstream.as_ref().filter(|upstream| {
            Some(&upstream.address) == address && upstream.disk == Some(assignment.disk)
        });
        // Only a link that was started in this epoch has had its history checked.
        let started = self.following.started.filter(|&(_, then)| then == acknowledge).map(|s| s.0);
        let attached = ours.filter(|upstream| {
            started.is_some()
                && upstream.link == Link::Connected
                && upstream.acknowledging == acknowledge
        });
        let young = started.is_some_and(|at| at.elapsed() < LINK_WAIT);
        let stopped = reading.link() == Link::Stopped;
        // Anything else was written here, and then the source has to be asked again.
        self.following.vouched = self.following.vouched.union(&reading.position.received);
        self.following.vouched = self.following.vouched.union(&self.harmless.transactions());
        let is_vouched = self.following.vouched.contains(&reading.position.applied);
        let is_linked = attached.is_some() || ours.is_some() && young;
        let may_stay = is_vouched && is_linked && !self.lacks_unsendable(reading, assignment);
        if !stopped && !may_stay {
            session.stop_receiving().await?;
            return Ok(Progress::Acted);
        }

        let needs_applier = reading.has_backlog() || !reading.settled || !stopped;
        let failure =
            if needs_applier { self.keep_applying(session, reading).await? } else { None };
        if let Some(address) = address.filter(|_| failure.is_some())
            && self.copy_plugins(session, reading, address).await?
        {
            return Ok(Progress::Acted);
        }
        let mut problem = failure.clone();
        if attached.is_some() && !young {
            self.following.failures = 0;
        } else if stopped && reading.settled && failure.is_none() {
            match address {
                Some(address) => {
                    match self.attach(session, reading, assignment, address, acknowledge).await? {
                        true => return Ok(Progress::Acted),
                        false if self.following.failures > 2 => {
                            problem = ours.and_then(|upstream| upstream.link_error.clone());
                        }
                        false => {}
                    }
                }
                None => problem = Some("its assignment has no address for the primary".to_owned()),
            }
        }

        let refusal = self.following.refusal.clone();
        let breakage = failure.map(|_| self.applier_breakage()).or(refusal.as_ref().map(|r| r.0));
        let unanswered = self.following.unanswered.clone().filter(|it| it.0.elapsed() > LINK_WAIT);
        let contact = self.agent.contact(assignment);
        let lag = ours.filter(|_| reading.has_backlog()).map_or(Duration::ZERO, |ours| ours.lag);
        let receiving = attached.is_some() && contact != Contact::Silent;
        let applying = attached.is_some_and(|upstream| upstream.applying);
        if applying && let Err(error) = quarantine::unmark(&self.agent) {
            problem = Some(format!("cannot remove the marker of its quarantine: {error}"));
        }
        let current = match breakage {
            Some(_) => Some(false),
            None => (receiving && applying).then_some(lag <= assignment.max_lag),
        };
        let diverged = breakage == Some(ReplicationFailure::Diverged);
        let finding = Finding {
            confirmed: applying,
            activity: ours.filter(|_| !diverged).map(|_| Activity::Following { receiving, lag }),
            breakage,
            ready: self.serve_reads(session, reading, Some(assignment), current).await?,
            problem: problem.or(refusal.map(|refusal| refusal.1)).or(unanswered.map(|it| it.1)),
        };
        let hopeless = breakage.is_some() || matches!(contact, Contact::Refused | Contact::Silent);
        Ok(if applying || hopeless {
            Progress::Settled(finding)
        } else {
            Progress::Waiting(finding)
        })
    }

    /// The log does not carry `INSTALL PLUGIN`, but does carry what depends on it. So a failure of
    /// the applier is followed by one look at the source's plugins. Says whether any was installed.
    async fn copy_plugins(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        source: &Address,
    ) -> Result<bool, Error> {
        let applied = reading.position.applied.count();
        if self.following.compared_plugins_at.replace(applied) == Some(applied) {
            return Ok(false);
        }
        let installed = session.copy_plugins(source).await?;
        if installed.is_empty() {
            return Ok(false);
        }
        session.start_applying().await?;
        let message = format!(
            "Installed {} as on the primary, because it could not apply a statement without. The \
             parameter plugin_load_add loads a plugin on every member.",
            installed.join(", ")
        );
        self.agent.warn("PluginInstalled", message);
        Ok(true)
    }

    /// Whether the primary holds transactions that this replica lacks and will never be sent, as
    /// after a dump that sets `gtid_purged`. The server notices that only when a link starts.
    fn lacks_unsendable(&self, reading: &Reading, assignment: &Assignment) -> bool {
        self.agent.facts().primary_purged.as_ref().is_some_and(|(epoch, purged)| {
            *epoch == assignment.order.epoch && !reading.position.held().contains(purged)
        })
    }

    /// Starts the link, if the source holds all that we do and lets us in. Says whether it did.
    async fn attach(
        &mut self,
        session: &mut dyn Session,
        reading: &Reading,
        assignment: &Assignment,
        address: &Address,
        acknowledge: bool,
    ) -> Result<bool, Error> {
        let rest = Duration::from_millis(4 << self.following.failures.min(8));
        if self.following.started.is_some_and(|(at, _)| at.elapsed() < rest) {
            return Ok(false);
        }
        let held = reading.position.held();
        let offer = match self.presumed_offer(assignment, &held) {
            Some(offer) => Some(offer),
            None => self.ask_source(assignment, address).await,
        };
        let Some(offer) = offer else { return Ok(false) };
        let (extra, missing) = (held.without(&offer.held), offer.purged.without(&held));
        let extra = extra.without(&self.harmless.transactions());
        // Its primary has all of its own writes, so these would take the place of some to come.
        let reign =
            assignment.order.term().filter(|it| offer.is_primary && it.epoch == held.last_marker());
        let clash = extra.clone().only(|source| reign.is_some_and(|it| it.source == *source));
        let clash = clash.union(self.agent.volume.borrow().clash());
        self.agent.volume.borrow_mut().note_clash(clash.clone())?;
        let extra = extra.union(&clash);
        // A source that is behind can lack anything but this server's own writes as a replica.
        if extra.last(&reading.position.source) > 0 && !quarantine::is_marked(&self.agent) {
            quarantine::mark(&self.agent, &extra)?;
        }
        self.following.refusal = if !extra.is_empty() {
            Some((
                ReplicationFailure::Diverged,
                format!("it has transactions that the primary lacks ({extra})"),
            ))
        } else if !missing.is_empty() {
            Some((
                ReplicationFailure::LogGone,
                format!("the primary has purged logs that it needs ({missing})"),
            ))
        } else {
            None
        };
        // Only a running applier keeps what was received when the source is changed.
        let keeps = reading.upstream.as_ref().is_some_and(|old| old.applying && old.disk.is_some());
        if self.following.refusal.is_some() || !offer.admitted || (reading.has_backlog() && !keeps)
        {
            return Ok(false);
        }
        self.agent.note(|facts| facts.detached_since = None);
        self.following.started = Some((Instant::now(), acknowledge));
        self.following.failures += 1;
        self.following.vouched = offer.held;
        self.following.source = None;
        session.follow(address, assignment.disk, acknowledge).await?;
        Ok(true)
    }

    /// In a failover the record says what the source holds, which saves logging in to ask. If the
    /// source turns the link down, the next attempt asks why.
    fn presumed_offer(&self, assignment: &Assignment, held: &History) -> Option<Offer> {
        let base = &assignment.order.term()?.base;
        let is_first_try = self.following.started.is_none() && assignment.order.pauses_writes;
        (is_first_try && base.contains(held) && !quarantine::is_marked(&self.agent)).then(|| {
            Offer {
                held: base.clone(),
                purged: History::default(),
                admitted: true,
                is_primary: false,
            }
        })
    }

    /// The source's offer, unless it is slow, or a newer assignment comes first.
    async fn ask_source(&mut self, assignment: &Assignment, address: &Address) -> Option<Offer> {
        let (agent, kept) = (&self.agent, &mut self.following.source);
        let question = async {
            let mut source = match kept.take() {
                Some(source) => source,
                None => agent.replicated()?.remote_session(address).await?,
            };
            let offer = source.offer(assignment.disk).await?;
            *kept = Some(source);
            Ok::<_, Error>(offer)
        };
        let superseded =
            || agent.is_stopping() || agent.assignment().as_deref() != Some(assignment);
        tokio::select! {
            biased;
            () = agent.until(superseded) => None,
            answer = timeout(OFFER_WAIT.max(assignment.detect_after), question) => {
                let (answer, noted) = (answer.ok()?, &mut self.following.unanswered);
                let since = noted.take().map_or_else(Instant::now, |(since, _)| since);
                answer.inspect_err(|error| *noted = Some((since, error.to_string()))).ok()
            }
        }
    }
}

//! Follows the keyring's file, and brings a running server to it.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::secret_keys;
use quorate_engines::Error as EngineError;
use quorate_protocol::{Activity, CredentialStatus, Keyring};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::agent::Agent;
use crate::pulse::soon;
use crate::{Error, read_secret};

pub(crate) const REFUSED: &str = "it does not accept the administrator's password from the Secret, \
    though that was set again. Another account of that name, or an access rule, may be in the way. \
    On MySQL and MariaDB, \"quorate connect --superuser\" can drop such an account";

const RESTORED: &str = "The administrator could not log in with the password in its Secret, so the \
    account was restored. To change the password, change the Secret or run \"quorate \
    rotate-passwords\".";

/// How often a primary checks that the administrator still logs in. It is longer than the time
/// that a changed keyring takes to be read.
const RECHECK: Duration = Duration::from_secs(2);

/// How often the file is read: at rest, and while a change is under way.
const LOOK: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(200)];

/// The longest pause before a server is tried again.
pub(crate) const RETRY: Duration = Duration::from_secs(2);

pub(crate) type Keys = watch::Receiver<Arc<Keyring>>;

pub(crate) fn read(secrets: &Path) -> Result<Keyring, Error> {
    Keyring::parse(&read_secret(secrets, secret_keys::KEYRING)?).map_err(Error::Keyring)
}

/// Passes each later keyring on.
pub(crate) async fn follow(secrets: &Path, latest: &watch::Sender<Arc<Keyring>>) -> Infallible {
    let mut text = String::new();
    loop {
        let is_changing = latest.borrow().pending.is_some();
        sleep(LOOK[usize::from(is_changing)]).await;
        let Some(new) = read_secret(secrets, secret_keys::KEYRING).ok().filter(|it| *it != text)
        else {
            continue;
        };
        match Keyring::parse(&new) {
            Ok(keys) if keys.serial != latest.borrow().serial => {
                drop(latest.send_replace(keys.into()))
            }
            Ok(_) => {}
            Err(why) => tracing::warn!("keeping the earlier keyring: {why}"),
        }
        text = new;
    }
}

/// How one life of the server stands to the keyring, by its serials.
#[derive(Clone, Default)]
pub(crate) struct Keyed {
    /// The one whose TLS it was started with, or given since.
    secured: u64,
    /// The one whose passwords it was told to set, and in which epoch.
    told: Option<(u64, u64)>,
    /// The one whose passwords it refused at the last try.
    refused: Option<u64>,
    applied: u64,
    pub(crate) is_locked_out: bool,
    problem: Option<String>,
}

impl Keyed {
    pub(crate) fn started_on(keys: &Keys) -> Self {
        Self { secured: keys.borrow().serial, ..Self::default() }
    }
}

pub(crate) fn news(keys: &Keys, life: Option<&Keyed>) -> CredentialStatus {
    let Keyed { applied, problem, .. } = life.cloned().unwrap_or_default();
    let keys = keys.borrow();
    CredentialStatus {
        known: keys.serial,
        applied,
        problem,
        expiry: keys.server.expiry(Timestamp::now()),
    }
}

fn running(agent: &Agent) -> Option<(Option<u32>, Keyed)> {
    let facts = agent.facts();
    facts
        .life
        .as_ref()
        .filter(|life| life.report.is_some())
        .map(|life| (life.pid, life.keyed.clone()))
}

/// Its epoch, while its server takes clients' writes.
pub(crate) fn serving(agent: &Agent) -> Option<u64> {
    let (assignment, activity) = (agent.assignment()?, agent.facts().report()?.finding.activity?);
    let serves = matches!(activity, Activity::Leading { serving: true, starved: false });
    let order = &assignment.order;
    (serves && order.primary() == Some(agent.member) && !order.pauses_writes).then_some(order.epoch)
}

pub(crate) async fn keep(agent: &Agent) -> Infallible {
    let mut since = Instant::now();
    loop {
        let due = || {
            let (pid, keyed) = running(agent)?;
            let is_new = keyed.applied != agent.keys.borrow().serial;
            let is_time = since.elapsed() >= RECHECK && serving(agent).is_some();
            (is_new || is_time).then_some((pid, keyed))
        };
        let (pid, mut keyed) = agent.when(due).await;
        let is_gone = || running(agent).is_none_or(|(now, _)| now != pid);
        let outcome = tokio::select! {
            biased;
            () = agent.until(is_gone) => continue,
            outcome = step(agent, &mut keyed) => outcome,
        };
        let problem = outcome.as_ref().err().map(ToString::to_string);
        if let Some(words) = problem.as_ref().filter(|_| problem != keyed.problem) {
            tracing::warn!("{words}");
        }
        agent.note(|facts| {
            facts
                .life
                .iter_mut()
                .for_each(|life| life.keyed = Keyed { problem: problem.clone(), ..keyed.clone() });
        });
        if matches!(outcome, Ok(true)) {
            since = Instant::now();
            continue;
        }
        let is_rotating = agent.keys.borrow().pending.is_some();
        let pause = if keyed.refused.is_some() && !is_rotating {
            RECHECK
        } else {
            soon(since, RETRY).max(LOOK[1])
        };
        sleep(pause).await;
    }
}

/// Says whether the server was read back with all of the keyring.
async fn step(agent: &Agent, keyed: &mut Keyed) -> Result<bool, EngineError> {
    let (keys, engine) = (agent.keys.borrow().clone(), &agent.engine);
    let (data, disk) = (agent.volume.borrow().data(), agent.volume.borrow().disk());
    if keyed.secured != keys.serial {
        engine.reload_tls(&data).await?;
        keyed.secured = keys.serial;
    }
    let mut accepts = engine.accepts_passwords(&data).await?;
    // Outside a rotation, one refusal may only mean that a newer keyring is on its way.
    let must_set = !accepts && (keys.sets_passwords() || keyed.refused == Some(keys.serial));
    // The replicas get it from the log.
    let turn = serving(agent).filter(|_| must_set).map(|epoch| (keys.serial, epoch));
    if turn.is_some() && turn != keyed.told {
        engine.set_passwords(&data, disk).await?;
        (keyed.told, accepts) = (turn, engine.accepts_passwords(&data).await?);
        if keys.sets_passwords() {
            tracing::info!("set new passwords");
        } else if accepts {
            agent.warn("AccountRestored", RESTORED.to_owned());
        }
    }
    keyed.told.take_if(|_| accepts);
    keyed.refused = (!accepts).then_some(keys.serial);
    keyed.is_locked_out = !accepts && turn.is_some();
    keyed.applied = if accepts { keys.serial } else { keyed.applied };
    Ok(accepts)
}

//! Keeps one server running, reads it, and stops it when its turn has come.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{Disruption, DisruptionPhase, Settings, UpdateAction};
use quorate_engines::{Error, ReadBack};
use quorate_protocol::Assignment;
use tokio::time::{Instant, sleep, timeout};

use super::peer::{Life, Peer, fleet_of};
use crate::keeper::{STEADY, back_off};
use crate::process::Process;
use crate::volume;

const READING: Duration = Duration::from_millis(500);
/// It commits what it has indexed. A pod has a minute in all.
const STOP_DEADLINE: Duration = Duration::from_secs(45);
/// How long it may take to be reached before that is a problem. Its ensemble may be starting too.
const PATIENCE: Duration = Duration::from_secs(90);
const WITHDRAWAL: Duration = Duration::from_secs(3);

/// Returns once the agent has been told to stop, and the server has.
pub(super) async fn keep(peer: &Rc<Peer>) -> Result<(), volume::Error> {
    let holds_data = |data: &std::path::Path| peer.engine.holds_data(data);
    loop {
        tokio::select! {
            outcome = run_server(peer) => return Ok(outcome?),
            () = peer.until(|| !peer.volume.borrow().is_intact(&holds_data)) => {}
        }
        peer.volume.borrow_mut().reopen(&holds_data)?;
        tracing::warn!("files have gone from the volume, so this is a new disk");
        peer.note(|facts| facts.life = None);
    }
}

async fn run_server(peer: &Rc<Peer>) -> io::Result<()> {
    let (mut failures, mut since) = (0, Instant::now());
    let wanted = || {
        peer.assignment()
            .map(|it| (it.settings().clone(), fleet_of(&it).map(|it| it.startup_config.clone())))
    };
    loop {
        let next =
            || if peer.facts().is_stopping { Some(None) } else { peer.assignment().map(Some) };
        let Some(assignment) = peer.when(next).await else { return Ok(()) };
        make_data(peer, &assignment)?;
        let (settings, tried, started) = (assignment.settings(), wanted(), Instant::now());
        let mut ending = live(peer, &assignment, settings, None).await;
        let good = peer.volume.borrow().good_settings().filter(|good| good != settings);
        if let (Ending::Failed(words), Some(good)) = (&ending, good) {
            tracing::warn!("going back to the last good settings, because of: {words}");
            ending = live(peer, &assignment, &good, Some((settings.clone(), words.clone()))).await;
        }
        let problem = match ending {
            Ending::Ran => None,
            Ending::Unreached(_) if since.elapsed() < PATIENCE => {
                let _ = timeout(READING, peer.until(|| wanted() != tried)).await;
                continue;
            }
            Ending::Unreached(words) | Ending::Failed(words) => Some(words),
        };
        since = if problem.is_none() { Instant::now() } else { since };
        if problem.is_some() && wanted() == tried {
            tracing::error!(
                "the server does not start: {}",
                problem.as_deref().unwrap_or_default()
            );
            peer.note(|facts| facts.server_problem = problem);
        }
        failures = if started.elapsed() < STEADY { failures + 1 } else { 1 };
        let news = peer.until(|| peer.facts().is_stopping || wanted() != tried);
        let _ = timeout(back_off(failures), news).await;
    }
}

fn make_data(peer: &Peer, assignment: &Assignment) -> io::Result<()> {
    let mut volume = peer.volume.borrow_mut();
    if volume.has_data() {
        return Ok(());
    }
    let workspace = volume.workspace()?;
    DirBuilder::new().mode(0o700).create(workspace.data())?;
    peer.engine.initialise(&workspace.data(), assignment)?;
    volume::walk(&workspace.data(), &mut |path, _| volume::sync(path))?;
    volume.install(&workspace.data(), None)
}

enum Ending {
    Ran,
    /// What it depends on is not there yet.
    Unreached(String),
    Failed(String),
}

/// Runs the server once, to its end.
async fn live(
    peer: &Rc<Peer>,
    assignment: &Assignment,
    settings: &Settings,
    fatal: Option<(Settings, String)>,
) -> Ending {
    let data = peer.volume.borrow().data();
    let command = tokio::select! {
        command = peer.engine.serve(&data, settings, assignment) => command,
        () = peer.until(|| peer.facts().is_stopping) => return Ending::Ran,
    };
    let mut process = match command.map(|command| Process::spawn(peer, command)) {
        Ok(Ok(process)) => process,
        Ok(Err(words)) => return Ending::Failed(words),
        Err(error @ Error::Connect(_)) => return Ending::Unreached(error.to_string()),
        Err(error) => return Ending::Failed(error.to_string()),
    };
    let life = Life {
        pid: process.id(),
        started_under: assignment.order.revision,
        settings: settings.clone(),
        outfit: fleet_of(assignment).map(|it| it.startup_config.clone()).unwrap_or_default(),
        fatal,
        vitals: None,
        live_at: None,
        verdict: None,
        keys: Default::default(),
    };
    peer.note(|facts| facts.life = Some(life));
    let refusal = tokio::select! {
        _ = process.exited() => None,
        () = peer.until(|| is_to_stop(peer, assignment)) => Some(None),
        verdict = attend(peer, settings) => Some(Some(verdict)),
        never = peer.engine.maintain() => match never {},
    };
    let has_run = peer.facts().life.as_ref().is_some_and(|life| life.live_at.is_some());
    // What it says as it stops would push this out.
    let cause = process.last_complaint().map(|it| format!(": {it}")).unwrap_or_default();
    if refusal.is_some() {
        tracing::info!("stopping the server");
        if peer.is_live()
            && matches!(timeout(WITHDRAWAL, peer.engine.withdraw()).await, Ok(Err(_)) | Err(_))
        {
            tracing::warn!("the other servers could not be told beforehand");
        }
        peer.note(|facts| {
            facts.life.iter_mut().for_each(|it| (it.vitals, it.live_at) = (None, None))
        });
        process.terminate(STOP_DEADLINE).await;
    }
    peer.note(|facts| facts.life = None);
    match refusal {
        Some(None) => Ending::Ran,
        Some(Some(Failure::Settings(words))) => Ending::Failed(words),
        Some(Some(Failure::Data(words))) => Ending::Failed(words + &cause),
        Some(Some(Failure::GaveUp)) if has_run => Ending::Ran,
        Some(Some(Failure::GaveUp)) => Ending::Failed(process.last_words().await),
        None if has_run || process.was_killed().await => {
            tracing::warn!("the server has exited, and is started again");
            Ending::Ran
        }
        None => Ending::Failed(process.last_words().await),
    }
}

/// Whether the server that was started under `first` is to end: for good, in its turn, or because it
/// serves nobody and the record now has what may cure that.
fn is_to_stop(peer: &Peer, first: &Assignment) -> bool {
    let Some(now) = peer.assignment() else { return false };
    let Some((old, new)) = fleet_of(first).zip(fleet_of(&now)) else { return false };
    let is_its_turn = matches!(
        new.disruptions.get(&now.member),
        Some(Disruption { action: UpdateAction::Restart(after), phase: DisruptionPhase::Updating }) if first.order.revision < *after
    );
    let founds =
        new.bootstrap_disks.contains(&now.disk) && !old.bootstrap_disks.contains(&now.disk);
    let has_news = founds
        || now.settings() != first.settings()
        || old.startup_config.ensemble != new.startup_config.ensemble
        || old.startup_config.protection != new.startup_config.protection;
    let has_served = peer.facts().life.as_ref().is_some_and(|life| life.live_at.is_some());
    peer.facts().is_stopping || is_its_turn || has_news && !has_served
}

/// Why a server that runs is of no use.
enum Failure {
    /// Its new settings are no good.
    Settings(String),
    /// Some of its data does not open on them.
    Data(String),
    /// It has said why in its output.
    GaveUp,
}

/// Reads the server again and again, for as long as it is of any use.
async fn attend(peer: &Peer, settings: &Settings) -> Failure {
    let is_untried = peer.volume.borrow().good_settings().is_some_and(|good| good != *settings);
    let mut answered = Instant::now();
    loop {
        match read(peer, settings, is_untried).await {
            Ok(Some(failure)) => return failure,
            Ok(None) => answered = Instant::now(),
            Err(Error::Unsound(_)) => return Failure::GaveUp,
            Err(error) if answered.elapsed() > PATIENCE || matches!(error, Error::Denied(_)) => {
                peer.note(|facts| facts.server_problem = Some(error.to_string()));
            }
            Err(error) => tracing::debug!("{error}"),
        }
        sleep(if peer.is_live() { READING } else { READING / 2 }).await;
    }
}

async fn read(
    peer: &Peer,
    settings: &Settings,
    is_untried: bool,
) -> Result<Option<Failure>, Error> {
    let vitals = peer.engine.health().await?;
    let (live, whole) = (vitals.live, vitals.healthy);
    peer.note(|facts| {
        (facts.version, facts.server_problem) =
            (vitals.version.clone().or(facts.version.take()), None);
        if let Some(life) = &mut facts.life {
            life.live_at = live.then(Instant::now).or(life.live_at);
            life.vitals = Some((Instant::now(), vitals));
        }
    });
    if !live || peer.facts().life.as_ref().is_some_and(|life| life.verdict.is_some()) {
        return Ok(None);
    }
    let ReadBack { mismatch, failure } = peer.engine.read_back(settings).await?;
    let verdict = match mismatch {
        Some(words) if is_untried => return Ok(Some(Failure::Settings(words))),
        Some(words) => Err(words),
        None if is_untried && failure.is_some() => return Ok(failure.map(Failure::Data)),
        // Some of its data may yet fail to open.
        None if is_untried && !whole => return Ok(None),
        None => Ok(peer.volume.borrow_mut().approve(settings)?),
    };
    peer.note(|facts| facts.life.iter_mut().for_each(|life| life.verdict = Some(verdict.clone())));
    Ok(None)
}

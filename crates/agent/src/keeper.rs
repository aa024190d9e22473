//! Keeps one server running on the data, and takes it away only to change the data.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::Settings;
use quorate_engines::Purpose;
use tokio::time::{Instant, timeout};

use crate::agent::{Agent, Life};
use crate::duty::Duty;
use crate::fence::{self, Exposure};
use crate::keys::Keyed;
use crate::process::Process;
use crate::supply::{self, Delivery};
use crate::{group, saved, tuning, volume};

/// How long a server may take to stop cleanly.
pub(crate) const STOP_DEADLINE: Duration = Duration::from_secs(20);

/// A server that ran for this long is started again at once.
pub(crate) const STEADY: Duration = Duration::from_secs(5);

/// The longest that a start waits for a failover, which may need this server after all.
const GIVING_WAY: Duration = Duration::from_millis(400);

/// The time to wait after so many failures in a row.
pub(crate) fn back_off(failures: u32) -> Duration {
    match failures {
        0 | 1 => Duration::ZERO,
        _ => Duration::from_millis(250 << (failures - 2).min(5)),
    }
}

/// Returns once the agent has been told to stop, and the server has.
pub(crate) async fn keep(agent: &Rc<Agent>) -> Result<(), volume::Error> {
    let holds_data = |data: &std::path::Path| agent.engine.holds_data(data);
    let mut server = None;
    while !agent.is_stopping() {
        let delivery = tokio::select! {
            () = run_server(agent, &mut server) => return Ok(()),
            delivery = supply::prepare(agent) => Some(delivery),
            () = agent.until(|| !agent.volume.borrow().is_intact(&holds_data)) => None,
        };
        if let Some(mut process) = server.take() {
            agent.note(|facts| facts.life.iter_mut().for_each(|life| life.disown()));
            match delivery.as_ref().is_some_and(Delivery::builds_on_data) {
                true => process.terminate(STOP_DEADLINE).await,
                // Its data has gone or is about to, so there is nothing to stop cleanly for.
                false => process.kill().await,
            }
        }
        note_exit(agent);
        match delivery {
            Some(delivery) => delivery.put_in_place(agent).await?,
            None => {
                agent.volume.borrow_mut().reopen(&holds_data)?;
                tracing::warn!("files have gone from the volume, so this is a new disk");
            }
        }
        saved::take_stock(agent);
        agent.note(|facts| {
            facts.start_problem = None;
            facts.forget_supply();
        });
    }
    Ok(())
}

impl Life {
    /// Withdraws the last confirmation, for a server that is about to end.
    pub(crate) fn disown(&mut self) {
        if let Some(report) = &mut self.report {
            (report.finding.confirmed, report.finding.ready) = (false, false);
        }
    }
}

fn note_exit(agent: &Agent) {
    agent.note(|facts| {
        (facts.life, facts.part.recovered) = (None, None);
        facts.detached_since.get_or_insert_with(Instant::now);
    });
}

/// Starts the server again and again, until the agent stops.
async fn run_server(agent: &Rc<Agent>, slot: &mut Option<Process>) {
    let mut failures = 0;
    loop {
        // The server of a group fetches its own data.
        let can_run = || agent.volume.borrow().has_data() || agent.grouped().is_some();
        agent.until(|| agent.is_stopping() || can_run()).await;
        let _ =
            timeout(GIVING_WAY, agent.until(|| agent.is_stopping() || !is_in_the_way(agent))).await;
        if agent.is_stopping() {
            return;
        }
        let (settings, started) = (agent.settings(), Instant::now());
        let mut problem = live(agent, slot, &settings, None, &mut failures).await;
        let good = agent.volume.borrow().good_settings().filter(|good| *good != settings);
        if let Some((words, good)) = problem.clone().zip(good) {
            tracing::warn!("going back to the last good settings, because of: {words}");
            problem =
                live(agent, slot, &good, Some((settings.clone(), words)), &mut failures).await;
        }
        if let Some(problem) = problem.filter(|_| agent.settings() == settings) {
            let problem = tuning::with_all_objections(agent, &settings, problem).await;
            tracing::error!("the server does not start: {problem}");
            agent.note(|facts| facts.start_problem = Some(problem));
        }
        failures = if started.elapsed() < STEADY { failures + 1 } else { 1 };
        let news = agent.until(|| agent.is_stopping() || agent.settings() != settings);
        let _ = timeout(back_off(failures), news).await;
    }
}

/// Whether a start would take this machine's processor and disk from a successor on it.
fn is_in_the_way(agent: &Agent) -> bool {
    let shares_machine =
        agent.engine.address().host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    shares_machine && agent.assignment().is_some_and(|it| it.order.yields_to_failover)
}

fn purpose(agent: &Agent) -> Purpose {
    let leads_on = agent.assignment().is_some_and(|it| it.order.starts_as_primary);
    if leads_on { Purpose::Primary } else { Purpose::Member }
}

/// Runs the server once, to its end. Says why, if it did not start.
async fn live(
    agent: &Rc<Agent>,
    slot: &mut Option<Process>,
    settings: &Settings,
    fatal: Option<(Settings, String)>,
    failures: &mut u32,
) -> Option<String> {
    let data = agent.volume.borrow().data();
    let (grouped, keyed) = (agent.grouped(), Keyed::started_on(&agent.keys));
    let command = match grouped {
        Some(engine) => group::prepare(agent, engine, settings).await.transpose()?,
        None => agent.replicated().and_then(|engine| engine.serve(&data, settings, purpose(agent))),
    };
    let process = match command.map_err(|e| e.to_string()).and_then(|c| Process::spawn(agent, c)) {
        Ok(process) => slot.insert(process),
        Err(problem) => return Some(problem),
    };
    let life = Life {
        pid: process.id(),
        started_under: agent.assignment().map_or(0, |assignment| assignment.order.revision),
        settings: settings.clone(),
        fatal,
        tuning: None,
        report: None,
        obstacle: None,
        keyed,
    };
    agent.note(|facts| facts.life = Some(life));
    let was_asked = match grouped {
        Some(engine) => group::attend(agent, engine, process).await,
        None => attend(agent, process).await,
    };
    let ran = agent.facts().report().is_some();
    note_exit(agent);
    if was_asked || agent.is_stopping() {
        *failures = 0;
        return None;
    }
    // Being killed once while it starts is a crash like any other.
    let stepped_down = process.exited().await.is_some_and(|status| status.success());
    let crashed = ran || (process.was_killed().await && *failures < 2);
    let words = process.last_words().await;
    if crashed && !stepped_down {
        tracing::warn!("the server has exited, and is started again");
    }
    (!crashed && !stepped_down && !group::is_excused(agent, &words)).then_some(words)
}

/// Steps a server toward its role, and returns once it has exited. Says whether it was asked to.
async fn attend(agent: &Rc<Agent>, process: &mut Process) -> bool {
    let (exposure, settings) = (Rc::new(Exposure::default()), agent.settings());
    let mut duty = Duty::new(agent.clone(), exposure.clone());
    // One that runs but cannot be read would never be given the settings that cure it.
    let has_cure = || {
        let is_useless = |life: &Life| life.report.is_none() && life.obstacle.is_some();
        agent.facts().life.as_ref().is_some_and(is_useless) && agent.settings() != settings
    };
    tokio::select! {
        biased;
        _ = process.exited() => false,
        () = agent.until(|| (agent.winds_down() || has_cure()) && exposure.is_sealed()) => {
            agent.note(|facts| facts.life.iter_mut().for_each(|life| life.disown()));
            tracing::info!("stopping the server");
            process.terminate(STOP_DEADLINE).await;
            true
        }
        reason = fence::overdue(agent, &exposure) => {
            tracing::warn!("killing the server, because {reason}");
            process.kill().await;
            false
        }
        never = duty.pursue() => match never {},
    }
}

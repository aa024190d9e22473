//! Brings a running server to its settings as far as it can go without a restart, and reads them back.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{Accepted, Settings, parameter_key};
use quorate_engines::Error;
use quorate_protocol::{Assignment, Effects, SettingsState};

use crate::agent::Agent;
use crate::process::Process;

const RETRY: Duration = Duration::from_millis(500);
const LOGIN_PATIENCE: Duration = Duration::from_secs(10);

/// What a verdict is about. A new spec or operation has the settings read back afresh.
#[derive(Clone, PartialEq)]
pub(crate) struct Task {
    settings: Settings,
    generation: i64,
    request: Option<Accepted>,
}

impl Task {
    pub(crate) fn of(assignment: &Assignment) -> Self {
        let (settings, request) = (assignment.settings().clone(), assignment.order.request.clone());
        Self { settings, generation: assignment.generation, request }
    }
}

/// The server's process ID, while it takes connections.
fn running(agent: &Agent) -> Option<u32> {
    agent.facts().life.as_ref().filter(|life| life.report.is_some())?.pid
}

fn leads(agent: &Agent) -> bool {
    agent.assignment().is_some_and(|assignment| assignment.order.primary() == Some(agent.member))
}

fn due(agent: &Agent) -> Option<(u32, Task)> {
    // A failover has the server to itself.
    let assignment = agent.assignment().filter(|assignment| !assignment.order.pauses_writes)?;
    let (pid, task, facts) = (running(agent)?, Task::of(&assignment), agent.facts());
    facts
        .life
        .as_ref()?
        .tuning
        .as_ref()
        .is_none_or(|(done, tuning)| {
            *done != task || matches!(tuning, SettingsState::PrimaryFirst(_))
        })
        .then_some((pid, task))
}

pub(crate) async fn keep(agent: &Rc<Agent>) -> Infallible {
    loop {
        let (pid, task) = agent.when(|| due(agent)).await;
        let outcome = tokio::select! {
            biased;
            () = agent.until(|| running(agent) != Some(pid)) => continue,
            outcome = tune(agent, &task.settings) => outcome,
        };
        match outcome {
            // That changes with the primary, and with no word to us.
            Ok(tuning @ SettingsState::PrimaryFirst(_)) => {
                conclude(agent, task, tuning);
                tokio::time::sleep(RETRY).await;
            }
            Ok(tuning) => conclude(agent, task, tuning),
            Err(error) => {
                tracing::warn!("{error}");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

fn conclude(agent: &Agent, task: Task, tuning: SettingsState) {
    match &tuning {
        SettingsState::Refused(words) => tracing::warn!("the settings are refused: {words}"),
        SettingsState::Applied => {
            // The earlier ones are good enough to fall back on.
            if let Err(error) = agent.volume.borrow_mut().approve(&task.settings) {
                tracing::warn!("cannot store the settings as good: {error}");
            }
        }
        SettingsState::NeedsRestart(_)
        | SettingsState::PrimaryFirst(_)
        | SettingsState::Unknown => {}
    }
    agent.note(|facts| {
        facts.life.iter_mut().for_each(|life| life.tuning = Some((task.clone(), tuning.clone())));
    });
}

/// What it would take for the running server to have these settings. It changes nothing.
pub(crate) async fn weigh(agent: &Rc<Agent>, wanted: &Settings) -> Result<Effects, Error> {
    let known = agent.facts().life.as_ref().map(|life| (life.settings.clone(), life.fatal.clone()));
    let (given, fatal) = known.ok_or(Error::Refused)?;
    let data = agent.volume.borrow().data();
    let refusal = match fatal.filter(|(settings, _)| settings == wanted) {
        Some((_, words)) => Some(format!("the server does not start on them ({words})")),
        None if given == *wanted => None,
        None => objections(agent, wanted).await?,
    };
    match refusal {
        Some(_) => Ok(Effects { refusal, ..Effects::default() }),
        None => {
            // A session that was opened while the server started may never be answered.
            let ask = async {
                agent.engine.settings_session(&data).await?.preview_settings(&given, wanted).await
            };
            let late = |_| Error::Connect(format!("no word on the settings in {LOGIN_PATIENCE:?}"));
            tokio::time::timeout(LOGIN_PATIENCE, ask).await.map_err(late)?
        }
    }
}

async fn objection(agent: &Rc<Agent>, settings: &Settings) -> Result<Option<String>, Error> {
    let data = agent.volume.borrow().data();
    Ok(match agent.engine.check_settings(&data, settings) {
        Err(Error::Configure(reason)) => Some(reason),
        command => Process::spawn(agent, command?).map_err(Error::Connect)?.objection().await,
    })
}

/// All that the server's own check has against these settings. It stops at its first objection,
/// so after one the parameters are added one at a time.
async fn objections(agent: &Rc<Agent>, settings: &Settings) -> Result<Option<String>, Error> {
    let Some(first) = objection(agent, settings).await? else { return Ok(None) };
    if settings.len() < 2 || objection(agent, &Settings::new()).await?.is_some() {
        return Ok(Some(first));
    }
    let (mut taken, mut objections) = (Settings::new(), Vec::new());
    // The second pass is for a parameter that needs a later one, such as the one that loads its plugin.
    for _ in 0..2 {
        objections.clear();
        for (name, value) in settings {
            if taken.insert(name.clone(), value.clone()).is_none()
                && let Some(words) = objection(agent, &taken).await?
            {
                taken.remove(name);
                objections.push(words);
            }
        }
    }
    Ok(Some(if objections.len() > 1 { objections.join("; ") } else { first }))
}

/// Why a server did not run on these settings, with any further objections that it would have next.
pub(crate) async fn with_all_objections(
    agent: &Rc<Agent>,
    settings: &Settings,
    problem: String,
) -> String {
    if settings.len() < 2 {
        return problem;
    }
    match objections(agent, settings).await {
        Ok(Some(all)) if all.contains(&problem) => all,
        Ok(Some(all)) if !problem.contains(&all) => format!("{problem}; {all}"),
        _ => problem,
    }
}

/// A replica would run well like that, until the day when it has to lead or to be copied.
async fn shuts_out_peers(agent: &Agent) -> Option<String> {
    let login = async {
        agent
            .replicated()?
            .remote_session(agent.engine.address())
            .await?
            .probe(Duration::ZERO)
            .await
    };
    let error = tokio::time::timeout(LOGIN_PATIENCE, login).await.ok()?.err()?;
    Some(format!("other members could not log in to it ({error})"))
}

async fn tune(agent: &Rc<Agent>, wanted: &Settings) -> Result<SettingsState, Error> {
    let Effects { at_once, at_restart, primary_first, refusal } = weigh(agent, wanted).await?;
    if let Some(words) = refusal {
        return Ok(SettingsState::Refused(words));
    }
    let mut altered = None;
    if !at_once.is_empty() {
        let data = agent.volume.borrow().data();
        altered = match agent
            .engine
            .settings_session(&data)
            .await?
            .apply_settings(wanted, &at_once)
            .await
        {
            Err(Error::Statement { message, .. }) => return Ok(SettingsState::Refused(message)),
            outcome => outcome?,
        };
        tracing::info!("changed {}", at_once.join(", "));
    }
    // Also when one was altered, so that going back to the earlier settings undoes these.
    let waits = |name: &str| {
        at_restart.iter().chain(&primary_first).any(|it| parameter_key(it) == parameter_key(name))
    };
    agent.note(|facts| {
        if let Some(life) = &mut facts.life {
            life.settings.retain(|name, _| waits(name));
            life.settings.extend(wanted.clone().into_iter().filter(|(name, _)| !waits(name)));
        }
    });
    let is_new = agent.volume.borrow().good_settings().is_some_and(|good| good != *wanted);
    if is_new && altered.is_none() && at_restart.is_empty() && agent.grouped().is_none() {
        altered = shuts_out_peers(agent).await;
    }
    Ok(match altered {
        Some(words) => SettingsState::Refused(words),
        None if at_restart.is_empty() && primary_first.is_empty() => SettingsState::Applied,
        // A primary has to restart as such, and that brings it the others too.
        None if at_restart.is_empty() || leads(agent) && !primary_first.is_empty() => {
            SettingsState::PrimaryFirst(primary_first)
        }
        None => SettingsState::NeedsRestart(at_restart),
    })
}

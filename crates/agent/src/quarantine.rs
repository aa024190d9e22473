//! The marker of a quarantine. It is in the data folder, so it stays with the data whatever becomes
//! of the record or of the agent's state. Only its presence counts; its text is for people.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use quorate_api::History;
use quorate_protocol::SavedKind;
use serde_json::json;

use crate::agent::Agent;
use crate::{saved, volume};

const FORMAT: u32 = 1;
const RETRY: Duration = Duration::from_secs(1);

fn marker(agent: &Agent) -> PathBuf {
    agent.volume.borrow().data().join("quorate-quarantine.json")
}

/// Not being able to tell counts as yes.
pub(crate) fn is_marked(agent: &Agent) -> bool {
    !agent.volume.borrow().clash().is_empty()
        || !fs::symlink_metadata(marker(agent))
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

pub(crate) fn mark(agent: &Agent, errant: &History) -> io::Result<()> {
    let text = json!({"format": FORMAT, "transactions": errant.to_string()});
    match volume::write_durably(&marker(agent), &text) {
        Err(_) if is_marked(agent) => Ok(()),
        outcome => outcome,
    }
}

/// For a member that has rejoined.
pub(crate) fn unmark(agent: &Agent) -> io::Result<()> {
    agent.volume.borrow_mut().note_clash(History::default())?;
    let marker = marker(agent);
    match fs::symlink_metadata(&marker) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(marker)?,
        _ => fs::remove_file(marker)?,
    }
    tracing::info!("the quarantine has ended");
    Ok(())
}

fn errant(agent: &Agent) -> Option<History> {
    agent.assignment()?.order.errant.clone()
}

/// Marks a quarantined member, and saves its transactions before their logs can expire.
pub(crate) async fn keep(agent: &Agent) -> Infallible {
    saved::take_stock(agent);
    let mut marked = None;
    loop {
        let errant = agent.when(|| errant(agent)).await;
        let is_new = marked.as_ref() != Some(&errant) || !marker(agent).exists();
        match if is_new { mark(agent, &errant) } else { Ok(()) } {
            Ok(()) => marked = Some(errant.clone()),
            Err(error) => tracing::warn!("cannot mark the quarantine: {error}"),
        }
        let can_save = agent.facts().report().is_some() && !agent.facts().saved.contains(&errant);
        if can_save && let Err(error) = saved::save(agent, SavedKind::Errant, &errant).await {
            tracing::warn!("cannot save the errant transactions: {error}");
        }
        let changed = agent.until(|| self::errant(agent).as_ref() != Some(&errant));
        tokio::time::timeout(RETRY, changed).await.ok();
    }
}

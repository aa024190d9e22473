//! The file that marks data as quarantined. It is in the data folder, so it stays with the data
//! whatever happens to the record or to the agent's state. Only its presence counts. Its text is for
//! people.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use quorate_api::History;
use quorate_protocol::SavedKind;
use serde_json::json;

use super::context::Context;
use super::kind::LogFinder;
use super::saved::SavedStore;
use crate::member::Member;
use crate::volume::files;

const FORMAT: u32 = 1;
const RETRY: Duration = Duration::from_secs(1);

fn file(member: &Member) -> PathBuf {
    member.data_folder().join("quorate-quarantine.json")
}

/// Whether the data is quarantined. An error in checking counts as yes.
pub(crate) fn is_marked(member: &Member) -> bool {
    let is_absent = || {
        fs::symlink_metadata(file(member))
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    !member.volume().conflicting().is_empty() || !is_absent()
}

pub(crate) fn mark(member: &Member, errant: &History) -> io::Result<()> {
    let text = json!({"format": FORMAT, "transactions": errant.to_string()});
    match files::write_durably(&file(member), &text) {
        Err(_) if is_marked(member) => Ok(()),
        outcome => outcome,
    }
}

/// Ends the quarantine of a member that has rejoined.
pub(crate) fn unmark(member: &Member) -> io::Result<()> {
    member.volume_mut().set_conflicting(History::default())?;
    let file = file(member);
    match fs::symlink_metadata(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(file)?,
        _ => fs::remove_file(file)?,
    }
    tracing::info!("the quarantine has ended");
    Ok(())
}

/// Marks a quarantined member, and saves its errant transactions before their logs can expire.
pub(super) async fn run(
    context: &Context,
    saved: &SavedStore,
    logs: &impl LogFinder,
) -> Infallible {
    let member = &context.member;
    let assigned_errant = || member.assignment()?.order.errant.clone();
    let mut marked = None;
    loop {
        let errant = member.wait_for(assigned_errant).await;
        if marked.as_ref() != Some(&errant) || !file(member).exists() {
            match mark(member, &errant) {
                Ok(()) => marked = Some(errant.clone()),
                Err(error) => tracing::warn!("cannot mark the quarantine: {error}"),
            }
        }
        if context.has_report()
            && !saved.contains(&errant)
            && let Err(error) = saved.save(logs, SavedKind::Errant, &errant).await
        {
            tracing::warn!("cannot save the errant transactions: {error}");
        }
        let changed = member.wait_until(|| assigned_errant().as_ref() != Some(&errant));
        tokio::time::timeout(RETRY, changed).await.ok();
    }
}

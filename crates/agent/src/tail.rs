//! Saves transactions that a member is about to give up.

use std::fs;

use quorate_api::History;
use quorate_engines::Error;
use serde::Serialize;

use crate::agent::Agent;
use crate::volume;

const FORMAT: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    format: u32,
    saved_at: jiff::Timestamp,
    transactions: String,
    logs: &'a [std::path::PathBuf],
}

/// Keeps the server's own logs of `tail` in `tails/<number>`, with a `tail.json` written last.
pub(crate) async fn save(agent: &Agent, number: u64, tail: &History) -> Result<(), Error> {
    let (data, tails) = {
        let volume = agent.volume.borrow();
        (volume.data(), volume.root().join("tails"))
    };
    let folder = tails.join(number.to_string());
    let manifest = folder.join("tail.json");
    if tail.is_empty() || !agent.volume.borrow().has_data() || manifest.try_exists()? {
        return Ok(());
    }
    let logs = agent.engine.session(&data).await?.logs_holding(tail).await?;
    if folder.try_exists()? {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    for log in &logs {
        // A link takes no room, which a member that is erased does not have.
        fs::hard_link(data.join(log), folder.join(log.file_name().unwrap_or_default()))?;
    }
    volume::sync(&folder)?;
    let (saved_at, transactions) = (jiff::Timestamp::now(), tail.to_string());
    volume::write_durably(
        &manifest,
        &Manifest { format: FORMAT, saved_at, transactions, logs: &logs },
    )?;
    volume::sync(&tails)?;
    tracing::info!("saved {tail} in {}", folder.display());
    Ok(())
}

//! `errant`: show and export the transactions that a member had and its primary lacked.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_api::{DatabaseCluster, Ordinal};
use quorate_engines::{LogFormat, RowCounts, Transaction};
use quorate_operator::AgentStream;
use quorate_protocol::{Part, Saved, SavedId, SavedKind};
use serde_json::{Value, json};

use crate::arguments::Format;
use crate::error::Error;
use crate::session::Session;
use crate::target::Target;
use crate::terminal::{note, print};
use crate::{lookup, render};

/// The table is only an overview. JSON and the export have every transaction.
const MAX_ROWS: usize = 50;
const MAX_STATEMENT_LENGTH: usize = 120;

pub async fn errant(
    session: &Session,
    name: &str,
    member: &str,
    export: Option<&Path>,
    format: Format,
) -> Result<(), Error> {
    let (target, cluster) = session.cluster(name).await?;
    // A member that has been removed may still have saved transactions on another member's volume.
    let ordinal = Ordinal::of(name, member).map_or_else(|| lookup::member(&cluster, member), Ok);
    let log_format = quorate_engines::log_format(lookup::profile(&cluster)?.name);
    let elsewhere = match lookup::profile(&cluster)?.kind {
        quorate_api::Kind::Group => {
            "; data that its group did not trust is in the folder \"superseded\" on the member's volume"
        }
        _ => "",
    };
    let log_format = log_format
        .ok_or_else(|| Error::Failed(format!("this engine saves no transactions{elsewhere}")))?;
    let sets = find(&*target, &cluster, ordinal.map_err(Error::Refused)?).await?;
    if sets.is_empty() {
        lookup::member(&cluster, member).map_err(Error::Refused)?;
    }
    let mut reports = Vec::new();
    let mut texts = Vec::new();
    for (holder, saved) in sets {
        let file = format!("{member}-{}.{}", saved.id.revision, log_format.extension);
        let file = export.map(|folder| folder.join(file));
        let transactions =
            fetch(&*target, &cluster, holder, &saved, log_format, file.as_deref()).await?;
        let set = Set { holder: holder.name(name), saved, transactions, file, log_format };
        reports.push(set.json()?);
        texts.insert(0, set.text(member)?);
    }
    match format {
        Format::Json => print(format!("{:#}", Value::from(reports))),
        Format::Text if texts.is_empty() => print(format!("Nothing of {member} is saved.")),
        Format::Text => print(texts.join("\n\nAnd, from an earlier time:\n\n")),
    }
}

/// The member's saved sets of transactions, oldest first, each with a member that stores it.
async fn find(
    target: &dyn Target,
    cluster: &DatabaseCluster,
    member: Ordinal,
) -> Result<Vec<(Ordinal, Saved)>, Error> {
    target.check_member_access(cluster).await?;
    let name = &cluster.metadata.name;
    let status = cluster.status.clone().unwrap_or_default();
    let holders = status.members.iter().filter_map(|listed| Ordinal::of(name, &listed.name));
    let lists = holders.map(async |holder| {
        let ask = async {
            AgentStream::reach(&*target.store(), &*target.access(), cluster, holder)
                .await?
                .saved()
                .await
        };
        (holder, ask.await)
    });
    let mut found = BTreeMap::<SavedId, _>::new();
    let mut silent = Vec::new();
    for (holder, list) in futures::future::join_all(lists).await {
        let own = list.inspect_err(|_| silent.push(holder.name(name))).into_iter().flatten();
        found.extend(
            own.filter(|saved| saved.id.member == member).map(|saved| (saved.id, (holder, saved))),
        );
    }
    let is_quarantined =
        status.members.iter().any(|listed| listed.quarantined && listed.name == member.name(name));
    let unasked = format!("{} did not answer, and may keep saved transactions", silent.join(", "));
    match (found.is_empty(), silent.is_empty()) {
        (true, false) => return Err(Error::Failed(unasked)),
        (true, true) if is_quarantined => {
            let wait = "its transactions are saved once its server runs; its log says why they are not yet";
            return Err(Error::Failed(format!("{} is quarantined, and {wait}", member.name(name))));
        }
        (false, false) => note(format!("warning: {unasked}")),
        _ => {}
    }
    Ok(found.into_values().collect())
}

async fn fetch(
    target: &dyn Target,
    cluster: &DatabaseCluster,
    holder: Ordinal,
    saved: &Saved,
    log_format: &LogFormat,
    export: Option<&Path>,
) -> Result<Vec<Transaction>, Error> {
    let download = async {
        let folder = tempfile::tempdir()?;
        let mut logs = Vec::new();
        let mut stream =
            AgentStream::reach(&*target.store(), &*target.access(), cluster, holder).await?;
        for log in saved.logs.iter().filter(|log| log.is_plain()) {
            logs.push(folder.path().join(&log.name));
            let mut file = File::create(folder.path().join(&log.name))?;
            for part in Part::all(saved.id, log) {
                let bytes = BASE64_STANDARD.decode(stream.read(part).await?);
                file.write_all(&bytes.map_err(io::Error::other)?)?;
            }
        }
        Ok((folder, logs))
    };
    let holder = holder.name(&cluster.metadata.name);
    let (_folder, logs) =
        download.await.map_err(Error::cannot(format!("fetch logs from {holder}")))?;
    let unwritable =
        || Error::cannot(format!("write {}", export.unwrap_or(Path::new("")).display()));
    let mut output: Box<dyn Write> = match export {
        Some(file) => Box::new(BufWriter::new(create_private(file).map_err(unwritable())?)),
        None => Box::new(io::sink()),
    };
    let transactions =
        (log_format.read_logs)(&logs, &saved.transactions, &mut output).map_err(Error::failed)?;
    output.flush().map_err(unwritable())?;
    Ok(transactions)
}

/// Creates a file that only its owner can read, because it will hold users' rows.
fn create_private(file: &Path) -> io::Result<File> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(file)
}

/// One saved set of transactions, as it is shown.
struct Set {
    holder: String,
    saved: Saved,
    transactions: Vec<Transaction>,
    file: Option<PathBuf>,
    log_format: &'static LogFormat,
}

impl Set {
    fn json(&self) -> Result<Value, Error> {
        let print = |history| (self.log_format.print)(history).map_err(Error::failed);
        Ok(json!({
            "kind": self.saved.kind,
            "savedAt": self.saved.saved_at,
            "keptBy": self.holder,
            "set": print(&self.saved.transactions)?,
            "missing": print(&self.saved.missing)?,
            "transactions": self.transactions,
            "file": self.file.as_ref().map(|file| file.to_string_lossy()),
        }))
    }

    fn text(&self, member: &str) -> Result<String, Error> {
        let Saved { kind, saved_at, transactions, .. } = &self.saved;
        let found = self.transactions.len();
        let what = match kind {
            SavedKind::Errant => format!("Errant transactions of {member}"),
            SavedKind::Tail => format!("A tail of {member}, which no client saw acknowledged"),
        };
        let set = (self.log_format.print)(transactions).map_err(Error::failed)?;
        let mut lines = vec![
            format!("{what}: {set}"),
            format!("Saved {} on {}.", render::clock(*saved_at), self.holder),
        ];
        let row = |transaction: &Transaction| {
            [transaction.id.clone(), render::clock(transaction.time), changes(transaction)]
        };
        if found > 0 {
            let rows = self.transactions.iter().take(MAX_ROWS).map(row);
            lines.push(format!("\n{}\n", render::table(["TRANSACTION", "TIME", "CHANGES"], rows)));
        }
        let unshown = found.saturating_sub(MAX_ROWS);
        let lost = (self.log_format.print)(&self.saved.missing).map_err(Error::failed)?;
        lines.extend((found == 0).then(|| "No commit was found in its logs.".to_owned()));
        lines.extend((unshown > 0).then(|| format!("And {unshown} more, which -o json lists.")));
        lines.extend(
            (!lost.is_empty())
                .then(|| format!("Missing from the logs, so their contents are unknown: {lost}")),
        );
        lines.push(match &self.file {
            Some(file) => {
                let file = file.to_string_lossy();
                let word = shlex::try_quote(&file).unwrap_or_default();
                format!("Exported. To see all: {}", (self.log_format.viewer)(&word, transactions))
            }
            None => "--export FOLDER writes them out in full.".to_owned(),
        });
        Ok(lines.join("\n"))
    }
}

/// What a transaction changed, on one line and without control characters.
fn changes(transaction: &Transaction) -> String {
    let tables =
        transaction.tables.iter().map(|(table, RowCounts { inserted, updated, deleted })| {
            let counts = [(inserted, "inserted"), (updated, "updated"), (deleted, "deleted")];
            let counts = counts
                .iter()
                .filter(|(count, _)| **count > 0)
                .map(|(count, verb)| format!("{count} {verb}"));
            format!("{table}: {}", counts.collect::<Vec<_>>().join(", "))
        });
    let statements = transaction.statements.iter().map(|text| {
        match text.floor_char_boundary(MAX_STATEMENT_LENGTH) {
            end if end < text.len() => format!("{}…", &text[..end]),
            _ => text.clone(),
        }
    });
    let all =
        statements.chain(tables).collect::<Vec<_>>().join("; ").replace(char::is_control, " ");
    if all.is_empty() { "none".to_owned() } else { all }
}

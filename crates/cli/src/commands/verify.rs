//! `verify`: compare the members' data, table by table.

mod members;
mod report;
mod verdicts;

use std::collections::BTreeSet;

use quorate_api::comparison::PAGE;

use self::members::Members;
use self::report::Report;
use self::verdicts::Verdicts;
use crate::arguments::{Format, Verify};
use crate::error::Error;
use crate::lookup;
use crate::session::Session;
use crate::terminal::{announce, print};

/// How many snapshots are tried for an object that cannot be read, or differs anew in each.
const ROUNDS: usize = 6;

pub async fn verify(session: &Session<'_>, arguments: Verify) -> Result<(), Error> {
    let (target, cluster) = session.cluster(&arguments.name).await?;
    let profile = lookup::profile(&cluster)?;
    if profile.kind.is_fleet() {
        return Err(Error::Refused(format!(
            "verify compares the tables of MySQL, MariaDB and PostgreSQL, and {} runs {}",
            arguments.name, profile.title
        )));
    }
    target.check_tunnels(&cluster).await?;
    let mut members = Members::reach(&*target, &cluster, arguments.catch_up).await?;
    let mut verdicts = Verdicts::default();
    for scope in members.scopes().await? {
        match compare_scope(&mut members, &scope, &mut verdicts).await {
            Ok(()) => {}
            // A database that has been dropped since it was listed needs no comparison.
            Err(_) if members.scopes().await.is_ok_and(|now| !now.contains(&scope)) => {}
            Err(error) => return Err(error),
        }
    }
    let report = Report::new(&arguments.name, members.finish(), verdicts);
    let text = match arguments.output.format {
        Format::Json => format!("{:#}", report.json()),
        Format::Text => report.text(),
    };
    let Some(failure) = report.failure(session) else { return print(text) };
    // A closed pipe must not turn a difference into exit code 0.
    announce(text);
    Err(Error::Failed(failure))
}

/// Reads everything once, and then reads what is in doubt again in new snapshots.
async fn compare_scope(
    members: &mut Members,
    scope: &str,
    verdicts: &mut Verdicts,
) -> Result<(), Error> {
    let mut doubtful = verdicts.judge(members.read(scope, None).await?, None);
    for _ in 1..ROUNDS {
        if doubtful.is_empty() {
            break;
        }
        let only: Option<&BTreeSet<_>> = (doubtful.len() <= PAGE).then_some(&doubtful);
        doubtful = verdicts.judge(members.read(scope, only).await?, Some(&doubtful));
    }
    Ok(())
}

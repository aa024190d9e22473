//! `verify`: compare the members' data, table by table.

mod members;
mod report;
mod verdicts;

use std::collections::BTreeSet;
use std::time::Duration;

use quorate_api::{DatabaseCluster, Phase, Record};
use quorate_protocol::comparison::PAGE;
use tokio::time::{Instant, sleep};

use self::members::{Members, Participants};
use self::report::Report;
use self::verdicts::Verdicts;
use crate::arguments::{Format, Verify};
use crate::error::Error;
use crate::lookup;
use crate::session::Session;
use crate::target::Target;
use crate::terminal::{Progress, announce, print};

/// How many snapshots are tried for an object that cannot be read, or that differs in a new way
/// each time.
const ROUNDS: usize = 6;

/// How long the status takes to show that a member has just gone.
const STATUS_DELAY: Duration = Duration::from_secs(1);

pub async fn verify(session: &Session, arguments: Verify) -> Result<(), Error> {
    let (target, mut cluster) = session.cluster(&arguments.name).await?;
    let profile = lookup::profile(&cluster)?;
    if profile.kind.is_self_managed() {
        let supported =
            quorate_engines::PROFILES.iter().filter(|profile| !profile.kind.is_self_managed());
        let titles = Vec::from_iter(supported.map(|profile| profile.title)).join(", ");
        return Err(Error::Refused(format!(
            "verify compares the tables of SQL engines ({titles}), and {} runs {}",
            arguments.name, profile.title
        )));
    }
    target.check_member_access(&cluster).await?;
    let deadline = Instant::now() + arguments.catch_up;
    let (participants, verdicts) = loop {
        let outcome = compare(&*target, &cluster, arguments.catch_up).await;
        if outcome.as_ref().is_ok_and(|(participants, _)| participants.left_out.is_empty()) {
            break outcome?;
        }
        match after_recovery(session, &cluster, deadline).await? {
            Some(recovered) => cluster = recovered,
            None => break outcome?,
        }
    };
    let report = Report::new(&arguments.name, participants, verdicts);
    let text = match arguments.output.format {
        Format::Json => format!("{:#}", report.json()),
        Format::Text => report.text(),
    };
    let Some(failure) = report.failure(session) else { return print(text) };
    // A closed pipe must not turn a difference into exit code 0.
    announce(text);
    Err(Error::Failed(failure))
}

async fn compare(
    target: &dyn Target,
    cluster: &DatabaseCluster,
    catch_up: Duration,
) -> Result<(Participants, Verdicts), Error> {
    let mut members = Members::reach(target, cluster, catch_up).await?;
    let mut verdicts = Verdicts::default();
    for scope in members.scopes().await? {
        match compare_scope(&mut members, &scope, &mut verdicts).await {
            Ok(()) => {}
            // A database that has been dropped since it was listed needs no comparison.
            Err(_) if members.scopes().await.is_ok_and(|now| !now.contains(&scope)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok((members.finish(), verdicts))
}

/// Waits for a cluster that was failing over or restarting a member when it was compared. Returns
/// the cluster if another comparison is worth making.
async fn after_recovery(
    session: &Session,
    compared: &DatabaseCluster,
    deadline: Instant,
) -> Result<Option<DatabaseCluster>, Error> {
    let stamp = |cluster: &DatabaseCluster| cluster.record().map(Record::stamp);
    let is_ready = |cluster: &DatabaseCluster| {
        cluster.status.as_ref().is_some_and(|status| status.phase == Phase::Ready)
    };
    let mut has_changed = !is_ready(compared);
    let mut progress = Progress::new();
    while Instant::now() < deadline {
        sleep(STATUS_DELAY).await;
        let (_, cluster) = session.cluster(&compared.metadata.name).await?;
        let status = cluster.status.clone().unwrap_or_default();
        has_changed |= !is_ready(&cluster) || stamp(&cluster) != stamp(compared);
        let needs_user =
            cluster.spec.stopped || status.members.iter().any(|member| member.quarantined);
        if needs_user || !has_changed {
            break;
        }
        // The members that are there by the deadline are still compared.
        if is_ready(&cluster) || Instant::now() >= deadline {
            return Ok(Some(cluster));
        }
        progress.show(vec![format!("Waiting for every member: {}", status.message)]);
    }
    Ok(None)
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

//! `load`: checks a dump, asks before it replaces data, loads it, and waits for every member.

mod members;
mod summary;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use indicatif::DecimalBytes;
use quorate_api::DatabaseCluster;
use quorate_engines::dump::{self, Dump, Loader, Report, some_of};
use quorate_engines::{Dialect, Endpoint, Trust};

use self::summary::Summary;
use super::inspect::administrator;
use crate::arguments::{Format, Load};
use crate::error::Error;
use crate::lookup;
use crate::session::Session;
use crate::target::Target;
use crate::terminal::{Interrupts, Progress, confirm, note, print};

pub async fn load(session: &Session, arguments: Load) -> Result<(), Error> {
    let Load { name, file, database, timeout, output } = arguments;
    let started = Instant::now();
    let (target, stored) = session.cluster(&name).await?;
    let target = &*target;
    let cluster = &lookup::with_accepted_spec(&stored);
    let profile = lookup::profile(cluster)?;
    let dialect = Dialect::of(profile.name).ok_or_else(|| {
        Error::Refused(format!("load takes SQL dumps, and {name} runs {}", profile.title))
    })?;
    let endpoint = primary_endpoint(session, target, cluster).await?;
    let mut input = Input { path: &file, psql: None };
    let mut dump = input.open()?;
    if dump.needs_pg_restore() && dialect.loads_pg_archives() {
        let psql = target.access().client(cluster, profile, false).await?.program;
        dump.use_pg_restore_beside(&psql);
        input.psql = Some(psql);
    }
    let connecting = Loader::connect(dialect, endpoint, database);
    let mut loader = connecting.await.map_err(|error| input.failure(&error, None))?;

    // A file is read twice, so that a truncated one is refused before it has replaced anything.
    let mut may_replace = session.yes;
    if dump.size().is_some() {
        let mut meter = Meter::new("Checking", &dump);
        let checked = meter.show_during(loader.check(dump)).await;
        drop(meter);
        let replaced = checked.map_err(|error| input.failure(&error, None))?;
        if !replaced.is_empty() {
            let names = some_of(replaced);
            confirm(session.yes, &format!("This replaces data that {name} has: {names}."))?;
            may_replace = true;
        }
        dump = input.open()?;
    }

    let mut interrupts = Interrupts::catch()?;
    let mut report = Report::default();
    let mut meter = Meter::new("Loading", &dump);
    let show = &mut |report: &Report| meter.show(report.last_table.as_deref());
    let loaded = tokio::select! {
        loaded = loader.load(dump, may_replace, &mut report, show) => Some(loaded),
        () = interrupts.next() => None,
    };
    drop(meter);
    let outcome = match loaded {
        Some(Ok(position)) => tokio::select! {
            members = members::wait(target, cluster, &position, timeout.limit()) => members,
            () = interrupts.next() => Err(Error::Failed(
                "interrupted. The primary has the whole dump, and the other members go on applying it".into(),
            )),
        },
        Some(Err(error)) => Err(input.failure(&error, Some(&report))),
        None => Err(Error::Failed("interrupted".into()).advise(&summary::loaded_so_far(&report))),
    };

    let summary = Summary::new(&name, &report, &outcome, started.elapsed());
    let printed = match output.format {
        Format::Json => print(format!("{:#}", serde_json::json!(summary))),
        Format::Text if outcome.is_ok() => print(summary.text(dialect)),
        Format::Text => {
            summary::changes(&report, dialect).into_iter().for_each(note);
            Ok(())
        }
    };
    outcome.and(printed)
}

/// The primary's address, and the administrator's login.
async fn primary_endpoint(
    session: &Session,
    target: &dyn Target,
    cluster: &DatabaseCluster,
) -> Result<Endpoint, Error> {
    // A state folder's endpoints close with its operator. Pods serve without one.
    if session.is_local {
        session.require_operator(target).await?;
    }
    members::require_primary(cluster)?;
    target.check_member_access(cluster).await?;
    let (user, password) = administrator(target, cluster).await?;
    let (address, _) = target.primary_address(cluster, lookup::profile(cluster)?).await?;
    let mut trust = None;
    if cluster.spec.requires_tls() {
        trust = Some(Trust::of(&lookup::keyring(&*target.store(), cluster).await?));
    }
    Ok(Endpoint { address, user, password, trust })
}

/// The file that the user named.
struct Input<'a> {
    path: &'a Path,
    psql: Option<PathBuf>,
}

impl Input<'_> {
    fn open(&self) -> Result<Dump, Error> {
        let mut dump = Dump::open(self.path).map_err(|error| self.failure(&error, None))?;
        self.psql.iter().for_each(|psql| dump.use_pg_restore_beside(psql));
        Ok(dump)
    }

    /// Says why the load stopped, and what it had loaded by then.
    fn failure(&self, error: &dump::Error, report: Option<&Report>) -> Error {
        let is_stdin = self.path == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { self.path.to_string_lossy() };
        let message = format!("cannot load {name}: {error}");
        let is_refusal = matches!(error, dump::Error::Input(_) | dump::Error::WouldReplace(_));
        match report.filter(|report| report.last_line.is_some()) {
            Some(report) if matches!(error, dump::Error::Connection(_)) => Error::Failed(message)
                .advise(&summary::loaded_so_far(report))
                .advise("If the primary was replaced, its successor may have less than that."),
            Some(report) => Error::Failed(message).advise(&summary::loaded_so_far(report)),
            None if is_refusal => Error::Refused(message).advise(summary::NOTHING_LOADED),
            None => Error::Failed(message).advise(summary::NOTHING_LOADED),
        }
    }
}

/// Shows how much of a dump has been read.
struct Meter {
    activity: &'static str,
    size: Option<u64>,
    bytes_read: Arc<AtomicU64>,
    progress: Progress,
    shown_at: Instant,
}

impl Meter {
    fn new(activity: &'static str, dump: &Dump) -> Self {
        Self {
            activity,
            size: dump.size().filter(|size| *size > 0),
            bytes_read: dump.bytes_read(),
            progress: Progress::new(),
            shown_at: Instant::now(),
        }
    }

    fn show(&mut self, table: Option<&str>) {
        if self.shown_at.elapsed() < self.progress.refresh_interval() {
            return;
        }
        let read = self.bytes_read.load(Ordering::Relaxed);
        let mut line = format!("{}: {}", self.activity, DecimalBytes(read));
        if let Some(size) = self.size {
            line += &format!(" of {} ({}%)", DecimalBytes(size), read * 100 / size);
        }
        line.extend(table.map(|table| format!(", at {table}")));
        self.progress.show(vec![line]);
        self.shown_at = Instant::now();
    }

    async fn show_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(self.progress.refresh_interval(), &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) => self.show(None),
            }
        }
    }
}

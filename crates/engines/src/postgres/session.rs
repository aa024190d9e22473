//! The steps that change the member's own server.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use quorate_api::{Address, DiskId, History, Settings, Source};
use quorate_protocol::Effects;
use rustix::process::{Pid, Signal, kill_process};

use super::config::{self, Config, Terms};
use super::connection::{Connection, column, literal, optional, password_of};
use super::hba::Gate;
use super::reading::{self, Backlog};
use super::{accounts, folder, opening, slots, timelines, variables, wal};
use crate::{Error, Link, Logs, Reading, Session, SettingsSession};

pub(super) struct Local {
    pub connection: Connection,
    pub data: PathBuf,
    pub config: Rc<Config>,
    pub backlog: Backlog,
}

impl Local {
    pub(super) fn new(connection: Connection, data: &Path, config: Rc<Config>) -> Self {
        Self { connection, data: data.to_owned(), config, backlog: Backlog::default() }
    }

    async fn run(&self, step: &'static str, sql: &str) -> Result<(), Error> {
        self.connection.run(step, sql).await.map(drop)
    }

    pub(super) async fn change(
        &self,
        step: &'static str,
        edit: impl FnOnce(&mut Terms),
    ) -> Result<(), Error> {
        self.change_unless(step, None, edit).await
    }

    /// Writes the files anew and has the server read them, unless a query finds `faults` in them.
    pub(super) async fn change_unless(
        &self,
        step: &'static str,
        faults: Option<&str>,
        edit: impl FnOnce(&mut Terms),
    ) -> Result<(), Error> {
        let _turn = self.config.turn.lock().await;
        let mut terms = self.config.terms.borrow().clone();
        edit(&mut terms);
        terms.number += 1;
        self.config.write(&self.data, &terms)?;
        if let Some(query) = faults
            && let Some(row) = self.connection.run(step, query).await?.first()
        {
            self.config.write(&self.data, &self.config.terms.borrow())?;
            return Err(Error::Statement { step, message: column(row, "fault")? });
        }
        let is_read = format!("current_setting('quorate.number') = '{}'", terms.number);
        self.config.terms.replace(terms);
        self.run(step, "SELECT pg_reload_conf()").await?;
        self.connection.wait_for(step, &is_read).await
    }

    /// A commit that waits then ends with its connection, and its client hears of no success.
    async fn close(&self, gate: Gate) -> Result<(), Error> {
        const STEP: &str = "close the server to clients";
        self.change(STEP, |terms| terms.gate = gate).await?;
        let spared = (gate != Gate::Shut).then(|| accounts::administrator(&self.config.setup));
        let (clients, spared) = (reading::clients(), literal(&spared.unwrap_or_default()));
        self.run(
            STEP,
            &format!("SELECT pg_terminate_backend(pid) FROM {clients} AND usename <> {spared}"),
        )
        .await
    }

    /// Returns once the server has begun to end.
    async fn end(&mut self, signal: Signal) -> Result<(), Error> {
        // Only then is the file of its process ID that of a live server.
        self.run("stop the server", "SELECT").await?;
        let unknown = || Error::Parse("postmaster.pid names no process".to_owned());
        let postmaster = folder::postmaster(&self.data).ok_or_else(unknown)?;
        kill_process(postmaster, signal).map_err(std::io::Error::from)?;
        self.connection.closed().await;
        Ok(())
    }

    /// Whether it has set out to follow a timeline that the source has not come by. Only a new life
    /// of the server gives that one up.
    async fn is_misled(&self, source: &Address) -> Result<bool, Error> {
        let newest =
            folder::wal_files(&self.data)?.into_iter().map(|(it, _)| it).max().unwrap_or(1);
        let own = reading::log(&self.connection).await?.lineage.timeline();
        if newest <= own {
            return Ok(false);
        }
        let ask =
            async { reading::log(&Connection::remote(source, &self.config.setup).await?).await };
        let theirs = tokio::time::timeout(std::time::Duration::from_secs(1), ask).await;
        if theirs.map_err(|_| Error::Connect("the source is silent".into()))??.lineage.has(newest) {
            return Ok(false);
        }
        folder::forget_after(&self.data, own)?;
        Ok(true)
    }
}

#[async_trait(?Send)]
impl SettingsSession for Local {
    async fn preview_settings(
        &mut self,
        given: &Settings,
        wanted: &Settings,
    ) -> Result<Effects, Error> {
        variables::preview_settings(self, given, wanted).await
    }

    async fn apply_settings(
        &mut self,
        wanted: &Settings,
        names: &[String],
    ) -> Result<Option<String>, Error> {
        variables::apply_settings(self, wanted, names).await.map(|()| None)
    }
}

#[async_trait(?Send)]
impl Session for Local {
    async fn read(&mut self, epoch: u64) -> Result<Reading, Error> {
        // The statement is refused, but its file could still be written, and switch durability off.
        if self.data.join(config::ALTERED).metadata().is_ok_and(|file| file.len() > 0) {
            tracing::warn!("undoing ALTER SYSTEM, because settings come from the spec alone");
            self.change("undo ALTER SYSTEM", |_| {}).await?;
        }
        let reading = reading::read(self, epoch).await?;
        let has_attached = reading.position.applied.holds(&Source::Markers, epoch)
            && reading.link() == Link::Connected;
        if has_attached && self.config.terms.borrow().is_attaching {
            self.change("settle in as a standby", |terms| terms.is_attaching = false).await?;
        }
        Ok(reading)
    }

    async fn promote(&mut self, epoch: u64) -> Result<(), Error> {
        const STEP: &str = "promote the server";
        let (timeline, lineage) =
            (timelines::of_epoch(epoch)?, reading::log(&self.connection).await?.lineage);
        if lineage.timeline() >= timeline {
            let message = format!("it is on timeline {} already", lineage.timeline());
            return Err(Error::Statement { step: STEP, message });
        }
        opening::note_lead(&self.data, timeline)?;
        folder::fill_histories(&self.data, &lineage, timeline - 1)?;
        // Its own way to wait asks only ten times a second.
        self.run(STEP, "SELECT pg_promote(false) WHERE pg_is_in_recovery()").await?;
        self.connection.wait_for(STEP, "NOT pg_is_in_recovery()").await
    }

    async fn step_down(&mut self, cleanly: bool) -> Result<(), Error> {
        self.end(if cleanly { Signal::INT } else { Signal::QUIT }).await
    }

    async fn shut_out_clients(&mut self) -> Result<(), Error> {
        self.close(Gate::Shut).await
    }

    /// There is no such mode, but nobody is left to write.
    async fn make_read_only(&mut self) -> Result<(), Error> {
        let gone =
            format!("(SELECT count(pg_terminate_backend(pid)) FROM {}) = 0", reading::clients());
        self.connection.wait_for("end the clients' sessions", &gone).await
    }

    /// Nobody can write to a standby, not even a superuser, and a fence stops a primary.
    async fn bar_writes(&mut self, _: bool) -> Result<(), Error> {
        Ok(())
    }

    async fn open_for_writes(&mut self) -> Result<(), Error> {
        let open = |terms: &mut Terms| (terms.gate, terms.has_served) = (Gate::Open, true);
        self.change("open the server for writes", open).await
    }

    async fn set_online(&mut self, online: bool) -> Result<(), Error> {
        match online {
            true => {
                self.change("open the server to clients", |terms| terms.gate = Gate::Open).await
            }
            false => self.close(Gate::Administrator).await,
        }
    }

    async fn require_acks(&mut self, acks: usize) -> Result<(), Error> {
        self.config.acks_are_new.update(|new| new || self.config.terms.borrow().acks == 0);
        self.change("set the acknowledgements that a commit needs", |terms| terms.acks = acks).await
    }

    async fn admit(&mut self, disks: &BTreeSet<DiskId>) -> Result<(), Error> {
        slots::admit(&self.connection, disks).await
    }

    /// A standby reports its position by itself, whatever it was sent.
    async fn request_acknowledgement(&mut self) -> Result<(), Error> {
        Ok(())
    }

    async fn commit_empty(&mut self, transactions: &History) -> Result<(), Error> {
        const STEP: &str = "write a marker or a barrier";
        // Sessions learn from the checkpointer that commits have begun to wait, and it may be busy.
        if self.config.acks_are_new.get() {
            self.run(STEP, "CHECKPOINT").await?;
            self.config.acks_are_new.set(false);
        }
        for (source, number) in transactions.each() {
            let role = match source {
                Source::Markers => accounts::AGENT,
                Source::Barriers => accounts::PEER,
                Source::Server(_) => return Err(Error::Configure("WAL cannot be covered".into())),
            };
            self.run(STEP, &format!("COMMENT ON ROLE {role} IS '{number}'")).await?;
        }
        Ok(())
    }

    async fn follow(
        &mut self,
        source: &Address,
        disk: DiskId,
        acknowledge: bool,
    ) -> Result<(), Error> {
        if self.is_misled(source).await? {
            return self.end(Signal::INT).await;
        }
        let password = password_of(source, &self.config.setup).await;
        let source =
            config::Source { address: source.clone(), slot: Some(disk), acknowledge, password };
        self.change("start replication", |terms| {
            (terms.source, terms.is_attaching) = (Some(source), true)
        })
        .await
    }

    async fn stop_receiving(&mut self) -> Result<(), Error> {
        const STEP: &str = "stop receiving";
        let sql = "SELECT current_setting('primary_conninfo') AS conninfo, (SELECT pid FROM pg_stat_wal_receiver)";
        let row = self.connection.row(STEP, sql).await?;
        if !column::<String>(&row, "conninfo")?.is_empty()
            || self.config.terms.borrow().source.is_some()
        {
            self.change(STEP, |terms| terms.source = None).await?;
        }
        // The applier would end it only once it has nothing else to do, and SQL cannot.
        if let Some(receiver) =
            optional(&self.connection.row(STEP, sql).await?, "pid").and_then(Pid::from_raw)
        {
            kill_process(receiver, Signal::TERM).ok();
        }
        self.connection.wait_for(STEP, "NOT EXISTS (SELECT FROM pg_stat_wal_receiver)").await
    }

    async fn start_applying(&mut self) -> Result<(), Error> {
        let (clients, held_up) = (reading::clients(), reading::HELD_UP);
        let readers = format!(
            "SELECT pg_terminate_backend(pid) FROM {clients} AND state <> 'idle' AND {held_up}"
        );
        self.connection
            .ask("start the applier", ["SELECT pg_wal_replay_resume()", &readers])
            .await
            .map(drop)
    }

    /// Replaying WAL needs no plugin that a session could install.
    async fn copy_plugins(&mut self, _: &Address) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// A promotion has done that.
    async fn forget_source(&mut self) -> Result<(), Error> {
        Ok(())
    }

    async fn logs_holding(&mut self, transactions: &History) -> Result<Logs, Error> {
        Ok(wal::segments_holding(&self.data, transactions))
    }

    /// WAL is never judged harmless, so a member with WAL of its own is always rewound or copied.
    async fn are_harmless(&mut self, _: &History) -> Result<bool, Error> {
        Ok(false)
    }

    async fn limit_logs(&mut self, volume_bytes: u64) -> Result<(), Error> {
        let earlier = self.config.volume_bytes.replace(Some(volume_bytes));
        if earlier == Some(volume_bytes) {
            return Ok(());
        }
        let outcome = self.change("cap the WAL", |_| {}).await;
        outcome.inspect_err(|_| self.config.volume_bytes.set(earlier))
    }

    async fn excess_logs(&mut self, _: u64) -> Result<History, Error> {
        slots::excess(&self.connection).await
    }

    async fn purge_logs(&mut self, spent: &History) -> Result<(), Error> {
        slots::release(&self.connection, spent).await
    }
}

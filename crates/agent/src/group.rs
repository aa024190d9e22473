//! The controller of a member of a group, whose servers agree among themselves on who belongs.
//!
//! ```text
//! no server ── recover the position ── wait for the record ─┬─ bootstrap the group, once
//!     ▲                                                     └─ join the group
//!     └──── the server exits, or the record has another generation ◄── steps: reader or writer
//! ```

mod membership;
mod start;
mod steps;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{History, Ordinal, Settings};
use quorate_engines::{Error, GroupEngine, Logs};
use quorate_protocol::{Assignment, Observation, OpaqueRecord, Role};
use tokio::time::Instant;

use self::membership::{GroupStatus, StartOrder, generation_of};
use self::steps::{Flags, Steps};
use crate::clock::track;
use crate::frame::Controller;
use crate::member::Member;
use crate::observation::MemberSnapshot;
use crate::process::Process;
use crate::space::Space;
use crate::sql::kind::{LogFinder, SqlKind};
use crate::sql::parts::Parts;
use crate::sql::provisioning::FirstData;
use crate::sql::readings::Status;
use crate::sql::{STOP_DEADLINE, SqlController};
use crate::state::Published;
use crate::supervisor::DataChange;

/// The time that a writer has to close, beyond the time that its commits may wait for a silent peer.
const CLOSE_MARGIN: Duration = Duration::from_secs(5);

pub(crate) fn controller(member: Rc<Member>, engine: Rc<dyn GroupEngine>) -> impl Controller {
    let parts = Parts::new(member.clone(), engine.clone());
    let kind = Group {
        status: member.published(),
        member,
        engine,
        parts: parts.clone(),
        agent_started: Instant::now(),
    };
    SqlController { parts, kind }
}

struct Group {
    member: Rc<Member>,
    engine: Rc<dyn GroupEngine>,
    parts: Rc<Parts>,
    /// Written while a server is started, and then by its steps. Those never run at the same time.
    status: Published<GroupStatus>,
    agent_started: Instant,
}

impl Group {
    /// Whether the running server has to be replaced by a new one. `settings` were assigned when it
    /// started.
    fn is_outdated(&self, settings: &Settings) -> bool {
        let assignment = self.member.assignment();
        let status = self.status.get();
        let is_searching = !self.parts.context.has_report() && !self.engine.has_found_component();
        let known_peers = status.entry.as_ref().map(|entry| &entry.peers);
        let has_better_config = known_peers
            != assignment.as_ref().map(|assignment| &assignment.peers)
            || self.member.settings() != *settings;
        status.generation() != assignment.as_deref().and_then(generation_of)
            || is_searching && has_better_config
    }

    /// Stops a server that commits nothing for clients.
    async fn stop_server(&self, process: &mut Process) {
        self.parts.server.update(Status::withdraw_readiness);
        tracing::info!("stopping the server");
        // A server that is in the group has to leave it cleanly, or the others count it as lost.
        if self.engine.has_found_component() || self.parts.context.has_report() {
            process.terminate(STOP_DEADLINE).await;
        } else {
            process.kill().await;
        }
        // The name of a server that left cleanly is forgotten, so that it is not expelled. Expelling
        // it would turn its clean exit into a loss.
        let generation = self.status.get().generation();
        if process.exited().await.is_some_and(|status| status.success())
            && let Some(generation) = generation.filter(|_| self.status.get().was_in_component)
            && let Err(error) = self.member.volume_mut().record_group_server(generation, None)
        {
            tracing::warn!("cannot store that the server has left: {error}");
        }
    }
}

impl LogFinder for Group {
    async fn logs_holding(&self, _: &History) -> Result<Logs, Error> {
        Err(Error::Unsupported("reading transactions from its logs"))
    }
}

impl SqlKind for Group {
    /// The server of a group fetches its own data.
    fn can_start(&self) -> bool {
        true
    }

    async fn server_command(&self, settings: &Settings) -> Result<Option<Command>, Error> {
        start::command(&self.parts, &*self.engine, &self.status, settings).await
    }

    async fn control_server(&self, process: &mut Process) -> bool {
        let member = &self.member;
        let flags = Flags { may_commit: Cell::new(false), has_left_for_good: Cell::new(false) };
        let settings = member.settings();
        let must_stop = || {
            self.parts.context.must_stop_server()
                || self.is_outdated(&settings)
                || flags.has_left_for_good.get()
        };
        let mut must_close_since = None;
        let is_closing_overdue = || {
            let assignment = member.assignment();
            let is_writer = assignment.as_ref().is_some_and(
                |assignment| matches!(&assignment.role, Role::Primary(leadership) if !leadership.paused),
            );
            let must_close = flags.may_commit.get() && (must_stop() || !is_writer);
            let limit = assignment.map_or(Duration::ZERO, |assignment| assignment.detect_after * 3)
                + CLOSE_MARGIN;
            track(&mut must_close_since, must_close)
                .is_some_and(|since| member.clock.is_overdue(since, limit))
        };
        let mut steps = Steps::new(&self.parts, &*self.engine, &self.status, &flags);
        tokio::select! {
            biased;
            _ = process.exited() => false,
            () = member.wait_until(|| must_stop() && !flags.may_commit.get()) => {
                self.stop_server(process).await;
                true
            }
            () = member.wait_until(is_closing_overdue) => {
                tracing::warn!("killing the server, because it did not stop committing in time");
                process.kill().await;
                false
            }
            never = steps.run() => match never {},
        }
    }

    /// Either there was no component to join, or the donor may have failed. The latter is forgiven once.
    fn forgive_failed_start(&self, exit_message: &str) -> bool {
        let found_component = self.engine.has_found_component();
        self.status.update(|status| status.failed_joins += u32::from(found_component));
        self.engine.found_no_component(exit_message)
            || found_component && self.status.get().failed_joins < 2
    }

    fn record_exit(&self) {
        self.status.update(|status| status.recovered = None);
    }

    /// The agent makes only the cluster's first data. A server fetches any other by itself.
    async fn next_data_change(&self) -> DataChange<'_> {
        let provisioner = &self.parts.provisioner;
        let needed = || FirstData::needed_by(&self.member);
        let attempt =
            async |first: &FirstData, _| provisioner.make_first_data(first).await.map(Some);
        let (first, workspace) = provisioner.prepare(needed, attempt).await;
        let apply = async move {
            // The assignment may have moved on while the server was being stopped.
            if needed() != Some(first) {
                return Ok(());
            }
            self.member.volume_mut().install(&workspace.data(), None)
        };
        DataChange { needs_clean_stop: false, apply: Box::pin(apply) }
    }

    /// The agent never logs in to another member's server, so it has no such login to try.
    async fn check_peer_login(&self) -> Option<String> {
        None
    }

    /// The servers catch each other up without the agent, so it purges no logs for them.
    async fn purge_logs(&self, _: &Assignment, _: &Space) -> Option<BTreeSet<Ordinal>> {
        None
    }

    /// The servers of a group watch each other, so the agent probes none of them.
    async fn run_background(&self) -> Infallible {
        std::future::pending().await
    }

    /// The server of a group never has a link to a primary.
    fn detached_since(&self) -> Option<Instant> {
        Some(self.agent_started)
    }

    fn complete_observation(
        &self,
        observation: &mut Observation<OpaqueRecord>,
        member: &MemberSnapshot,
        server: &Status,
    ) {
        let volume = self.member.volume();
        let inputs = membership::Inputs {
            member,
            server,
            group: &self.status.get(),
            order: member
                .assignment
                .as_ref()
                .and_then(|assignment| StartOrder::of(assignment, &volume)),
            has_found_component: self.engine.has_found_component(),
            last_server: volume.last_server(),
            superseded_at: self.engine.superseded_at(&volume.data()),
        };
        membership::complete_observation(observation, &inputs);
    }
}

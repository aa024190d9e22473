//! Gives a running self-managed server the part of the keyring that needs no restart.

use std::cell::Ref;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use quorate_engines::Error;
use quorate_protocol::Keyring;
use tokio::time::{Instant, sleep};

use super::context::Context;
use crate::clock::poll_interval;
use crate::keyring::LONGEST_RETRY;
use crate::server::{PerProcess, ServerProcess};
use crate::state::Published;

/// How much of the keyring one run of the server has.
pub(super) struct AppliedKeyring {
    /// The serial of the last keyring that was read back.
    pub applied: u64,
    pub problem: Option<String>,
}

pub(super) struct CredentialSync {
    context: Rc<Context>,
    state: Published<PerProcess<AppliedKeyring>>,
}

impl CredentialSync {
    pub(super) fn new(context: Rc<Context>) -> Self {
        Self { state: context.member.published(), context }
    }

    pub(super) fn state(&self) -> Ref<'_, PerProcess<AppliedKeyring>> {
        self.state.get()
    }

    pub(super) async fn run(&self) -> Infallible {
        let Context { member, server, .. } = &*self.context;
        loop {
            member.wait_for(|| self.due()).await;
            let since = Instant::now();
            while let Some((process, keyring)) = self.due() {
                let outcome = tokio::select! {
                    biased;
                    () = member.wait_until(|| server.get().process_number() != Some(process.number)) => break,
                    outcome = self.apply(&keyring) => outcome,
                };
                let is_done = matches!(outcome, Ok(true));
                let state = AppliedKeyring {
                    applied: if is_done { keyring.serial } else { self.applied_to(&process) },
                    problem: outcome
                        .err()
                        .filter(|_| self.context.is_live())
                        .map(|error| error.to_string()),
                };
                self.state.update(|published| published.set(&process, state));
                if !is_done {
                    sleep(poll_interval(since, LONGEST_RETRY).max(LONGEST_RETRY / 8)).await;
                }
            }
        }
    }

    fn applied_to(&self, process: &ServerProcess) -> u64 {
        self.state().of(process).map_or(0, |state| state.applied)
    }

    /// The server and the keyring that it lacks. The server need not be live, because an expired
    /// certificate may be the reason why it is not.
    fn due(&self) -> Option<(Rc<ServerProcess>, Arc<Keyring>)> {
        let process = self.context.server.get().process.clone()?;
        let keyring = self.context.member.keyring();
        let is_due = self.applied_to(&process) != keyring.serial
            && self.context.engine.needs_restart_for().is_none();
        is_due.then_some((process, keyring))
    }

    /// Returns whether the server has the keyring. Outside a rotation there is nothing to change.
    async fn apply(&self, keyring: &Keyring) -> Result<bool, Error> {
        Ok(keyring.pending.is_none() || self.context.engine.apply_keyring().await?)
    }
}

//! Gives a running SQL server the keyring's certificate and passwords, and reads them back.

use std::cell::Ref;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_engines::Error;
use tokio::time::{Instant, sleep};

use super::context::Context;
use crate::clock::poll_interval;
use crate::keyring::{LONGEST_RETRY, ROTATION_POLL};
use crate::server::{PerProcess, ServerProcess};
use crate::state::Published;

pub(super) const LOCKED_OUT: &str = "it does not accept the administrator's password from the Secret, \
    though that was set again. Another account of that name, or an access rule, may be in the way. \
    On MySQL and MariaDB, \"quorate connect --superuser\" can drop such an account";

const RESTORED: &str = "The administrator could not log in with the password in its Secret, so the \
    account was restored. To change the password, change the Secret or run \"quorate \
    rotate-passwords\".";

/// How often a primary checks that the administrator can still log in. It is longer than the time
/// that a changed keyring takes to be read.
const RECHECK: Duration = Duration::from_secs(2);

/// How much of the keyring one run of the server has. Keyrings are named by their serials.
#[derive(Clone, Default)]
pub(super) struct AppliedKeyring {
    /// The keyring whose certificate the server was started with, or has loaded since.
    tls_from: u64,
    /// The keyring whose passwords were set and not yet accepted, and the epoch in which they were.
    passwords_set: Option<(u64, u64)>,
    /// The keyring whose passwords the server refused at the last attempt.
    refused: Option<u64>,
    /// The last keyring that was read back in full.
    pub applied: u64,
    /// Whether the server refuses the passwords although they were set again.
    pub is_locked_out: bool,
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
        let member = &self.context.member;
        let mut last_success = Instant::now();
        loop {
            let (process, mut state) = member.wait_for(|| self.due(last_success)).await;
            let outcome = tokio::select! {
                biased;
                () = self.context.wait_for_exit(&process) => continue,
                outcome = self.apply(&mut state) => outcome,
            };
            let problem = outcome.as_ref().err().map(ToString::to_string);
            if let Some(message) = problem.as_ref().filter(|_| problem != state.problem) {
                tracing::warn!("{message}");
            }
            state.problem = problem;
            let was_refused = state.refused.is_some();
            self.state.update(|published| published.set(&process, state));

            if matches!(outcome, Ok(true)) {
                last_success = Instant::now();
            } else if was_refused && member.keyring().pending.is_none() {
                sleep(RECHECK).await;
            } else {
                sleep(poll_interval(last_success, LONGEST_RETRY).max(ROTATION_POLL)).await;
            }
        }
    }

    /// The running server and its state, if it lacks the keyring or a primary's check is due.
    fn due(&self, last_success: Instant) -> Option<(Rc<ServerProcess>, AppliedKeyring)> {
        let process = self.context.running_process()?;
        let state = self.state().of(&process).cloned().unwrap_or_else(|| AppliedKeyring {
            tls_from: process.started_with.keyring,
            ..AppliedKeyring::default()
        });
        let lacks_keyring = state.applied != self.context.member.keyring().serial;
        let is_check_due =
            last_success.elapsed() >= RECHECK && self.context.serving_epoch().is_some();
        (lacks_keyring || is_check_due).then_some((process, state))
    }

    /// Returns whether the server was read back with all of the keyring.
    async fn apply(&self, state: &mut AppliedKeyring) -> Result<bool, Error> {
        let Context { member, engine, warnings, .. } = &*self.context;
        let keyring = member.keyring();
        let data = member.data_folder();
        let disk = member.volume().disk();
        if state.tls_from != keyring.serial {
            engine.reload_tls(&data).await?;
            state.tls_from = keyring.serial;
        }
        let mut accepts = engine.accepts_passwords(&data).await?;
        // Outside a rotation, one refusal may only mean that a newer keyring is on its way.
        let must_set =
            !accepts && (keyring.sets_passwords() || state.refused == Some(keyring.serial));
        // Only the primary sets passwords. The replicas get them from its log.
        let epoch = self.context.serving_epoch().filter(|_| must_set);
        let attempt = epoch.map(|epoch| (keyring.serial, epoch));
        if attempt.is_some() && attempt != state.passwords_set {
            engine.set_passwords(&data, disk).await?;
            accepts = engine.accepts_passwords(&data).await?;
            state.passwords_set = attempt;
            if keyring.sets_passwords() {
                tracing::info!("set new passwords");
            } else if accepts {
                warnings.add("AccountRestored", RESTORED.to_owned());
            }
        }
        if accepts {
            state.passwords_set = None;
            state.applied = keyring.serial;
        }
        state.refused = (!accepts).then_some(keyring.serial);
        state.is_locked_out = !accepts && attempt.is_some();
        Ok(accepts)
    }
}

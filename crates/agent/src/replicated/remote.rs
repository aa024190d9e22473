//! Asks another member's server a question.

use std::time::Duration;

use quorate_api::{Address, DiskId};
use quorate_engines::{Error, LogOffset, Offer, Probe, RemoteSession, ReplicatedEngine};

/// A connection that is opened by the first question, and kept for the next one. It is closed when a
/// question fails or is cancelled, and when this is dropped.
#[derive(Default)]
pub(super) struct RemoteServer(Option<Box<dyn RemoteSession>>);

impl RemoteServer {
    /// See [`RemoteSession::probe`].
    pub(super) async fn probe(
        &mut self,
        engine: &dyn ReplicatedEngine,
        address: &Address,
        hold: Duration,
    ) -> Result<Probe, Error> {
        self.ask(engine, address, async |session| session.probe(hold).await).await
    }

    /// See [`RemoteSession::received_offset`].
    pub(super) async fn received_offset(
        &mut self,
        engine: &dyn ReplicatedEngine,
        address: &Address,
    ) -> Result<Option<LogOffset>, Error> {
        self.ask(engine, address, async |session| session.received_offset().await).await
    }

    /// See [`RemoteSession::offer`].
    pub(super) async fn offer(
        &mut self,
        engine: &dyn ReplicatedEngine,
        address: &Address,
        disk: DiskId,
    ) -> Result<Offer, Error> {
        self.ask(engine, address, async |session| session.offer(disk).await).await
    }

    async fn ask<T>(
        &mut self,
        engine: &dyn ReplicatedEngine,
        address: &Address,
        question: impl AsyncFnOnce(&mut Box<dyn RemoteSession>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut session = match self.0.take() {
            Some(session) => session,
            None => engine.remote_session(address).await?,
        };
        let answer = question(&mut session).await?;
        self.0 = Some(session);
        Ok(answer)
    }
}

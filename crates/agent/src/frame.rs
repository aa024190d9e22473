//! Runs a controller: supervises its server, passes it the operator's messages, and sends its observations.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use quorate_protocol::{Answer, Assignment, Observation, OpaqueRecord, Question, Tasks};
use tokio::sync::watch;

use crate::error::Error;
use crate::listeners::Listeners;
use crate::probes;
use crate::rpc::{self, Handler};
use crate::space::SpaceMonitor;
use crate::supervisor::{self, Supervised, WantedConfig};

/// What the agent does for one kind of engine.
pub(crate) trait Controller: Supervised + 'static {
    /// Does all the work that goes on beside the supervisor.
    async fn run_background(&self) -> Infallible;

    /// Called when the agent is told to stop. The server keeps running until this returns.
    async fn prepare_to_stop(&self);

    /// Called right after a new assignment was stored, or could not be. `has_new_config` says that
    /// it asks for other settings or another startup configuration than the one before.
    fn on_assignment(&self, has_new_config: bool);

    async fn answer(&self, question: Question) -> Result<Answer, quorate_engines::Error>;

    /// Reads the state of every part. It cannot await, so the result is one consistent reading.
    fn observe(&self) -> Observation<OpaqueRecord>;

    /// How long to wait after the `last` observation before timeouts are checked again.
    fn tick_interval(&self, last: &Observation<OpaqueRecord>) -> Duration;

    fn space(&self) -> &SpaceMonitor;
}

/// Returns once `told_to_stop` has completed and the server has exited.
pub(crate) async fn run(
    controller: impl Controller,
    listeners: Listeners,
    told_to_stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let agent = Rc::new(Agent { controller, observations: watch::Sender::new(None) });
    let controller = &agent.controller;
    let member = controller.member();
    let probes =
        probes::serve(listeners.probes, member, agent.observations(), controller.space().usage());
    let shut_down = async {
        told_to_stop.await;
        controller.prepare_to_stop().await;
        tracing::info!("stopping");
        member.stop();
        std::future::pending::<Infallible>().await
    };
    agent.publish_observation();
    tokio::select! {
        outcome = supervisor::run(controller) => Ok(outcome?),
        never = rpc::serve(listeners.rpc, listeners.acceptor, agent.clone()) => match never {},
        never = probes => match never {},
        never = controller.run_background() => match never {},
        never = agent.observe_changes() => match never {},
        never = agent.tick() => match never {},
        never = shut_down => match never {},
    }
}

struct Agent<C> {
    controller: C,
    observations: watch::Sender<Option<Observation<OpaqueRecord>>>,
}

impl<C: Controller> Agent<C> {
    fn publish_observation(&self) {
        let new = Some(self.controller.observe());
        self.observations.send_if_modified(|sent| std::mem::replace(sent, new) != *sent);
    }

    async fn observe_changes(&self) -> Infallible {
        loop {
            self.controller.member().changes.announced().await;
            self.publish_observation();
        }
    }

    /// Observes again and wakes the waiting parts at intervals, because a timeout that runs out
    /// announces no change.
    async fn tick(&self) -> Infallible {
        let member = self.controller.member();
        loop {
            let interval =
                self.observations.borrow().as_ref().map(|last| self.controller.tick_interval(last));
            member.clock.tick_after(interval.unwrap_or_default()).await;
            self.publish_observation();
            member.changes.wake_waiters();
        }
    }
}

impl<C: Controller> Handler for Agent<C> {
    fn on_assignment(&self, offered: Assignment) {
        let member = self.controller.member();
        if !member.accepts(&offered) {
            return;
        }
        let has_new_config = member
            .assignment()
            .is_some_and(|stored| WantedConfig::of(&stored) != WantedConfig::of(&offered));
        member.store_assignment(offered);
        self.controller.on_assignment(has_new_config);
    }

    fn set_tasks(&self, tasks: Tasks) {
        self.controller.member().set_tasks(tasks);
    }

    fn answer(self: Rc<Self>, question: Question) -> LocalBoxFuture<'static, Answer> {
        Box::pin(async move {
            let answer = self.controller.answer(question).await;
            answer.unwrap_or_else(|error| Answer::Failed(error.to_string()))
        })
    }

    fn observations(&self) -> watch::Receiver<Option<Observation<OpaqueRecord>>> {
        self.observations.subscribe()
    }
}

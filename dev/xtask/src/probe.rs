//! The drill's own client, for servers that Quorate does not run.

use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use quorate_api::Address;
use quorate_drill::load::{Client, Load, longest_gap};
use quorate_engines::Dialect;
use quorate_harness::{Login, WAIT_LIMIT};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;

/// What is done to the primary.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Disruption {
    Switchover,
    Crash,
    Loss,
    Freeze,
}

/// What one fault cost.
#[derive(Clone, Copy)]
pub struct Cost {
    pub gap: Duration,
    pub lost: usize,
}

pub struct Probe {
    moves: UnboundedSender<Address>,
    thread: JoinHandle<Result<Cost>>,
}

impl Probe {
    /// Starts writing, and returns once writes flow.
    pub fn start(login: Login) -> Result<Self> {
        let ((moves, moved), (flows, flowing)) = (unbounded_channel(), channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = thread::spawn(move || runtime.block_on(write(login, flows, moved)));
        let probe = Self { moves, thread };
        if flowing.recv().is_err() {
            probe.finish()?;
            bail!("writes never flowed");
        }
        Ok(probe)
    }

    /// Sends later connections elsewhere, as a route with no delay would.
    pub fn redirect(&self, address: Address) {
        // If it has ended, `finish` says why.
        self.moves.send(address).ok();
    }

    /// Waits until writes flow again, and checks each acknowledged row.
    pub fn finish(self) -> Result<Cost> {
        drop(self.moves);
        self.thread.join().map_err(|_| anyhow!("the probe panicked"))?
    }
}

async fn write(
    login: Login,
    flows: Sender<()>,
    mut moved: UnboundedReceiver<Address>,
) -> Result<Cost> {
    let client = Client {
        dialect: Dialect::of(login.engine.name()).context("the engine has no SQL")?,
        address: login.address.into(),
        user: login.username,
        password: login.password.into(),
        trust: None,
    };
    let load = Load::begin(&client).await?;
    let advance = async || {
        let stopped = || format!("writes do not flow: {:?}", load.last_error.borrow());
        timeout(WAIT_LIMIT, load.wait_for_writes()).await.with_context(stopped)
    };
    let follow = async {
        advance().await?;
        let injected_at = Instant::now();
        flows.send(())?;
        while let Some(address) = moved.recv().await {
            client.address.replace(address);
        }
        advance().await.map(|()| injected_at)
    };
    let injected_at = tokio::select! {
        injected_at = follow => injected_at?,
        never = load.write() => match never {},
    };
    let acknowledged = load.acknowledged.take();
    let (from, to) = longest_gap(&acknowledged, injected_at, Instant::now());
    let present = client.rows(WAIT_LIMIT).await?;
    let lost = acknowledged.iter().filter(|write| !present.contains(&write.row)).count();
    Ok(Cost { gap: to - from, lost })
}

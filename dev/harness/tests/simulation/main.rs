//! The real operator and agents on fakes. See [`quorate_harness::fakes`].

mod disks;
mod failover;
mod incidents;
mod operator_deaths;
mod random_faults;

use anyhow::{Result, ensure};
use quorate_api::{OperationPhase, Ordinal};
use quorate_harness::fakes::Simulation;
use serde_json::{Value, json};

/// Runs a scenario on a Ready cluster of that size, with one operator.
fn with_cluster(members: u16, scenario: impl AsyncFnOnce(&Simulation) -> Result<()>) -> Result<()> {
    Simulation::run(1, 1, async |shop| {
        shop.submit(json!({"members": members}))?;
        shop.verify().await?;
        scenario(shop).await
    })
}

/// Asks for an operation, and checks that it succeeds.
async fn operate(shop: &Simulation, spec: Value) -> Result<()> {
    let outcome = shop.outcome(&shop.request(spec)?).await?;
    ensure!(outcome.phase == OperationPhase::Succeeded, "it is {outcome:?}");
    Ok(())
}

/// The members other than the primary.
fn replicas(shop: &Simulation) -> Result<Vec<Ordinal>> {
    let primary = shop.primary()?;
    Ok(shop.cluster()?.members().into_iter().filter(|member| *member != primary).collect())
}

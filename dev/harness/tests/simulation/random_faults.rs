//! Overlapping faults of members, operators and the store, chosen by a seed.
//!
//! `QUORATE_SEEDS=100..2000` tries other seeds than the few that every run does.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use quorate_api::Ordinal;
use quorate_harness::fakes::{CLUSTER, Fault, STATIC_SETTING, Simulation, StoreFaults};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::time::sleep;

const ROUNDS: usize = 3;

/// Any number of these may overlap, and no acknowledged row may be lost.
const FAULTS: [Fault; 8] = [
    Fault::ServerKilled,
    Fault::AgentKilled,
    Fault::Frozen,
    Fault::Isolated,
    Fault::DiskHung,
    Fault::DiskSlow,
    Fault::Evicted,
    Fault::Flushed,
];

fn seeds() -> Result<Range<u64>> {
    let Ok(text) = std::env::var("QUORATE_SEEDS") else { return Ok(0..20) };
    let (first, end) = text.split_once("..").context("write QUORATE_SEEDS like 100..2000")?;
    Ok(first.parse()?..end.parse()?)
}

fn millis(rng: &mut StdRng, choices: &[u64]) -> Duration {
    Duration::from_millis(choices.choose(rng).copied().unwrap_or_default())
}

fn any_member(shop: &Simulation, rng: &mut StdRng) -> Result<Ordinal> {
    // Both are drawn whatever the cluster's state, so that it does not shift the later faults.
    let (wants_primary, index): (bool, u8) = rng.random();
    let members = shop.cluster()?.members();
    let other = members.iter().copied().cycle().nth(index.into());
    shop.primary().ok().filter(|_| wants_primary).or(other).context("there is no member")
}

fn any_operation(shop: &Simulation, rng: &mut StdRng) -> Result<Value> {
    Ok(match rng.random_range(0..7) {
        0 => json!({"switchover": {}}),
        1 => json!({"restart": {}}),
        2 => json!({"reconfigure": {"parameters": {STATIC_SETTING: rng.random::<u8>()}}}),
        3 => json!({"scale": {"members": rng.random_range(3..=5)}}),
        4 => json!({"rebuild": {"member": any_member(shop, rng)?.name(CLUSTER)}}),
        5 => json!({"setResources": {"limits": {"cpu": rng.random_range(1..100)}}}),
        _ => json!({"rotatePasswords": {}}),
    })
}

async fn round(shop: &Simulation, rng: &mut StdRng) -> Result<()> {
    shop.set_store_faults(StoreFaults {
        latency: millis(rng, &[0, 20, 500]),
        operation_latency: millis(rng, &[0, 1000]),
        failure_rate: if rng.random() { 0.2 } else { 0.0 },
        staleness: millis(rng, &[0, 100, 3000]),
    });
    let mut operations = Vec::new();
    for _ in 0..rng.random_range(1..=6) {
        match rng.random_range(0..8) {
            0 | 1 => operations.push(shop.request(any_operation(shop, rng)?)?),
            2 => shop.operator().await.die_after(rng.random_range(0..20)),
            3 => shop.heal(),
            _ => shop.inject(any_member(shop, rng)?, FAULTS[rng.random_range(0..FAULTS.len())])?,
        }
        sleep(millis(rng, &[10, 100, 1000, 6000]).mul_f64(rng.random())).await;
    }
    shop.heal();
    for name in operations {
        shop.outcome(&name).await?;
    }
    shop.set_store_faults(StoreFaults::default());
    shop.verify().await
}

#[test]
fn no_row_is_lost_every_operation_ends_and_the_cluster_is_ready_again() -> Result<()> {
    for seed in seeds()? {
        let mut rng = StdRng::seed_from_u64(seed);
        Simulation::run(seed, rng.random_range(1..=2), async |shop| {
            shop.submit(json!({"members": rng.random_range(3..=5)}))?;
            shop.verify().await?;
            for _ in 0..ROUNDS {
                round(shop, &mut rng).await?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

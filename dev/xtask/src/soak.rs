//! Random faults against real servers, under a checked load.

mod disks;
mod inject;
mod plan;

use std::collections::BTreeMap;
use std::path::Path;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use quorate_api::{ClusterStatus, Phase};
use quorate_harness::kubernetes::{Namespace, TestCluster};
use quorate_harness::{
    Cluster, Disk, Engine, Folder, Ledger, ROWS_TABLE, Unavailable, Workload, eventually,
    lock_binary,
};

use self::disks::Disks;
use self::inject::SoakPlatform;
use self::plan::{Kind, Round, Spec};

/// The table is emptied after so many rounds, since each round reads all of it from every member.
const ROUNDS_KEPT: usize = 10;

/// Fails on a lost row, a second writer, a needless failover, a cluster that does not heal, or members
/// that differ in the end.
pub fn run(
    binary: &Path,
    engine: Engine,
    seed: u64,
    faults: usize,
    kubernetes: bool,
) -> Result<()> {
    println!("Seed {seed}.");
    let spec = Spec::FIRST.lines(engine);
    let _lock = lock_binary(binary)?;
    if !kubernetes {
        return Folder::with(binary, engine, |folder| {
            let cluster = folder.create("soak", &[&spec])?;
            let disks = match Disk::check_available() {
                Ok(()) => Some(Disks::under(&cluster)?),
                Err(Unavailable(why)) => {
                    println!("No disk has a fault, because {why}.");
                    None
                }
            };
            soak(&cluster, disks.as_ref(), seed, faults)
        });
    }
    Namespace::with(&TestCluster::start(binary)?, engine, |namespace| {
        soak(&namespace.create_cluster("soak", &[&spec])?, None, seed, faults)
    })
}

fn soak<P: SoakPlatform>(
    cluster: &Cluster<P>,
    disks: Option<&Disks>,
    seed: u64,
    faults: usize,
) -> Result<()> {
    Workload::create_schema(&cluster.read_write()?)?;
    let kinds = [P::KINDS, disks.map_or(&[], |_| Kind::OF_DISKS)].concat();
    let (mut injected, mut acknowledged) = (BTreeMap::<Kind, usize>::new(), Ledger::default());
    let (began, first_epoch) = (Instant::now(), cluster.epoch()?);
    for (number, round) in (1..).zip(plan::rounds(seed, &kinds, P::MOST_MEMBERS)) {
        let so_far: usize = injected.values().sum();
        if so_far >= faults {
            break;
        }
        eprintln!("{:.0?}, {so_far} faults. Round {number}: {:?}", began.elapsed(), round.faults);
        let kinds = run_round(cluster, disks, &round, &mut acknowledged)
            .with_context(|| format!("round {number} of seed {seed} failed: {round:?}"))?;
        kinds.into_iter().for_each(|kind| *injected.entry(kind).or_default() += 1);
        if number % ROUNDS_KEPT == 0 {
            cluster.read_write()?.connect()?.execute(&format!("TRUNCATE {ROWS_TABLE}"))?;
            acknowledged = Ledger::default();
        }
    }
    cluster.run("verify", &[])?;
    println!(
        "{} faults and {} new epochs in {:.0?}: {injected:?}\n\
         No acknowledged row was lost, no second member took writes, no failover was needless, \
         every round ended Ready, and the members are equal.",
        injected.values().sum::<usize>(),
        cluster.epoch()? - first_epoch,
        began.elapsed(),
    );
    Ok(())
}

/// Runs one round, checks the cluster, and gives the faults that took effect.
fn run_round<P: SoakPlatform>(
    cluster: &Cluster<P>,
    disks: Option<&Disks>,
    round: &Round,
    acknowledged: &mut Ledger,
) -> Result<Vec<Kind>> {
    let (status, epoch) = (cluster.status()?, cluster.epoch()?);
    let writer = cluster.writer(2)?;
    let (injected, direct_writes) = Workload::during(&cluster.read_write()?, |workload| {
        cluster.with_direct_writes(|| {
            let injected = inject_round(cluster, disks, &status, round)?;
            await_spec(cluster)?;
            workload.wait_for_progress()?;
            writer.wait_for_progress().map(|()| injected)
        })
    })?;
    *acknowledged = std::mem::take(acknowledged).and(writer.finish()?);
    let status = cluster.verify(acknowledged)?;

    let lost = direct_writes.missing_from(&cluster.read_write()?.connect()?.rows()?);
    ensure!(lost.is_empty(), "rows that a member acknowledged directly are lost: {lost:?}");
    let (handovers, epochs) = (direct_writes.handovers(), cluster.epoch()? - epoch);
    ensure!(handovers <= epochs, "the writer changed {handovers} times in {epochs} new epochs");
    let must_replace_primary =
        !injected.is_empty() && round.replaces_primary(cluster.resource()?.spec.detect_after());
    ensure!(epochs > 0 || !must_replace_primary, "the primary was never replaced");
    ensure!(epochs == 0 || !round.keeps_primary(), "the primary was replaced for no reason");
    if injected.contains(&Kind::ChangeSpec) {
        let members = usize::from(round.spec.members);
        ensure!(status.members.len() == members, "it is Ready with {:?}", status.members);
        for (name, value) in round.spec.settings(cluster.platform().engine()) {
            let found = cluster.variable(name)?;
            ensure!(found == vec![value.to_string(); members], "it is Ready with {name} {found:?}");
        }
    }
    Ok(injected)
}

fn inject_round<P: SoakPlatform>(
    cluster: &Cluster<P>,
    disks: Option<&Disks>,
    status: &ClusterStatus,
    round: &Round,
) -> Result<Vec<Kind>> {
    let mut members = Vec::from_iter(status.members.iter().map(|member| &member.name));
    members.sort_by_key(|name| Some(*name) != status.primary.as_ref());
    let injections = round.faults.iter().map(|fault| {
        let member = members[fault.victim];
        let injection = match disks.filter(|_| Kind::OF_DISKS.contains(&fault.kind)) {
            Some(disks) => disks.prepare(*fault, member),
            None => inject::prepare(cluster, *fault, member, round.spec),
        };
        Ok((fault, injection?))
    });
    let injections = injections.collect::<Result<Vec<_>>>()?;
    thread::scope(|scope| {
        let threads = Vec::from_iter(injections.into_iter().map(|(fault, injection)| {
            scope.spawn(move || {
                thread::sleep(fault.after);
                Ok(injection()?.then_some(fault.kind))
            })
        }));
        let ends = threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a fault panicked"))?);
        ends.filter_map(Result::transpose).collect()
    })
}

fn await_spec<P: SoakPlatform>(cluster: &Cluster<P>) -> Result<()> {
    eventually("it to be Ready on its latest spec", || {
        let resource = cluster.resource()?;
        let status = resource.status.context("it has no status")?;
        let is_current = status.observed_generation == resource.metadata.generation;
        ensure!(
            is_current && status.phase == Phase::Ready,
            "{:?}: {}",
            status.phase,
            status.message
        );
        Ok(())
    })
}

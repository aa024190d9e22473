//! What Quorate costs while nothing fails, and whether a busy machine or a crashing member unsettles it.

use std::f64::consts::FRAC_PI_2;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use quorate_harness::{
    Cluster, Engine, Folder, Ledger, Login, Process, Running, lock_binary, next_row,
};

use crate::series::{median, table, yes_or_no};

const CONNECTIONS: usize = 4;
/// Shorter than any of the agents' time-outs, so that no failover follows from having stood still.
const WINDOW: Duration = Duration::from_secs(1);
const ALLOWED_COST: f64 = 0.03;
const SPINNERS_PER_CORE: usize = 4;
const CRASHES: usize = 20;

/// Inserts rows with no pause, on several connections, and gives the commits per second.
fn write_at_full_speed(login: &Login, time: Duration) -> Result<f64> {
    let sessions = (0..CONNECTIONS).map(|_| login.connect()).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    let commits = thread::scope(|scope| {
        let writers = Vec::from_iter(sessions.into_iter().map(|mut session| {
            scope.spawn(move || {
                let mut commits = 0;
                while started.elapsed() < time {
                    session.insert(next_row())?;
                    commits += 1;
                }
                Ok(commits)
            })
        }));
        let counts =
            writers.into_iter().map(|writer| writer.join().map_err(|_| anyhow!("it panicked"))?);
        counts.sum::<Result<u32>>()
    })?;
    Ok(f64::from(commits) / started.elapsed().as_secs_f64())
}

/// Compares the same servers with Quorate's processes stopped, running, and in the path.
pub fn overhead(binary: &Path, engine: Engine, rounds: u16) -> Result<()> {
    let _lock = lock_binary(binary)?;
    let rates = Folder::with(binary, engine, |folder| {
        let cluster = folder.create("bench", &[])?;
        let (epoch, routed) = (cluster.epoch()?, cluster.read_write()?);
        let direct = cluster.direct(&cluster.primary()?)?;
        let agents = cluster.servers()?.into_iter().map(Process::parent);
        let ours = agents.chain([folder.operator()]).collect::<Result<Vec<_>>>()?;
        let mut rates = [const { Vec::new() }; 3];
        for round in 0..usize::from(rounds) {
            // Each way follows each other equally often, since one leaves work for the next.
            for way in if round % 2 == 0 { [0, 1, 2] } else { [1, 0, 2] } {
                let stopped = if way == 0 { &ours[..] } else { &[] };
                stopped
                    .iter()
                    .try_for_each(|process| process.signal(rustix::process::Signal::STOP))?;
                rates[way]
                    .push(write_at_full_speed(if way == 2 { &routed } else { &direct }, WINDOW)?);
                stopped.iter().try_for_each(|process| process.resume())?;
            }
        }
        ensure!(cluster.epoch()? == epoch, "the primary changed meanwhile");
        Ok(rates)
    })?;

    println!(
        "Commits per second on {CONNECTIONS} connections, in {rounds} windows of {WINDOW:?} each:\n"
    );
    let mut table = table(&["Quorate", "Median", "Of the first", "Standard error"]);
    let shares = rates
        .each_ref()
        .map(|all| Vec::from_iter(all.iter().zip(&rates[0]).map(|(rate, base)| rate / base)));
    let titles = ["stopped", "running", "running, and forwarding"];
    for ((title, all), shares) in titles.iter().zip(&rates).zip(&shares) {
        let (middle, count) = (median(shares.clone()), shares.len() as f64);
        // The standard error of a median is √(π/2) times that of a mean.
        let error = FRAC_PI_2.sqrt()
            * shares.iter().map(|share| (share - middle).powi(2)).sum::<f64>().sqrt()
            / count;
        let [middle, error] = [middle, error].map(|share| format!("{:.1}%", share * 100.0));
        table.add_row([title.to_string(), format!("{:.0}", median(all.clone())), middle, error]);
    }
    let met = yes_or_no(median(shares[1].clone()) >= 1.0 - ALLOWED_COST);
    println!("{table}\n\nWithin {}% while it runs: {met}.", ALLOWED_COST * 100.0);
    Ok(())
}

/// Fails if a saturated machine causes a failover, or a member that keeps crashing more than one.
pub fn calm(binary: &Path, engine: Engine, time: Duration) -> Result<()> {
    let _lock = lock_binary(binary)?;
    Folder::with(binary, engine, |folder| {
        let cluster = folder.create("bench", &[])?;
        let (epoch, writer) = (cluster.epoch()?, cluster.writer(1)?);
        let crashing = cluster.primary()?;
        cluster.keep_crashing(&crashing, CRASHES)?;
        let ledger = writer.finish()?;
        cluster.verify(&ledger)?;
        let failovers = cluster.epoch()? - epoch;
        println!(
            "{crashing} was the primary, and crashed {CRASHES} times. {}",
            summary(failovers, &ledger)
        );
        ensure!(failovers == 1, "it flapped");
        saturate(&cluster, time)
    })
}

fn summary(failovers: u64, ledger: &Ledger) -> String {
    let gap = ledger.longest_gap().unwrap_or_default();
    format!("Failovers: {failovers}. Longest time between two acknowledged writes: {gap:.3?}.")
}

fn saturate(cluster: &Cluster, time: Duration) -> Result<()> {
    let (epoch, writer, login) = (cluster.epoch()?, cluster.writer(1)?, cluster.read_write()?);
    let spinners = thread::available_parallelism()?.get() * SPINNERS_PER_CORE;
    // The kernel may share the cores by session, and each agent has its own.
    let spin = |_| {
        let mut command = cluster.platform().command(Path::new("setsid"));
        Running::start(command.args(["sh", "-c", "while :; do :; done"]))
    };
    let _spinning = (0..spinners).map(spin).collect::<Result<Vec<_>>>()?;
    let rate = write_at_full_speed(&login, time)?;
    let (ledger, failovers) = (writer.finish()?, cluster.epoch()? - epoch);
    println!(
        "{spinners} processes spun for {time:?}, beside {rate:.0} commits a second. {}",
        summary(failovers, &ledger)
    );
    ensure!(failovers == 0, "there was a false failover");
    cluster.verify_rows(&ledger)
}

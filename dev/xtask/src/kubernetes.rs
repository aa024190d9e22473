//! How long writes through the Service stop on Kubernetes, and what an outage of its API costs.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use quorate_harness::kubernetes::{Namespace, TestCluster, WRITER_TIMEOUTS};
use quorate_harness::{Cluster, Engine, lock_binary};

use crate::series::{Series, gap_table, yes_or_no};

const AFTER_CRASH: Duration = Duration::from_millis(1500);
const PAST_DETECTION: Duration = Duration::from_secs(2);

type Bench<'a> = Cluster<'a, Namespace<'a>>;

#[derive(Clone, Copy)]
enum Fault {
    ServerCrash,
    NodeDeath,
    PodDeleted,
    Switchover,
}

impl Fault {
    const ALL: [Self; 4] = [Self::ServerCrash, Self::NodeDeath, Self::PodDeleted, Self::Switchover];

    fn title(self) -> &'static str {
        match self {
            Self::ServerCrash => "server crash",
            Self::NodeDeath => "node's death",
            Self::PodDeleted => "primary pod deleted",
            Self::Switchover => "switchover",
        }
    }

    fn target(self, detect_after: Duration) -> Option<Duration> {
        match self {
            Self::ServerCrash => Some(AFTER_CRASH),
            Self::NodeDeath => Some(detect_after + PAST_DETECTION),
            Self::PodDeleted | Self::Switchover => None,
        }
    }

    fn measure(self, cluster: &Bench, series: &mut Series) -> Result<Duration> {
        let (namespace, old) = (cluster.platform(), cluster.primary()?);
        let (test_cluster, node) = (namespace.test_cluster, namespace.node_of(&old)?);
        let writer = cluster.writer(1)?;
        match self {
            Self::ServerCrash => namespace.crash_server(&old)?,
            Self::NodeDeath => test_cluster.kill_node(&node)?,
            Self::PodDeleted => drop(namespace.kubectl(&format!("delete pod {old}"))?),
            Self::Switchover => drop(cluster.run("switchover", &[])?),
        }
        let ledger = writer.finish()?;
        test_cluster.boot_node(&node)?;
        series.add_replacement(cluster, old, &ledger)
    }
}

fn with_cluster(
    binary: &Path,
    engine: Engine,
    work: impl FnOnce(&Bench) -> Result<()> + Send,
) -> Result<()> {
    let _lock = lock_binary(binary)?;
    let (connect, read) = (WRITER_TIMEOUTS.connect, WRITER_TIMEOUTS.read);
    println!(
        "The writer goes through the read-write Service. It connects again after {connect:?} \
         without a connection, or {read:?} without an answer.\n"
    );
    Namespace::with(&TestCluster::start(binary)?, engine, |namespace| {
        work(&namespace.create_cluster("bench", &[])?)
    })
}

/// Measures each fault, prints the table, and fails if an acknowledged row was lost.
pub fn faults(binary: &Path, engine: Engine, runs: u16) -> Result<()> {
    with_cluster(binary, engine, |cluster| {
        let mut measured = Fault::ALL.map(|fault| (fault, Series::default()));
        for run in 1..=runs {
            for (fault, series) in &mut measured {
                let gap = fault.measure(cluster, series)?;
                eprintln!("run {run}/{runs}: {}: {gap:.3?}", fault.title());
            }
        }
        let detect_after = cluster.resource()?.spec.detect_after();
        let mut table = gap_table(runs, &["Target", "Met"]);
        for (fault, series) in &measured {
            let verdict = fault.target(detect_after).map(|target| series.verdict(target));
            table.add_row([series.cells(fault.title()), verdict.unwrap_or_default()].concat());
        }
        println!("{table}\n");

        let writer = cluster.writer(1)?;
        let writes = cluster.platform().writes_besides_renewals()?;
        cluster.verify(&writer.finish()?)?;
        println!(
            "API writes for a settled cluster under load, besides the Lease's renewals: {}. None: {}.",
            writes.len(),
            yes_or_no(writes.is_empty())
        );
        ensure!(measured.iter().all(|(_, series)| series.lost == 0), "acknowledged rows were lost");
        Ok(())
    })
}

/// Takes the API server away under load, and fails if a row is lost or the primary changes.
pub fn outage(binary: &Path, engine: Engine, away: Duration) -> Result<()> {
    with_cluster(binary, engine, |cluster| {
        let ledger = cluster.platform().lose_api_server(cluster, away)?;
        cluster.verify_rows(&ledger)?;
        println!(
            "The API server was away for {away:?}, then answered only at times for half as long.\n\
             The primary stayed the only one, no row was lost, and the longest time between two \
             acknowledged writes was {:.3?}.",
            ledger.longest_gap().unwrap_or_default()
        );
        Ok(())
    })
}

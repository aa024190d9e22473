//! How long writes stop when the primary is replaced: by Quorate, as its drill reports it, by a
//! script, and by Patroni.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use comfy_table::Table;
use quorate_harness::{Cluster, Engine, Folder, Platform};
use serde_json::Value;

use crate::floor::postgres::{self, End};
use crate::floor::{galera, mysql};
use crate::patroni;
use crate::probe::{Cost, Disruption};
use crate::series::{Series, gap_table, median, table, yes_or_no};

const FLOOR: &str = "scripted promotion (floor)";
const PLAIN_GALERA: &str = "server crash, default time-outs";
const HANDOVER_FLOOR: &str = "scripted switchover (floor)";
const PAST_DETECTION: Duration = Duration::from_millis(500);
const AGENT_MEGABYTES: f64 = 15.0;
const PHASES: [&str; 4] = ["detect", "fence", "promote", "route"];

impl Disruption {
    const ALL: [Self; 4] = [Self::Switchover, Self::Crash, Self::Loss, Self::Freeze];

    /// The name that `quorate drill --fault` takes.
    fn name(self) -> &'static str {
        ["switchover", "crash", "loss", "freeze"][self as usize]
    }

    /// How many times shorter than Patroni's the write gap should be.
    fn speedup_target(self) -> f64 {
        [8.0, 2.5, 20.0, 8.0][self as usize]
    }

    fn target(self, engine: Engine, floor: Duration, detect_after: Duration) -> Duration {
        match self {
            Self::Freeze => detect_after + PAST_DETECTION,
            _ if engine.is_group() => floor / 2,
            _ => floor * 2,
        }
    }
}

/// The runs of one disruption.
struct Row {
    disruption: Disruption,
    quorate: Series,
    phases: Vec<Value>,
    patroni: Option<Series>,
}

impl Row {
    fn drill(&mut self, cluster: &Cluster) -> Result<Duration> {
        let old = cluster.primary()?;
        let report =
            cluster.run("drill", &["--yes", "-o=json", "--fault", self.disruption.name()])?;
        ensure!(cluster.settle()?.primary != Some(old), "the primary was not replaced");
        let mut fault = serde_json::from_str::<Value>(&report)?["faults"][0].take();
        self.phases.push(fault["phases"].take());
        let gap = Duration::from_secs_f64(fault["gap"].as_f64().context("the drill gave no gap")?);
        Ok(self.quorate.add(Cost { gap, lost: serde_json::from_value(fault["lost"].take())? }))
    }

    fn phase(&self, name: &str) -> String {
        let times = Vec::from_iter(self.phases.iter().filter_map(|phases| phases[name].as_f64()));
        if times.is_empty() { "-".to_owned() } else { format!("{:.3}", median(times)) }
    }
}

struct Measured {
    engine: Engine,
    floor: Series,
    /// The floor of a switchover, for an engine whose primary has to shut down to hand over.
    handover_floor: Option<Series>,
    rows: Vec<Row>,
    detect_after: Duration,
    largest_agent_bytes: u64,
}

/// Measures, prints the tables, and fails if an acknowledged row was lost.
pub fn run(
    binary: &Path,
    engine: Engine,
    runs: u16,
    only: &[Disruption],
    with_patroni: bool,
) -> Result<()> {
    ensure!(!with_patroni || engine == Engine::Postgres, "--patroni needs --engine postgres");
    let _lock = quorate_harness::lock_binary(binary)?;
    let faults = if only.is_empty() { &Disruption::ALL } else { only };
    let measured =
        Folder::with(binary, engine, |folder| measure(folder, runs, faults, with_patroni))?;
    println!("{}\n", beside_floor(&measured, runs));
    let mut steps = table(&[&["Fault"], &PHASES[..]].concat());
    for row in &measured.rows {
        steps.add_row(
            [row.disruption.name().into()].into_iter().chain(PHASES.map(|phase| row.phase(phase))),
        );
    }
    println!("The median of each step:\n\n{steps}\n");
    if with_patroni {
        print!("Patroni. ");
        println!("{}\n", beside_patroni(&measured.rows, runs));
    }
    let megabytes = measured.largest_agent_bytes as f64 / 1e6;
    let met = yes_or_no(megabytes < AGENT_MEGABYTES);
    println!("Largest agent: {megabytes:.1} MB resident. Under {AGENT_MEGABYTES} MB: {met}.");

    let of_rows = measured.rows.iter().flat_map(|row| row.patroni.iter().chain([&row.quorate]));
    let mut all = of_rows.chain([&measured.floor]).chain(&measured.handover_floor);
    ensure!(all.all(|series| series.lost == 0), "acknowledged rows were lost");
    Ok(())
}

fn measure(
    folder: &Folder,
    runs: u16,
    faults: &[Disruption],
    with_patroni: bool,
) -> Result<Measured> {
    let cluster = folder.create("bench", &[])?;
    let engine = folder.engine();
    let server = cluster.server(&cluster.primary()?)?.program()?;
    let mut measured = Measured {
        engine,
        floor: Series::default(),
        handover_floor: engine.restarts_to_hand_over().then(Series::default),
        rows: Vec::from_iter(faults.iter().map(|&disruption| Row {
            disruption,
            quorate: Series::default(),
            phases: Vec::new(),
            patroni: with_patroni.then(Series::default),
        })),
        detect_after: cluster.resource()?.spec.detect_after(),
        largest_agent_bytes: 0,
    };
    // Each round measures everything, so a change in the machine's load touches all rows alike.
    for run in 1..=runs {
        let progress =
            |title: &str, gap: Duration| eprintln!("run {run}/{runs}: {title}: {gap:.3?}");
        let cost = match engine {
            Engine::MySql => mysql::measure(folder, &server),
            Engine::MariaDb => {
                galera::measure(folder, &server, &cluster.volume("bench-0").join("data.galera"))
            }
            _ => postgres::measure(folder, &server, End::Crash),
        };
        progress(floor_title(engine), measured.floor.add(cost?));
        if let Some(series) = &mut measured.handover_floor {
            progress(
                HANDOVER_FLOOR,
                series.add(postgres::measure(folder, &server, End::Shutdown)?),
            );
        }
        for row in &mut measured.rows {
            let name = row.disruption.name();
            progress(name, row.drill(&cluster)?);
            for member in cluster.status()?.members {
                let resident = cluster.agent(&member.name)?.resident_bytes()?;
                measured.largest_agent_bytes = measured.largest_agent_bytes.max(resident);
            }
            if let Some(series) = &mut row.patroni {
                let cost = patroni::measure(folder, &server, row.disruption)?;
                progress(&format!("{name} under Patroni"), series.add(cost));
            }
        }
    }
    Ok(measured)
}

fn floor_title(engine: Engine) -> &'static str {
    if engine.is_group() { PLAIN_GALERA } else { FLOOR }
}

fn beside_floor(measured: &Measured, runs: u16) -> Table {
    let mut table = gap_table(runs, &["× floor", "Target", "Met"]);
    table.add_row(measured.floor.cells(floor_title(measured.engine)));
    table.add_rows(measured.handover_floor.iter().map(|series| series.cells(HANDOVER_FLOOR)));
    for Row { disruption, quorate, .. } in &measured.rows {
        let own =
            measured.handover_floor.as_ref().filter(|_| *disruption == Disruption::Switchover);
        let floor = own.unwrap_or(&measured.floor).median();
        let ratio = vec![format!("{:.2}", quorate.median().div_duration_f64(floor))];
        let verdict =
            quorate.verdict(disruption.target(measured.engine, floor, measured.detect_after));
        table.add_row([quorate.cells(disruption.name()), ratio, verdict].concat());
    }
    table
}

fn beside_patroni(rows: &[Row], runs: u16) -> Table {
    let mut table = gap_table(runs, &["× Quorate", "Target", "Met"]);
    for Row { disruption, quorate, patroni, .. } in rows {
        let Some(patroni) = patroni else { continue };
        let (ratio, speedup_target) =
            (patroni.median().div_duration_f64(quorate.median()), disruption.speedup_target());
        let verdict = vec![
            format!("{ratio:.1}"),
            speedup_target.to_string(),
            yes_or_no(ratio >= speedup_target).into(),
        ];
        table.add_row([patroni.cells(disruption.name()), verdict].concat());
    }
    table
}

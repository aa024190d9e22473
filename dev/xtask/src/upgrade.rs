//! Takes clusters of the last release over with this build, as a user who upgrades would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use quorate_api::Phase;
use quorate_harness::{Cluster, Engine, Fault, Folder, Process, eventually};

use crate::repository::in_repository;

/// The commit of the last release.
const LAST_RELEASE: &str = "284323f";

/// What the status says while a member has the last release's agent.
const OLD_AGENTS: &str = "wait for a new agent";

const ARCHIVE: &str = "archive";

fn run_program(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// Builds the last release from git, in a folder of its own below `target`.
pub fn build_last_release() -> Result<PathBuf> {
    let folder = in_repository("target/releases").join(LAST_RELEASE);
    if !folder.join("Cargo.toml").exists() {
        fs::create_dir_all(&folder)?;
        let tar = folder.join("source.tar");
        let mut git = Command::new("git");
        run_program(
            git.current_dir(in_repository("")).args(["archive", LAST_RELEASE, "-o"]).arg(&tar),
        )?;
        run_program(Command::new("tar").current_dir(&folder).arg("-xf").arg(&tar))?;
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&folder).args([
        "build",
        "--locked",
        "--bin",
        "quorate",
        "--target-dir",
        "target",
    ]);
    run_program(&mut cargo)?;
    Ok(folder.join("target/debug/quorate"))
}

/// Upgrades a cluster of each of these engines from `old` to `new`.
pub fn run(old: &Path, new: &Path, engines: &[Engine]) -> Result<()> {
    for &engine in engines {
        let scenario = if engine == Engine::Solr { upgrade_solr } else { upgrade_sql };
        Folder::with(old, engine, |folder| scenario(folder, new)).context(engine.name())?;
        println!("{}: upgraded with nothing lost, and the old archive restores", engine.name());
    }
    Ok(())
}

fn agents(cluster: &Cluster) -> Result<Vec<Process>> {
    cluster.servers()?.into_iter().map(Process::parent).collect()
}

/// Replaces the operator, and checks that it restarts nothing and names the old agents.
fn take_over(folder: &Folder, clusters: &[&Cluster], new: &Path) -> Result<()> {
    let servers = || clusters.iter().map(|cluster| cluster.servers()).collect::<Result<Vec<_>>>();
    let (before, operator) = (servers()?, folder.operator()?);
    operator.kill()?;
    operator.wait_for_exit()?;
    fs::copy(new, folder.file("newer"))?;
    fs::rename(folder.file("newer"), folder.file("quorate"))?;
    folder.run(&["up", "--detach"])?;
    for cluster in clusters {
        cluster.wait_until("it to name the old agents", |status| {
            status.phase == Phase::Ready && status.message.contains(OLD_AGENTS)
        })?;
    }
    ensure!(servers()? == before, "the new operator has restarted a server");
    Ok(())
}

/// Restarts a cluster, and checks that none of the `old` agents is left.
fn roll(cluster: &Cluster, old: &[Process]) -> Result<()> {
    cluster.run("restart", &["--yes"])?;
    let status = cluster.wait_until("it to be Ready", |status| status.phase == Phase::Ready)?;
    ensure!(!status.message.contains(OLD_AGENTS), "{}", status.message);
    let new = eventually("every server to run", || agents(cluster))?;
    ensure!(new.iter().all(|agent| !old.contains(agent)), "a member has kept its agent");
    Ok(())
}

/// Kills the primary's server under load, and checks that no row is lost.
fn fail_over(shop: &Cluster) -> Result<()> {
    let (epoch, writer) = (shop.epoch()?, shop.writer(2)?);
    shop.inject(&shop.primary()?, Fault::ServerKilled)?;
    shop.verify(&writer.finish()?)?;
    ensure!(shop.epoch()? > epoch, "there was no failover");
    Ok(())
}

fn upgrade_sql(folder: &Folder, new: &Path) -> Result<()> {
    let shop = folder.create("shop", &[])?;
    let archived = shop.write_some()?;
    shop.run("backup", &["--to", ARCHIVE])?;

    let old = agents(&shop)?;
    take_over(folder, &[&shop], new)?;
    fail_over(&shop).context("with the old agents")?;

    // The platform starts the new agent in the place of one that dies.
    let [replica, _] = shop.replicas()?;
    shop.inject(&replica, Fault::AgentKilled)?;
    shop.settle()?;
    fail_over(&shop).context("with agents of both releases")?;
    let message = shop.status()?.message;
    ensure!(message.contains(OLD_AGENTS) && !message.contains(&replica), "{message}");

    let count = |reason| shop.events(reason).map(|events| events.len());
    let (restarts, failovers) = (count("MemberRestart")?, count("FailoverStarted")?);
    let (servers, writer) = (shop.servers()?, shop.writer(2)?);
    roll(&shop, &old)?;
    ensure!(
        shop.servers()?.iter().all(|server| !servers.contains(server)),
        "a server has not restarted"
    );
    // A PostgreSQL primary restarts as it hands over, and then needs no turn of its own.
    ensure!(count("MemberRestart")? <= restarts + 3, "a member has restarted twice");
    ensure!(count("FailoverStarted")? == failovers, "the restart has caused a failover");
    shop.verify(&archived.clone().and(writer.finish()?))?;
    shop.run("verify", &[])?;

    folder.run(&["restore", "restored", "--from", ARCHIVE])?;
    Cluster::new(folder, "restored").verify(&archived).map(drop)
}

/// Upgrades Solr. Its ensemble covers the upgrade of ZooKeeper.
fn upgrade_solr(folder: &Folder, new: &Path) -> Result<()> {
    folder.up(&Engine::Solr.manifest("search", &["members: 2"]))?;
    let (cluster, ensemble) = (Cluster::new(folder, "search"), Cluster::new(folder, "search-zk"));
    let search = cluster.search()?;
    search.create("books", 2, 2)?;
    let archived = search.add("books", 100)?;
    cluster.run("backup", &["--to", ARCHIVE])?;

    let old = [agents(&cluster)?, agents(&ensemble)?].concat();
    take_over(folder, &[&cluster, &ensemble], new)?;
    ensemble.inject(&ensemble.primary()?, Fault::ServerKilled)?;
    let added = eventually("a write with the old agents", || search.add("books", 10))?;
    let refusal =
        ensemble.run("rotate-passwords", &[]).err().context("old agents got a new password")?;
    ensure!(format!("{refusal:#}").contains("can log in only with the password"), "{refusal:#}");

    roll(&ensemble, &old)?;
    roll(&cluster, &old)?;
    eventually("the servers to have every protection", || {
        let state = cluster.status()?.record.and_then(|record| record.self_managed);
        ensure!(
            state.is_some_and(|state| state.startup_config.protection.is_required()),
            "they have not"
        );
        Ok(())
    })?;
    ensemble.run("rotate-passwords", &[])?;
    cluster.wait_until("it to be Ready", |status| status.phase == Phase::Ready)?;
    let all = &(&archived | &added) | &search.add("books", 10)?;
    ensure!(search.ids("books")?.is_superset(&all), "acknowledged documents are lost");

    cluster.run("stop", &["--yes"])?;
    folder.run(&["restore", "restored", "--from", ARCHIVE])?;
    let restored = Cluster::new(folder, "restored").search()?.ids("books")?;
    ensure!(restored == archived, "the restore has {} documents", restored.len());
    Ok(())
}

//! Installs an engine's packages, or Java, from conda-forge.

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::ProgressBar;
use quorate_api::{EngineProfile, Package};
use rattler::install::{IndicatifReporter, Installer};
use rattler_conda_types::{
    Channel, ChannelConfig, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::{Gateway, RepoData};
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{VirtualPackageOverrides, VirtualPackages};
use reqwest::Client;
use tokio::process::Command;

use super::Found;
use super::cache::{Cache, Prefix};
use super::version::{Wanted, within};
use crate::layout::remove_folder;
use crate::run_blocking;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const SILENCE_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum CondaError {
    #[error("there is no cache folder, because neither XDG_CACHE_HOME nor HOME is set")]
    FindCache,
    #[error("cannot write to {} (XDG_CACHE_HOME moves it): {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    #[error("cannot read the package index: {0}")]
    Index(String),
    #[error("it has no build for this machine: {0}")]
    Solve(String),
    #[error("cannot fetch the packages: {0}")]
    Fetch(String),
    #[error("what was installed does not work: {0}")]
    Check(String),
}

/// An error with its causes, which is where these libraries put the useful part.
pub fn with_causes(error: impl Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

pub fn print_progress(line: &str) {
    // A closed standard error is no reason to fail the install.
    writeln!(io::stderr(), "{line}").ok();
}

pub fn print_waiting() {
    print_progress("Waiting for another quorate to finish an install");
}

pub fn client() -> Result<Client, CondaError> {
    Client::builder()
        .user_agent(concat!("quorate/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_DEADLINE)
        .read_timeout(SILENCE_DEADLINE)
        .build()
        .map_err(|error| CondaError::Index(with_causes(error)))
}

fn gateway(cache: &Cache, client: &Client) -> Gateway {
    Gateway::builder().with_client(client.clone()).with_cache_dir(cache.downloads()).finish()
}

async fn with_spinner<T>(what: &str, search: impl Future<Output = T>) -> T {
    let looking = format!("Looking for {what} on conda-forge");
    let spinner = ProgressBar::new_spinner().with_message(looking.clone());
    if spinner.is_hidden() {
        print_progress(&looking);
    }
    spinner.enable_steady_tick(Duration::from_millis(100));
    let found = search.await;
    spinner.finish_and_clear();
    found
}

/// Installs the best version that conda-forge has, unless the `existing` one is as good.
pub async fn install(
    cache: &Cache,
    wanted: Wanted<'_>,
    existing: Option<&Found>,
) -> Result<Found, CondaError> {
    let EngineProfile { title, server, .. } = wanted.profile;
    let _lock = cache.lock(print_waiting).await?;
    let client = client()?;
    let gateway = gateway(cache, &client);
    let what = format!("{title} {}", wanted.version);
    let (version, packages) = with_spinner(&what, resolve(&gateway, cache, wanted)).await?;
    if let Some(found) = existing.filter(|(_, have)| wanted.rank(have) >= wanted.rank(&version)) {
        return Ok(found.clone());
    }

    // Another process may have installed it while this one waited.
    let prefix = cache.prefix(wanted, &version);
    let check = async || {
        wanted.version_of(&prefix.programs(), server).await?;
        wanted.version_of(&prefix.programs(), wanted.profile.client).await
    };
    if !prefix.is_complete() || check().await.is_err() {
        install_into(&format!("{title} {version}"), packages, &prefix, &gateway, client).await?;
        check().await.map_err(CondaError::Check)?;
        in_prefix(&prefix, Prefix::mark_complete).await?;
        print_progress(&format!("Installed {title} {version}"));
    }
    Ok((prefix.programs(), version))
}

/// The JDK of a Java release, installed if it is missing. The caller holds the cache's lock.
pub async fn java(cache: &Cache, client: &Client, release: &str) -> Result<Prefix, CondaError> {
    let prefix = cache.named("openjdk", release);
    if prefix.is_complete() {
        return Ok(prefix);
    }
    let gateway = gateway(cache, client);
    let what = format!("Java {release}");
    let specs = vec![spec("openjdk", &format!("{release}.*"))?];
    let packages = with_spinner(&what, resolve_specs(&gateway, cache, specs)).await?;
    install_into(&what, packages, &prefix, &gateway, client.clone()).await?;
    run(Command::new(prefix.programs().join("java")).arg("--version"))
        .await
        .map_err(CondaError::Check)?;
    in_prefix(&prefix, Prefix::mark_complete).await?;
    Ok(prefix)
}

/// Replaces whatever is in `prefix` with the packages that `names` match, and all that they need.
pub async fn install_named(prefix: &Prefix, names: &[&str]) -> Result<(), CondaError> {
    let cache = Cache::of_user()?;
    let _lock = cache.lock(print_waiting).await?;
    let client = client()?;
    let gateway = gateway(&cache, &client);
    let what = names.join(" ");
    let specs = names.iter().map(|name| parse_spec(name)).collect::<Result<_, _>>()?;
    let packages = with_spinner(&what, resolve_specs(&gateway, &cache, specs)).await?;
    install_into(&what, packages, prefix, &gateway, client).await
}

/// Runs a command. If it fails, the error has its exit status and its standard error.
pub async fn run(command: &mut Command) -> Result<(), String> {
    let output = command.kill_on_drop(true).output().await.map_err(with_causes)?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    output
        .status
        .success()
        .then_some(())
        .ok_or_else(|| format!("{}: {}", output.status, stderr.trim()))
}

/// Replaces whatever is in `prefix` with the packages.
async fn install_into(
    what: &str,
    packages: Vec<RepoDataRecord>,
    prefix: &Prefix,
    gateway: &Gateway,
    client: Client,
) -> Result<(), CondaError> {
    let megabytes =
        packages.iter().filter_map(|package| package.package_record.size).sum::<u64>() >> 20;
    let folder = prefix.path().display();
    print_progress(&format!("Installing {what} ({megabytes} MiB to download) in {folder}"));
    in_prefix(prefix, |prefix| remove_folder(prefix.path())).await?;
    let mut installer = Installer::new()
        .with_download_client(client)
        .with_package_cache(gateway.package_cache().clone());
    if io::stderr().is_terminal() {
        installer.set_reporter(IndicatifReporter::builder().clear_when_done(true).finish());
    }
    let installed = installer.install(prefix.path(), packages).await;
    installed.map(drop).map_err(|error| CondaError::Fetch(with_causes(error)))
}

/// Runs a blocking step on the files of `prefix`.
pub async fn in_prefix(
    prefix: &Prefix,
    step: impl FnOnce(&Prefix) -> io::Result<()> + Send + 'static,
) -> Result<(), CondaError> {
    let prefix = prefix.clone();
    run_blocking(move || {
        step(&prefix).map_err(|cause| CondaError::Write(prefix.path().into(), cause))
    })
    .await
}

/// The best version that runs on this machine, with every package that it needs.
async fn resolve(
    gateway: &Gateway,
    cache: &Cache,
    wanted: Wanted<'_>,
) -> Result<(String, Vec<RepoDataRecord>), CondaError> {
    let [server, _] = packages(wanted)?;
    let index = index(gateway, cache, specs(wanted, &format!("{}.*", wanted.series))?).await?;

    let records = index.iter().flat_map(RepoData::iter).map(|record| &record.package_record);
    let servers = records.filter(|record| record.name.as_normalized() == server);
    let mut versions: Vec<_> = servers.map(|record| record.version.to_string()).collect();
    versions.retain(|version| within(version, wanted.series));
    versions.sort_by_key(|version| wanted.rank(version));
    versions.dedup();

    let index = std::sync::Arc::new(index);
    let mut refusal = CondaError::Solve(format!("{server} {} is not listed", wanted.series));
    for version in versions.into_iter().rev() {
        let (index, specs) = (index.clone(), specs(wanted, &format!("=={version}"))?);
        match run_blocking(move || solve(&index, specs)).await {
            Ok(packages) => return Ok((version, packages)),
            Err(problem) => refusal = CondaError::Solve(problem),
        }
    }
    Err(refusal)
}

/// The packages that meet `specs` on this machine, with every package that they need.
async fn resolve_specs(
    gateway: &Gateway,
    cache: &Cache,
    specs: Vec<MatchSpec>,
) -> Result<Vec<RepoDataRecord>, CondaError> {
    let index = index(gateway, cache, specs.clone()).await?;
    run_blocking(move || solve(&index, specs)).await.map_err(CondaError::Solve)
}

/// What conda-forge has of these packages, and of all that they need.
async fn index(
    gateway: &Gateway,
    cache: &Cache,
    specs: Vec<MatchSpec>,
) -> Result<Vec<RepoData>, CondaError> {
    let machine = Subdir::current().ok_or(CondaError::Solve("its kind is unknown".into()))?;
    let config = ChannelConfig::default_with_root_dir(cache.downloads());
    let channel = Channel::from_name("conda-forge", &config);
    let query = gateway.query([channel], [machine, Subdir::NoArch], specs).recursive(true);
    Ok(query.execute().await.map_err(|error| CondaError::Index(with_causes(error)))?.repodata)
}

/// The server's package and the client's.
fn packages(wanted: Wanted<'_>) -> Result<[&'static str; 2], CondaError> {
    match wanted.profile.package {
        Package::Conda { server, client } => Ok([server, client]),
        Package::Maven(_) | Package::System { .. } => {
            Err(CondaError::Solve("it has no package there".into()))
        }
    }
}

fn specs(wanted: Wanted<'_>, versions: &str) -> Result<Vec<MatchSpec>, CondaError> {
    packages(wanted)?.into_iter().map(|name| spec(name, versions)).collect()
}

fn spec(name: &str, versions: &str) -> Result<MatchSpec, CondaError> {
    parse_spec(&format!("{name} {versions}"))
}

fn parse_spec(text: &str) -> Result<MatchSpec, CondaError> {
    MatchSpec::from_str(text, ParseStrictness::Lenient)
        .map_err(|error| CondaError::Solve(with_causes(error)))
}

fn solve(index: &[RepoData], specs: Vec<MatchSpec>) -> Result<Vec<RepoDataRecord>, String> {
    let machine = VirtualPackages::detect(&VirtualPackageOverrides::from_env(), None);
    let virtual_packages = machine.map_err(with_causes)?.into_generic_virtual_packages().collect();
    let task = SolverTask { specs, virtual_packages, ..SolverTask::from_iter(index) };
    Ok(resolvo::Solver.solve(task).map_err(with_causes)?.records)
}

//! Finds an engine's programs on this machine, or installs them.

mod cache;
mod conda;
mod maven;
mod system;
#[cfg(test)]
mod tests;
mod version;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use quorate_api::{EngineProfile, MavenPackage, Package};
use quorate_operator::PlatformError;
use tokio::time::Instant;

use self::cache::{Cache, Prefix};
use self::maven::JavaEngine;
use self::version::Wanted;
use crate::{locked, run_blocking};

/// Why an engine's programs cannot be found or installed.
#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    /// The driver does not support the version.
    #[error("{wanted} is not supported; set spec.version to one of: {supported}")]
    Series {
        /// The engine and the version.
        wanted: String,
        /// The series that it does support.
        supported: String,
    },
    /// The folder that the user named does not hold the engine.
    #[error("--bin-dir {} does not hold {wanted}: {problem}; give --bin-dir a folder that does", dir.display())]
    BinDir {
        /// The value of `--bin-dir`.
        dir: PathBuf,
        /// The engine and the series.
        wanted: String,
        /// Why the folder's programs are unsuitable.
        problem: String,
    },
    /// The engine is missing, and only the user can install it.
    #[error("{problem}, and Quorate cannot install it. On Debian 12, run: {command}")]
    Missing {
        /// The server or the helper program that is missing.
        problem: String,
        /// The command that installs it.
        command: &'static str,
    },
    /// The version is not on this machine, and is not the one that Quorate has checksums for.
    #[error(
        "{wanted} is not installed, and Quorate can install only {locked}; set spec.version to that, or install it yourself and name its folder with --bin-dir"
    )]
    NotLocked {
        /// The engine and the version.
        wanted: String,
        /// The version that can be installed.
        locked: &'static str,
    },
    /// No suitable version is on this machine, and the install failed.
    #[error(
        "cannot install {wanted} from {origin}: {problem}; try again, or install it yourself and name its folder with --bin-dir"
    )]
    Download {
        /// The engine and the series.
        wanted: String,
        /// The repository that the install used.
        origin: &'static str,
        /// The step that failed, and its causes.
        problem: String,
    },
    /// Packages that are not an engine could not be installed.
    #[error("cannot install {names} from conda-forge: {problem}")]
    Packages {
        /// The packages that were asked for.
        names: String,
        /// The step that failed, and its causes.
        problem: String,
    },
}

impl From<InstallError> for PlatformError {
    fn from(error: InstallError) -> Self {
        Self::Blocked(error.to_string())
    }
}

/// An engine's programs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Programs {
    /// The absolute path of the folder that holds the server.
    pub dir: PathBuf,
    /// The server's exact version.
    pub version: String,
    /// Why `version` is not the one that was asked for, if it is not.
    pub missing: Option<String>,
}

impl Programs {
    /// Installs a Java engine from Maven Central, even if it is also on the PATH.
    pub async fn from_maven(profile: &'static EngineProfile) -> Result<Self, InstallError> {
        let Package::Maven(package) = profile.package else {
            return Err(InstallError::Download {
                wanted: profile.title.to_owned(),
                origin: maven::ORIGIN,
                problem: "Quorate has no list of its jars".to_owned(),
            });
        };
        let (dir, version) = JavaEngine { profile, package }.install().await?;
        Ok(Self { dir, version, missing: None })
    }

    /// A notice for the user, if these programs are not of the version that was asked for.
    pub fn notice(&self) -> Option<String> {
        Some(format!("{}; using {} instead", self.missing.as_ref()?, self.version))
    }
}

/// Finds the server of `version`, which is a series or one version of it: in `bin_dir` if that is
/// given, else on the PATH, in the user's cache, or on conda-forge or Maven Central. A version that
/// cannot be had gives the newest of its series, with a notice, or from Maven Central an error.
///
/// A download shows its progress on standard error.
pub async fn install(
    profile: &'static EngineProfile,
    version: &str,
    bin_dir: Option<&Path>,
) -> Result<Programs, InstallError> {
    locate(Wanted::new(profile, version)?, profile.server, bin_dir).await
}

/// Finds the engine's client. Any version of the series is accepted, and `bin_dir` need not hold
/// one.
pub async fn client(
    profile: &'static EngineProfile,
    version: &str,
    bin_dir: Option<&Path>,
) -> Result<PathBuf, InstallError> {
    let wanted = Wanted::new(profile, version)?;
    let bin_dir = bin_dir.filter(|dir| dir.join(profile.client).exists());
    let found =
        locate(Wanted { version: wanted.series, ..wanted }, profile.client, bin_dir).await?;
    Ok(found.dir.join(profile.client))
}

/// Replaces whatever is in `folder` with these conda-forge packages, each a name such as `etcd` or a
/// name with a series such as `postgresql=17`. The test harness installs its own programs this way.
pub async fn install_packages(folder: &Path, packages: &[&str]) -> Result<(), InstallError> {
    let installed = conda::install_named(&Prefix::at(folder), packages).await;
    installed.map_err(|error| InstallError::Packages {
        names: packages.join(" "),
        problem: error.to_string(),
    })
}

/// A folder of programs, and their version.
type Found = (PathBuf, String);

async fn locate(
    wanted: Wanted<'_>,
    program: &'static str,
    bin_dir: Option<&Path>,
) -> Result<Programs, InstallError> {
    let ((dir, version), why_not) = match (bin_dir, &wanted.profile.package) {
        (Some(dir), _) => {
            (in_bin_dir(wanted, program, dir).await?, "is not in --bin-dir".to_owned())
        }
        (None, Package::Conda { .. }) => find_or_download(wanted, program).await?,
        (None, Package::Maven(package)) => {
            (on_path_or_locked(wanted, program, *package).await?, String::new())
        }
        (None, Package::System { install, .. }) => {
            (system::find(wanted, program, install).await?, "is not installed".to_owned())
        }
    };
    if program == wanted.profile.server {
        system::check_helpers(wanted.profile, &dir)?;
    }
    let (title, asked) = (wanted.profile.title, wanted.version);
    let missing = format!("{title} {asked} {why_not}");
    Ok(Programs { missing: (!wanted.is_met_by(&version)).then_some(missing), dir, version })
}

async fn in_bin_dir(wanted: Wanted<'_>, program: &str, dir: &Path) -> Result<Found, InstallError> {
    let refuse =
        |problem| InstallError::BinDir { dir: dir.into(), wanted: wanted.title(), problem };
    let dir = tokio::fs::canonicalize(dir).await.map_err(|cause| refuse(cause.to_string()))?;
    let version = wanted.version_of(&dir, program).await.map_err(refuse)?;
    Ok((dir, version))
}

/// The folders of the PATH that hold the program.
async fn on_path(program: &'static str) -> Vec<PathBuf> {
    let all = run_blocking(move || which::which_all(program).map(Vec::from_iter)).await;
    all.into_iter()
        .flatten()
        .filter_map(|found| std::path::absolute(found.parent()?).ok())
        .collect()
}

async fn on_path_or_locked(
    wanted: Wanted<'_>,
    program: &'static str,
    package: MavenPackage,
) -> Result<Found, InstallError> {
    let existing = best_among(wanted, program, on_path(program).await).await;
    if let Some(found) = existing.filter(|(_, version)| wanted.is_met_by(version)) {
        return Ok(found);
    }
    if !wanted.is_met_by(package.version) {
        let wanted = format!("{} {}", wanted.profile.title, wanted.version);
        return Err(InstallError::NotLocked { wanted, locked: package.version });
    }
    JavaEngine { profile: wanted.profile, package }.install().await
}

/// Finds the best version on the PATH, in the cache or on conda-forge. Also returns the reason to
/// give if that is not the wanted version.
async fn find_or_download(
    wanted: Wanted<'_>,
    program: &'static str,
) -> Result<(Found, String), InstallError> {
    let cache = Cache::of_user();
    let on_path = on_path(program).await.into_iter();
    let cached = match &cache {
        Ok(cache) => cache.installed(wanted).await,
        Err(_) => Vec::new(),
    };
    let existing = match best_among(wanted, program, on_path.chain(cached).collect()).await {
        Some(found) if wanted.is_met_by(&found.1) => return Ok((found, String::new())),
        other => other,
    };
    let downloaded = async { download(&cache?, wanted, existing.as_ref()).await }.await;
    match (downloaded, existing) {
        (Ok(found), _) => Ok((found, "is not on conda-forge".to_owned())),
        (Err(error), Some(found)) => Ok((found, format!("could not be installed ({error})"))),
        (Err(error), None) => Err(InstallError::Download {
            wanted: wanted.title(),
            origin: "conda-forge",
            problem: error.to_string(),
        }),
    }
}

/// Installs the best version on conda-forge, unless the `existing` one is as good.
async fn download(
    cache: &Cache,
    wanted: Wanted<'_>,
    existing: Option<&Found>,
) -> Result<Found, conda::CondaError> {
    if let Some(found) = existing
        && cache.has_recent_miss(wanted).await
    {
        return Ok(found.clone());
    }
    let found = conda::install(cache, wanted, existing).await?;
    if !wanted.is_met_by(&found.1)
        && let Err(error) = cache.record_miss(wanted).await
    {
        tracing::debug!("cannot record that {} is missing: {error}", wanted.version);
    }
    Ok(found)
}

/// The first folder with the wanted version, or else the one with the newest of its series.
async fn best_among(wanted: Wanted<'_>, program: &str, dirs: Vec<PathBuf>) -> Option<Found> {
    let mut others = Vec::new();
    for dir in dirs {
        match wanted.version_of(&dir, program).await {
            Ok(version) if wanted.is_met_by(&version) => return Some((dir, version)),
            Ok(version) => others.push((dir, version)),
            Err(problem) => tracing::debug!("skipping {}: {problem}", dir.display()),
        }
    }
    others.into_iter().max_by_key(|(_, version)| wanted.rank(version))
}

/// How long a failed install is remembered before it is tried again.
const RETRY: Duration = Duration::from_secs(10);

type Attempt = Shared<BoxFuture<'static, Result<Programs, (PlatformError, Instant)>>>;

/// The installs of one `up`. Members share each install, and it goes on if they stop waiting for
/// it.
pub(crate) struct Installs {
    bin_dir: Option<PathBuf>,
    attempts: Mutex<BTreeMap<(&'static str, String), Attempt>>,
}

impl Installs {
    pub fn new(bin_dir: Option<PathBuf>) -> Self {
        Self { bin_dir, attempts: Mutex::default() }
    }

    pub async fn programs(
        &self,
        profile: &'static EngineProfile,
        version: &str,
    ) -> Result<Programs, PlatformError> {
        self.attempt(profile, version.to_owned()).await.map_err(|(error, _)| error)
    }

    fn attempt(&self, profile: &'static EngineProfile, version: String) -> Attempt {
        let mut attempts = locked(&self.attempts);
        attempts.retain(|_, attempt| {
            !matches!(attempt.peek(), Some(Err((_, failed))) if failed.elapsed() > RETRY)
        });
        let attempt = attempts.entry((profile.name, version.clone())).or_insert_with(|| {
            let bin_dir = self.bin_dir.clone();
            let attempt = async move {
                let installed = install(profile, &version, bin_dir.as_deref()).await;
                installed.map_err(|error| (error.into(), Instant::now()))
            };
            let attempt = attempt.boxed().shared();
            tokio::spawn(attempt.clone());
            attempt
        });
        attempt.clone()
    }
}

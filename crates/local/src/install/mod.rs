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
use quorate_api::{EngineProfile, Package};
use quorate_operator::PlatformError;
use tokio::time::Instant;

use self::cache::{Cache, Prefix};
use self::maven::Recipe;
use self::version::Wanted;
use crate::{locked, unblock};

/// Why an engine's programs cannot be had.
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
    /// The folder that the user named will not do.
    #[error("--bin-dir {} does not hold {wanted}: {problem}; give --bin-dir a folder that does", dir.display())]
    BinDir {
        /// The folder.
        dir: PathBuf,
        /// The engine and the series.
        wanted: String,
        /// What is there instead.
        problem: String,
    },
    /// The user has to install it.
    #[error("{problem}, and Quorate cannot install it. On Debian 12, run: {command}")]
    Missing {
        /// What is missing.
        problem: String,
        /// The command that installs it.
        command: &'static str,
    },
    /// It is not on this machine, and not the one version that Quorate has checksums for.
    #[error(
        "{wanted} is not installed, and Quorate can install only {locked}; set spec.version to that, or install it yourself and name its folder with --bin-dir"
    )]
    NotLocked {
        /// The engine and the version.
        wanted: String,
        /// The version that can be installed.
        locked: &'static str,
    },
    /// Nothing on this machine will do, and the install failed.
    #[error(
        "cannot install {wanted} from {origin}: {problem}; try again, or install it yourself and name its folder with --bin-dir"
    )]
    Download {
        /// The engine and the series.
        wanted: String,
        /// Where it was to come from.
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
    /// Why that is not the version which was asked for, if it is not.
    pub missing: Option<String>,
}

impl Programs {
    /// Quorate's own install of a Java engine, whatever is on the PATH. It needs what [`install`]
    /// does.
    pub async fn from_maven(engine: &str) -> Result<Self, InstallError> {
        let (dir, version) = Recipe::of(engine)?.install().await?;
        Ok(Self { dir, version, missing: None })
    }

    /// For the user, if these stand in for the version which was asked for.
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

/// The engine's client. Any version of the series will do, and `bin_dir` need not have one.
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
        (None, Package::Conda { .. }) => anywhere(wanted, program).await?,
        (None, Package::Maven) => (on_path_or_locked(wanted, program).await?, String::new()),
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
    let version = wanted.ask(&dir, program).await.map_err(refuse)?;
    Ok((dir, version))
}

/// The folders of the PATH that hold the program.
async fn on_path(program: &'static str) -> Vec<PathBuf> {
    let all = unblock(move || which::which_all(program).map(Vec::from_iter)).await;
    all.into_iter()
        .flatten()
        .filter_map(|found| std::path::absolute(found.parent()?).ok())
        .collect()
}

async fn on_path_or_locked(
    wanted: Wanted<'_>,
    program: &'static str,
) -> Result<Found, InstallError> {
    let at_hand = best_among(wanted, program, on_path(program).await).await;
    if let Some(found) = at_hand.filter(|(_, version)| wanted.is_met_by(version)) {
        return Ok(found);
    }
    let recipe = Recipe::of(wanted.profile.name)?;
    if !wanted.is_met_by(recipe.version) {
        let wanted = format!("{} {}", wanted.profile.title, wanted.version);
        return Err(InstallError::NotLocked { wanted, locked: recipe.version });
    }
    recipe.install().await
}

/// The best that can be had, and what to say if that is not what is wanted.
async fn anywhere(
    wanted: Wanted<'_>,
    program: &'static str,
) -> Result<(Found, String), InstallError> {
    let cache = Cache::of_user();
    let on_path = on_path(program).await.into_iter();
    let cached = match &cache {
        Ok(cache) => cache.installed(wanted).await,
        Err(_) => Vec::new(),
    };
    let at_hand = match best_among(wanted, program, on_path.chain(cached).collect()).await {
        Some(found) if wanted.is_met_by(&found.1) => return Ok((found, String::new())),
        other => other,
    };
    let downloaded = async { download(&cache?, wanted, at_hand.as_ref()).await }.await;
    match (downloaded, at_hand) {
        (Ok(found), _) => Ok((found, "is not on conda-forge".to_owned())),
        (Err(error), Some(found)) => Ok((found, format!("could not be installed ({error})"))),
        (Err(error), None) => Err(InstallError::Download {
            wanted: wanted.title(),
            origin: "conda-forge",
            problem: error.to_string(),
        }),
    }
}

/// The best on conda-forge, unless the one `at_hand` is as good.
async fn download(
    cache: &Cache,
    wanted: Wanted<'_>,
    at_hand: Option<&Found>,
) -> Result<Found, conda::CondaError> {
    if let Some(found) = at_hand
        && cache.missed_lately(wanted).await
    {
        return Ok(found.clone());
    }
    let found = conda::install(cache, wanted, at_hand).await?;
    if !wanted.is_met_by(&found.1)
        && let Err(error) = cache.note_miss(wanted).await
    {
        tracing::debug!("cannot note that {} is missing: {error}", wanted.version);
    }
    Ok(found)
}

/// The first folder with the wanted version, or else the one with the newest of its series.
async fn best_among(wanted: Wanted<'_>, program: &str, dirs: Vec<PathBuf>) -> Option<Found> {
    let mut others = Vec::new();
    for dir in dirs {
        match wanted.ask(&dir, program).await {
            Ok(version) if wanted.is_met_by(&version) => return Some((dir, version)),
            Ok(version) => others.push((dir, version)),
            Err(problem) => tracing::debug!("passing over {}: {problem}", dir.display()),
        }
    }
    others.into_iter().max_by_key(|(_, version)| wanted.rank(version))
}

/// How long a failed install is remembered before it is tried again.
const RETRY: Duration = Duration::from_secs(10);

type Attempt = Shared<BoxFuture<'static, Result<Programs, (PlatformError, Instant)>>>;

/// The installs of one run. Members share one, and it goes on if they stop waiting for it.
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

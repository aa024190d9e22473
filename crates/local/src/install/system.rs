//! Finds the programs of an engine that only the user can install.

use std::env;
use std::path::{Path, PathBuf};

use quorate_api::{EngineProfile, Package};

use super::version::Wanted;
use super::{Found, InstallError, best_among};

/// Where Debian installs servers. It is not on an ordinary user's PATH.
const SERVERS: &str = "/usr/sbin";

fn path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute())
        .collect()
}

pub(super) async fn find(
    wanted: Wanted<'_>,
    program: &str,
    command: &'static str,
) -> Result<Found, InstallError> {
    let mut folders = path();
    folders.push(SERVERS.into());
    folders.retain(|folder| folder.join(program).exists());
    if let Some(found) = best_among(wanted, program, folders.clone()).await {
        return Ok(found);
    }
    let mut problem = format!("{} is not installed", wanted.title());
    if let Some(folder) = folders.first()
        && let Err(why) = wanted.version_of(folder, program).await
    {
        problem += &format!(" ({}: {why})", folder.display());
    }
    Err(InstallError::Missing { problem, command })
}

/// Checks that the server's helper programs exist. Without them the first member would run, but no
/// other could join.
pub(super) fn check_helpers(
    profile: &EngineProfile,
    server_folder: &Path,
) -> Result<(), InstallError> {
    let Package::System { install, helpers } = profile.package else { return Ok(()) };
    let folders =
        [vec![server_folder.into(), server_folder.with_file_name("bin")], path()].concat();
    match helpers.iter().find(|helper| !folders.iter().any(|folder| folder.join(helper).exists())) {
        Some(helper) => Err(InstallError::Missing {
            problem: format!("{} needs {helper}, which is missing", profile.title),
            command: install,
        }),
        None => Ok(()),
    }
}

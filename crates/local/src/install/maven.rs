//! Installs a Java engine from the jars on Maven Central, behind a launcher of Quorate's own.

use std::env;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use quorate_api::{EngineProfile, MavenPackage};
use reqwest::Client;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use super::cache::{Cache, Prefix};
use super::conda::{self, CondaError, in_prefix, print_progress, print_waiting, with_causes};
use super::{Found, InstallError};
use crate::layout::remove_folder;

const CENTRAL: &str = "https://repo.maven.apache.org/maven2";
pub const ORIGIN: &str = "Maven Central";
const DOWNLOADS_AT_ONCE: usize = 8;

/// An engine that is installed from Maven Central.
#[derive(Clone, Copy)]
pub struct JavaEngine {
    pub profile: &'static EngineProfile,
    pub package: MavenPackage,
}

#[derive(Debug, thiserror::Error)]
enum MavenError {
    #[error(transparent)]
    Prepare(#[from] CondaError),
    #[error("cannot get Java from conda-forge: {0}")]
    Java(CondaError),
    #[error("{0:?} in the list of jars is not a checksum and a path")]
    Lock(&'static str),
    #[error("cannot fetch {0}: {1}")]
    Fetch(&'static str, String),
    #[error("{name} has the SHA-256 {found}, and should have {locked}")]
    Checksum { name: &'static str, found: String, locked: &'static str },
    #[error("cannot build the launcher: {0}")]
    Build(String),
}

impl JavaEngine {
    /// Finds the install in the user's cache, or installs it there.
    pub async fn install(self) -> Result<Found, InstallError> {
        let version = self.package.version;
        match async { self.install_in(&Cache::of_user()?).await }.await {
            Ok(prefix) => Ok((prefix.programs(), version.to_owned())),
            Err(error) => Err(InstallError::Download {
                wanted: format!("{} {version}", self.profile.title),
                origin: ORIGIN,
                problem: error.to_string(),
            }),
        }
    }

    /// The install's folder. Other jars or another launcher get another folder, so that servers
    /// which run from the old one are not disturbed.
    fn prefix(self, cache: &Cache) -> Prefix {
        let MavenPackage { version, lock, files, .. } = self.package;
        let files = files.iter().flat_map(|(path, text)| [*path, *text]);
        let digest = Sha256::digest(files.chain([lock]).collect::<Vec<_>>().join("\0"));
        cache.named(self.profile.name, &format!("{version}-{}", hex::encode(&digest[..6])))
    }

    async fn install_in(self, cache: &Cache) -> Result<Prefix, MavenError> {
        let MavenPackage { version, java, lock, files } = self.package;
        let title = self.profile.title;
        let prefix = self.prefix(cache);
        // The link to Java dangles if the JDK was removed from the cache.
        let is_usable = || prefix.is_complete() && prefix.programs().join("java").exists();
        if is_usable() {
            return Ok(prefix);
        }
        let _lock = cache.lock(print_waiting).await?;
        if is_usable() {
            return Ok(prefix);
        }
        let jars = Jar::all_in(lock)?;
        let client = conda::client()?;
        let java = conda::java(cache, &client, java).await.map_err(MavenError::Java)?.programs();

        let count = jars.len();
        let folder = prefix.path().display();
        print_progress(&format!(
            "Installing {title} {version} ({count} jars from Maven Central) in {folder}"
        ));
        let link = java.join("java");
        in_prefix(&prefix, move |prefix| self.write_launcher(prefix.path(), &link)).await?;
        download(&client, CENTRAL, jars, &prefix).await?;
        if files.iter().any(|(path, _)| *path == MavenPackage::BUILD_SCRIPT) {
            let mut path = java.into_os_string();
            path.extend([":".into(), env::var_os("PATH").unwrap_or_default()]);
            let mut build = Command::new("sh");
            // The script may start a server, which the user's variables could point at a real
            // cluster.
            build.env_clear().env("PATH", path).env("LC_ALL", "C.UTF-8");
            conda::run(build.arg(MavenPackage::BUILD_SCRIPT).current_dir(prefix.path()))
                .await
                .map_err(MavenError::Build)?;
        }
        in_prefix(&prefix, Prefix::mark_complete).await?;
        print_progress(&format!("Installed {title} {version}"));
        Ok(prefix)
    }

    /// Empties the folder, and writes everything but the jars into it. This blocks.
    fn write_launcher(self, prefix: &Path, java: &Path) -> io::Result<()> {
        remove_folder(prefix)?;
        fs::create_dir_all(prefix.join("lib"))?;
        for (path, text) in self.package.files {
            let file = prefix.join(path);
            fs::create_dir_all(file.parent().unwrap_or(prefix))?;
            fs::write(&file, text)?;
            if path.starts_with("bin/") {
                fs::set_permissions(&file, Permissions::from_mode(0o755))?;
            }
        }
        symlink(java, prefix.join("bin/java"))
    }
}

#[derive(Clone, Copy, Debug)]
struct Jar {
    sha256: &'static str,
    path: &'static str,
    name: &'static str,
}

impl Jar {
    fn all_in(lock: &'static str) -> Result<Vec<Self>, MavenError> {
        let parse = |line: &'static str| {
            let (sha256, path) = line.split_once("  ")?;
            let name = path.rsplit_once('/')?.1;
            let is_sum = hex::decode(sha256).is_ok_and(|sum| sum.len() == 32);
            (is_sum && name.ends_with(".jar")).then_some(Self { sha256, path, name })
        };
        lock.lines().map(|line| parse(line).ok_or(MavenError::Lock(line))).collect()
    }

    /// Downloads the jar, and writes it only if it has the locked checksum.
    async fn fetch(
        self,
        client: &Client,
        repository: &str,
        prefix: &Prefix,
    ) -> Result<(), MavenError> {
        let Self { sha256: locked, path, name } = self;
        let request = client.get(format!("{repository}/{path}"));
        let bytes = async { request.send().await?.error_for_status()?.bytes().await };
        let bytes = bytes.await.map_err(|error| MavenError::Fetch(name, with_causes(error)))?;
        let found = hex::encode(Sha256::digest(&bytes));
        if found != locked {
            return Err(MavenError::Checksum { name, found, locked });
        }
        Ok(in_prefix(prefix, move |prefix| fs::write(prefix.path().join("lib").join(name), bytes))
            .await?)
    }
}

async fn download(
    client: &Client,
    repository: &str,
    jars: Vec<Jar>,
    prefix: &Prefix,
) -> Result<(), MavenError> {
    let progress = ProgressBar::new(jars.len() as u64);
    let fetches: Vec<_> =
        jars.into_iter().map(|jar| jar.fetch(client, repository, prefix)).collect();
    let mut fetches = stream::iter(fetches).buffer_unordered(DOWNLOADS_AT_ONCE);
    while fetches.try_next().await?.is_some() {
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use quorate_api::Package;
    use quorate_engines::PROFILES;
    use tempfile::TempDir;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    fn java_engines() -> Vec<JavaEngine> {
        let engines = PROFILES.iter().filter_map(|profile| match profile.package {
            Package::Maven(package) => Some(JavaEngine { profile, package }),
            _ => None,
        });
        engines.collect()
    }

    /// A lock with one jar, whose contents are `abc`.
    const LOCK: &str =
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad  a/1/a-1.jar\n";

    /// The jar's contents or the error, when the repository gives this answer.
    async fn fetched(status: &str, body: &str) -> Result<String, String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let repository = format!("http://{}", listener.local_addr().unwrap());
        let answer = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        tokio::spawn(async move {
            let mut request = BufReader::new(listener.accept().await.unwrap().0).lines();
            while request.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            request.get_mut().write_all(answer.as_bytes()).await.unwrap();
        });
        let root = TempDir::new().unwrap();
        let prefix = Cache { root: root.path().into() }.named("a", "1");
        fs::create_dir_all(prefix.path().join("lib")).unwrap();
        let client = Client::builder().no_proxy().build().unwrap();
        let outcome = download(&client, &repository, Jar::all_in(LOCK).unwrap(), &prefix).await;
        let kept = fs::read_to_string(prefix.path().join("lib/a-1.jar"));
        assert_eq!(kept.is_ok(), outcome.is_ok());
        outcome.map(|()| kept.unwrap()).map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_jar_is_kept_only_if_it_has_the_locked_checksum() {
        assert_eq!(fetched("200 OK", "abc").await.unwrap(), "abc");
        let altered = fetched("200 OK", "abd").await.unwrap_err();
        assert!(altered.starts_with("a-1.jar has the SHA-256 "), "{altered}");
        let absent = fetched("404 Not Found", "").await.unwrap_err();
        assert!(absent.starts_with("cannot fetch a-1.jar") && absent.contains("404"), "{absent}");
    }

    #[test]
    fn a_line_of_a_lock_needs_a_whole_checksum_and_a_jar() {
        for line in [&LOCK[2..], &LOCK[..64], &LOCK[..70], "\n"] {
            assert!(matches!(Jar::all_in(line), Err(MavenError::Lock(_))), "{line}");
        }
    }

    #[test]
    fn each_lock_has_its_version_and_no_name_twice() {
        assert!(!java_engines().is_empty());
        for JavaEngine { profile, package: MavenPackage { version, lock, .. } } in java_engines() {
            let jars = Jar::all_in(lock).unwrap();
            let names: BTreeSet<_> = jars.iter().map(|jar| jar.name).collect();
            assert_eq!(names.len(), jars.len());
            let own: Vec<_> = names.iter().filter(|jar| jar.starts_with(profile.name)).collect();
            assert!(!own.is_empty());
            assert!(own.iter().all(|jar| jar.ends_with(&format!("-{version}.jar"))), "{own:?}");
        }
    }

    #[test]
    fn another_lock_or_launcher_is_installed_in_another_folder() {
        let cache = Cache { root: "/cache".into() };
        let JavaEngine { profile, package } = java_engines()[0];
        let other_lock = MavenPackage { lock: LOCK, ..package };
        let other_launcher = MavenPackage { files: &package.files[1..], ..package };
        let folders = [package, other_lock, other_launcher]
            .map(|package| JavaEngine { profile, package }.prefix(&cache).path().to_owned());
        assert_eq!(BTreeSet::from(folders).len(), 3);
    }
}

//! Compares the version that a manifest asks for with the version of a program.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use quorate_api::EngineProfile;
use tokio::process::Command;
use tokio::time::timeout;

use super::InstallError;

const ANSWER_DEADLINE: Duration = Duration::from_secs(20);

/// A version that a manifest asks for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub profile: &'static EngineProfile,
    pub series: &'static str,
    /// The series again, or one version of it.
    pub version: &'a str,
}

impl<'a> Wanted<'a> {
    pub fn new(profile: &'static EngineProfile, version: &'a str) -> Result<Self, InstallError> {
        // The version becomes part of a file's name, so it may hold only digits and dots.
        let is_plain = version.chars().all(|c| c.is_ascii_digit() || c == '.');
        match profile.series.iter().find(|series| is_plain && within(version, series)) {
            Some(series) => Ok(Self { profile, series, version }),
            None => Err(InstallError::Series {
                wanted: format!("{} {version}", profile.title),
                supported: profile.series.join(", "),
            }),
        }
    }

    /// The series as people write it.
    pub fn title(&self) -> String {
        format!("{} {}", self.profile.title, self.series)
    }

    pub fn is_met_by(&self, version: &str) -> bool {
        within(version, self.version)
    }

    /// Orders versions of the series: the wanted ones above all others, then the newest.
    pub fn rank(&self, version: &str) -> (bool, Vec<u64>) {
        let numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        (self.is_met_by(version), numbers.collect())
    }

    /// Runs the program `name` in `dir`. Returns its version, or why it is unsuitable.
    pub async fn version_of(&self, dir: &Path, name: &str) -> Result<String, String> {
        let mut command = Command::new(dir.join(name));
        let argument = self.profile.version_argument;
        command.arg(argument).stdin(Stdio::null()).kill_on_drop(true);
        let output = timeout(ANSWER_DEADLINE, command.output())
            .await
            .map_err(|_| format!("{name} {argument} does not answer"))?
            .map_err(|cause| format!("cannot run {name}: {cause}"))?;
        if !output.status.success() {
            let words = String::from_utf8_lossy(&output.stderr);
            return Err(format!("{name} {argument} failed ({}): {}", output.status, words.trim()));
        }
        self.parse_banner(name, &String::from_utf8_lossy(&output.stdout))
    }

    /// The version in the banner that the program `name` printed, or why it is unsuitable.
    pub fn parse_banner(&self, name: &str, banner: &str) -> Result<String, String> {
        let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
        // The banner may begin with the program's path, which can hold anything.
        let words = banner.rsplit_once(&format!("{name} ")).map_or(banner, |(_, after)| after);
        // Some clients print their own version first, and the server's after "Distrib".
        let words = words.split_once("Distrib ").map_or(words, |(_, after)| after);
        let word = words.split([' ', ',', '\n']).find(is_version);
        let argument = self.profile.version_argument;
        let word = word.ok_or_else(|| format!("{name} {argument} shows no version"))?;
        let version = word.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or(word);
        // A fork that keeps the program's name appends its own, capitalised, to the version.
        let is_fork = |tag: &str| tag.starts_with(char::is_uppercase) && tag != self.profile.title;
        if within(version, self.series) && !word.split('-').any(is_fork) {
            Ok(version.to_owned())
        } else {
            Err(format!("its {name} is version {word}"))
        }
    }
}

/// Whether `version` is `prefix`, or a release of it.
pub fn within(version: &str, prefix: &str) -> bool {
    version.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

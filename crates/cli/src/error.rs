//! How a command ends badly.

use std::io;
use std::process::ExitCode;

use quorate_api::Invalid;
use quorate_operator::{PlatformError, StoreError};

use crate::TargetError;
use quorate_manifest::Refusal;

/// Why a command did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input cannot be accepted, and nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// It was tried, and did not work.
    #[error("{0}")]
    Failed(String),
    /// Standard output cannot be written.
    #[error("cannot write to standard output: {0}")]
    Print(io::Error),
}

impl Error {
    /// Wraps a failure of the system with what was being done.
    pub fn cannot(act: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Failed(format!("cannot {act}: {error}"))
    }

    /// Adds a line that says where things stand.
    pub fn advise(self, advice: &str) -> Self {
        match self {
            Self::Refused(message) => Self::Refused(format!("{message}\n{advice}")),
            Self::Failed(message) => Self::Failed(format!("{message}\n{advice}")),
            other => other,
        }
    }

    /// Tells the user, and gives the exit code.
    pub fn report(self) -> ExitCode {
        // The reader has all that it wanted.
        if matches!(&self, Self::Print(error) if error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        match quorate_telemetry::logs::are_json() {
            true => tracing::error!("{self}"),
            false => crate::terminal::note(format!("error: {self}")),
        }
        ExitCode::from(if matches!(self, Self::Refused(_)) { 2 } else { 1 })
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Refused(invalid.to_string())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Refused(reason) => Self::Refused(reason),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<PlatformError> for Error {
    fn from(error: PlatformError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<quorate_archive::Error> for Error {
    fn from(error: quorate_archive::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<quorate_discovery::Error> for Error {
    fn from(error: quorate_discovery::Error) -> Self {
        match error {
            quorate_discovery::Error::Refused(words) => Self::Refused(words),
            quorate_discovery::Error::Failed(words) => Self::Failed(words),
        }
    }
}

impl From<TargetError> for Error {
    fn from(error: TargetError) -> Self {
        Self::Failed(error.to_string())
    }
}

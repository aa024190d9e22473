//! A command's error.

use std::io;

use quorate_api::Invalid;
use quorate_local::FolderError;
use quorate_manifest::Refusal;
use quorate_operator::{PlatformError, StoreError};

/// Why a command did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input cannot be accepted, and nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// The command was tried, and did not work.
    #[error("{0}")]
    Failed(String),
    /// Standard output cannot be written.
    #[error("cannot write to standard output: {0}")]
    Print(io::Error),
}

impl Error {
    /// A failure with the text of another error.
    pub fn failed(error: impl std::fmt::Display) -> Self {
        Self::Failed(error.to_string())
    }

    /// Wraps an I/O error with what was being done.
    pub fn cannot(action: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Failed(format!("cannot {action}: {error}"))
    }

    /// Adds a line that says what state things are in, or what to do.
    pub fn advise(self, advice: &str) -> Self {
        match self {
            Self::Refused(message) => Self::Refused(format!("{message}\n{advice}")),
            Self::Failed(message) => Self::Failed(format!("{message}\n{advice}")),
            other => other,
        }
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
            other => Self::failed(other),
        }
    }
}

impl From<PlatformError> for Error {
    fn from(error: PlatformError) -> Self {
        Self::failed(error)
    }
}

impl From<quorate_archive::Error> for Error {
    fn from(error: quorate_archive::Error) -> Self {
        Self::failed(error)
    }
}

impl From<quorate_discovery::Error> for Error {
    fn from(error: quorate_discovery::Error) -> Self {
        match error {
            quorate_discovery::Error::Refused(message) => Self::Refused(message),
            quorate_discovery::Error::Failed(message) => Self::Failed(message),
        }
    }
}

impl From<FolderError> for Error {
    fn from(error: FolderError) -> Self {
        Self::failed(error)
    }
}

//! The error of every driver.

use std::io;

use rustix::io::Errno;

/// Why a driver could not do a step. No message holds a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing listens at the address.
    #[error("the server refused the connection")]
    Refused,
    /// The connection could not be made, or broke.
    #[error("no connection to the server: {0}")]
    Connect(String),
    /// This machine lacks what a connection needs, so nothing is known about the server.
    #[error("cannot open a connection: {0}")]
    Shortage(String),
    /// The server answered with an error.
    #[error("cannot {step}: {message}")]
    Statement {
        /// The step that failed, as a verb phrase.
        step: &'static str,
        /// The server's error message.
        message: String,
    },
    /// The server does not accept the user name and password.
    #[error("cannot log in: {0}")]
    Denied(String),
    /// The donor is busy sending a copy to another member.
    #[error("the donor is busy with another copy")]
    Busy,
    /// The server's answer could not be parsed.
    #[error("cannot understand the server's answer: {0}")]
    Parse(String),
    /// The settings or the credentials cannot be used.
    #[error("cannot configure the server: {0}")]
    Configure(String),
    /// One of the engine's programs failed, with this message.
    #[error("{0}")]
    Run(String),
    /// The data cannot be backed up or copied, or a backup cannot be used. Retrying does not help.
    #[error("{0}")]
    Unsound(String),
    /// The engine does not have the named optional capability.
    #[error("this engine does not support {0}")]
    Unsupported(&'static str),
    /// A file beside the data could not be read or written.
    #[error("cannot use the server's files: {0}")]
    Files(#[from] io::Error),
}

impl Error {
    /// Converts the error of a connection that could not be made, or broke.
    pub(crate) fn of_connection(error: &io::Error) -> Self {
        match Errno::from_io_error(error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                Self::Shortage(error.to_string())
            }
            _ => Self::Connect(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_file_descriptors_is_not_an_unreachable_server() {
        assert!(matches!(Error::of_connection(&Errno::MFILE.into()), Error::Shortage(_)));
        assert!(matches!(Error::of_connection(&Errno::HOSTUNREACH.into()), Error::Connect(_)));
    }
}

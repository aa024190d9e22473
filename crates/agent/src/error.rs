//! The errors that end the agent.

use std::io;
use std::path::PathBuf;

use quorate_api::Address;

use crate::{rpc, volume};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot set up the process: {0}")]
    Start(#[from] io::Error),
    #[error("cannot read {}: {source}", path.display())]
    ReadSecret { path: PathBuf, source: io::Error },
    #[error("cannot use the cluster's keyring: {0}")]
    Keyring(String),
    #[error("this build has no engine named {0:?}")]
    FindEngine(String),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: Address, source: io::Error },
    #[error(transparent)]
    Tls(#[from] rpc::Error),
    #[error(transparent)]
    Volume(#[from] volume::Error),
}

//! Files of the repository that xtask was built from.

use std::path::PathBuf;

pub fn in_repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

//! The error that tells "cannot run here" apart from "failed".

use std::fmt;

/// Why this machine cannot run a test: it lacks root, say, or Debian's packages.
#[derive(Clone, Debug)]
pub struct Unavailable(pub String);

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

//! Whether an object is ready.

use serde::Serialize;

/// Whether an object is ready now, according to its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Readiness {
    /// The status says that the object is ready.
    Yes,
    /// The status says anything else.
    No,
    /// The status does not say.
    Unknown,
}

impl From<Option<bool>> for Readiness {
    fn from(is_ready: Option<bool>) -> Self {
        match is_ready {
            Some(true) => Self::Yes,
            Some(false) => Self::No,
            None => Self::Unknown,
        }
    }
}

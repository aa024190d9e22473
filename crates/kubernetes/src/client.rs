//! Calls to the API server, each with a deadline and an error that says what was tried.

use std::error::Error as _;
use std::fmt::Debug;
use std::time::Duration;

use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use quorate_operator::{PlatformError, StoreError};
use serde::de::DeserializeOwned;

const DEADLINE: Duration = Duration::from_secs(15);

/// On the failover path it is better to read and plan again than to wait on a dead connection.
const HURRIED_DEADLINE: Duration = Duration::from_secs(3);

/// The namespaces to work in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every one.
    All,
    /// Only these.
    Namespaces(Vec<String>),
}

impl Scope {
    /// What to list or watch in order to cover it: each namespace, or `None` for all at once.
    pub(crate) fn parts(&self) -> Vec<Option<&str>> {
        match self {
            Self::All => vec![None],
            Self::Namespaces(names) => names.iter().map(|name| Some(name.as_str())).collect(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    NotFound(String),
    /// It exists already, or a precondition does not hold.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Conflict(text) => Self::Conflict(text),
            Failure::NotFound(text) | Failure::Refused(text) => Self::Refused(text),
            Failure::Unavailable(text) => Self::Unavailable(text),
        }
    }
}

impl From<Failure> for PlatformError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(text) => Self::Blocked(text),
            // Somebody else wrote first, and the next attempt starts from that.
            Failure::NotFound(text) | Failure::Conflict(text) => Self::Conflict(text),
            Failure::Unavailable(text) => Self::Failed(text),
        }
    }
}

/// Makes a request. `step` completes "Cannot …".
pub(crate) async fn call<T>(
    step: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    call_within(DEADLINE, step, request).await
}

/// The same on the failover path.
pub(crate) async fn hurry<T>(
    step: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    call_within(HURRIED_DEADLINE, step, request).await
}

async fn call_within<T>(
    deadline: Duration,
    step: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    let say = |why: &str| format!("Cannot {step}: {}.", why.trim_end_matches(['.', '\n']));
    match tokio::time::timeout(deadline, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(match status.code {
            404 => Failure::NotFound(say(&status.message)),
            409 => Failure::Conflict(say(&status.message)),
            400 | 401 | 403 | 413 | 422 => Failure::Refused(say(&status.message)),
            _ => Failure::Unavailable(say(&status.message)),
        }),
        Ok(Err(error)) => {
            let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
            let why = root.map_or(error.to_string(), ToString::to_string);
            Err(Failure::Unavailable(say(&format!("no answer from the API server: {why}"))))
        }
        Err(_) => Err(Failure::Unavailable(say(&format!(
            "no answer from the API server in {deadline:?}"
        )))),
    }
}

/// Repeats a read and a conditional write, while somebody else comes in between the two.
pub(crate) async fn despite_races<T, F>(attempt: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    const ATTEMPTS: usize = 10;
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(Failure::Conflict(_) | Failure::NotFound(_)) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

/// Deletes the object with this UID, and no other of its name. Says whether it was still there.
pub(crate) async fn delete<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    kind: &str,
    name: &str,
    uid: &str,
) -> Result<bool, Failure> {
    let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    let only_it = DeleteParams { preconditions, ..DeleteParams::background() };
    match call(&format!("delete {kind} {name}"), api.delete(name, &only_it)).await {
        Ok(_) => Ok(true),
        Err(Failure::NotFound(_) | Failure::Conflict(_)) => Ok(false),
        Err(failure) => Err(failure),
    }
}

//! Calls to the API server, each with a deadline and an error that says what was tried.

use std::error::Error as _;
use std::fmt::Debug;
use std::time::Duration;

use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use quorate_operator::{PlatformError, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(15);

/// On the failover path it is better to read and plan again than to wait on a dead connection.
const URGENT_DEADLINE: Duration = Duration::from_secs(3);

/// The namespaces to work in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every namespace.
    All,
    /// Only the named namespaces.
    Namespaces(Vec<String>),
}

impl Scope {
    /// The namespaces to list or watch one by one. `None` stands for all of them at once.
    pub(crate) fn namespaces(&self) -> Vec<Option<&str>> {
        match self {
            Self::All => vec![None],
            Self::Namespaces(names) => names.iter().map(|name| Some(name.as_str())).collect(),
        }
    }
}

/// Why a request failed. Each text is a sentence that says what was tried.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    NotFound(String),
    /// The object exists already, or a precondition does not hold.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<ApiError> for StoreError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Conflict(text) => Self::Conflict(text),
            ApiError::NotFound(text) | ApiError::Refused(text) => Self::Refused(text),
            ApiError::Unavailable(text) => Self::Unavailable(text),
        }
    }
}

impl From<ApiError> for PlatformError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Refused(text) => Self::Blocked(text),
            // Somebody else wrote first, and the next attempt starts from that.
            ApiError::NotFound(text) | ApiError::Conflict(text) => Self::Conflict(text),
            ApiError::Unavailable(text) => Self::Failed(text),
        }
    }
}

/// Makes a request with the usual deadline. `step` completes the error message "Cannot …".
pub(crate) async fn call<T>(
    step: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    call_within(DEADLINE, step, request).await
}

/// Makes a request on the failover path, with a short deadline.
pub(crate) async fn call_urgently<T>(
    step: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    call_within(URGENT_DEADLINE, step, request).await
}

async fn call_within<T>(
    deadline: Duration,
    step: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    let message = |why: &str| format!("Cannot {step}: {}.", why.trim_end_matches(['.', '\n']));
    match tokio::time::timeout(deadline, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(match status.code {
            404 => ApiError::NotFound(message(&status.message)),
            409 => ApiError::Conflict(message(&status.message)),
            400 | 401 | 403 | 413 | 422 => ApiError::Refused(message(&status.message)),
            _ => ApiError::Unavailable(message(&status.message)),
        }),
        Ok(Err(error)) => {
            let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
            let why = root.map_or(error.to_string(), ToString::to_string);
            Err(ApiError::Unavailable(message(&format!("no answer from the API server: {why}"))))
        }
        Err(_) => Err(ApiError::Unavailable(message(&format!(
            "no answer from the API server in {deadline:?}"
        )))),
    }
}

/// Repeats a read and a conditional write, as long as another writer gets in between the two.
pub(crate) async fn retry_on_conflict<T, F>(attempt: impl Fn() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    const ATTEMPTS: usize = 10;
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(ApiError::Conflict(_) | ApiError::NotFound(_)) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

/// Builds a request's object from JSON.
pub(crate) fn from_json<K: DeserializeOwned>(object: Value) -> Result<K, ApiError> {
    serde_json::from_value(object)
        .map_err(|error| ApiError::Refused(format!("Cannot build a request: {error}.")))
}

/// Returns the object that has the name of `wanted`, and creates `wanted` if there is none.
pub(crate) async fn get_or_create<K>(api: &Api<K>, wanted: &K) -> Result<K, ApiError>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
{
    let name = wanted.name_any();
    let step = |verb| format!("{verb} {} {name}", K::kind(&()));
    match call(&step("read"), api.get_opt(&name)).await? {
        Some(found) => Ok(found),
        None => call(&step("create"), api.create(&PostParams::default(), wanted)).await,
    }
}

/// Deletes the object with this UID, and no other of its name. Returns whether it still existed.
pub(crate) async fn delete<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    kind: &str,
    name: &str,
    uid: &str,
) -> Result<bool, ApiError> {
    let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    let params = DeleteParams { preconditions, ..DeleteParams::background() };
    match call(&format!("delete {kind} {name}"), api.delete(name, &params)).await {
        Ok(_) => Ok(true),
        Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

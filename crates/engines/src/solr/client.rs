//! Requests to the member's own server, as the agent's account.

use std::error::Error as _;
use std::net::SocketAddr;
use std::time::Duration;

use quorate_api::Password;
use reqwest::{Certificate, Response, StatusCode, Url};
use serde_json::Value;

use super::security::AGENT_USER;
use crate::setup::is_accepted;
use crate::{Error, Setup};

const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Solr abandons a change after three minutes and says why, so the client waits longer than that.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(200);

pub(super) const COLLECTIONS: &str = "admin/collections";
const HEALTH: &str = "admin/info/health";

type Query<'a> = &'a [(&'a str, &'a str)];

pub(super) struct Client {
    http: reqwest::Client,
    base: String,
    setup: Setup,
}

/// The start of a message that may be a whole stack trace.
fn first_line(message: &str) -> &str {
    let line = message.trim().lines().next().unwrap_or_default();
    &line[..line.floor_char_boundary(400)]
}

/// The error message in an answer, if it has one. A change that failed on another server is still
/// answered with status 200.
pub(super) fn failure(answer: &Value) -> Option<String> {
    let on_other_servers = answer["failure"].as_object().and_then(|all| all.values().next());
    let mut all = [
        on_other_servers.unwrap_or(&answer["failure"]),
        &answer["exception"]["msg"],
        &answer["error"]["msg"],
    ]
    .into_iter();
    let message = all.find(|value| !value.is_null())?;
    Some(
        first_line(&message.as_str().map_or_else(|| message.to_string(), str::to_owned)).to_owned(),
    )
}

fn connection_error(error: reqwest::Error) -> Error {
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    Error::Connect(cause.map_or_else(|| error.to_string(), ToString::to_string))
}

fn access_denied() -> Error {
    Error::Denied(format!(
        "security.json no longer lets {AGENT_USER} do everything; restart one member to restore that"
    ))
}

impl Client {
    pub fn new(scheme: &str, setup: &Setup) -> Result<Self, Error> {
        let keys = setup.keys();
        let own = setup.own_address();
        let trusted = Certificate::from_pem_bundle(keys.authorities().as_bytes())
            .map_err(connection_error)?;
        let socket_address = own
            .to_string()
            .parse::<SocketAddr>()
            .map_err(|error| Error::Parse(error.to_string()))?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only(trusted);
        Ok(Self {
            http: http
                .resolve(&keys.server_name, socket_address)
                .pool_idle_timeout(READ_TIMEOUT)
                .build()
                .map_err(connection_error)?,
            base: format!("{scheme}://{}:{}/solr", keys.server_name, own.port),
            setup: setup.clone(),
        })
    }

    async fn get(
        &self,
        url: &Url,
        user: &str,
        password: &Password,
        timeout: Duration,
    ) -> Result<Response, Error> {
        let request = self.http.get(url.clone()).basic_auth(user, Some(&password.0));
        let response = request.timeout(timeout).send().await.map_err(connection_error)?;
        match response.status() {
            StatusCode::UNAUTHORIZED => Err(access_denied()),
            _ => Ok(response),
        }
    }

    fn url(&self, path: &str, query: Query<'_>) -> Result<Url, Error> {
        let url = Url::parse_with_params(&format!("{}/{path}?wt=json", self.base), query);
        url.map_err(|error| Error::Parse(error.to_string()))
    }

    /// Whether the server accepts this login.
    pub async fn accepts(&self, user: &str, password: &Password) -> Result<bool, Error> {
        is_accepted(self.get(&self.url(HEALTH, &[])?, user, password, READ_TIMEOUT).await)
    }

    async fn send(
        &self,
        path: &str,
        query: Query<'_>,
        timeout: Duration,
    ) -> Result<(StatusCode, Value), Error> {
        let url = self.url(path, query)?;
        let response = self
            .setup
            .with_peer_passwords(async |password| {
                self.get(&url, AGENT_USER, password, timeout).await
            })
            .await?;
        let (status, body) = (response.status(), response.bytes().await.map_err(connection_error)?);
        if status == StatusCode::FORBIDDEN {
            return Err(access_denied());
        }
        // A body that is not JSON comes from Jetty, and not from Solr. It becomes `Null`.
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    async fn call(
        &self,
        step: &'static str,
        path: &str,
        query: Query<'_>,
        timeout: Duration,
    ) -> Result<Value, Error> {
        let (status, answer) = self.send(path, query, timeout).await?;
        if status.is_success() && answer.is_object() {
            return Ok(answer);
        }
        Err(Error::Statement { step, message: failure(&answer).unwrap_or(status.to_string()) })
    }

    /// Sends a request that only reads, and so is answered quickly. `step` completes "cannot …" in
    /// an error.
    pub async fn read(
        &self,
        step: &'static str,
        path: &str,
        query: Query<'_>,
    ) -> Result<Value, Error> {
        self.call(step, path, query, READ_TIMEOUT).await
    }

    /// Sends a request that may take long, and may fail on another server.
    pub async fn change(
        &self,
        step: &'static str,
        path: &str,
        query: Query<'_>,
    ) -> Result<Value, Error> {
        let answer = self.call(step, path, query, CHANGE_TIMEOUT).await?;
        failure(&answer).map_or(Ok(answer), |message| Err(Error::Statement { step, message }))
    }

    /// Whether the server is a live node of the cluster.
    pub async fn is_live(&self) -> Result<bool, Error> {
        self.health_check(false).await
    }

    /// Whether the server is a live node, and all of its cores are active.
    pub async fn has_only_active_cores(&self) -> Result<bool, Error> {
        self.health_check(true).await
    }

    async fn health_check(&self, with_cores: bool) -> Result<bool, Error> {
        let query = [("requireHealthyCores", if with_cores { "true" } else { "false" })];
        match self.send(HEALTH, &query, READ_TIMEOUT).await? {
            // Jetty keeps running and answering when Solr has failed to start.
            (
                StatusCode::NOT_FOUND
                | StatusCode::SERVICE_UNAVAILABLE
                | StatusCode::INTERNAL_SERVER_ERROR,
                Value::Null,
            ) => Err(Error::Unsound("Solr did not start".into())),
            (status, _) => Ok(status.is_success()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_that_failed_on_another_server_is_a_failure() {
        let answer =
            json!({"responseHeader": {"status": 0}, "failure": {"a:1_solr": "full\n\tat Main"}});
        assert_eq!(failure(&answer).as_deref(), Some("full"));
        assert_eq!(failure(&json!({"success": {}})), None);
    }
}

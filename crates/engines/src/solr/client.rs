//! Requests to the member's own server, as the agent's account.

use std::error::Error as _;
use std::net::SocketAddr;
use std::time::Duration;

use quorate_api::Password;
use reqwest::{Certificate, Response, StatusCode, Url};
use serde_json::Value;

use super::security::AGENT;
use crate::setup::is_accepted;
use crate::{Error, Setup};

const READING: Duration = Duration::from_secs(10);

/// The server gives a change up after three minutes, and says why.
const CHANGE: Duration = Duration::from_secs(200);

pub(super) const COLLECTIONS: &str = "admin/collections";
const HEALTH: &str = "admin/info/health";

type Query<'a> = &'a [(&'a str, &'a str)];

pub(super) struct Client {
    http: reqwest::Client,
    base: String,
    setup: Setup,
}

/// The start of a message that may be a whole stack trace.
fn gist(words: &str) -> &str {
    let line = words.trim().lines().next().unwrap_or_default();
    &line[..line.floor_char_boundary(400)]
}

/// Why a change failed. One that fails on another server is still answered with 200.
pub(super) fn failure(answer: &Value) -> Option<String> {
    let of_others = answer["failure"].as_object().and_then(|all| all.values().next());
    let mut all = [
        of_others.unwrap_or(&answer["failure"]),
        &answer["exception"]["msg"],
        &answer["error"]["msg"],
    ]
    .into_iter();
    let words = all.find(|it| !it.is_null())?;
    Some(gist(&words.as_str().map_or_else(|| words.to_string(), str::to_owned)).to_owned())
}

fn broken(error: reqwest::Error) -> Error {
    let cause = std::iter::successors(error.source(), |it| (*it).source()).last();
    Error::Connect(cause.map_or_else(|| error.to_string(), ToString::to_string))
}

fn shut_out() -> Error {
    Error::Denied(format!(
        "security.json no longer lets {AGENT} do everything; restart one member to mend that"
    ))
}

impl Client {
    pub fn new(scheme: &str, setup: &Setup) -> Result<Self, Error> {
        let (keys, own) = (setup.keys(), setup.own_address());
        let trusted =
            Certificate::from_pem_bundle(keys.authorities().as_bytes()).map_err(broken)?;
        let here =
            own.to_string().parse::<SocketAddr>().map_err(|it| Error::Parse(it.to_string()))?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only(trusted);
        Ok(Self {
            http: http
                .resolve(&keys.server_name, here)
                .pool_idle_timeout(READING)
                .build()
                .map_err(broken)?,
            base: format!("{scheme}://{}:{}/solr", keys.server_name, own.port),
            setup: setup.clone(),
        })
    }

    async fn get(
        &self,
        url: &Url,
        user: &str,
        password: &Password,
        patience: Duration,
    ) -> Result<Response, Error> {
        let request = self.http.get(url.clone()).basic_auth(user, Some(&password.0));
        let response = request.timeout(patience).send().await.map_err(broken)?;
        match response.status() {
            StatusCode::UNAUTHORIZED => Err(shut_out()),
            _ => Ok(response),
        }
    }

    fn url(&self, path: &str, query: Query<'_>) -> Result<Url, Error> {
        let url = Url::parse_with_params(&format!("{}/{path}?wt=json", self.base), query);
        url.map_err(|error| Error::Parse(error.to_string()))
    }

    /// Whether the server takes that password.
    pub async fn accepts(&self, user: &str, password: &Password) -> Result<bool, Error> {
        is_accepted(self.get(&self.url(HEALTH, &[])?, user, password, READING).await)
    }

    async fn send(
        &self,
        path: &str,
        query: Query<'_>,
        patience: Duration,
    ) -> Result<(StatusCode, Value), Error> {
        let url = self.url(path, query)?;
        let response = self
            .setup
            .with_peer_passwords(async |it| self.get(&url, AGENT, it, patience).await)
            .await?;
        let (status, body) = (response.status(), response.bytes().await.map_err(broken)?);
        if status == StatusCode::FORBIDDEN {
            return Err(shut_out());
        }
        // What is not JSON comes from the web server, in place of Solr.
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    async fn call(
        &self,
        step: &'static str,
        path: &str,
        query: Query<'_>,
        patience: Duration,
    ) -> Result<Value, Error> {
        let (status, answer) = self.send(path, query, patience).await?;
        if status.is_success() && answer.is_object() {
            return Ok(answer);
        }
        Err(Error::Statement { step, message: failure(&answer).unwrap_or(status.to_string()) })
    }

    pub async fn ask(
        &self,
        step: &'static str,
        path: &str,
        query: Query<'_>,
    ) -> Result<Value, Error> {
        self.call(step, path, query, READING).await
    }

    /// The same for what may take long, and may fail on another server.
    pub async fn order(
        &self,
        step: &'static str,
        path: &str,
        query: Query<'_>,
    ) -> Result<Value, Error> {
        let answer = self.call(step, path, query, CHANGE).await?;
        failure(&answer).map_or(Ok(answer), |message| Err(Error::Statement { step, message }))
    }

    /// Whether it is a live node, and with `cores` whether those are all active too.
    pub async fn is_healthy(&self, cores: bool) -> Result<bool, Error> {
        let query = [("requireHealthyCores", if cores { "true" } else { "false" })];
        match self.send(HEALTH, &query, READING).await? {
            // The web server stays up when Solr has failed to start.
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

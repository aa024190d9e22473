//! Finds the pod that really takes a cluster's writes, and runs SQL in it.

use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_api::{DatabaseAndOwner, DatabaseState, Password};
use quorate_engines::{Account, Dialect};
use serde_json::Value;

use crate::object::Object;
use crate::vendors::{ConnectionInfo, Login};
use crate::{Error, Filter, Kind, KubernetesApi, Readiness};

const POD: Kind = Kind::new("", "Pod", "pods");

/// A Secret's value, if it is text.
pub(crate) fn value(secret: &Value, key: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
}

/// A container with a client, beside a server.
#[derive(Clone)]
pub(crate) struct Terminal<'a> {
    api: &'a dyn KubernetesApi,
    dialect: Dialect,
    pod: Value,
    container: &'static str,
}

impl Terminal<'_> {
    pub fn pod(&self) -> &str {
        Object(&self.pod).name()
    }

    /// The outer error is that nothing could be run. The inner one is the client's.
    pub async fn run(
        &self,
        account: &Account,
        statements: &[String],
    ) -> Result<Result<String, String>, Error> {
        let (command, input) = self.dialect.script(account, statements);
        let output = self.api.exec(&self.pod, self.container, &command, input.as_bytes()).await?;
        let words = Vec::from_iter(
            account.password.redact(&output.stderr).split_whitespace().map(str::to_owned),
        )
        .join(" ");
        Ok(if output.succeeded {
            Ok(output.stdout)
        } else {
            Err(words[..words.floor_char_boundary(400)].to_owned())
        })
    }

    /// Asks as the first of these accounts that gets in.
    async fn inspect(
        &self,
        accounts: &[Account],
        tenancy: &DatabaseAndOwner,
    ) -> Result<(Account, DatabaseState), String> {
        let mut refusals = Vec::new();
        for account in accounts {
            match self
                .run(account, &self.dialect.inspect(tenancy))
                .await
                .map_err(|it| it.to_string())?
            {
                Ok(answer) => {
                    return Ok((
                        account.clone(),
                        Dialect::parse_state(&answer).map_err(|it| it.to_string())?,
                    ));
                }
                Err(words) => refusals.push(words),
            }
        }
        refusals.dedup();
        Err(refusals.join("; "))
    }
}

/// The server that takes writes, the way in to it, and what it has.
pub(crate) struct Writer<'a> {
    pub terminal: Terminal<'a>,
    pub administrator: Account,
    pub tenure: DatabaseState,
}

async fn accounts(
    api: &dyn KubernetesApi,
    namespace: &str,
    connection: &ConnectionInfo<'_>,
) -> Result<Vec<Account>, Error> {
    let (mut accounts, mut problems) = (Vec::new(), Vec::new());
    for login in &connection.logins {
        match login {
            Login::Trusted(user) => {
                accounts.push(Account { user: (*user).to_owned(), ..Account::default() })
            }
            Login::File(path) => accounts.push(Account { file: Some(path), ..Account::default() }),
            Login::Secret { name, user: (user_key, usual), password } => {
                match api.get(Kind::SECRET, namespace, name).await {
                    Ok(Some(secret)) if let Some(password) = value(&secret, password) => {
                        let user = value(&secret, user_key)
                            .filter(|it| !it.is_empty())
                            .unwrap_or((*usual).to_owned());
                        let account =
                            Account { user, password: Password(password), ..Account::default() };
                        // Not every vendor's client finds the socket by itself.
                        accounts.extend([
                            account.clone(),
                            Account { port: Some(connection.port), ..account },
                        ]);
                    }
                    Ok(Some(_)) => {
                        problems.push(format!("Secret {namespace}/{name} has no key {password}."))
                    }
                    Ok(None) => problems.push(format!("Secret {namespace}/{name} does not exist.")),
                    Err(words) => problems.push(words),
                }
            }
        }
    }
    match accounts.is_empty() {
        true => Err(Error::Failed(format!(
            "there is no way to log in as an administrator: {}",
            problems.join(" ")
        ))),
        false => Ok(accounts),
    }
}

/// A role label lags a failover, so the server has the last word. And a replica may be writable to an
/// administrator, so a pod without the label is used only if all were asked and it alone is.
pub(crate) async fn find<'a>(
    api: &'a dyn KubernetesApi,
    namespace: &str,
    connection: &ConnectionInfo<'_>,
    dialect: Dialect,
    tenancy: &DatabaseAndOwner,
) -> Result<Writer<'a>, Error> {
    let pods = api
        .list(
            POD,
            Filter { namespace: Some(namespace), name: None, labels: Some(&connection.pods) },
        )
        .await?;
    let with_client = pods.into_iter().filter_map(|pod| {
        let has = |name: &&&str| {
            Object(&pod).each("spec.containers").any(|it| it.text("name") == Some(name))
        };
        Some(Terminal { container: connection.containers.iter().find(has)?, api, dialect, pod })
    });
    let is_named = |it: &Terminal| {
        let has_role = |(label, values): (_, &[_])| {
            Object(&it.pod).label(label).is_some_and(|it| values.contains(&it))
        };
        connection.role.is_none_or(has_role) || connection.primary == Some(it.pod())
    };
    let mut terminals: Vec<_> = with_client.collect();
    if terminals.is_empty() {
        let (labels, container) = (&connection.pods, connection.containers.join(" or "));
        return Err(Error::Failed(format!(
            "no pod in namespace {namespace} has the labels {labels} and a container {container}"
        )));
    }
    terminals.sort_by_key(|it| !is_named(it));
    let accounts = accounts(api, namespace, connection).await?;
    let (mut writers, mut findings, mut is_certain) = (Vec::new(), Vec::new(), true);
    for terminal in terminals {
        let (pod, name) = (Object(&terminal.pod), terminal.pod().to_owned());
        let finding = match () {
            () if pod.has("metadata.deletionTimestamp") => "is being deleted".to_owned(),
            () if pod.condition("Ready") != Readiness::Yes => "is not Ready".to_owned(),
            () => match terminal.inspect(&accounts, tenancy).await {
                Ok((administrator, tenure)) if tenure.writable && is_named(&terminal) => {
                    return Ok(Writer { terminal, administrator, tenure });
                }
                Ok((administrator, tenure)) if tenure.writable => {
                    writers.push(Writer { terminal: terminal.clone(), administrator, tenure });
                    "takes writes, without the label of a primary".to_owned()
                }
                Ok(_) => "is read-only".to_owned(),
                Err(words) => {
                    is_certain = false;
                    format!("could not be asked ({})", words.trim_end_matches('.'))
                }
            },
        };
        // The primary may be only about to come back.
        is_certain &= !is_named(&terminal) || finding == "is read-only";
        findings.push(format!("{name} {finding}"));
    }
    let only = writers.pop().filter(|_| writers.is_empty() && is_certain);
    only.ok_or_else(|| {
        Error::Failed(format!(
            "no pod is known to take the cluster's writes: {}",
            findings.join("; ")
        ))
    })
}

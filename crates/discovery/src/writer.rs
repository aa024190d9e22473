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

/// A container in a server's pod that has the engine's client.
pub(crate) struct ClientContainer<'a> {
    api: &'a dyn KubernetesApi,
    dialect: Dialect,
    pod: Value,
    container: &'static str,
}

impl ClientContainer<'_> {
    pub fn pod(&self) -> &str {
        Object(&self.pod).name()
    }

    /// Runs statements. The outer error means that the client could not be run, and the inner error
    /// is the client's own, without the password.
    pub async fn run(
        &self,
        account: &Account,
        statements: &[String],
    ) -> Result<Result<String, String>, Error> {
        let (command, input) = self.dialect.script(account, statements);
        let output = self.api.exec(&self.pod, self.container, &command, input.as_bytes()).await?;
        let stderr = account.password.redact(&output.stderr);
        let message = Vec::from_iter(stderr.split_whitespace()).join(" ");
        Ok(if output.succeeded {
            Ok(output.stdout)
        } else {
            Err(message[..message.floor_char_boundary(400)].to_owned())
        })
    }

    /// Reads the database's state as the first of `accounts` that can log in.
    async fn inspect(
        &self,
        accounts: &[Account],
        wanted: &DatabaseAndOwner,
    ) -> Result<(Account, DatabaseState), String> {
        let mut refusals = Vec::new();
        for account in accounts {
            match self
                .run(account, &self.dialect.inspect(wanted))
                .await
                .map_err(|error| error.to_string())?
            {
                Ok(answer) => {
                    return Ok((
                        account.clone(),
                        Dialect::parse_state(&answer).map_err(|error| error.to_string())?,
                    ));
                }
                Err(message) => refusals.push(message),
            }
        }
        refusals.dedup();
        Err(refusals.join("; "))
    }
}

/// The server that takes writes, the account that can log in to it, and the database's state there.
pub(crate) struct Writer<'a> {
    pub client: ClientContainer<'a>,
    pub administrator: Account,
    pub state: DatabaseState,
}

async fn accounts(
    api: &dyn KubernetesApi,
    namespace: &str,
    connection: &ConnectionInfo<'_>,
) -> Result<Vec<Account>, Error> {
    let mut accounts = Vec::new();
    let mut problems = Vec::new();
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
                            .filter(|user| !user.is_empty())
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
                    Err(message) => problems.push(message),
                }
            }
        }
    }
    if accounts.is_empty() {
        return Err(Error::Failed(format!(
            "there is no way to log in as an administrator: {}",
            problems.join(" ")
        )));
    }
    Ok(accounts)
}

/// Finds the server that takes writes. A role label lags behind a failover, so the server itself is
/// asked. But a replica may be writable for an administrator, so a pod without the label is used
/// only if every pod was asked and that one alone is writable.
pub(crate) async fn find<'a>(
    api: &'a dyn KubernetesApi,
    namespace: &str,
    connection: &ConnectionInfo<'_>,
    dialect: Dialect,
    wanted: &DatabaseAndOwner,
) -> Result<Writer<'a>, Error> {
    let pods = api
        .list(
            POD,
            Filter { namespace: Some(namespace), name: None, labels: Some(&connection.pods) },
        )
        .await?;
    let with_client = pods.into_iter().filter_map(|pod| {
        let has = |name: &&&str| {
            Object(&pod)
                .each("spec.containers")
                .any(|container| container.text("name") == Some(name))
        };
        Some(ClientContainer {
            container: connection.containers.iter().find(has)?,
            api,
            dialect,
            pod,
        })
    });
    let is_marked_primary = |client: &ClientContainer| {
        let has_role = |(label, values): (_, &[_])| {
            Object(&client.pod).label(label).is_some_and(|role| values.contains(&role))
        };
        connection.role.is_none_or(has_role) || connection.primary == Some(client.pod())
    };
    let mut clients: Vec<_> = with_client.collect();
    if clients.is_empty() {
        let labels = &connection.pods;
        let container = connection.containers.join(" or ");
        return Err(Error::Failed(format!(
            "no pod in namespace {namespace} has the labels {labels} and a container {container}"
        )));
    }
    clients.sort_by_key(|client| !is_marked_primary(client));
    let accounts = accounts(api, namespace, connection).await?;
    let mut writers = Vec::new();
    let mut findings = Vec::new();
    let mut is_certain = true;
    for client in clients {
        let pod = Object(&client.pod);
        let unavailable = if pod.has("metadata.deletionTimestamp") {
            Some("is being deleted")
        } else {
            (pod.condition("Ready") != Readiness::Yes).then_some("is not Ready")
        };
        let name = client.pod().to_owned();
        if let Some(why) = unavailable {
            // A labelled primary that is unavailable may be about to come back.
            is_certain &= !is_marked_primary(&client);
            findings.push(format!("{name} {why}"));
            continue;
        }
        match client.inspect(&accounts, wanted).await {
            Ok((administrator, state)) if state.writable => {
                let writer = Writer { client, administrator, state };
                if is_marked_primary(&writer.client) {
                    return Ok(writer);
                }
                writers.push(writer);
                findings.push(format!("{name} takes writes, without the label of a primary"));
            }
            Ok(_) => findings.push(format!("{name} is read-only")),
            Err(message) => {
                is_certain = false;
                findings
                    .push(format!("{name} could not be asked ({})", message.trim_end_matches('.')));
            }
        }
    }
    let only = writers.pop().filter(|_| writers.is_empty() && is_certain);
    only.ok_or_else(|| {
        Error::Failed(format!(
            "no pod is known to take the cluster's writes: {}",
            findings.join("; ")
        ))
    })
}

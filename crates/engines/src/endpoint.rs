//! Connects to a cluster as any client would: over the network, with a user and a password.

use std::io;

use mysql_async::OptsBuilder;
use quorate_api::Address;
use secrecy::{ExposeSecret, SecretString};
use tokio::net::TcpStream;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::Trust;

/// Where a client connects, and as whom.
#[derive(Clone)]
pub struct Endpoint {
    /// The address of a server, or of a Service or proxy in front of one.
    pub address: Address,
    /// The user.
    pub user: String,
    /// The user's password.
    pub password: SecretString,
    /// The certificates that verify the server. Without them the connection has no TLS.
    pub trust: Option<Trust>,
}

/// A connection to PostgreSQL, which closes when it is dropped.
pub(crate) struct PostgresClient {
    pub client: Client,
    _connection_task: AbortOnDropHandle<()>,
}

impl PostgresClient {
    /// Runs SQL, and returns the first value of each row.
    pub(crate) async fn first_values(
        &self,
        sql: &str,
    ) -> Result<Vec<String>, tokio_postgres::Error> {
        let first_value = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok()??.to_owned()),
            _ => None,
        };
        Ok(self.client.simple_query(sql).await?.iter().filter_map(first_value).collect())
    }
}

impl Endpoint {
    pub(crate) fn mysql_options(&self) -> OptsBuilder {
        OptsBuilder::default()
            .ip_or_hostname(&self.address.host)
            .tcp_port(self.address.port)
            .user(Some(&self.user))
            .pass(Some(self.password.expose_secret()))
            .prefer_socket(false)
            .ssl_opts(self.trust.clone().map(Trust::for_mysql))
    }

    /// Logs in to PostgreSQL. `config` names the database and the application.
    pub(crate) async fn postgres<E>(&self, config: &mut Config) -> Result<PostgresClient, E>
    where
        E: From<io::Error> + From<tokio_postgres::Error>,
    {
        let stream = TcpStream::connect((self.address.host.as_str(), self.address.port)).await?;
        stream.set_nodelay(true)?;
        let stream = match self.trust.clone() {
            Some(trust) => Either::Left(trust.for_postgres(stream).await?),
            None => Either::Right(stream),
        };
        config.user(&self.user).password(self.password.expose_secret());
        let (client, connection_task) = config.connect_raw(stream, NoTls).await?;
        let _connection_task =
            AbortOnDropHandle::new(tokio::spawn(async { drop(connection_task.await) }));
        Ok(PostgresClient { client, _connection_task })
    }
}

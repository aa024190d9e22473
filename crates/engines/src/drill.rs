//! Writes and reads a drill's numbered rows as any client would: over the network, as the
//! administrator.

mod mix;

use std::collections::BTreeSet;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use quorate_api::Address;
use secrecy::SecretString;
use tokio_postgres::Config;
use tokio_postgres::error::SqlState;

use crate::endpoint::{Endpoint, PostgresClient};
use crate::{Dialect, Trust};

/// Why a statement failed. It may have been committed all the same.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The schema cannot be created, because it exists already.
    #[error("the schema {} exists", DrillClient::SCHEMA)]
    Exists,
    /// The table does not exist.
    #[error("the schema {} has no table", DrillClient::SCHEMA)]
    Missing,
    /// Any other error, with its message.
    #[error("{0}")]
    Other(String),
}

// MySQL's error codes.
const DATABASE_EXISTS: u16 = 1007;
const NO_SUCH_DATABASE: u16 = 1049;
const NO_SUCH_TABLE: u16 = 1146;

impl From<mysql_async::Error> for ClientError {
    fn from(error: mysql_async::Error) -> Self {
        match &error {
            mysql_async::Error::Server(server) if server.code == DATABASE_EXISTS => Self::Exists,
            mysql_async::Error::Server(server)
                if [NO_SUCH_DATABASE, NO_SUCH_TABLE].contains(&server.code) =>
            {
                Self::Missing
            }
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<tokio_postgres::Error> for ClientError {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(server) if *server.code() == SqlState::DUPLICATE_SCHEMA => Self::Exists,
            Some(server) if *server.code() == SqlState::UNDEFINED_TABLE => Self::Missing,
            Some(server) => Self::Other(server.message().to_owned()),
            None => Self::Other(error.to_string()),
        }
    }
}

impl From<std::io::Error> for ClientError {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

enum Connection {
    MySql(Conn),
    Postgres(PostgresClient),
}

/// A connection that works on the drill's schema. No call has a timeout of its own.
pub struct DrillClient(Connection);

impl DrillClient {
    /// The name of the drill's schema. On MySQL it is a database.
    pub const SCHEMA: &str = "quorate_drill";
    const TABLE: &str = "quorate_drill.numbered";

    /// Logs in, over TLS if `trust` is given.
    pub async fn open(
        dialect: Dialect,
        address: &Address,
        user: &str,
        password: &SecretString,
        trust: Option<Trust>,
    ) -> Result<Self, ClientError> {
        let endpoint = Endpoint {
            address: address.clone(),
            user: user.to_owned(),
            password: password.clone(),
            trust,
        };
        if dialect == Dialect::MySql {
            // Without autocommit, a reply would not acknowledge a commit. With a user's
            // `sql_select_limit`, a check would see only some of the rows.
            let session = "SET autocommit = 1, sql_select_limit = 18446744073709551615";
            let options = endpoint.mysql_options().init(vec![session]);
            return Ok(Self(Connection::MySql(Conn::new(options).await?)));
        }
        let mut config = Config::new();
        config.dbname(crate::postgres::DATABASE).application_name("quorate drill");
        Ok(Self(Connection::Postgres(endpoint.postgres::<ClientError>(&mut config).await?)))
    }

    /// Runs SQL, and returns the first value of each row.
    async fn run(&mut self, sql: &str) -> Result<Vec<String>, ClientError> {
        Ok(match &mut self.0 {
            Connection::MySql(connection) => {
                let rows: Vec<mysql_async::Row> = connection.query(sql).await?;
                rows.iter().filter_map(|row| row.get_opt(0)?.ok()).collect()
            }
            Connection::Postgres(client) => client.first_values(sql).await?,
        })
    }

    /// Creates the schema. It fails if the schema exists, because another drill may be using it.
    pub async fn claim(&mut self) -> Result<(), ClientError> {
        self.run(&format!("CREATE SCHEMA {}", Self::SCHEMA)).await.map(drop)
    }

    /// Creates the table, and the schema too if a failover has lost it.
    pub async fn create_table(&mut self) -> Result<(), ClientError> {
        self.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", Self::SCHEMA)).await?;
        let table = format!("CREATE TABLE IF NOT EXISTS {} (id BIGINT PRIMARY KEY)", Self::TABLE);
        self.run(&table).await.map(drop)
    }

    /// Commits one row.
    pub async fn insert(&mut self, row: u64) -> Result<(), ClientError> {
        self.run(&format!("INSERT INTO {} VALUES ({row})", Self::TABLE)).await.map(drop)
    }

    /// The IDs of all rows in the table.
    pub async fn rows(&mut self) -> Result<BTreeSet<u64>, ClientError> {
        match self.run(&format!("SELECT id FROM {}", Self::TABLE)).await {
            Err(ClientError::Missing) => Ok(BTreeSet::new()),
            rows => Ok(rows?.iter().filter_map(|id| id.parse().ok()).collect()),
        }
    }

    /// Drops the tables and the schema, if they exist.
    pub async fn clear(&mut self) -> Result<(), ClientError> {
        let tables = [Self::TABLE].into_iter().chain(mix::TABLES.map(|(name, _)| name));
        self.run(&format!("DROP TABLE IF EXISTS {}", Vec::from_iter(tables).join(", "))).await?;
        self.run(&format!("DROP SCHEMA IF EXISTS {}", Self::SCHEMA)).await.map(drop)
    }
}

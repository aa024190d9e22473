//! A drill's numbered rows, written as any client would: over the network, as the administrator.

use std::collections::BTreeSet;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use quorate_api::Address;
use secrecy::SecretString;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Config, SimpleQueryMessage};

use crate::endpoint::{Endpoint, PostgresClient};
use crate::{Dialect, Trust};

/// Why a statement did not go through. It may have been committed all the same.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The schema was to be made, and is there.
    #[error("the schema {} exists", Scratch::SCHEMA)]
    Exists,
    /// The table is not there.
    #[error("the schema {} has no table", Scratch::SCHEMA)]
    Missing,
    /// Anything else.
    #[error("{0}")]
    Other(String),
}

impl From<mysql_async::Error> for ClientError {
    fn from(error: mysql_async::Error) -> Self {
        match &error {
            mysql_async::Error::Server(it) if it.code == 1007 => Self::Exists,
            mysql_async::Error::Server(it) if [1049, 1146].contains(&it.code) => Self::Missing,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<tokio_postgres::Error> for ClientError {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(it) if *it.code() == SqlState::DUPLICATE_SCHEMA => Self::Exists,
            Some(it) if *it.code() == SqlState::UNDEFINED_TABLE => Self::Missing,
            Some(it) => Self::Other(it.message().to_owned()),
            None => Self::Other(error.to_string()),
        }
    }
}

impl From<std::io::Error> for ClientError {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

enum Wire {
    MySql(Conn),
    Postgres(PostgresClient),
}

/// A connection for the scratch schema. No call has a deadline of its own.
pub struct Scratch(Wire);

impl Scratch {
    /// Its name. On MySQL it is a database.
    pub const SCHEMA: &str = "quorate_drill";
    const TABLE: &str = "quorate_drill.numbered";

    /// Logs in, over TLS if it is given something to trust.
    pub async fn open(
        dialect: Dialect,
        address: &Address,
        user: &str,
        password: &SecretString,
        trust: Option<Trust>,
    ) -> Result<Self, ClientError> {
        let (address, user, password) = (address.clone(), user.to_owned(), password.clone());
        let endpoint = Endpoint { address, user, password, trust };
        if dialect == Dialect::MySql {
            // Or an answer would be no acknowledgement, and a check would see only some rows.
            let session = "SET autocommit = 1, sql_select_limit = 18446744073709551615";
            let options = endpoint.mysql_options().init(vec![session]);
            return Ok(Self(Wire::MySql(Conn::new(options).await?)));
        }
        let mut config = Config::new();
        config.dbname(crate::postgres::DATABASE).application_name("quorate drill");
        Ok(Self(Wire::Postgres(endpoint.postgres::<ClientError>(&mut config).await?)))
    }

    /// The first value of each row.
    async fn run(&mut self, sql: &str) -> Result<Vec<String>, ClientError> {
        Ok(match &mut self.0 {
            Wire::MySql(connection) => {
                let rows: Vec<mysql_async::Row> = connection.query(sql).await?;
                rows.iter().filter_map(|row| row.get_opt(0)?.ok()).collect()
            }
            Wire::Postgres(PostgresClient { client, .. }) => {
                let value = |message: &SimpleQueryMessage| match message {
                    SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok()??.to_owned()),
                    _ => None,
                };
                client.simple_query(sql).await?.iter().filter_map(value).collect()
            }
        })
    }

    /// Makes the schema. It fails if there is one, which may be another drill's.
    pub async fn claim(&mut self) -> Result<(), ClientError> {
        self.run(&format!("CREATE SCHEMA {}", Self::SCHEMA)).await.map(drop)
    }

    /// Makes the table, and the schema too if a failover has lost it.
    pub async fn create_table(&mut self) -> Result<(), ClientError> {
        self.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", Self::SCHEMA)).await?;
        let table = format!("CREATE TABLE IF NOT EXISTS {} (id BIGINT PRIMARY KEY)", Self::TABLE);
        self.run(&table).await.map(drop)
    }

    /// Commits one row.
    pub async fn insert(&mut self, row: u64) -> Result<(), ClientError> {
        self.run(&format!("INSERT INTO {} VALUES ({row})", Self::TABLE)).await.map(drop)
    }

    /// Every row that is there.
    pub async fn rows(&mut self) -> Result<BTreeSet<u64>, ClientError> {
        match self.run(&format!("SELECT id FROM {}", Self::TABLE)).await {
            Err(ClientError::Missing) => Ok(BTreeSet::new()),
            rows => Ok(rows?.iter().filter_map(|it| it.parse().ok()).collect()),
        }
    }

    /// Drops the table and the schema, if they are there.
    pub async fn clear(&mut self) -> Result<(), ClientError> {
        self.run(&format!("DROP TABLE IF EXISTS {}", Self::TABLE)).await?;
        self.run(&format!("DROP SCHEMA IF EXISTS {}", Self::SCHEMA)).await.map(drop)
    }
}

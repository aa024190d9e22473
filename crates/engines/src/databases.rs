//! Applications' databases: the steps that all SQL engines share. The same statements run on an
//! agent's connection, and through a client program in another operator's pod.

use async_trait::async_trait;
use quorate_api::{DatabaseAction, DatabaseAndOwner, DatabaseState, Password, SqlRules};

use crate::Error;

/// How a client program logs in to the server in the same pod.
#[derive(Clone, Default)]
pub struct Account {
    /// The user name. It is ignored if `file` is given.
    pub user: String,
    /// The password, which is empty if there is none.
    pub password: Password,
    /// An option file of the client's that holds the user name and the password.
    pub file: Option<&'static str>,
    /// The database to open.
    pub database: Option<String>,
    /// A port on the loopback interface, to use instead of the socket.
    pub port: Option<u64>,
}

impl Account {
    /// The client's arguments that choose the loopback port, if there is one.
    pub(crate) fn loopback_arguments(&self) -> impl Iterator<Item = String> {
        self.port
            .into_iter()
            .flat_map(|port| ["--host=127.0.0.1".to_owned(), format!("--port={port}")])
    }
}

/// The statements that manage an application's database in one dialect.
pub(crate) struct DatabaseSql {
    /// The name of the dialect's main engine.
    pub engine: &'static str,
    pub rules: &'static SqlRules,
    /// Statements of which the last returns the value that [`parse_state`] reads.
    pub inspect: fn(&DatabaseAndOwner) -> Vec<String>,
    /// Statements that create what the server lacks, and set the owner's password.
    pub create: fn(&DatabaseAndOwner, &DatabaseState) -> Vec<String>,
    /// Statements that drop the database, and its owner unless that has other privileges.
    pub remove: fn(&DatabaseAndOwner, &DatabaseState) -> Vec<String>,
    /// A statement that succeeds in the owner's own session.
    pub as_owner: &'static str,
    /// The shell command that runs the client program, and its arguments.
    pub client: fn(&Account) -> (&'static str, Vec<String>),
}

/// Parses the last line of the output of [`DatabaseSql::inspect`], which has a digit for each flag.
pub(crate) fn parse_state(answer: &str) -> Result<DatabaseState, Error> {
    let digits = answer.trim_end().lines().next_back().unwrap_or_default().chars();
    let flags: Option<Vec<_>> = digits.map(|digit| Some(digit.to_digit(2)? == 1)).collect();
    let Some(&[writable, has_database, has_owner, is_privileged, grants_literally]) =
        flags.as_deref()
    else {
        return Err(Error::Parse("it is not five digits".into()));
    };
    Ok(DatabaseState {
        writable,
        has_database,
        has_owner,
        is_privileged,
        grants_literally,
        logs_in: false,
    })
}

/// A privileged connection to the member's own server. It counts as a client's, so a fence ends it.
#[async_trait(?Send)]
pub(crate) trait AdminConnection {
    /// Runs one statement, and returns its first value.
    async fn execute(&mut self, statement: &str) -> Result<String, Error>;

    /// Whether the owner can log in to the database, with the right to drop it.
    async fn can_owner_log_in(&self, database: &DatabaseAndOwner) -> Result<bool, Error>;
}

/// Does `action` if the server accepts writes and the owner is not a privileged account. Returns the
/// database's state afterwards.
pub(crate) async fn manage_database(
    sql: &DatabaseSql,
    mut server: impl AdminConnection,
    database: &DatabaseAndOwner,
    action: DatabaseAction,
) -> Result<DatabaseState, Error> {
    database.validate(sql.rules).map_err(|error| Error::Configure(error.to_string()))?;
    let without_password = |error: Error| Error::Run(database.password.redact(&error.to_string()));
    let mut run = async |statements: Vec<String>| {
        let mut last = String::new();
        for statement in statements {
            last = server.execute(&statement).await.map_err(without_password)?;
        }
        Ok::<_, Error>(last)
    };
    let before = parse_state(&run((sql.inspect)(database)).await?)?;
    if !before.writable || before.is_privileged {
        return Ok(before);
    }
    match action {
        DatabaseAction::Inspect => {}
        DatabaseAction::Create => drop(run((sql.create)(database, &before)).await?),
        DatabaseAction::Drop => drop(run((sql.remove)(database, &before)).await?),
    }
    let after = parse_state(&run((sql.inspect)(database)).await?)?;
    let exists = after.has_database && after.has_owner;
    Ok(DatabaseState { logs_in: exists && server.can_owner_log_in(database).await?, ..after })
}

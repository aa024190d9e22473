//! Applications' databases: the same statements for an agent's connection, and for a client in
//! somebody else's pod.

use async_trait::async_trait;
use quorate_api::{DatabaseAction, DatabaseAndOwner, DatabaseState, Password};

use crate::{Error, mysql, postgres};

/// A family of SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB.
    MySql,
}

/// How a client logs in to the server beside it.
#[derive(Clone, Default)]
pub struct Account {
    /// The user, unless the file names one.
    pub user: String,
    /// The password, which is empty if there is none.
    pub password: Password,
    /// A file of the client's own with both.
    pub file: Option<&'static str>,
    /// The database to open.
    pub database: Option<String>,
    /// The port on loopback, in place of the socket.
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

/// Reads the password as a line of octal escapes, with no program that would get it as an argument.
const READ_PASSWORD: &str =
    r#"IFS= read -r line; secret=$(printf '%b.' "$line"); secret=${secret%.}"#;

impl Dialect {
    /// That of an engine, by its name.
    pub fn of(engine: &str) -> Option<Self> {
        match engine {
            "postgres" => Some(Self::Postgres),
            "mysql" | "mariadb" => Some(Self::MySql),
            _ => None,
        }
    }

    /// Whether it has unlogged tables, which are emptied whenever the primary stops or changes.
    pub fn has_unlogged_tables(self) -> bool {
        self == Self::Postgres
    }

    /// Whether it can load the archives that `pg_restore` unpacks.
    pub fn loads_pg_archives(self) -> bool {
        self == Self::Postgres
    }

    /// What a load converts tables to, so that they are replicated.
    pub fn replicated_table_kind(self) -> &'static str {
        match self {
            Self::Postgres => "logged tables",
            Self::MySql => "InnoDB",
        }
    }

    /// What the dialect allows in the names of a database and its owner.
    pub const fn rules(self) -> &'static quorate_api::SqlRules {
        match self {
            Self::Postgres => &crate::sql_rules::POSTGRES,
            Self::MySql => &crate::sql_rules::MYSQL,
        }
    }

    /// The name of its first engine.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::MySql => "mysql",
        }
    }

    /// Statements of which the last gives one value, for [`Dialect::parse_state`].
    pub fn inspect(self, tenancy: &DatabaseAndOwner) -> Vec<String> {
        match self {
            Self::Postgres => postgres::tenancy::inspect(tenancy),
            Self::MySql => mysql::tenancy::inspect(tenancy),
        }
    }

    /// Reads that value, from the end of a client's output.
    pub fn parse_state(answer: &str) -> Result<DatabaseState, Error> {
        let digits = answer.trim_end().lines().next_back().unwrap_or_default().chars();
        let flags: Option<Vec<_>> = digits.map(|it| Some(it.to_digit(2)? == 1)).collect();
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

    /// Statements that make what a server lacks, and set the password.
    pub fn create(self, tenancy: &DatabaseAndOwner, state: &DatabaseState) -> Vec<String> {
        match self {
            Self::Postgres => postgres::tenancy::create(tenancy, state),
            Self::MySql => mysql::tenancy::create(tenancy, state),
        }
    }

    fn remove(self, tenancy: &DatabaseAndOwner, state: &DatabaseState) -> Vec<String> {
        match self {
            Self::Postgres => postgres::tenancy::remove(tenancy),
            Self::MySql => mysql::tenancy::remove(tenancy, state),
        }
    }

    /// Statements that the owner may run in its database.
    pub fn try_login(self) -> Vec<String> {
        vec![
            if self == Self::Postgres { postgres::tenancy::AS_OWNER } else { "SELECT 1" }
                .to_owned(),
        ]
    }

    /// A command that runs statements through the engine's client until one fails, and its standard
    /// input. That has the password and the SQL, and the command reads just so much of it.
    pub fn script(self, account: &Account, statements: &[String]) -> (Vec<String>, String) {
        let (client, arguments) = match self {
            Self::Postgres => postgres::tenancy::client(account),
            Self::MySql => mysql::tenancy::client(account),
        };
        let sql: String = statements.iter().map(|it| format!("{it};\n")).collect();
        let password: String =
            account.password.0.bytes().map(|byte| format!("\\0{byte:03o}")).collect();
        let shell = format!("{READ_PASSWORD}; read -r size; head -c \"$size\" | {{ {client}; }}");
        let command =
            ["sh", "-c", &shell, "quorate"].map(str::to_owned).into_iter().chain(arguments);
        (command.collect(), format!("{password}\n{}\n{sql}", sql.len()))
    }
}

/// The administrator's connection to the member's own server. It is a client's, so that a fence ends it.
#[async_trait(?Send)]
pub(crate) trait AdminConnection {
    /// Runs one statement, and gives its first value.
    async fn execute(&mut self, statement: &str) -> Result<String, Error>;

    /// Whether the owner gets in to the database, as one who could drop it.
    async fn can_owner_log_in(&self, tenancy: &DatabaseAndOwner) -> Result<bool, Error>;
}

/// Does the deed if the server takes writes, and then says what it has.
pub(crate) async fn manage_database(
    dialect: Dialect,
    mut server: impl AdminConnection,
    tenancy: &DatabaseAndOwner,
    action: DatabaseAction,
) -> Result<DatabaseState, Error> {
    tenancy.validate(dialect.rules()).map_err(|it| Error::Configure(it.to_string()))?;
    let mut run = async |statements: Vec<String>| {
        let mut last = String::new();
        for statement in statements {
            last = server
                .execute(&statement)
                .await
                .map_err(|it| Error::Run(tenancy.password.redact(&it.to_string())))?;
        }
        Ok::<_, Error>(last)
    };
    let found = Dialect::parse_state(&run(dialect.inspect(tenancy)).await?)?;
    match action {
        _ if !found.writable || found.is_privileged => return Ok(found),
        DatabaseAction::Inspect => {}
        DatabaseAction::Create => drop(run(dialect.create(tenancy, &found)).await?),
        DatabaseAction::Drop => drop(run(dialect.remove(tenancy, &found)).await?),
    }
    let found = Dialect::parse_state(&run(dialect.inspect(tenancy)).await?)?;
    Ok(DatabaseState {
        logs_in: found.has_database && found.has_owner && server.can_owner_log_in(tenancy).await?,
        ..found
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_client_gets_the_password_and_the_sql_whole_and_neither_as_an_argument() {
        let (folder, password) = (tempfile::tempdir().unwrap(), " a'b\"\\c%s $(d) é\n");
        for (dialect, client, variable) in
            [(Dialect::Postgres, "psql", "PGPASSWORD"), (Dialect::MySql, "mariadb", "MYSQL_PWD")]
        {
            // Written by another process, or a fork elsewhere could keep it from being run.
            let (text, file) = (
                format!("#!/bin/sh\nprintf '%s|' \"${variable}\"; cat\n"),
                folder.path().join(client),
            );
            assert!(
                Command::new("sh")
                    .args(["-c", r#"printf %s "$1" > "$2""#, "", &text])
                    .arg(&file)
                    .status()
                    .unwrap()
                    .success()
            );
            std::fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
            let account = Account {
                user: "ann".into(),
                password: Password(password.into()),
                ..Account::default()
            };
            let (command, input) = dialect.script(&account, &["SELECT 'é'".into()]);
            assert!(!command.concat().contains("$(d)") && !command.concat().contains("SELECT"));

            let path = format!("{}:/usr/bin:/bin", folder.path().display());
            let mut shell = Command::new(&command[0]);
            let mut child = shell
                .args(&command[1..])
                .env("PATH", path)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            // It stays open, as with an API server that cannot close it.
            let mut stdin = child.stdin.take().unwrap();
            stdin.write_all(input.as_bytes()).unwrap();
            assert_eq!(
                child.wait_with_output().unwrap().stdout,
                format!("{password}|SELECT 'é';\n").as_bytes()
            );
        }
    }
}

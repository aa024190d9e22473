//! What other crates can ask about a dialect of SQL.

use quorate_api::{DatabaseAndOwner, DatabaseState, SqlRules};

use crate::databases::{self, DatabaseSql};
use crate::{Account, Dialect, Error, mysql_family, postgres, registry};

/// Reads the password from a line of octal escapes. Only shell built-ins handle it, so it never
/// appears in a process's arguments.
const READ_PASSWORD: &str =
    r#"IFS= read -r line; secret=$(printf '%b.' "$line"); secret=${secret%.}"#;

impl Dialect {
    /// The dialect of the engine with this name, if the engine speaks SQL.
    pub fn of(engine: &str) -> Option<Self> {
        registry::dialect(engine)
    }

    const fn sql(self) -> &'static DatabaseSql {
        match self {
            Self::Postgres => &postgres::databases::SQL,
            Self::MySql => &mysql_family::shared::databases::SQL,
        }
    }

    /// Whether the dialect has unlogged tables, which are emptied whenever the primary stops or changes.
    pub fn has_unlogged_tables(self) -> bool {
        self == Self::Postgres
    }

    /// Whether a load accepts the archives that `pg_restore` unpacks.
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
    pub const fn rules(self) -> &'static SqlRules {
        self.sql().rules
    }

    /// The name of the dialect's main engine.
    pub fn name(self) -> &'static str {
        self.sql().engine
    }

    /// Statements of which the last returns one value, for [`Dialect::parse_state`].
    pub fn inspect(self, database: &DatabaseAndOwner) -> Vec<String> {
        (self.sql().inspect)(database)
    }

    /// Parses the result of [`Dialect::inspect`], from the last line of a client's output.
    pub fn parse_state(answer: &str) -> Result<DatabaseState, Error> {
        databases::parse_state(answer)
    }

    /// Statements that create what the server lacks, and set the owner's password.
    pub fn create(self, database: &DatabaseAndOwner, state: &DatabaseState) -> Vec<String> {
        (self.sql().create)(database, state)
    }

    /// Statements that test the owner's login to its database.
    pub fn try_login(self) -> Vec<String> {
        vec![self.sql().as_owner.to_owned()]
    }

    /// A command that runs statements through the engine's client until one fails, and the command's
    /// standard input. The input has the password and the SQL with its length, so the command ends
    /// even if the input is never closed.
    pub fn script(self, account: &Account, statements: &[String]) -> (Vec<String>, String) {
        let (client, arguments) = (self.sql().client)(account);
        let sql: String = statements.iter().map(|statement| format!("{statement};\n")).collect();
        let password: String =
            account.password.0.bytes().map(|byte| format!("\\0{byte:03o}")).collect();
        let shell = format!("{READ_PASSWORD}; read -r size; head -c \"$size\" | {{ {client}; }}");
        let command =
            ["sh", "-c", &shell, "quorate"].map(str::to_owned).into_iter().chain(arguments);
        (command.collect(), format!("{password}\n{}\n{sql}", sql.len()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;
    use std::process::{Command, Stdio};

    use quorate_api::Password;

    use super::*;

    #[test]
    fn a_client_gets_the_password_and_the_sql_whole_and_neither_as_an_argument() {
        let (folder, password) = (tempfile::tempdir().unwrap(), " a'b\"\\c%s $(d) é\n");
        for (dialect, client, variable) in
            [(Dialect::Postgres, "psql", "PGPASSWORD"), (Dialect::MySql, "mariadb", "MYSQL_PWD")]
        {
            // Another process writes the file. If this one did, a fork in another test could hold it
            // open for writing, and it could not be run.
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
            // Standard input stays open, as it does with an API server that cannot close it.
            let mut stdin = child.stdin.take().unwrap();
            stdin.write_all(input.as_bytes()).unwrap();
            assert_eq!(
                child.wait_with_output().unwrap().stdout,
                format!("{password}|SELECT 'é';\n").as_bytes()
            );
        }
    }
}

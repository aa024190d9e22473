//! Runs the statements of a MySQL or MariaDB dump, one after another.

use std::mem;

use super::accounts::{self, Account};
use super::connection::SESSION;
use super::statement::{Action, Object, is_system, quote};
use super::{Load, grant_tables, lowercase_object, programs, replaced_by, settings, tables};
use crate::dump::tokens::{Cursor, Statement, position_of, remove};
use crate::dump::{Error, LogPosition, some_of};

/// Rows are committed once their statements have this many bytes. Each commit waits for other
/// members, so a dump with one statement for each row would otherwise load very slowly.
const TRANSACTION_BYTES: usize = 512 << 10;

impl Load<'_> {
    pub(super) async fn run(&mut self, statement: &Statement) -> Result<(), Error> {
        let step = self.scope.read(statement)?;
        let replaced = replaced_by(&step, &self.protected);
        if !replaced.is_empty() {
            self.commit().await?;
            return Err(Error::WouldReplace(some_of(replaced)));
        }
        if let Some(object) = step.objects().iter().find(|object| is_system(&object.database)) {
            return match (&step.action, object.database.as_str()) {
                (Action::CreateTable(_), "mysql") => {
                    self.system_rows.read_definition(&object.name, statement);
                    Ok(())
                }
                (Action::Insert(_), "mysql") => {
                    self.system_rows.read_insert(&object.name, statement, self.report)
                }
                _ => Ok(()),
            };
        }
        let is_in_system = self.scope.database().is_some_and(is_system);
        match &step.action {
            Action::Skip | Action::Use(_) => Ok(()),
            Action::Other | Action::AlterDatabase(None) if is_in_system => Ok(()),
            Action::CreateDatabase(name)
            | Action::DropDatabase(name)
            | Action::AlterDatabase(Some(name))
                if is_system(name) =>
            {
                Ok(())
            }
            Action::ServerSetup => {
                let explanation = "Left out plugins, tablespaces or remote servers, on lines";
                self.report.note(explanation, statement.line);
                Ok(())
            }
            Action::Set => match settings::safe_part(statement) {
                Some(sql) => self.connection.run(sql).await.map(drop),
                None => Ok(()),
            },
            Action::Account => {
                let changes = accounts::changes(statement, self.scope.database());
                let unreadable = || Error::at(statement.line, "cannot read this account statement");
                self.account_changes.extend(changes.ok_or_else(unreadable)?);
                Ok(())
            }
            Action::Insert(table) => self.insert(table, statement).await,
            action => self.change_schema(action, statement).await,
        }
    }

    /// Makes the connection use the dump's current database, which is created if it is missing.
    async fn select_database(&mut self, line: u64) -> Result<(), Error> {
        let wanted = self.scope.database().filter(|database| !is_system(database));
        let Some(database) = wanted.filter(|&wanted| self.selected.as_deref() != Some(wanted))
        else {
            return Ok(());
        };
        let database = database.to_owned();
        self.commit().await?;
        let select = format!("USE {}", quote(&database));
        if self.connection.attempt(&select).await?.is_some() {
            self.connection.run(format!("CREATE DATABASE {}", quote(&database))).await?;
            self.report.last_line = Some(line);
            self.connection.run(&select).await?;
        }
        self.report.databases.insert(database.clone());
        self.selected = Some(database);
        Ok(())
    }

    async fn insert(&mut self, table: &Object, statement: &Statement) -> Result<(), Error> {
        self.select_database(statement.line).await?;
        let name = table.to_string();
        if self.transaction.bytes == 0 {
            self.connection.run("BEGIN").await?;
        }
        self.report.last_table = Some(name.clone());
        let rows = self.connection.run(&statement.sql).await?;
        // A dump turns strict mode off, so the server only warns when it changes a value.
        let warnings = self.connection.warnings().await?;
        if warnings.contains(&1366) {
            let problem = format!(
                "a value for {name} is not valid in its column's type or character set; \
                 if the file was saved in another encoding, use the original"
            );
            return Err(Error::at(statement.line, problem));
        }
        if warnings.iter().any(|code| [1264, 1265, 1406].contains(code)) {
            self.report.note("The server cut values that did not fit their columns in", &name);
        }
        *self.transaction.rows.entry(name).or_default() += rows;
        self.transaction.bytes += statement.sql.len();
        self.transaction.last_line = statement.line;
        if self.transaction.bytes >= TRANSACTION_BYTES {
            self.commit().await?;
        }
        Ok(())
    }

    pub(super) async fn commit(&mut self) -> Result<(), Error> {
        let transaction = mem::take(&mut self.transaction);
        if transaction.bytes > 0 {
            self.connection.run("COMMIT").await?;
            self.report.last_line = Some(transaction.last_line);
            for (table, rows) in transaction.rows {
                self.report.add_rows(table, rows);
            }
        }
        Ok(())
    }

    async fn change_schema(&mut self, action: &Action, statement: &Statement) -> Result<(), Error> {
        self.commit().await?;
        if !matches!(action, Action::CreateDatabase(_) | Action::DropDatabase(_)) {
            self.select_database(statement.line).await?;
        }
        match action {
            Action::CreateTable(table) | Action::AlterTable(table) => {
                self.define_table(table, statement).await?;
            }
            Action::Define(object) => {
                let sql = self.with_usable_definer(object, statement).await?;
                self.connection.run(sql).await?;
                self.defined.insert(object.clone());
            }
            // A dump of one database names that database in the `ALTER DATABASE` around routines
            // that have another collation.
            Action::AlterDatabase(Some(name)) if self.scope.is_redirected(name) => {
                self.connection.run(statement.edited(remove(&statement.head()[2..3]))).await?;
            }
            _ => drop(self.connection.run(&statement.sql).await?),
        }
        match action {
            Action::CreateDatabase(name) => drop(self.report.databases.insert(name.clone())),
            Action::DropDatabase(_) => self.selected = None,
            // Older dumps make a MyISAM table in the place of each view, and drop it later.
            Action::Drop(objects) => {
                for table in objects.iter().filter(|object| object.kind == "TABLE") {
                    self.report.tables.remove(&table.to_string());
                    self.report.converted.remove(&table.to_string());
                }
            }
            _ => {}
        }
        self.report.last_line = Some(statement.line);
        Ok(())
    }

    async fn define_table(&mut self, table: &Object, statement: &Statement) -> Result<(), Error> {
        let (conversion, name) = (tables::convert(statement, table), table.to_string());
        self.connection.run(conversion.sql).await?;
        conversion.notes.into_iter().for_each(|note| self.report.note(note, &name));
        self.report.converted.extend(conversion.engine.map(|engine| (name.clone(), engine)));
        match conversion.final_view {
            Some(sql) => self.merge_views.push((table.clone(), sql)),
            None => self.report.add_rows(name, 0),
        }
        Ok(())
    }

    async fn with_usable_definer(
        &mut self,
        object: &Object,
        statement: &Statement,
    ) -> Result<Vec<u8>, Error> {
        let tokens = Vec::from_iter(statement.tokens().take(24));
        let start = position_of(&tokens, "DEFINER =").filter(|at| *at <= 6).map(|at| at + 2);
        let mut cursor = Cursor(&tokens[start.unwrap_or(tokens.len())..]);
        let (Some(start), Some(definer)) = (start, Account::read(&mut cursor)) else {
            return Ok(statement.sql.clone());
        };
        let range =
            tokens[start].range().start..tokens[tokens.len() - cursor.0.len() - 1].range().end;
        let usable = self
            .users
            .definer(&mut self.connection, &definer, &object.database, self.report)
            .await?;
        Ok(statement.edited(vec![(range, usable + " ")]))
    }

    /// Creates the views, programs and accounts that had to wait for the end of the dump.
    pub(super) async fn finish(mut self) -> Result<LogPosition, Error> {
        self.commit().await?;
        self.connection.run(SESSION).await?;
        for (table, sql) in mem::take(&mut self.merge_views) {
            if let Some(refusal) = self.connection.attempt(sql).await? {
                self.report
                    .note(format!("A part is missing ({refusal}), so there are no rows in"), table);
            }
        }
        self.create_programs().await?;
        let mut changes = grant_tables::changes(&self.system_rows, self.connection.is_mariadb());
        changes.append(&mut self.account_changes);
        self.users.apply(&mut self.connection, &changes, self.report).await?;
        self.users.finish(self.report);
        self.connection.finish().await
    }

    /// Makes the routines and events that the dump has only as rows of system tables.
    async fn create_programs(&mut self) -> Result<(), Error> {
        for program in programs::programs(&self.system_rows) {
            let object = &program.object;
            if self.defined.contains(object) {
                continue;
            }
            if self.protected.contains(&lowercase_object(object)) {
                self.report.note("These routines and events exist, and stay without --yes", object);
                continue;
            }
            if self.connection.attempt(format!("USE {}", quote(&object.database))).await?.is_some()
            {
                self.report
                    .note("Left out these routines and events, whose database is missing", object);
                continue;
            }
            let definer = &program.definer;
            let definer = self
                .users
                .definer(&mut self.connection, definer, &object.database, self.report)
                .await?;
            let (kind, name) = (&object.kind, object.quoted());
            self.connection.run(&program.session).await?;
            if self.may_replace {
                self.connection.run(format!("DROP {kind} IF EXISTS {name}")).await?;
            }
            let aggregate = if program.is_aggregate { "AGGREGATE " } else { "" };
            let create = format!("CREATE DEFINER = {definer} {aggregate}{kind} {name}");
            let created =
                self.connection.run([create.as_bytes(), &program.definition].concat()).await;
            created.map_err(|error| error.at_place(object))?;
            self.connection.run(SESSION).await?;
        }
        Ok(())
    }
}

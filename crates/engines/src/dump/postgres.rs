//! Loads a dump into PostgreSQL.

mod batch;
mod conflicts;
mod connection;
mod databases;
mod ownership;
mod roles;
mod statement;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use postgres_protocol::escape::escape_literal;

use self::batch::{Batch, Prepared};
use self::conflicts::{Effects, existing_objects};
use self::connection::Connection;
use self::statement::{Action, Step};
use super::source::Items;
use super::splitter::Item;
use super::tokens::{Statement, Syntax};
use super::{Dump, Error, LogPosition, Report, some_of};
use crate::Endpoint;
use crate::postgres::DATABASE;

/// The agents connect to these or copy them, so they are never dropped.
const PERMANENT_DATABASES: [&str; 3] = [DATABASE, "template0", "template1"];

/// The server's codes for a missing table, object, routine, schema and column.
const MISSING: [&str; 5] = ["42P01", "42704", "42883", "3F000", "42703"];
const DUPLICATE_OBJECT: &str = "42710";

pub(super) struct Loader {
    endpoint: Endpoint,
    connection: Connection,
    /// The database that the user chose.
    chosen: Option<String>,
}

async fn connect_to_permanent(endpoint: &Endpoint) -> Result<Connection, Error> {
    let missing = || Error::Connection(format!("the database {DATABASE} does not exist"));
    Connection::open(endpoint, DATABASE).await?.ok_or_else(missing)
}

impl Loader {
    pub async fn connect(endpoint: Endpoint, chosen: Option<String>) -> Result<Self, Error> {
        Ok(Self { connection: connect_to_permanent(&endpoint).await?, endpoint, chosen })
    }

    fn first_database(&self) -> String {
        self.chosen.as_deref().unwrap_or(DATABASE).to_owned()
    }

    /// Refuses a dump that names a database other than the chosen one.
    fn check_choice(&self, named: &str) -> Result<(), Error> {
        match &self.chosen {
            Some(chosen) if chosen != named => Err(Error::other_database(named, chosen)),
            _ => Ok(()),
        }
    }

    /// The objects in a database. One that does not exist has none.
    async fn objects_in(&self, database: &str) -> Result<BTreeSet<String>, Error> {
        match Connection::open(&self.endpoint, database).await? {
            Some(connection) => existing_objects(&connection).await,
            None => Ok(BTreeSet::new()),
        }
    }

    pub async fn check(&self, dump: Dump) -> Result<BTreeSet<String>, Error> {
        let mut items = dump.items(Syntax::Postgres, self.chosen.is_some())?;
        let mut database = self.first_database();
        let (mut effects, mut dropped) = (BTreeMap::<String, Effects>::new(), BTreeSet::new());
        while let Some(item) = items.next().await? {
            match item {
                Item::Connect(name) => {
                    self.check_choice(&name)?;
                    database = name;
                }
                Item::Statement(statement) => {
                    match statement::read(&statement, &self.endpoint.user).action {
                        Action::DropDatabase(name)
                            if !PERMANENT_DATABASES.contains(&name.as_str()) =>
                        {
                            dropped.insert(name);
                        }
                        action @ (Action::Create { .. } | Action::Destroy(_)) => {
                            effects.entry(database.clone()).or_default().add(action);
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        let mut replaced = BTreeSet::new();
        for database in &dropped {
            effects.remove(database);
            if !self.objects_in(database).await?.is_empty() {
                replaced.insert(format!("the whole database {database}"));
            }
        }
        for (database, effects) in effects {
            let replacement = effects.replacement(&database, &self.objects_in(&database).await?)?;
            replaced.extend(replacement.objects.iter().map(|name| format!("{database}.{name}")));
        }
        Ok(replaced)
    }

    pub async fn load(
        self,
        dump: Dump,
        may_replace: bool,
        report: &mut Report,
        progress: &mut dyn FnMut(&Report),
    ) -> Result<LogPosition, Error> {
        let mut load = Load {
            items: dump.items(Syntax::Postgres, self.chosen.is_some())?,
            database: self.first_database(),
            loader: self,
            may_replace,
            protected: None,
            is_reloading: false,
            last_object: None,
            settings: Vec::new(),
            encoding: "UTF8".to_owned(),
            kept_roles: BTreeSet::new(),
            batch: Batch::default(),
            open_transaction: None,
            report,
            progress,
        };
        load.run_all().await?;
        if let Some(last_object) = load.last_object.take() {
            load.transfer_ownership(&last_object).await?;
        }
        load.loader.connection.position().await.map(LogPosition::Number)
    }
}

/// A load in progress.
struct Load<'a> {
    loader: Loader,
    items: Items,
    may_replace: bool,
    /// The database that the dump's statements are for now.
    database: String,
    /// The objects of `database` that the dump must not replace. `None` until the loader has
    /// connected to that database.
    protected: Option<BTreeSet<String>>,
    /// Whether the loader dropped the database's objects, so that the dump creates them again.
    is_reloading: bool,
    /// In a database that the user chose, the highest OID from before the load.
    last_object: Option<String>,
    /// The `SET` statements that wait until the loader has connected to `database`.
    settings: Vec<String>,
    encoding: String,
    /// The roles that could log in before the load. They keep their attributes and passwords.
    kept_roles: BTreeSet<String>,
    batch: Batch,
    /// The line of the dump's own `BEGIN`, until its `COMMIT` has run.
    open_transaction: Option<u64>,
    report: &'a mut Report,
    progress: &'a mut dyn FnMut(&Report),
}

impl Load<'_> {
    async fn run_all(&mut self) -> Result<(), Error> {
        let roles = "SELECT rolname FROM pg_catalog.pg_roles WHERE rolcanlogin";
        self.kept_roles = self.loader.connection.values(roles).await?.into_iter().collect();
        loop {
            let item = self.items.next().await;
            if !matches!(item, Ok(Some(Item::Statement(_)))) {
                self.run_batch().await?;
            }
            match (item?, self.open_transaction) {
                (Some(Item::Statement(statement)), _) => self.read(statement).await?,
                (_, Some(line)) => {
                    return Err(Error::at(
                        line,
                        "this BEGIN has no COMMIT, so what follows it is lost",
                    ));
                }
                (Some(Item::Connect(name)), _) if name != self.database => {
                    self.loader.check_choice(&name)?;
                    (self.database, self.protected) = (name, None);
                    self.settings.clear();
                }
                (Some(_), _) => {}
                (None, _) => return Ok(()),
            }
            (self.progress)(self.report);
        }
    }

    async fn read(&mut self, statement: Statement) -> Result<(), Error> {
        let Step { action, edits } = statement::read(&statement, &self.loader.endpoint.user);
        let line = statement.line;
        let joins_batch = matches!(
            action,
            Action::Insert(_)
                | Action::Create { .. }
                | Action::CreateRole(_)
                | Action::AlterRole(_)
                | Action::Other
        );
        if !joins_batch || self.protected.is_none() {
            self.run_batch().await?;
        }
        let prepared = self.prepare(action, statement.edited(edits), statement).await;
        let Some(prepared) = prepared.map_err(|error| error.on_line(line))? else { return Ok(()) };
        if !joins_batch || self.open_transaction.is_some() {
            return self.run_alone(prepared).await.map_err(|error| error.on_line(line));
        }
        if !self.batch.has_room_for(&prepared) {
            self.run_batch().await?;
        }
        self.batch.push(prepared);
        Ok(())
    }

    /// Does what has to come before a statement, and returns it unless nothing is left to run.
    async fn prepare(
        &mut self,
        action: Action,
        edited: Vec<u8>,
        original: Statement,
    ) -> Result<Option<Prepared>, Error> {
        match &action {
            Action::Skip => {}
            Action::Tablespace(name) => {
                self.report.note("Everything is in the default tablespace, and not in", name);
            }
            Action::Encoding(name) => self.encoding.clone_from(name),
            Action::Set => {
                self.settings.push(String::from_utf8_lossy(&edited).into_owned());
                if self.protected.is_some() {
                    self.apply_settings().await?;
                }
            }
            Action::CreateDatabase(name) => self.create_database(name, &edited, &original).await?,
            Action::DropDatabase(name) => self.drop_database(name, original.line).await?,
            Action::CreateRole(role) | Action::AlterRole(role)
                if self.kept_roles.contains(role) =>
            {
                self.report.note("These roles exist, and keep their passwords", role);
            }
            _ => {
                if self.protected.is_none() {
                    self.enter_database(&original).await?;
                }
                let sql = self.loader.connection.decode(edited, &self.encoding).await?;
                return Ok(Some(Prepared { action, sql, original }));
            }
        }
        Ok(None)
    }

    async fn run_batch(&mut self) -> Result<(), Error> {
        let batch = mem::take(&mut self.batch);
        if batch.statements.len() > 1 {
            match self.loader.connection.run_each(&batch.sql()).await {
                Ok(counts) => {
                    for (statement, rows) in batch.statements.into_iter().zip(counts) {
                        self.record(statement, rows);
                    }
                    return Ok(());
                }
                // The server has rolled the batch back. Running the statements one by one shows
                // which failed.
                Err(Error::Server { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        for statement in batch.statements {
            let line = statement.original.line;
            self.run_alone(statement).await.map_err(|error| error.on_line(line))?;
        }
        Ok(())
    }

    async fn run_alone(&mut self, statement: Prepared) -> Result<(), Error> {
        let Prepared { action, sql, original } = &statement;
        let mut ignored_errors: &[&str] = if self.is_reloading { &[DUPLICATE_OBJECT] } else { &[] };
        match action {
            Action::Begin => self.open_transaction = Some(original.line),
            Action::End => self.open_transaction = None,
            Action::CreateRole(_) => ignored_errors = &[DUPLICATE_OBJECT],
            Action::CreateSchema => ignored_errors = &["42P06"],
            Action::Clean => ignored_errors = &MISSING,
            Action::Destroy(names) => {
                let destroyed = conflicts::destroyed(names, self.protected.get_or_insert_default());
                if !destroyed.is_empty() {
                    let names = destroyed.iter().map(|name| self.in_database(name));
                    return Err(Error::WouldReplace(some_of(names)));
                }
                if original.head()[0].is("DROP") {
                    ignored_errors = &MISSING;
                }
            }
            Action::CreateLargeObject(id) if self.is_reloading => {
                let unlink = format!(
                    "SELECT pg_catalog.lo_unlink(oid) FROM pg_catalog.pg_largeobject_metadata \
                     WHERE oid = {id}"
                );
                self.loader.connection.run(&unlink).await?;
            }
            _ => {}
        }
        let outcome = match action {
            Action::Copy(table) => self.copy(table, sql).await,
            Action::Clean => self.loader.connection.run(sql).await,
            _ => self.run_with_roles(sql, original).await,
        };
        match outcome {
            // Inside a transaction no error can be ignored, because it rolls back the earlier
            // statements.
            Err(error) if error.has_code(ignored_errors) && self.open_transaction.is_none() => {
                Ok(())
            }
            rows => rows.map(|rows| self.record(statement, rows)),
        }
    }

    fn in_database(&self, name: &str) -> String {
        format!("{}.{name}", self.database)
    }

    /// Adds a statement that has run to the report.
    fn record(&mut self, statement: Prepared, rows: u64) {
        match statement.action {
            Action::Insert(table) | Action::Copy(table) => self.record_rows(&table, rows),
            Action::Create { name, is_table: true, is_unlogged } => {
                self.record_rows(&name, 0);
                if is_unlogged {
                    self.report.converted.insert(self.in_database(&name), "UNLOGGED".into());
                }
            }
            Action::CreateRole(role) | Action::AlterRole(role) => {
                if statement.sql.contains("PASSWORD 'md5") {
                    let explanation =
                        "A SCRAM login cannot use an MD5 password, so set a new one for";
                    self.report.note(explanation, &role);
                }
                self.report.users.insert(role);
            }
            // Every dump begins with a query that only sets its session up.
            _ if statement.sql.starts_with("SELECT pg_catalog.set_config(") => return,
            _ => {}
        }
        self.report.last_line = Some(statement.original.line);
    }

    fn record_rows(&mut self, table: &str, rows: u64) {
        self.report.databases.insert(self.database.clone());
        self.report.add_rows(self.in_database(table), rows);
        if rows > 0 {
            self.report.last_table = Some(self.in_database(table));
        }
    }

    async fn copy(&mut self, table: &str, sql: &str) -> Result<u64, Error> {
        let has_options = !sql.trim_end().to_lowercase().ends_with("stdin");
        let mut sql = sql.to_owned();
        if self.encoding != "UTF8" && !has_options {
            sql += &format!(" (ENCODING {})", escape_literal(&self.encoding));
        }
        self.report.last_table = Some(self.in_database(table));
        let progress = &mut || (self.progress)(self.report);
        self.loader.connection.copy(&sql, &mut self.items, progress).await
    }
}

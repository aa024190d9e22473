//! Loads a dump into MySQL or MariaDB.

mod accounts;
mod connection;
mod grant_tables;
mod programs;
mod settings;
mod statement;
mod system_rows;
mod tables;
#[cfg(test)]
mod tests;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use self::accounts::{Account, Change};
use self::connection::{Connection, SESSION};
use self::statement::{Action, Object, Scope, Step, is_system, quote};
use self::system_rows::SystemRows;
use self::users::Users;
use super::splitter::Item;
use super::tokens::{Cursor, Statement, Syntax, position_of, remove};
use super::{Dump, Error, LogPosition, Report, some_of};
use crate::Endpoint;

/// Rows are committed once their statements have this many bytes. Each commit waits for other
/// members, so a dump with one statement for each row would otherwise load very slowly.
const TRANSACTION_BYTES: usize = 512 << 10;

const OBJECTS: &str = "SELECT table_schema, 'TABLE', table_name FROM information_schema.tables \
    WHERE table_schema NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema')";
const ROUTINES: &str = "SELECT routine_schema, routine_type, routine_name \
    FROM information_schema.routines WHERE routine_schema NOT IN ('mysql', 'sys')";
const EVENTS: &str = "SELECT event_schema, 'EVENT', event_name FROM information_schema.events";

pub(super) struct Loader {
    connection: Connection,
    administrator: String,
    database: Option<String>,
    /// The objects that existed before the load.
    existing: BTreeSet<Object>,
}

impl Loader {
    pub async fn connect(endpoint: Endpoint, database: Option<String>) -> Result<Self, Error> {
        if let Some(database) = database.as_ref().filter(|database| is_system(database)) {
            let problem = format!("{database} belongs to the server; choose another --database");
            return Err(Error::Input(problem));
        }
        let mut connection = Connection::open(&endpoint).await?;
        let mut existing = BTreeSet::new();
        for query in [OBJECTS, ROUTINES, EVENTS] {
            let rows = connection.query(query).await?.into_iter();
            existing.extend(rows.map(|(database, kind, name)| Object { database, kind, name }));
        }
        Ok(Self { connection, administrator: endpoint.user, database, existing })
    }

    pub async fn check(&self, dump: Dump) -> Result<BTreeSet<String>, Error> {
        let mut items = dump.items(self.connection.syntax, false)?;
        let (mut scope, mut replaced) = (Scope::new(self.database.clone()), BTreeSet::new());
        let lowered = lowercase(&self.existing);
        while let Some(item) = items.next().await? {
            match item {
                Item::Statement(statement) => {
                    replaced.extend(replaced_by(&scope.read(&statement)?, &lowered));
                }
                Item::DumpOf(database) => scope.dumped = Some(database),
                _ => {}
            }
        }
        Ok(replaced)
    }

    pub async fn load(
        mut self,
        dump: Dump,
        may_replace: bool,
        report: &mut Report,
        progress: &mut dyn FnMut(&Report),
    ) -> Result<LogPosition, Error> {
        let mut items = dump.items(self.connection.syntax, false)?;
        let users =
            Users::read(&mut self.connection, &self.administrator, self.database.as_deref())
                .await?;
        // The loader's own statements need no mode, but a script without one expects the server's.
        self.connection.run("SET sql_mode = DEFAULT").await?;
        if matches!(self.connection.syntax, Syntax::MySql(80400..)) {
            // Earlier versions let a foreign key refer to an index that is not unique.
            self.connection.attempt("SET restrict_fk_on_non_standard_key = OFF").await?;
        }
        let mut load = Load {
            connection: self.connection,
            scope: Scope::new(self.database),
            protected: if may_replace { BTreeSet::new() } else { lowercase(&self.existing) },
            may_replace,
            selected: None,
            transaction: Transaction::default(),
            users,
            system_rows: SystemRows::default(),
            account_changes: Vec::new(),
            defined: BTreeSet::new(),
            merge_views: Vec::new(),
            report,
        };
        loop {
            match items.next().await {
                Ok(Some(Item::Statement(statement))) => {
                    load.run(&statement).await.map_err(|error| error.on_line(statement.line))?;
                    progress(load.report);
                }
                Ok(Some(Item::DumpOf(database))) => load.scope.dumped = Some(database),
                Ok(Some(_)) => {}
                Ok(None) => return load.finish().await,
                Err(error) => return load.commit().await.and(Err(error)),
            }
        }
    }
}

fn lowercase_object(object: &Object) -> Object {
    let (database, name) = (object.database.to_lowercase(), object.name.to_lowercase());
    Object { database, kind: object.kind.clone(), name }
}

/// Names are compared without case, because `lower_case_table_names` can make the server do so.
fn lowercase(objects: &BTreeSet<Object>) -> BTreeSet<Object> {
    objects.iter().map(lowercase_object).collect()
}

/// What a statement destroys of the `existing` objects, whose names are in lower case.
fn replaced_by(step: &Step, existing: &BTreeSet<Object>) -> Vec<String> {
    match &step.action {
        _ if !step.replaces => Vec::new(),
        Action::DropDatabase(name) | Action::CreateDatabase(name) => {
            let database = name.to_lowercase();
            let has_objects = existing.iter().any(|object| object.database == database);
            Vec::from_iter(has_objects.then(|| format!("the whole database {name}")))
        }
        _ => {
            let exists = |object: &&Object| existing.contains(&lowercase_object(object));
            step.objects().iter().filter(exists).map(Object::to_string).collect()
        }
    }
}

/// The rows that have been inserted and not committed.
#[derive(Default)]
struct Transaction {
    bytes: usize,
    rows: BTreeMap<String, u64>,
    last_line: u64,
}

/// A load in progress.
struct Load<'a> {
    connection: Connection,
    scope: Scope,
    /// The objects that must not be replaced.
    protected: BTreeSet<Object>,
    may_replace: bool,
    /// The connection's current database.
    selected: Option<String>,
    transaction: Transaction,
    users: Users,
    system_rows: SystemRows,
    /// The account changes, which are applied at the end because a grant needs its table or routine
    /// to exist.
    account_changes: Vec<Change>,
    /// The routines and events that the dump's own statements created.
    defined: BTreeSet<Object>,
    merge_views: Vec<(Object, String)>,
    report: &'a mut Report,
}

impl Load<'_> {
    async fn run(&mut self, statement: &Statement) -> Result<(), Error> {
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

    async fn commit(&mut self) -> Result<(), Error> {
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
    async fn finish(mut self) -> Result<LogPosition, Error> {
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

//! Loads a dump into PostgreSQL.

mod conflicts;
mod connection;
mod statement;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use postgres_protocol::escape::{escape_identifier, escape_literal};

use self::conflicts::{Effects, existing_objects};
use self::connection::Connection;
use self::statement::{Action, Step};
use super::source::Items;
use super::splitter::Item;
use super::tokens::{Statement, Syntax, position_of};
use super::{Dump, Error, LogPosition, Report, some_of};
use crate::dump::Endpoint;
use crate::postgres::DATABASE;

/// The agents connect to these or copy them, so they are never dropped.
const PERMANENT_DATABASES: [&str; 3] = [DATABASE, "template0", "template1"];

/// At most this much of a dump is held in memory to see which objects it makes.
const LOOK_AHEAD_BYTES: usize = 64 << 20;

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
            settings: Vec::new(),
            encoding: "UTF8".to_owned(),
            kept_roles: BTreeSet::new(),
            report,
            progress,
        };
        let outcome = load.run_all().await;
        // After an error too, what the report calls loaded should be on the replicas.
        let lsn = load.loader.connection.flush().await;
        outcome.and(lsn).map(LogPosition::Number)
    }
}

/// A load in progress.
struct Load<'a> {
    loader: Loader,
    items: Items,
    may_replace: bool,
    /// The database that the dump's statements are for now.
    database: String,
    /// Its objects that must not be replaced, once the connection has entered it.
    protected: Option<BTreeSet<String>>,
    /// Whether the loader dropped its objects, so that the dump makes them again.
    is_reloading: bool,
    /// The `SET` statements that wait until the connection has entered it.
    settings: Vec<String>,
    encoding: String,
    /// The roles that could log in before the load. They keep their attributes and passwords.
    kept_roles: BTreeSet<String>,
    report: &'a mut Report,
    progress: &'a mut dyn FnMut(&Report),
}

impl Load<'_> {
    async fn run_all(&mut self) -> Result<(), Error> {
        let roles = "SELECT rolname FROM pg_catalog.pg_roles WHERE rolcanlogin";
        self.kept_roles = self.loader.connection.values(roles).await?.into_iter().collect();
        while let Some(item) = self.items.next().await? {
            match item {
                Item::Connect(name) => {
                    self.loader.check_choice(&name)?;
                    if name != self.database {
                        (self.database, self.protected) = (name, None);
                        self.settings.clear();
                    }
                }
                Item::Statement(statement) => {
                    self.run(&statement).await.map_err(|error| error.on_line(statement.line))?;
                    (self.progress)(self.report);
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn run(&mut self, statement: &Statement) -> Result<(), Error> {
        let Step { action, edits } = statement::read(statement, &self.loader.endpoint.user);
        let edited = statement.edited(edits);
        let is_cluster_wide = matches!(action, Action::CreateRole(_) | Action::AlterRole(_));
        match &action {
            Action::Skip => return Ok(()),
            Action::Tablespace(name) => {
                self.report.note("Everything is in the default tablespace, and not in", name);
                return Ok(());
            }
            Action::Encoding(name) => {
                self.encoding.clone_from(name);
                return Ok(());
            }
            Action::Set => {
                self.settings.push(String::from_utf8_lossy(&edited).into_owned());
                return if self.protected.is_some() { self.apply_settings().await } else { Ok(()) };
            }
            Action::CreateDatabase(name) => {
                return self.create_database(name, &edited, statement).await;
            }
            Action::DropDatabase(name) => return self.drop_database(name, statement.line).await,
            _ if self.protected.is_none() && !is_cluster_wide => {
                self.enter_database(statement).await?
            }
            _ => {}
        }
        let sql = self.loader.connection.decode(&edited, &self.encoding).await?;
        if self.execute(action, &sql, statement).await? {
            self.report.last_line = Some(statement.line);
        }
        Ok(())
    }

    /// Runs a statement in the current database. Returns whether it changed anything.
    async fn execute(
        &mut self,
        action: Action,
        sql: &str,
        statement: &Statement,
    ) -> Result<bool, Error> {
        let database = self.database.clone();
        let in_database = |name: &str| format!("{database}.{name}");
        let mut harmless: &[&str] = if self.is_reloading { &[DUPLICATE_OBJECT] } else { &[] };
        match &action {
            Action::Copy(table) => return self.copy(in_database(table), sql).await.map(|()| true),
            Action::CreateRole(role) | Action::AlterRole(role)
                if self.kept_roles.contains(role) =>
            {
                self.report.note("These roles exist, and keep their passwords", role);
                return Ok(false);
            }
            Action::CreateRole(_) => harmless = &[DUPLICATE_OBJECT],
            Action::CreateSchema => harmless = &["42P06"],
            Action::Clean => harmless = &MISSING,
            Action::Destroy(names) => {
                let destroyed = conflicts::destroyed(names, self.protected.get_or_insert_default());
                if !destroyed.is_empty() {
                    return Err(Error::WouldReplace(some_of(
                        destroyed.iter().map(|name| in_database(name)),
                    )));
                }
                harmless = &MISSING;
            }
            Action::CreateLargeObject(id) if self.is_reloading => {
                let unlink = format!(
                    "SELECT pg_catalog.lo_unlink(oid) FROM pg_catalog.pg_largeobject_metadata WHERE oid = {id}"
                );
                self.loader.connection.run(&unlink).await?;
            }
            _ => {}
        }
        let rows = match self.run_with_roles(sql, statement, harmless).await {
            Err(error) if error.has_code(harmless) => return Ok(false),
            rows => rows?,
        };
        if matches!(action, Action::Insert(_) | Action::Create { .. }) {
            self.report.databases.insert(database.clone());
        }
        match action {
            Action::Insert(table) => self.report.add_rows(in_database(&table), rows),
            Action::Create { name, is_table: true, is_unlogged } => {
                self.report.add_rows(in_database(&name), 0);
                self.report
                    .converted
                    .extend(is_unlogged.then(|| (in_database(&name), "UNLOGGED".into())));
            }
            Action::CreateRole(role) => drop(self.report.users.insert(role)),
            Action::AlterRole(role) if sql.contains("PASSWORD 'md5") => self.report.note(
                "These roles have MD5 passwords, which a SCRAM login cannot use. Set theirs again",
                role,
            ),
            // The first statements of every dump only set its session up.
            Action::Other if statement.head().first().is_some_and(|verb| verb.is("SELECT")) => {
                return Ok(self.report.last_line.is_some());
            }
            _ => {}
        }
        Ok(true)
    }

    async fn copy(&mut self, table: String, sql: &str) -> Result<(), Error> {
        let has_options = !sql.trim_end().to_lowercase().ends_with("stdin");
        let sql = if self.encoding == "UTF8" || has_options {
            sql.to_owned()
        } else {
            format!("{sql} (ENCODING {})", escape_literal(&self.encoding))
        };
        self.report.last_table = Some(table.clone());
        let progress = &mut || (self.progress)(self.report);
        let rows = self.loader.connection.copy(&sql, &mut self.items, progress).await?;
        self.report.databases.insert(self.database.clone());
        self.report.add_rows(table, rows);
        Ok(())
    }

    /// Runs a statement, and provides each role that it lacks. The dump of one database names
    /// owners and grantees, but does not make them.
    async fn run_with_roles(
        &mut self,
        sql: &str,
        statement: &Statement,
        harmless: &[&str],
    ) -> Result<u64, Error> {
        let connection = &self.loader.connection;
        loop {
            let outcome = connection.run(sql).await;
            let Some(role) = missing_role(&outcome).filter(|_| harmless != MISSING) else {
                return outcome;
            };
            if let Some(owner) = self.application_owner().await?
                && let Some(sql) = with_owner(sql, statement, &owner)
            {
                self.report
                    .note(format!("{owner} owns the database, and so got the objects of"), role);
                return connection.run(&sql).await;
            }
            // The statement may come after SET SESSION AUTHORIZATION, so the role is made elsewhere.
            let other = connect_to_permanent(&self.loader.endpoint).await?;
            other.run(&format!("CREATE ROLE {}", escape_identifier(role))).await?;
            self.report.note(
                "These roles are not in the dump, so they were made without a login. \
                 ALTER ROLE … LOGIN PASSWORD … gives one to",
                role,
            );
        }
    }

    /// The owner of the current database, if that is an application's role and no superuser.
    async fn application_owner(&self) -> Result<Option<String>, Error> {
        let query = "SELECT rolname FROM pg_catalog.pg_database JOIN pg_catalog.pg_roles r ON r.oid = datdba \
            WHERE datname = pg_catalog.current_database() AND rolcanlogin AND NOT rolsuper";
        Ok(self.loader.connection.values(query).await?.pop())
    }

    async fn apply_settings(&mut self) -> Result<(), Error> {
        for sql in self.settings.drain(..) {
            match self.loader.connection.run(&sql).await {
                // A dump of another version sets what this server does not have.
                Err(error) if error.has_code(&["42704", "0A000"]) => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }

    /// Connects to the current database, which is made if it is missing, and clears the way for
    /// what the dump makes in it.
    async fn enter_database(&mut self, first: &Statement) -> Result<(), Error> {
        let (endpoint, database) = (self.loader.endpoint.clone(), self.database.clone());
        if self.loader.connection.database != database {
            let mut connection = Connection::open(&endpoint, &database).await?;
            if connection.is_none() {
                let create = format!("CREATE DATABASE {}", escape_identifier(&database));
                self.loader.connection.run(&create).await?;
                self.report.last_line = Some(first.line);
                connection = Connection::open(&endpoint, &database).await?;
            }
            self.switch_to(
                connection.ok_or_else(|| Error::Connection(format!("{database} was dropped")))?,
            )
            .await?;
        }
        let existing = existing_objects(&self.loader.connection).await?;
        self.is_reloading = false;
        if !existing.is_empty() {
            let replacement = self.look_ahead(first).await?.replacement(&database, &existing)?;
            if !self.may_replace && !replacement.objects.is_empty() {
                let names = replacement.objects.iter().map(|name| format!("{database}.{name}"));
                return Err(Error::WouldReplace(some_of(names)));
            }
            if replacement.needs_dropping {
                conflicts::drop_all(&self.loader.connection).await?;
                (self.is_reloading, self.report.last_line) = (true, Some(first.line));
            }
        }
        self.protected = Some(if self.may_replace { BTreeSet::new() } else { existing });
        self.apply_settings().await
    }

    /// Replaces the connection. The new one may lead to a new primary, so what the old one has
    /// committed must reach the replicas first.
    async fn switch_to(&mut self, connection: Connection) -> Result<(), Error> {
        self.loader.connection.flush().await?;
        self.loader.connection = connection;
        Ok(())
    }

    /// Reads what the dump makes in the current database. All of that comes before its rows.
    async fn look_ahead(&mut self, first: &Statement) -> Result<Effects, Error> {
        let (mut effects, administrator) = (Effects::default(), &self.loader.endpoint.user);
        effects.add(statement::read(first, administrator).action);
        let (mut ahead, mut bytes) = (0, 0);
        while bytes < LOOK_AHEAD_BYTES {
            match self.items.peek(ahead).await? {
                Some(Item::Connect(name)) if *name == self.database => {}
                Some(item @ Item::Statement(statement)) => {
                    match statement::read(statement, administrator).action {
                        Action::Copy(_) | Action::Insert(_) => break,
                        action => effects.add(action),
                    }
                    bytes += item.size();
                }
                _ => break,
            }
            ahead += 1;
        }
        Ok(effects)
    }

    async fn create_database(
        &mut self,
        name: &str,
        sql: &[u8],
        statement: &Statement,
    ) -> Result<(), Error> {
        self.loader.check_choice(name)?;
        let connection = &self.loader.connection;
        let exists = format!(
            "SELECT 1 FROM pg_catalog.pg_database WHERE datname = {}",
            escape_literal(name)
        );
        if !connection.values(&exists).await?.is_empty() {
            if !PERMANENT_DATABASES.contains(&name) {
                self.report.note("These databases exist, and keep their encoding and locale", name);
            }
            return Ok(());
        }
        let sql = connection.decode(sql, &self.encoding).await?;
        let mut outcome = self.run_with_roles(&sql, statement, &[]).await;
        for (sql, explanation) in statement::with_other_locales(statement) {
            if outcome.as_ref().is_err_and(|error| error.has_code(&["42809", "22023", "0A000"])) {
                outcome = self.loader.connection.run(&sql).await;
                outcome.iter().for_each(|_| self.report.note(&explanation, name));
            }
        }
        outcome?;
        self.report.databases.insert(name.to_owned());
        self.report.last_line = Some(statement.line);
        Ok(())
    }

    async fn drop_database(&mut self, name: &str, line: u64) -> Result<(), Error> {
        if PERMANENT_DATABASES.contains(&name) {
            return Ok(());
        }
        self.loader.check_choice(name)?;
        if !self.may_replace && !self.loader.objects_in(name).await?.is_empty() {
            return Err(Error::WouldReplace(format!("the whole database {name}")));
        }
        if self.loader.connection.database == name {
            self.switch_to(connect_to_permanent(&self.loader.endpoint).await?).await?;
            self.protected = None;
        }
        let drop = format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", escape_identifier(name));
        self.loader.connection.run(&drop).await?;
        self.report.last_line = Some(line);
        Ok(())
    }
}

/// The role whose absence made a statement fail.
fn missing_role(outcome: &Result<u64, Error>) -> Option<&str> {
    let Err(Error::Server { message, .. }) = outcome else { return None };
    message.strip_prefix("role \"")?.strip_suffix("\" does not exist")
}

/// The statement with another owner, if it ends with `OWNER TO role`.
fn with_owner(sql: &str, statement: &Statement, owner: &str) -> Option<String> {
    let decoded = Statement { sql: sql.into(), ..*statement };
    let tokens = Vec::from_iter(decoded.tokens());
    let ending = &tokens[tokens.len().checked_sub(3)?..];
    position_of(ending, "OWNER TO").filter(|at| *at == 0)?;
    Some(format!("{}{}", sql.get(..ending[2].range().start)?, escape_identifier(owner)))
}

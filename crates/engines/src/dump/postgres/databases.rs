//! Creates, drops and connects to the databases of a dump.

use std::collections::BTreeSet;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::conflicts::{self, Effects, existing_objects};
use super::connection::Connection;
use super::statement::{self, Action};
use super::{Load, PERMANENT_DATABASES, connect_to_permanent};
use crate::dump::splitter::Item;
use crate::dump::tokens::Statement;
use crate::dump::{Error, some_of};

/// At most this much of a dump is held in memory to see which objects it makes.
const LOOK_AHEAD_BYTES: usize = 64 << 20;

impl Load<'_> {
    pub(super) async fn apply_settings(&mut self) -> Result<(), Error> {
        for sql in self.settings.drain(..) {
            match self.loader.connection.run(&sql).await {
                // A dump of another version sets what this server does not have.
                Err(error) if error.has_code(&["42704", "0A000"]) => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }

    /// Connects to the current database, which is created if it is missing. If the load may replace
    /// its objects and the dump does not drop them, they are dropped here.
    pub(super) async fn enter_database(&mut self, first: &Statement) -> Result<(), Error> {
        let (endpoint, database) = (self.loader.endpoint.clone(), self.database.clone());
        if self.loader.connection.database != database {
            let mut connection = Connection::open(&endpoint, &database).await?;
            if connection.is_none() {
                let create = format!("CREATE DATABASE {}", escape_identifier(&database));
                self.loader.connection.run(&create).await?;
                self.report.last_line = Some(first.line);
                connection = Connection::open(&endpoint, &database).await?;
            }
            self.loader.connection =
                connection.ok_or_else(|| Error::Connection(format!("{database} was dropped")))?;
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
        if self.loader.chosen.is_some() && self.last_object.is_none() {
            self.last_object = Some(self.last_object().await?);
        }
        self.protected = Some(if self.may_replace { BTreeSet::new() } else { existing });
        self.apply_settings().await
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

    pub(super) async fn create_database(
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
            // The next statement then enters it, which checks for conflicts before any change.
            (self.database, self.protected) = (name.to_owned(), None);
            return Ok(());
        }
        let sql = connection.decode(sql.to_vec(), &self.encoding).await?;
        let mut outcome = self.run_with_roles(&sql, statement).await;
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

    pub(super) async fn drop_database(&mut self, name: &str, line: u64) -> Result<(), Error> {
        if PERMANENT_DATABASES.contains(&name) {
            return Ok(());
        }
        self.loader.check_choice(name)?;
        if !self.may_replace && !self.loader.objects_in(name).await?.is_empty() {
            return Err(Error::WouldReplace(format!("the whole database {name}")));
        }
        if self.loader.connection.database == name {
            self.loader.connection = connect_to_permanent(&self.loader.endpoint).await?;
            self.protected = None;
        }
        let drop = format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", escape_identifier(name));
        self.loader.connection.run(&drop).await?;
        self.report.last_line = Some(line);
        Ok(())
    }
}

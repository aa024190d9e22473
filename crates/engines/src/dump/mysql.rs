//! Loads a dump into MySQL or MariaDB.

mod accounts;
mod connection;
mod grant;
mod grant_tables;
mod load;
mod programs;
mod settings;
mod statement;
mod system_rows;
mod tables;
#[cfg(test)]
mod tests;
mod users;

use std::collections::{BTreeMap, BTreeSet};

use self::accounts::Change;
use self::connection::Connection;
use self::statement::{Action, Object, Scope, Step, is_system};
use self::system_rows::SystemRows;
use self::users::Users;
use super::splitter::Item;
use super::tokens::Syntax;
use super::{Dump, Error, LogPosition, Report};
use crate::Endpoint;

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

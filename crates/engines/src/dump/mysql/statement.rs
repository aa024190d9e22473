//! Says what a statement of a MySQL or MariaDB dump does.

use std::fmt;

use crate::dump::Error;
use crate::dump::tokens::{Cursor, Statement, Token, split_list};
pub(super) use crate::mysql_family::shared::connection::identifier as quote;

/// Whether a database belongs to the server. On Linux, `SYS` and `MySQL` are ordinary names.
pub(super) fn is_system(database: &str) -> bool {
    let has_name = |name: &&str| database.eq_ignore_ascii_case(name);
    ["mysql", "sys"].contains(&database)
        || ["performance_schema", "information_schema"].iter().any(has_name)
}

/// Something in a database.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Object {
    pub database: String,
    /// `PROCEDURE`, `FUNCTION`, `EVENT`, `TRIGGER`, or `TABLE` for tables, views and sequences,
    /// which share their names.
    pub kind: String,
    pub name: String,
}

impl Object {
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.database), quote(&self.name))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// A statement about locks or transactions, which the loader handles, or about the old server's
    /// replication.
    Skip,
    /// A statement that changes the whole server, which a load must not do.
    ServerSetup,
    Set,
    Account,
    Use(String),
    CreateDatabase(String),
    AlterDatabase(Option<String>),
    DropDatabase(String),
    CreateTable(Object),
    AlterTable(Object),
    /// Creates or alters a view, a routine, a trigger or an event. These have a definer.
    Define(Object),
    Insert(Object),
    Drop(Vec<Object>),
    /// Changes or deletes rows.
    Modify(Object),
    Other,
}

/// A statement's action, and whether it destroys what the action names.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub action: Action,
    pub replaces: bool,
}

impl Step {
    /// The objects that the statement names as its target.
    pub fn objects(&self) -> &[Object] {
        match &self.action {
            Action::CreateTable(object)
            | Action::AlterTable(object)
            | Action::Define(object)
            | Action::Insert(object)
            | Action::Modify(object) => std::slice::from_ref(object),
            Action::Drop(objects) => objects,
            _ => &[],
        }
    }
}

/// Tracks which database the statements of a dump apply to.
pub(super) struct Scope {
    /// The database that the user chose.
    chosen: Option<String>,
    /// The database that the dump's header names.
    pub dumped: Option<String>,
    used: Option<String>,
}

impl Scope {
    pub fn new(chosen: Option<String>) -> Self {
        Self { chosen, dumped: None, used: None }
    }

    pub fn database(&self) -> Option<&str> {
        self.used.as_deref().or(self.chosen.as_deref()).or(self.dumped.as_deref())
    }

    /// Whether this is the dump's only database, and the user chose another for its contents.
    pub fn is_redirected(&self, database: &str) -> bool {
        self.chosen.is_some() && self.dumped.as_deref() == Some(database)
    }

    pub fn read(&mut self, statement: &Statement) -> Result<Step, Error> {
        let mut tokens = statement.head();
        if Cursor(&tokens).eat_any(&["CREATE", "ALTER", "DROP"]).is_some() {
            tokens = statement.tokens().collect();
        }
        if Cursor(&tokens).eat("ROLLBACK") {
            let problem = "no dump has ROLLBACK; run this script with \"quorate connect\"";
            return Err(Error::at(statement.line, problem));
        }
        let step = self.classify(Cursor(&tokens));
        let step = step.unwrap_or(Step { action: Action::Other, replaces: false });
        if let Action::Use(name) | Action::CreateDatabase(name) | Action::DropDatabase(name) =
            &step.action
            && let Some(chosen) = self.chosen.as_ref().filter(|chosen| *chosen != name)
        {
            return Err(Error::other_database(name, chosen));
        }
        if let Action::Use(name) = &step.action {
            self.used = Some(name.clone());
        }
        if step.objects().iter().any(|object| object.database.is_empty()) {
            let problem = "the dump names no database; choose one with --database NAME";
            return Err(Error::at(statement.line, problem));
        }
        Ok(step)
    }

    fn classify(&self, mut cursor: Cursor<'_>) -> Option<Step> {
        const ACCOUNT: [&str; 12] = [
            "GRANT",
            "REVOKE",
            "CREATE USER",
            "CREATE ROLE",
            "CREATE OR REPLACE USER",
            "CREATE OR REPLACE ROLE",
            "ALTER USER",
            "RENAME USER",
            "DROP USER",
            "DROP ROLE",
            "SET PASSWORD",
            "SET DEFAULT ROLE",
        ];
        const SKIPPED: [&str; 10] = [
            "LOCK", "UNLOCK", "FLUSH", "BEGIN", "COMMIT", "START", "STOP", "CHANGE", "RESET",
            "SET ROLE",
        ];
        const SETUP: [&str; 5] =
            ["INSTALL", "UNINSTALL", "CREATE SERVER", "CREATE TABLESPACE", "CREATE LOGFILE"];
        let keeping = |action| Some(Step { action, replaces: false });
        if cursor.eat("INSERT") {
            return keeping(Action::Insert(self.table_of_rows(cursor)?));
        }
        if cursor.0.is_empty() || cursor.eat_any(&SKIPPED).is_some() {
            return keeping(Action::Skip);
        }
        if cursor.eat_any(&ACCOUNT).is_some() {
            return keeping(Action::Account);
        }
        if cursor.eat_any(&SETUP).is_some() {
            return keeping(Action::ServerSetup);
        }
        let replacing = |action| Some(Step { action, replaces: true });
        match cursor.take()?.text.to_ascii_uppercase().as_slice() {
            b"SET" => keeping(Action::Set),
            b"USE" => keeping(Action::Use(cursor.name()?)),
            b"REPLACE" => replacing(Action::Insert(self.table_of_rows(cursor)?)),
            b"DELETE" | b"UPDATE" | b"TRUNCATE" => {
                replacing(Action::Modify(self.table_of_rows(cursor)?))
            }
            b"DROP" => replacing(self.classify_drop(cursor)?),
            b"CREATE" => {
                let replaces = cursor.eat("OR REPLACE");
                Some(Step { action: self.classify_create(cursor)?, replaces })
            }
            b"ALTER" => keeping(self.classify_alter(cursor)?),
            _ => None,
        }
    }

    fn object(&self, kind: &str, cursor: &mut Cursor<'_>) -> Option<Object> {
        cursor.eat_any(&["IF NOT EXISTS", "IF EXISTS"]);
        let (database, name) = cursor.qualified_name()?;
        let database = database.unwrap_or_else(|| self.database().unwrap_or_default().to_owned());
        let kind = if ["VIEW", "SEQUENCE"].contains(&kind) { "TABLE" } else { kind };
        Some(Object { database, kind: kind.to_owned(), name })
    }

    fn table_of_rows(&self, mut cursor: Cursor<'_>) -> Option<Object> {
        skip_row_modifiers(&mut cursor);
        self.object("TABLE", &mut cursor)
    }

    fn classify_drop(&self, mut cursor: Cursor<'_>) -> Option<Action> {
        if cursor.eat_any(&["DATABASE", "SCHEMA"]).is_some() {
            cursor.eat("IF EXISTS");
            return Some(Action::DropDatabase(cursor.name()?));
        }
        cursor.eat("TEMPORARY");
        let kind = cursor.eat_any(&["TABLE", "SEQUENCE"]).or_else(|| cursor.eat_any(&DEFINED))?;
        let names = split_list(cursor.0).into_iter();
        names
            .map(|name| self.object(kind, &mut Cursor(name)))
            .collect::<Option<_>>()
            .map(Action::Drop)
    }

    fn classify_create(&self, mut cursor: Cursor<'_>) -> Option<Action> {
        if cursor.eat_any(&["DATABASE", "SCHEMA"]).is_some() {
            cursor.eat("IF NOT EXISTS");
            return Some(Action::CreateDatabase(cursor.name()?));
        }
        if cursor.eat_any(&["TABLE", "SEQUENCE"]).is_some() {
            return self.object("TABLE", &mut cursor).map(Action::CreateTable);
        }
        self.classify_definition(cursor)
    }

    fn classify_alter(&self, mut cursor: Cursor<'_>) -> Option<Action> {
        if cursor.eat_any(&["DATABASE", "SCHEMA"]).is_some() {
            let is_option = |token: &Token<'_>| token.is_any("CHARACTER CHARSET COLLATE DEFAULT");
            let name = cursor.take().filter(|token| !is_option(token));
            return Some(Action::AlterDatabase(name.map(Token::name)));
        }
        if !cursor.eat("TABLE") {
            return self.classify_definition(cursor);
        }
        let table = self.object("TABLE", &mut cursor)?;
        let only_toggles_keys =
            cursor.eat_any(&["DISABLE KEYS", "ENABLE KEYS"]).is_some() && cursor.0.is_empty();
        Some(if only_toggles_keys { Action::Skip } else { Action::AlterTable(table) })
    }

    fn classify_definition(&self, mut cursor: Cursor<'_>) -> Option<Action> {
        if !cursor.0.first()?.is_any("ALGORITHM DEFINER SQL AGGREGATE") {
            let kind = cursor.eat_any(&DEFINED)?;
            return self.object(kind, &mut cursor).map(Action::Define);
        }
        loop {
            let is_in_account = cursor.take()?.is("=");
            if !is_in_account && let Some(kind) = cursor.eat_any(&DEFINED) {
                return self.object(kind, &mut cursor).map(Action::Define);
            }
        }
    }
}

/// The kinds of objects that have a definer.
const DEFINED: [&str; 7] =
    ["VIEW", "PROCEDURE", "FUNCTION", "TRIGGER", "EVENT", "PACKAGE BODY", "PACKAGE"];

/// Skips the words between the verb and the table of a statement that changes rows.
pub(super) fn skip_row_modifiers(cursor: &mut Cursor<'_>) {
    let modifiers =
        ["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "FROM", "TABLE"];
    while cursor.eat_any(&modifiers).is_some() {}
}

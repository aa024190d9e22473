//! Accounts and grants, and how to read them from statements such as `CREATE USER` and `GRANT`.

use std::fmt;

use crate::dump::tokens::{
    Cursor, Kind, Statement, Token, position_of, position_outside_parentheses, render_text,
    split_list,
};
use crate::mysql_family::shared::accounts::ACCOUNT_PREFIX;
use crate::mysql_family::shared::privileges;

/// Accounts that a server, its package or its image makes for itself.
const SERVER_INTERNAL: [&str; 7] = [
    "root",
    "mysql",
    "mariadb.sys",
    "debian-sys-maint",
    "healthcheck",
    "rdsadmin",
    "mariadb_dump_import_role",
];

/// A user or a role. MariaDB's roles have an empty host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Account {
    pub user: String,
    pub host: String,
}

impl Account {
    pub fn new(user: impl Into<String>, host: impl Into<String>) -> Self {
        Self { user: user.into(), host: host.into().to_lowercase() }
    }

    /// Reads `user` or `user@host`.
    pub fn read(cursor: &mut Cursor<'_>) -> Option<Self> {
        if cursor.eat_any(&["CURRENT_USER ( )", "CURRENT_USER", "USER ( )"]).is_some() {
            return Some(Self::new("root", ""));
        }
        let user = cursor.name()?;
        if !cursor.eat("@") {
            return Some(Self::new(user, ""));
        }
        let mut host = cursor.name()?;
        while cursor.eat(".") {
            host = format!("{host}.{}", cursor.name()?);
        }
        Some(Self::new(user, host))
    }

    /// Whether the user name is Quorate's, the server's or the administrator's, on any host. An
    /// account with the same name on another host, or an anonymous one, could shadow those.
    pub fn is_reserved(&self, administrator: &str) -> bool {
        let user = self.user.as_str();
        user.is_empty()
            || user == administrator
            || user.starts_with(ACCOUNT_PREFIX)
            || user.starts_with("mysql.")
            || SERVER_INTERNAL.contains(&user)
    }

    pub fn quoted(&self) -> String {
        if self.user == "PUBLIC" && self.host.is_empty() {
            return self.user.clone();
        }
        privileges::account(&self.user, &self.host)
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.as_str() {
            "" => f.write_str(&self.user),
            host => write!(f, "{}@{host}", self.user),
        }
    }
}

/// What privileges are granted on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Global,
    /// All databases whose names match a pattern.
    Databases(String),
    /// A table or a routine, as SQL.
    Object(String),
}

/// One change to the accounts. It has no `Debug` outside tests, because it may hold a password.
#[cfg_attr(test, derive(Debug, PartialEq, Eq))]
pub(super) enum Change {
    /// `clauses` are what follows the account in `CREATE USER`.
    CreateUser {
        account: Account,
        clauses: String,
    },
    CreateRole(Account),
    /// `GRANT OPTION` counts as one of the privileges.
    Grant {
        account: Account,
        privileges: Vec<String>,
        level: Level,
    },
    /// Takes global privileges away again for one database.
    Restrict {
        account: Account,
        privileges: Vec<String>,
        database: String,
    },
    /// Any other statement. `alters` says whether it changes the first account's own settings.
    Other {
        accounts: Vec<Account>,
        sql: String,
        alters: bool,
    },
}

impl Change {
    pub fn accounts(&self) -> &[Account] {
        match self {
            Self::CreateUser { account, .. }
            | Self::CreateRole(account)
            | Self::Grant { account, .. }
            | Self::Restrict { account, .. } => std::slice::from_ref(account),
            Self::Other { accounts, .. } => accounts,
        }
    }
}

/// The changes that an account statement makes. Statements that remove accounts make none.
pub(super) fn changes(statement: &Statement, database: Option<&str>) -> Option<Vec<Change>> {
    let tokens = Vec::from_iter(statement.tokens());
    let mut cursor = Cursor(&tokens);
    if cursor.eat_any(&["DROP", "RENAME"]).is_some() {
        return Some(Vec::new());
    }
    if cursor.eat("GRANT") {
        return grant(&tokens, cursor, database);
    }
    if let Some(verb) = cursor.eat_any(&["CREATE OR REPLACE", "CREATE", "ALTER"]) {
        let is_role = cursor.take()?.is("ROLE");
        cursor.eat_any(&["IF NOT EXISTS", "IF EXISTS"]);
        // Commas separate accounts, except in the list of default roles.
        let has_roles = position_of(cursor.0, "DEFAULT ROLE").is_some();
        let entries = if has_roles { vec![cursor.0] } else { split_list(cursor.0) };
        let change = |entry| {
            let mut entry = Cursor(entry);
            let (account, clauses) = (Account::read(&mut entry)?, render_text(entry.0));
            Some(if verb == "ALTER" {
                let sql = format!("ALTER USER {} {clauses}", account.quoted());
                Change::Other { accounts: vec![account], sql, alters: true }
            } else if is_role {
                Change::CreateRole(account)
            } else {
                Change::CreateUser { account, clauses }
            })
        };
        return entries.into_iter().map(change).collect();
    }
    let keyword = tokens.iter().rposition(|token| token.is_any("FOR TO FROM"));
    let accounts = match keyword {
        Some(at) => accounts(&tokens[at + 1..])?,
        None => return Some(Vec::new()),
    };
    Some(vec![Change::Other { accounts, sql: render_text(&tokens), alters: true }])
}

fn accounts(list: &[Token<'_>]) -> Option<Vec<Account>> {
    split_list(list).into_iter().map(|entry| Account::read(&mut Cursor(entry))).collect()
}

fn grant(all: &[Token<'_>], cursor: Cursor<'_>, database: Option<&str>) -> Option<Vec<Change>> {
    let to = position_outside_parentheses(cursor.0, "TO")?;
    let (granted, mut grantees) = (&cursor.0[..to], cursor.0[to + 1..].to_vec());
    let on = position_outside_parentheses(granted, "ON");
    let Some(on) = on.filter(|_| !granted[0].is("PROXY")) else {
        let mut named = accounts(&grantees)?;
        named.extend(accounts(&granted[on.map_or(0, |on| on + 1)..])?);
        return Some(vec![Change::Other { accounts: named, sql: render_text(all), alters: false }]);
    };
    let mut privileges = Vec::from_iter(split_list(&granted[..on]).into_iter().map(render_text));
    if let Some(at) = position_of(&grantees, "GRANT OPTION") {
        privileges.push("GRANT OPTION".to_owned());
        let has_limits = at + 2 < grantees.len() || !grantees[..at].last()?.is("WITH");
        grantees.drain(at - usize::from(!has_limits)..at + 2);
    }
    let level = match (&granted[on + 1..], database) {
        ([any, _, _], _) if any.is("*") => Level::Global,
        ([name, _, any], _) if any.is("*") => Level::Databases(name.name()),
        ([any], Some(database)) if any.is("*") => Level::Databases(database.to_owned()),
        ([table], Some(database)) if table.kind != Kind::Symbol => {
            let quote = super::statement::quote;
            Level::Object(format!("{}.{}", quote(database), quote(&table.name())))
        }
        (object, _) => Level::Object(render_text(object)),
    };
    let mut changes = Vec::new();
    for grantee in split_list(&grantees) {
        let mut grantee = Cursor(grantee);
        let account = Account::read(&mut grantee)?;
        // Before MySQL 8 and in MariaDB, a grant with a password also makes the user.
        if grantee.0.first().is_some_and(|word| word.is("IDENTIFIED")) {
            let clauses = render_text(grantee.0);
            changes.push(Change::CreateUser { account: account.clone(), clauses });
        }
        changes.push(Change::Grant {
            account,
            privileges: privileges.clone(),
            level: level.clone(),
        });
    }
    Some(changes)
}

//! Turns the rows of the grant tables of MySQL 5.7, MySQL 8 and MariaDB into changes of accounts.

use serde_json::Value;

use super::accounts::{Account, Change, Level};
use super::statement::quote;
use super::system_rows::{Row, SystemRows};
use crate::mysql_family::shared::connection::literal;

/// MariaDB's global privileges, in the order of their bits in `global_priv`.
const MARIADB_PRIVILEGES: &str = "SELECT,INSERT,UPDATE,DELETE,CREATE,DROP,RELOAD,SHUTDOWN,PROCESS,\
    FILE,GRANT OPTION,REFERENCES,INDEX,ALTER,SHOW DATABASES,SUPER,CREATE TEMPORARY TABLES,\
    LOCK TABLES,EXECUTE,REPLICATION SLAVE,REPLICATION CLIENT,CREATE VIEW,SHOW VIEW,CREATE ROUTINE,\
    ALTER ROUTINE,CREATE USER,EVENT,TRIGGER,CREATE TABLESPACE,DELETE HISTORY,SET USER,\
    FEDERATED ADMIN,CONNECTION ADMIN,READ_ONLY ADMIN,REPLICATION SLAVE ADMIN,\
    REPLICATION MASTER ADMIN,BINLOG ADMIN,BINLOG REPLAY,SLAVE MONITOR,SHOW CREATE ROUTINE";

/// The column of each limit, and its keyword.
const LIMITS: [(&str, &str); 5] = [
    ("max_questions", "MAX_QUERIES_PER_HOUR"),
    ("max_updates", "MAX_UPDATES_PER_HOUR"),
    ("max_connections", "MAX_CONNECTIONS_PER_HOUR"),
    ("max_user_connections", "MAX_USER_CONNECTIONS"),
    ("max_statement_time", "MAX_STATEMENT_TIME"),
];

/// The changes in an order that works: accounts, then their privileges, then their roles.
pub(super) fn changes(rows: &SystemRows, is_mariadb: bool) -> Vec<Change> {
    let users = rows.of("user").iter().map(User::from_columns);
    let users = Vec::from_iter(users.chain(rows.of("global_priv").iter().map(User::from_json)));
    let mut changes = Vec::from_iter(users.iter().map(|user| user.creation(is_mariadb)));
    for user in &users {
        changes.push(grant(user.row, user.privileges.clone(), Level::Global));
        changes.extend(user.restrictions());
    }
    changes.extend(grants(rows));
    changes.extend(memberships(rows));
    for user in &users {
        let account = account(user.row);
        let is_own = |row: &&Row| self::account(row) == account;
        let listed = rows.of("default_roles").iter().filter(is_own);
        let listed = listed.map(|row| named(row, "default_role_user", "default_role_host"));
        let single = Some(user.field("default_role")).filter(|role| !role.is_empty());
        let roles = listed.chain(single.map(|role| Account::new(role, "")));
        let roles = Vec::from_iter(roles.map(|role| role.quoted())).join(", ");
        if !roles.is_empty() {
            let keyword = if is_mariadb { "FOR" } else { "TO" };
            let sql = format!("SET DEFAULT ROLE {roles} {keyword} {}", account.quoted());
            changes.push(Change::Other { accounts: vec![account], sql, alters: true });
        }
    }
    changes
}

fn named(row: &Row, user: &str, host: &str) -> Account {
    Account::new(row.text(user), row.text(host))
}

fn account(row: &Row) -> Account {
    named(row, "user", "host")
}

fn grant(row: &Row, privileges: Vec<String>, level: Level) -> Change {
    Change::Grant { account: account(row), privileges, level }
}

/// A row of `mysql.user`, or of MariaDB's `global_priv`, which has most of its fields in JSON.
struct User<'a> {
    row: &'a Row,
    json: Value,
    privileges: Vec<String>,
}

impl<'a> User<'a> {
    fn from_columns(row: &'a Row) -> Self {
        let json = serde_json::from_str(&row.text("user_attributes")).unwrap_or_default();
        Self { row, json, privileges: privileges_in_columns(row) }
    }

    fn from_json(row: &'a Row) -> Self {
        let json: Value = serde_json::from_str(&row.text("priv")).unwrap_or_default();
        let access = json["access"].as_u64().unwrap_or(0);
        let held =
            MARIADB_PRIVILEGES.split(',').enumerate().filter(|(bit, _)| access >> bit & 1 == 1);
        Self { row, json, privileges: held.map(|(_, name)| name.to_owned()).collect() }
    }

    fn field(&self, name: &str) -> String {
        match &self.json[name] {
            Value::Null => self.row.text(name),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    fn is_set(&self, name: &str) -> bool {
        ["Y", "true"].contains(&self.field(name).as_str())
    }

    fn creation(&self, is_mariadb: bool) -> Change {
        let account = account(self.row);
        if self.is_set("is_role") {
            return Change::CreateRole(account);
        }
        let mut clauses = vec![self.authentication(is_mariadb), self.requirement()];
        let is_limit = |value: &String| value.parse().is_ok_and(|limit: f64| limit != 0.0);
        let limits = LIMITS.iter().filter_map(|(column, keyword)| {
            Some(self.field(column)).filter(is_limit).map(|value| format!(" {keyword} {value}"))
        });
        let limits = String::from_iter(limits);
        clauses.extend((!limits.is_empty()).then(|| format!("WITH{limits}")));
        clauses.extend(self.is_set("account_locked").then(|| "ACCOUNT LOCK".to_owned()));
        let is_expired = self.is_set("password_expired") || self.json["password_last_changed"] == 0;
        clauses.extend(match self.field("password_lifetime").parse::<u32>() {
            _ if is_expired => Some("PASSWORD EXPIRE".to_owned()),
            Ok(0) => Some("PASSWORD EXPIRE NEVER".to_owned()),
            Ok(days) => Some(format!("PASSWORD EXPIRE INTERVAL {days} DAY")),
            Err(_) => None,
        });
        let locking = &self.json["Password_locking"];
        if let Some(attempts) = locking["failed_login_attempts"].as_u64().filter(|_| !is_mariadb) {
            let days = locking["password_lock_time_days"].as_u64();
            let days = days.map_or("UNBOUNDED".to_owned(), |days| days.to_string());
            clauses.push(format!("FAILED_LOGIN_ATTEMPTS {attempts} PASSWORD_LOCK_TIME {days}"));
        }
        clauses.retain(|clause| !clause.is_empty());
        Change::CreateUser { account, clauses: clauses.join(" ") }
    }

    fn authentication(&self, is_mariadb: bool) -> String {
        let method = |plugin: &str, hash: &[u8]| {
            let plugin = quote(if plugin.is_empty() { "mysql_native_password" } else { plugin });
            match (hash, is_mariadb) {
                ([], _) => plugin,
                (_, true) => format!("{plugin} AS {}", literal(&String::from_utf8_lossy(hash))),
                (_, false) => format!("{plugin} AS 0x{}", hex::encode(hash)),
            }
        };
        // Before MySQL 5.7 and MariaDB 10.4, the hash is in the column `Password`.
        let in_columns = ["authentication_string", "password"].map(|name| self.row.bytes(name));
        let in_json = self.json["authentication_string"].as_str().map(str::as_bytes);
        let hash = in_columns.into_iter().chain([in_json]).flatten().find(|hash| !hash.is_empty());
        let main = method(&self.field("plugin"), hash.unwrap_or_default());
        // In this list, an empty object stands for the main method.
        let alternative = |entry: &Value| match entry["plugin"].as_str() {
            Some(plugin) => {
                method(plugin, entry["authentication_string"].as_str().unwrap_or("").as_bytes())
            }
            None => main.clone(),
        };
        match self.json["auth_or"].as_array() {
            Some(all) => {
                format!(
                    "IDENTIFIED WITH {}",
                    Vec::from_iter(all.iter().map(alternative)).join(" OR ")
                )
            }
            None => format!("IDENTIFIED WITH {main}"),
        }
    }

    fn requirement(&self) -> String {
        match self.field("ssl_type").as_str() {
            "ANY" | "1" => "REQUIRE SSL".to_owned(),
            "X509" | "2" => "REQUIRE X509".to_owned(),
            "SPECIFIED" | "3" => {
                let parts = [
                    ("ssl_cipher", "CIPHER"),
                    ("x509_issuer", "ISSUER"),
                    ("x509_subject", "SUBJECT"),
                ];
                let parts = parts.into_iter().filter(|(field, _)| !self.field(field).is_empty());
                let parts = parts
                    .map(|(field, keyword)| format!(" {keyword} {}", literal(&self.field(field))));
                format!("REQUIRE{}", String::from_iter(parts))
            }
            _ => String::new(),
        }
    }

    /// MySQL's partial revokes.
    fn restrictions(&self) -> impl Iterator<Item = Change> {
        self.json["Restrictions"].as_array().into_iter().flatten().map(|restriction| {
            let names = restriction["Privileges"].as_array().into_iter().flatten();
            Change::Restrict {
                account: account(self.row),
                privileges: names.filter_map(Value::as_str).map(privilege).collect(),
                database: restriction["Database"].as_str().unwrap_or_default().to_owned(),
            }
        })
    }
}

/// A privilege as `GRANT` spells it, from its name in a column's name or in a set.
fn privilege(name: &str) -> String {
    match name.replace('_', " ").to_uppercase().as_str() {
        "GRANT" => "GRANT OPTION",
        "SHOW DB" => "SHOW DATABASES",
        "CREATE TMP TABLE" => "CREATE TEMPORARY TABLES",
        "REPL SLAVE" => "REPLICATION SLAVE",
        "REPL CLIENT" => "REPLICATION CLIENT",
        "DELETE VERSIONING ROWS" => "DELETE HISTORY",
        other => other,
    }
    .to_owned()
}

fn privileges_in_columns(row: &Row) -> Vec<String> {
    let held = row.columns().filter(|column| row.is_yes(column));
    held.filter_map(|column| column.strip_suffix("_priv")).map(privilege).collect()
}

fn privileges_in_set(row: &Row, column: &str) -> Vec<String> {
    row.text(column).split(',').filter(|name| !name.is_empty()).map(privilege).collect()
}

fn grants(rows: &SystemRows) -> Vec<Change> {
    let object = |row: &Row, kind: &str, column: &str| {
        Level::Object(format!("{kind}{}.{}", quote(&row.text("db")), quote(&row.text(column))))
    };
    let mut changes = Vec::new();
    for row in rows.of("global_grants") {
        let option = row.is_yes("with_grant_option").then(|| "GRANT OPTION".to_owned());
        changes.push(grant(
            row,
            [row.text("priv")].into_iter().chain(option).collect(),
            Level::Global,
        ));
    }
    for row in rows.of("db") {
        // A new MariaDB server opens its test databases to everybody.
        if row.text("user") != "PUBLIC" || !["test", "test\\_%"].contains(&row.text("db").as_str())
        {
            changes.push(grant(row, privileges_in_columns(row), Level::Databases(row.text("db"))));
        }
    }
    for row in rows.of("tables_priv") {
        changes.push(grant(
            row,
            privileges_in_set(row, "table_priv"),
            object(row, "", "table_name"),
        ));
    }
    for row in rows.of("columns_priv") {
        let column = quote(&row.text("column_name"));
        let privileges = privileges_in_set(row, "column_priv").into_iter();
        let privileges = privileges.map(|privilege| format!("{privilege} ({column})")).collect();
        changes.push(grant(row, privileges, object(row, "", "table_name")));
    }
    for row in rows.of("procs_priv") {
        let routine = object(row, &format!("{} ", row.text("routine_type")), "routine_name");
        changes.push(grant(row, privileges_in_set(row, "proc_priv"), routine));
    }
    changes
}

/// The grants of roles, and of the right to act as another user.
fn memberships(rows: &SystemRows) -> Vec<Change> {
    let change = |prefix: &str, granted: Account, grantee: Account, option: Option<&str>| {
        let option = option.map(|kind| format!(" WITH {kind} OPTION")).unwrap_or_default();
        let sql = format!("GRANT {prefix}{} TO {}{option}", granted.quoted(), grantee.quoted());
        Change::Other { accounts: vec![grantee, granted], sql, alters: false }
    };
    let mysql = rows.of("role_edges").iter().map(|row| {
        let option = row.is_yes("with_admin_option").then_some("ADMIN");
        change("", named(row, "from_user", "from_host"), named(row, "to_user", "to_host"), option)
    });
    let mariadb = rows.of("roles_mapping").iter().map(|row| {
        let option = row.is_yes("admin_option").then_some("ADMIN");
        change("", Account::new(row.text("role"), ""), account(row), option)
    });
    let proxies = rows.of("proxies_priv").iter().map(|row| {
        let option = (row.text("with_grant") == "1").then_some("GRANT");
        change("PROXY ON ", named(row, "proxied_user", "proxied_host"), account(row), option)
    });
    mysql.chain(mariadb).chain(proxies).collect()
}

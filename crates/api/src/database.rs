//! One application's database and its owner, on a server that has many.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};

use crate::Invalid;

const MAX_NAME_BYTES: usize = 63;
const MAX_MYSQL_USER: usize = 32;
const MAX_MYSQL_GRANTED: usize = 64;
const MAX_PASSWORD_BYTES: usize = 255;

/// What servers and their operators keep for themselves. A name that ends in `*` stands for all that
/// begin so.
const KEPT: &str = "postgres template0 template1 public none root mysql sys information_schema \
    performance_schema mysql.* mariadb.sys pg_* quorate_*";

const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A password or a key that has to travel. It is never printed.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

impl secrecy::ExposeSecret<str> for Password {
    fn expose_secret(&self) -> &str {
        &self.0
    }
}

impl Password {
    /// One that no policy for passwords refuses, that needs no quotes anywhere, and that is as
    /// long as MySQL lets a replica's be.
    pub fn generate() -> Self {
        Self(Alphanumeric.sample_string(&mut rand::rng(), 28) + "-Aa1")
    }

    /// Somebody else's words, without it.
    pub fn conceal(&self, words: &str) -> String {
        if self.0.is_empty() { words.to_owned() } else { words.replace(&self.0, "<password>") }
    }
}

/// A database, and the user that may do everything in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseAndOwner {
    /// The database's name.
    pub database: String,
    /// The user's.
    pub owner: String,
    /// The user's password.
    pub password: Password,
}

impl DatabaseAndOwner {
    /// The annotation of a Secret that Quorate has written for one: `OPERATOR/NAMESPACE/CLUSTER`.
    pub const CLUSTER_ANNOTATION: &str = "quorate.dev/database-on";

    /// The usual name for an application's database and user, which SQL needs no quotes for.
    pub fn name_for(application: &str) -> String {
        application.replace(['-', '.'], "_")
    }

    /// Refuses what a server of that engine would change or cannot hold. The field is `name`, `owner`
    /// or `password`.
    pub fn validate(&self, engine: &str) -> Result<(), Invalid> {
        let mut checks = Vec::new();
        let longest_user = if engine == "postgres" { MAX_NAME_BYTES } else { MAX_MYSQL_USER };
        for (field, name, longest) in
            [("name", &self.database, MAX_NAME_BYTES), ("owner", &self.owner, longest_user)]
        {
            let lower = name.to_lowercase();
            let is_kept = |it: &str| {
                it.strip_suffix('*').map_or(lower == it, |start| lower.starts_with(start))
            };
            let problem = match () {
                () if !(1..=longest).contains(&name.len()) => format!("a name has 1 to {longest} bytes, and this has {}", name.len()),
                () if name.contains(|it: char| it.is_control() || it == '\\' || it > '\u{ffff}') || name.trim() != name => {
                    "a name has no backslash, emoji or control character, and no space at either end".to_owned()
                }
                () if KEPT.split_whitespace().any(is_kept) => format!("{name:?} is kept for the server or for Quorate; choose another"),
                () => continue,
            };
            // An owner that is named after its database has the same fault.
            if checks.is_empty() || self.owner != self.database {
                checks.push(Err(Invalid::new(field, problem)));
            }
        }
        let in_grant = self.database.chars().count() + self.database.matches(['_', '%']).count();
        if engine != "postgres" && in_grant > MAX_MYSQL_GRANTED {
            let problem = format!(
                "a grant takes {MAX_MYSQL_GRANTED} characters, with each _ or % as two, and this has {in_grant}"
            );
            checks.push(Err(Invalid::new("name", problem)));
        }
        let password = &self.password.0;
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len())
            || password.contains(char::is_control)
        {
            let problem = format!(
                "a password has 1 to {MAX_PASSWORD_BYTES} bytes, and no line break or other control character"
            );
            checks.push(Err(Invalid::new("password", problem)));
        }
        Invalid::all(checks)
    }

    /// What an application needs, by the keys of its Secret.
    pub fn secret_values(
        &self,
        engine: &str,
        host: &str,
        port: &str,
        requires_tls: bool,
    ) -> BTreeMap<String, String> {
        let (scheme, tls_option) = match engine {
            "postgres" => ("postgresql", "?sslmode=require"),
            _ => ("mysql", "?ssl-mode=REQUIRED"),
        };
        let [user, password, database] = [&self.owner, &self.password.0, &self.database]
            .map(|it| utf8_percent_encode(it, IN_URL));
        let options = if requires_tls { tls_option } else { "" };
        let url = format!("{scheme}://{user}:{password}@{host}:{port}/{database}{options}");
        let all = [
            ("host", host),
            ("port", port),
            ("database", &self.database),
            ("user", &self.owner),
            ("password", &self.password.0),
            ("url", &url),
        ];
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }
}

/// What is done about a tenancy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DatabaseAction {
    /// Nothing.
    Inspect,
    /// What is missing is made, and the owner gets the password.
    Create,
    /// The database is dropped, and the owner too unless it has rights elsewhere.
    Drop,
}

/// What a server has of a tenancy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseState {
    /// Whether it takes writes.
    pub writable: bool,
    /// Whether it has a database of that name.
    pub has_database: bool,
    /// Whether it has a user of that name.
    pub has_owner: bool,
    /// Whether that user administers the server or replicates from it.
    pub is_privileged: bool,
    /// Whether a grant there takes a database's name as it is, and not as a pattern.
    pub grants_literally: bool,
    /// Whether the password was seen to open the database, with an owner's rights.
    pub logs_in: bool,
}

impl DatabaseState {
    /// Why it must not be made, in sentences. What exists is left alone unless it `is_ours`, which
    /// the user can say by `adopt`.
    pub fn objection(
        &self,
        DatabaseAndOwner { database, owner, .. }: &DatabaseAndOwner,
        is_ours: bool,
        adopt: &str,
    ) -> Option<String> {
        let taken = match (self.has_database, self.has_owner) {
            _ if self.is_privileged => {
                return Some(format!(
                    "the user {owner:?} is an administrator or a replica. Choose another name."
                ));
            }
            _ if is_ours => return None,
            (false, false) => return None,
            (true, true) => format!("the database {database:?} and the user {owner:?} exist"),
            (true, false) => format!("the database {database:?} exists"),
            (false, true) => format!("the user {owner:?} exists"),
        };
        Some(format!(
            "{taken} already. Choose another name, or take over with {adopt}, which sets the user's password."
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenancy(database: &str, owner: &str, password: &str) -> DatabaseAndOwner {
        DatabaseAndOwner {
            database: database.into(),
            owner: owner.into(),
            password: Password(password.into()),
        }
    }

    #[test]
    fn odd_text_stays_in_its_part_of_the_url() {
        let values = tenancy("a/b?c", "é:@", "p#%\\ '").secret_values("postgres", "h", "1", true);
        assert_eq!(
            values["url"],
            "postgresql://%C3%A9%3A%40:p%23%25%5C%20%27@h:1/a%2Fb%3Fc?sslmode=require"
        );
    }

    #[test]
    fn a_url_asks_for_tls_in_the_words_of_its_engine() {
        let url = |engine, tls| {
            tenancy("d", "u", "p").secret_values(engine, "h", "1", tls)["url"].clone()
        };
        assert_eq!(url("mysql", true), "mysql://u:p@h:1/d?ssl-mode=REQUIRED");
        assert_eq!(url("mariadb", true), url("mysql", true));
        assert_eq!(url("mysql", false), "mysql://u:p@h:1/d");
    }

    #[test]
    fn what_a_server_would_cut_short_or_keeps_is_refused() {
        let field = |it: DatabaseAndOwner, engine| it.validate(engine).err().map(|it| it.field);
        let long = "x".repeat(33);
        assert_eq!(field(tenancy("a'\"`; b", &long, "s3cret"), "postgres"), None);
        assert_eq!(field(tenancy("a", &long, "s3cret"), "mysql").unwrap(), "owner");
        assert_eq!(field(tenancy(&"a_".repeat(22), "a", "s3cret"), "mysql").unwrap(), "name");
        for name in ["", "MySQL", "pg_x", "a ", "a\nb", &"é".repeat(32)] {
            assert_eq!(
                field(tenancy(name, "a", "s3cret"), "postgres").unwrap(),
                "name",
                "{name:?}"
            );
        }
        let refusal = tenancy("a", "a", "s3cret\n").validate("mysql").unwrap_err();
        assert!(refusal.field == "password" && !refusal.problem.contains("s3cret"));
    }
}

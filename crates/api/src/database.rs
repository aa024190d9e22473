//! An application's database and its owner, on a server that hosts many.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{Invalid, Password, SqlRules};

const MAX_PASSWORD_BYTES: usize = 255;

/// The characters that are percent-encoded in a connection URL.
const ESCAPED_IN_URL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A database, and the user that may do everything in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseAndOwner {
    /// The database's name.
    pub database: String,
    /// The user's name.
    pub owner: String,
    /// The user's password.
    pub password: Password,
}

impl DatabaseAndOwner {
    /// The annotation on an application's Secret that says where its database is, as
    /// `OPERATOR/NAMESPACE/CLUSTER`.
    pub const CLUSTER_ANNOTATION: &str = "quorate.dev/database-on";

    /// The default name of an application's database and user. It needs no quotes in SQL.
    pub fn name_for(application: &str) -> String {
        application.replace(['-', '.'], "_")
    }

    /// Refuses names and passwords that the server would truncate, alter or reject. An error's
    /// field is `name`, `owner` or `password`.
    pub fn validate(&self, rules: &SqlRules) -> Result<(), Invalid> {
        let database = check_name("name", &self.database, rules.max_database_bytes, rules);
        // An owner that is named after its database would only repeat the database's error.
        let is_repeated = database.is_err() && self.owner == self.database;
        let owner = if is_repeated {
            Ok(())
        } else {
            check_name("owner", &self.owner, rules.max_user_bytes, rules)
        };
        Invalid::all([database, owner, self.check_grant_pattern(rules), self.check_password()])
    }

    fn check_grant_pattern(&self, rules: &SqlRules) -> Result<(), Invalid> {
        let Some(limit) = rules.max_grant_pattern else { return Ok(()) };
        let length = self.database.chars().count() + self.database.matches(['_', '%']).count();
        let problem = format!(
            "a grant takes {limit} characters, with each _ or % as two, and this has {length}"
        );
        Invalid::when(length > limit, "name", &problem)
    }

    fn check_password(&self) -> Result<(), Invalid> {
        let password = &self.password.0;
        let fits = (1..=MAX_PASSWORD_BYTES).contains(&password.len());
        let problem = format!(
            "a password has 1 to {MAX_PASSWORD_BYTES} bytes, and no line break or other control \
             character"
        );
        Invalid::when(!fits || password.contains(char::is_control), "password", &problem)
    }

    /// The keys and values of the Secret that an application connects with.
    pub fn secret_values(
        &self,
        rules: &SqlRules,
        host: &str,
        port: &str,
        requires_tls: bool,
    ) -> BTreeMap<String, String> {
        let [user, password, database] = [&self.owner, &self.password.0, &self.database]
            .map(|part| utf8_percent_encode(part, ESCAPED_IN_URL));
        let query = if requires_tls { format!("?{}", rules.url_tls_query) } else { String::new() };
        let scheme = rules.url_scheme;
        let url = format!("{scheme}://{user}:{password}@{host}:{port}/{database}{query}");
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

fn check_name(field: &str, name: &str, max_bytes: usize, rules: &SqlRules) -> Result<(), Invalid> {
    let lower = name.to_lowercase();
    let matches = |reserved: &&str| match reserved.strip_suffix('*') {
        Some(prefix) => lower.starts_with(prefix),
        None => lower == *reserved,
    };
    let is_forbidden =
        |character: char| character.is_control() || character == '\\' || character > '\u{ffff}';
    let problem = if !(1..=max_bytes).contains(&name.len()) {
        format!("a name has 1 to {max_bytes} bytes, and this has {}", name.len())
    } else if name.contains(is_forbidden) || name.trim() != name {
        "a name has no backslash, emoji or control character, and no space at either end".to_owned()
    } else if rules.reserved_names.iter().any(matches) {
        format!("{name:?} is reserved for the server or for Quorate; choose another")
    } else {
        return Ok(());
    };
    Err(Invalid::new(field, problem))
}

/// What to do with a [`DatabaseAndOwner`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DatabaseAction {
    /// Only report the [`DatabaseState`].
    Inspect,
    /// Create whatever is missing, and set the owner's password.
    Create,
    /// Drop the database, and also its owner unless that has rights elsewhere.
    Drop,
}

/// What a server reports about a [`DatabaseAndOwner`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseState {
    /// Whether the server takes writes.
    pub writable: bool,
    /// Whether the database exists.
    pub has_database: bool,
    /// Whether the user exists.
    pub has_owner: bool,
    /// Whether the user administers the server or replicates from it.
    pub is_privileged: bool,
    /// Whether `GRANT` on this server takes a database's name literally, and not as a pattern.
    pub grants_literally: bool,
    /// Whether a login with the password has opened the database, with an owner's rights.
    pub logs_in: bool,
}

impl DatabaseState {
    /// Explains why the database and its owner must not be created, if they must not.
    ///
    /// An existing database or user is refused unless it `is_ours`. `adopt_option` is the flag or
    /// field with which a user can take it over.
    pub fn refuse_creation(
        &self,
        DatabaseAndOwner { database, owner, .. }: &DatabaseAndOwner,
        is_ours: bool,
        adopt_option: &str,
    ) -> Option<String> {
        if self.is_privileged {
            return Some(format!(
                "the user {owner:?} is an administrator or a replica. Choose another name."
            ));
        }
        if is_ours {
            return None;
        }
        let taken = match (self.has_database, self.has_owner) {
            (false, false) => return None,
            (true, true) => format!("the database {database:?} and the user {owner:?} exist"),
            (true, false) => format!("the database {database:?} exists"),
            (false, true) => format!("the user {owner:?} exists"),
        };
        Some(format!(
            "{taken} already. Choose another name, or take over with {adopt_option}, which sets \
             the user's password."
        ))
    }
}
